"""What is done for a row before its worker starts: its checkout, and the job's `setup` and `prepare` commands."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass

from batch.core.errors import ErrorKind, RowFailed
from batch.core.messages import Note
from batch.core.text import digest, encoding_of, keep_ends, masked, one_line
from batch.job.command import row_variables
from batch.job.spec import TaskSpec
from batch.sandbox.policy import Command
from batch.sandbox.process import capture
from batch.worker.contract import RowContext, Transcript
from batch.worker.tools.commands import ending_of
from batch.workspace.base import Purpose
from batch.workspace.checkout import Clone
from batch.workspace.lock_files import differing_locks
from batch.workspace.own_files import pointed
from batch.workspace.pool import WorkspacePool
from batch.workspace.tree import LARGEST_FILE, user_env

_LONGEST_INLINE = 30_000
_SETUP_FILE = "<setup output>"


@dataclass(frozen=True)
class SetupResult:
    clone: Clone | None = None
    gathered: str | None = None  # The setup command's output.
    digest: str = ""
    other_locks: Sequence[str] = ()  # Lock files that the packages which the row borrows were not installed from.


async def set_up(
    spec: TaskSpec, cells: Sequence[str], pool: WorkspacePool, transcript: Transcript, stack: AsyncExitStack
) -> SetupResult:
    clone = output = None
    if spec.revision and pool.repository:
        transcript.step("checkout")
        stack.callback(pool.discard, folder := pool.new_folder())
        revision = spec.revision.fill(cells).strip()
        clone = await pool.repository.check_out(revision, spec.role.options.fetch, pool.tree.root, folder)
        transcript.append(Note(f"Checked out {revision} at {clone.commit}."))
    if spec.setup:
        transcript.step("setup")
        place = clone.workspace if clone else pool.tree.root
        argv = spec.setup.fill(cells)
        for own in spec.setup_files if clone else ():  # It has the user's rights, and the revision is someone else's.
            argv = pointed(argv, own.word, os.path.normpath(f"{pool.tree.root}/{own.name}"))
        output = await _run(argv, place, row_variables(spec.columns, cells))
    text = None if output is None else output.decode(encoding_of(output) or "utf-8", "replace")
    locks = await _other_locks(spec, pool, clone) if clone else ()
    return SetupResult(clone, text, digest((clone.commit if clone else "").encode() + (output or b"")), locks)


async def context_for(
    spec: TaskSpec, cells: Sequence[str], setup: SetupResult, ctx: RowContext, attachments: dict[str, bytes]
) -> list[str]:
    """Runs `prepare`, and gives the paragraphs that follow the prompt. What is too long goes to `attachments`."""
    parts = []
    if setup.gathered is not None:
        text = masked(setup.gathered, ctx.secrets)
        if len(text) <= _LONGEST_INLINE or spec.role.options.tools == "none":
            parts.append(f"Context gathered for this row, as data:\n{text or '(empty)'}")
        else:
            attachments[_SETUP_FILE] = text.encode()
            parts.append(
                f"Context was gathered for this row: {text.count(chr(10)):,} lines of data. "
                f'Read it with read_file, at the path "{_SETUP_FILE}".'
            )
    if setup.other_locks:
        parts.append(
            "The installed packages are the user's, and may not be the versions that this checkout asks for. "
            f"These lock files differ from the user's: {one_line(', '.join(setup.other_locks), 500)}."
        )
    if prepare := spec.prepare_command(cells):
        parts.append(await _prepare(prepare, row_variables(spec.columns, cells), ctx))
    return parts


async def _prepare(command: Command, variables: dict[str, str], ctx: RowContext) -> str:
    ctx.transcript.step("prepare")
    ran = await ctx.workspace.run(command, Purpose.PREPARE, variables)
    ending = masked(ending_of(ran), ctx.secrets)
    if ran.exit_code != 0:
        ctx.transcript.append(Note(f"prepare failed. {ending}"))
        advice = "If it needs a file that is out of sight, such as .npmrc, --reveal shows it."
        raise RowFailed(ErrorKind.SETUP_FAILED, f"prepare failed: {one_line(keep_ends(ending, 900), 1000)}. {advice}")
    return f"A command has been run to prepare the workspace. How it ended, as data:\n{keep_ends(ending, 400)}"


async def _other_locks(spec: TaskSpec, pool: WorkspacePool, clone: Clone) -> list[str]:
    """`prepare` installs the row's own packages, and a cluster's nodes do not get the user's."""
    if not spec.runs_commands or spec.prepare or spec.job.options.cluster:
        return []
    return await asyncio.to_thread(lambda: differing_locks(clone, pool.survey.shared))


async def _run(argv: Sequence[str], folder: str, variables: dict[str, str]) -> bytes:
    env = user_env() | variables | {"PWD": os.path.realpath(folder)}
    try:
        code, output, errors = await capture(argv, cwd=folder, env=env, limit=LARGEST_FILE)
    except OSError as error:
        raise RowFailed(ErrorKind.SETUP_FAILED, f"setup could not be run: {error}") from None
    if code:
        said = one_line(keep_ends(errors or output[-2000:].decode(errors="replace"), 900), 1000)
        raise RowFailed(ErrorKind.SETUP_FAILED, f"setup exited with {code}: {said or '(no output)'}")
    return output
