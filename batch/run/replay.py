"""Does a finished row's steps again, with no model, to see whether the model would be told anything new."""

import asyncio
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from batch.core.errors import ToolError
from batch.core.text import ascii_json, one_line
from batch.job.command import plain_words, row_variables
from batch.job.spec import TaskSpec
from batch.sandbox.policy import Command
from batch.workspace import row as recording
from batch.workspace.base import Purpose, Workspace
from batch.workspace.own_files import is_among
from batch.workspace.reads.digests import FileDigests
from batch.workspace.row import RowWorkspace, Step, names_git


@dataclass(frozen=True)
class Recording:
    role: str
    steps: list[Step]
    changes: str  # A digest of the patch that the row left, if any.
    started_at: float
    result_json: str


def recording_json(role: str, workspace: RowWorkspace) -> str | None:
    """On a checkout, what cannot be replayed is passed over: the row is judged by its commit."""
    if not (workspace.can_replay or workspace.reads.on_checkout):
        return None
    steps, changes = map(recording.packed, workspace.steps), recording.digest_of_changes(workspace.accepted_changes)
    return ascii_json([role, list(steps), changes])


def recording_in(text: str, started_at: float, result_json: str) -> Recording:
    role, steps, changes = json.loads(text)
    return Recording(role, [Step(*step) for step in steps], changes, started_at, result_json)


class Replay:
    def __init__(
        self, then: Recording, spec: TaskSpec, cells: Sequence[str], workspace: Workspace, digests: FileDigests
    ) -> None:
        self._then, self._spec, self._cells, self._workspace, self._digests = then, spec, cells, workspace, digests
        self._on_checkout = bool(spec.revision)

    async def first_difference(self) -> str | None:
        """In words for the user."""
        spec, variables = self._spec, row_variables(self._spec.columns, self._cells)
        checks = [] if spec.permissions.network else spec.check_commands(self._cells)
        checks = [check for check in checks if names_git(check) or not self._on_checkout]
        only_git = self._on_checkout and not checks and all(map(_is_only_git, self._then.steps))
        prepare = None if only_git else spec.prepare_command(self._cells)
        if prepare and (await self._workspace.run(prepare, Purpose.PREPARE, variables)).exit_code != 0:
            return "`prepare` fails now"
        for step in self._then.steps:
            if not await self._gives_the_same(step):
                return _in_words(step)
        if not self._on_checkout:
            changes, _ = await self._workspace.changes()
            changes = [change for change in changes if not is_among(change.name, spec.fixed_files(self._cells))]
            if recording.digest_of_changes(changes) != self._then.changes:
                return "its commands make other edits now"
        for check in checks:
            reporting = replace(check, stdin=self._then.result_json.encode())
            if (await self._workspace.run(reporting, Purpose.CHECK, variables)).exit_code != 0:
                return f"`check` fails now: {one_line(' '.join(check.argv), 500)}"
        return None

    async def _gives_the_same(self, step: Step) -> bool:
        try:
            gave, times = await self._do(step)
        except ToolError:
            return False
        others = [now for then, now in zip(step.times, times, strict=False) if now != then]
        return gave == step.gave and not (others and await self._come_from_files(others, step))

    async def _do(self, step: Step) -> tuple[str, Sequence[str]]:
        workspace, root = self._workspace, self._digests.tree.root
        if step.kind == "write":
            await workspace.write(*recording.written_by(step))
            return "", ()
        if step.kind == "search":
            return recording.what_it_gave(await workspace.search(*step.arguments), root)
        if step.kind == "read":
            data = None
            with suppress(ToolError):
                _, data = await workspace.read(*step.arguments)
            return recording.what_a_read_gave(data, root)
        argv, timeout, workdir, keep, purpose = step.arguments
        command = Command(tuple(argv), timeout, workdir, task=self._spec.whole_task(self._cells), keep=tuple(keep))
        return recording.what_a_command_gave(await workspace.run(command, Purpose[purpose], {}), root)

    async def _come_from_files(self, times: Sequence[str], step: Step) -> bool:
        """`timeout: 30s` looks like a duration, and is news if it now stands in a file as `timeout: 60s`."""
        if self._on_checkout:
            return _is_only_git(step)
        wanted = {each.encode(errors="replace") for each in times}
        contents = self._digests.written_since(self._then.started_at)
        return await asyncio.to_thread(any, (each in content for content in contents for each in wanted))


def _is_only_git(step: Step) -> bool:
    return step.kind == "write" or (plain_words(step.arguments[0][-1]) or [""])[0] == "git"


def _in_words(step: Step) -> str:
    if step.kind == "run":
        return f"this command's output differs: {one_line(step.arguments[0][-1], 2000)}"
    if step.kind == "search":
        return f"this search gives other results: {one_line(' '.join(step.arguments), 500)}"
    return f"{step.arguments[0]} {'has changed' if step.kind == 'read' else 'cannot be written now'}"
