"""What is done for a row before it can be told whether it must run: its checkout, and the job's setup command."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass

from batch.cluster.limits import runs_commands
from batch.errors import ErrorKind, RowFailed
from batch.job.command import row_variables
from batch.sandbox.checkout import Clone
from batch.sandbox.locks import differing_locks
from batch.sandbox.own_files import pointed
from batch.sandbox.process import capture
from batch.sandbox.site import Site
from batch.sandbox.tree import LARGEST_FILE, user_env
from batch.text import digest, encoding_of, keep_ends, one_line
from batch.worker.brief import Brief
from batch.worker.tool import Transcript


@dataclass(frozen=True)
class Setting:
    clone: Clone | None = None
    gathered: str | None = None  # The setup command's output.
    digest: str = ""
    other_locks: Sequence[str] = ()  # Lock files that the packages which the row borrows were not installed from.


async def set_up(
    brief: Brief, cells: Sequence[str], site: Site, transcript: Transcript, stack: AsyncExitStack
) -> Setting:
    clone = output = None
    if brief.revision and site.repository:
        transcript.step("checkout")
        stack.callback(site.discard, folder := site.new_folder())
        revision = brief.revision.fill(cells).strip()
        clone = await site.repository.check_out(revision, brief.role.options.fetch, site.tree.root, folder)
        transcript.add("", "note", {"text": f"Checked out {revision} at {clone.commit}."})
    if brief.setup:
        transcript.step("setup")
        place = clone.workspace if clone else site.tree.root
        argv = brief.setup.fill(cells)
        for own in brief.setup_files if clone else ():  # It has the user's rights, and the revision is someone else's.
            argv = pointed(argv, own.word, os.path.normpath(f"{site.tree.root}/{own.name}"))
        output = await _run(argv, place, row_variables(brief.columns, cells))
    text = None if output is None else output.decode(encoding_of(output) or "utf-8", "replace")
    locks = await _other_locks(brief, site, clone) if clone else ()
    return Setting(clone, text, digest((clone.commit if clone else "").encode() + (output or b"")), locks)


async def _other_locks(brief: Brief, site: Site, clone: Clone) -> list[str]:
    """`prepare` installs the row's own packages, and a cluster's nodes do not get the user's."""
    if not runs_commands(brief) or brief.prepare or brief.job.options.cluster:
        return []
    return await asyncio.to_thread(lambda: differing_locks(clone, site.survey.shared))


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
