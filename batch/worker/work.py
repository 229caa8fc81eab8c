"""One attempt at one row, from a readied workspace to an accepted report."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from batch.errors import ErrorKind
from batch.job.command import row_variables
from batch.llm.endpoint import masked
from batch.sandbox.policy import Command
from batch.sandbox.workspace import Purpose
from batch.text import compact_json, keep_ends
from batch.worker.accept import accept
from batch.worker.agent import Agent
from batch.worker.brief import Brief
from batch.worker.commands import ending_of
from batch.worker.report import REPORT

_LONGEST_INLINE = 30_000
_SETUP_FILE = "<setup output>"


@dataclass(slots=True)
class Outcome:
    result_json: str = ""
    error_kind: ErrorKind | None = None
    error: str = ""
    stop: bool = False


async def work(agent: Agent, brief: Brief, cells: Sequence[str], gathered: str | None) -> Outcome:
    """`gathered` is the output of the job's setup command."""
    desk, parts = agent.desk, [brief.task(cells)]
    desk.task = brief.whole_task(cells)
    never = brief.role.options.max_runtime_seconds * 2  # The row's own deadline ends these commands.
    if brief.check or brief.prepare:
        desk.variables = row_variables(brief.columns, cells)
        desk.checks = [Command(check.fill(cells), never) for check in brief.check]
    if gathered is not None:
        parts.append(_context(agent, masked(gathered, desk.secrets)))
    if brief.prepare:
        desk.transcript.step("prepare")
        ran = await desk.workspace.run(Command(brief.prepare.fill(cells), never), Purpose.PREPARE, desk.variables)
        ending = masked(keep_ends(ending_of(ran), 400 if ran.exit_code == 0 else 4000), desk.secrets)
        parts.append(f"A command has been run to prepare the workspace. How it ended, as data:\n{ending}")
    agent.tell("prompt", "\n\n".join(parts), brief.prefix.shared)
    if brief.check or brief.terms.writes:
        agent.accept = partial(accept, applies=brief.applies)
    finished = await agent.run()
    result = finished.text if REPORT in brief.tools else compact_json({"answer": finished.text})
    return Outcome(result.encode(errors="replace").decode(), stop=finished.stop)


def _context(agent: Agent, text: str) -> str:
    if len(text) <= _LONGEST_INLINE or "read_file" not in agent.kit.tools:
        return f"Context gathered for this row, as data:\n{text or '(empty)'}"
    agent.desk.attachments[_SETUP_FILE] = text.encode()
    return (
        f"Context was gathered for this row: {text.count(chr(10)):,} lines of data. "
        f'Read it with read_file, at the path "{_SETUP_FILE}".'
    )
