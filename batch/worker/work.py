"""One attempt at one row, from a readied workspace to an accepted report."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from batch.core.errors import ErrorKind, RowFailed
from batch.core.text import compact_json, keep_ends, one_line
from batch.job.command import row_variables
from batch.job.spec import TaskSpec
from batch.llm.endpoint import masked
from batch.run.acceptance import accept
from batch.sandbox.policy import Command
from batch.worker.agent.loop import Agent
from batch.worker.tools.commands import ending_of
from batch.worker.tools.report import REPORT
from batch.workspace.base import Purpose

_LONGEST_INLINE = 30_000
_SETUP_FILE = "<setup output>"


@dataclass(slots=True)
class Outcome:
    result_json: str = ""
    error_kind: ErrorKind | None = None
    error: str = ""
    stop: bool = False


async def work(
    agent: Agent, spec: TaskSpec, cells: Sequence[str], gathered: str | None, other_locks: Sequence[str]
) -> Outcome:
    """`gathered` is the output of the job's setup command."""
    desk, parts = agent.desk, [spec.task(cells)]
    desk.task = spec.whole_task(cells)
    if spec.check or spec.prepare:
        desk.variables = row_variables(spec.columns, cells)
        desk.checks = spec.check_commands(cells)
    if gathered is not None:
        parts.append(_context(agent, masked(gathered, desk.secrets)))
    if other_locks:
        parts.append(
            "The installed packages are the user's, and may not be the versions that this checkout asks for. "
            f"These lock files differ from the user's: {one_line(', '.join(other_locks), 500)}."
        )
    if prepare := spec.prepare_command(cells):
        parts.append(await _prepare(agent, prepare))
    agent.tell("prompt", "\n\n".join(parts), spec.prefix.shared)
    if spec.check or spec.permissions.writes:
        desk.fixed = spec.fixed_files(cells)
        agent.accept = partial(accept, applies=spec.applies, told=set())
    finished = await agent.run()
    result = finished.text if REPORT in spec.tools else compact_json({"answer": finished.text})
    return Outcome(result.encode(errors="replace").decode(), stop=finished.stop)


async def _prepare(agent: Agent, command: Command) -> str:
    desk = agent.desk
    desk.transcript.step("prepare")
    ran = await desk.workspace.run(command, Purpose.PREPARE, desk.variables)
    ending = masked(ending_of(ran), desk.secrets)
    if ran.exit_code != 0:
        agent.record("note", text=f"prepare failed. {ending}")
        advice = "If it needs a file that is out of sight, such as .npmrc, --reveal shows it."
        raise RowFailed(ErrorKind.SETUP_FAILED, f"prepare failed: {one_line(keep_ends(ending, 900), 1000)}. {advice}")
    return f"A command has been run to prepare the workspace. How it ended, as data:\n{keep_ends(ending, 400)}"


def _context(agent: Agent, text: str) -> str:
    if len(text) <= _LONGEST_INLINE or "read_file" not in agent.kit.tools:
        return f"Context gathered for this row, as data:\n{text or '(empty)'}"
    agent.desk.attachments[_SETUP_FILE] = text.encode()
    return (
        f"Context was gathered for this row: {text.count(chr(10)):,} lines of data. "
        f'Read it with read_file, at the path "{_SETUP_FILE}".'
    )
