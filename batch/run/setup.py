"""What is done for a row before it can be told whether it must run: its checkout, and the job's setup command."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass

from batch.core.errors import ErrorKind, RowFailed
from batch.core.text import digest, encoding_of, keep_ends, one_line
from batch.job.command import row_variables
from batch.job.spec import TaskSpec
from batch.run.cluster_limits import runs_commands
from batch.sandbox.process import capture
from batch.worker.tools.base import Transcript
from batch.workspace.checkout import Clone
from batch.workspace.lock_files import differing_locks
from batch.workspace.own_files import pointed
from batch.workspace.pool import WorkspacePool
from batch.workspace.tree import LARGEST_FILE, user_env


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
        transcript.add("", "note", {"text": f"Checked out {revision} at {clone.commit}."})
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


async def _other_locks(spec: TaskSpec, pool: WorkspacePool, clone: Clone) -> list[str]:
    """`prepare` installs the row's own packages, and a cluster's nodes do not get the user's."""
    if not runs_commands(spec) or spec.prepare or spec.job.options.cluster:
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
