"""The workspace as one row's worker has it. It notes what the row learns, and how to learn that again."""

import asyncio
import base64
import re
import zlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from batch.core.changes import ABSENT, Change, digest_of
from batch.core.errors import ToolError
from batch.core.text import digest, digest_of_json
from batch.sandbox.policy import Command, CommandResult, OwnFile
from batch.workspace.base import Permissions, Purpose, Workspace
from batch.workspace.edits.document import Document, EditLog
from batch.workspace.own_files import is_among
from batch.workspace.reads.digests import REFS, SCRIPTS, SEARCH, TREE, Reads, of_text
from batch.workspace.reads.varying import steady_part

_NAMES_GIT = re.compile(r"(?<![\w.-])git(?![\w.-])")
_LONGEST_REPORT = 2**18  # A longer file is not a command's report of its run.


class Step(NamedTuple):
    kind: str  # read, search, write or run.
    arguments: list[Any]
    gave: str = ""  # A digest,
    times: Sequence[str] = ()  # which leaves these out.


@dataclass(slots=True, eq=False)
class RowWorkspace:
    """Until the row runs a command, what it learns is digests in `reads`. From then on it is `steps`."""

    root: str  # The workspace's real path.
    permissions: Permissions
    reads: Reads
    opener: Callable[[], Awaitable[Workspace]]  # Called at the first use, which many rows never come to.
    task: str = ""  # An ignored file that this names is an edit.
    fixed: Sequence[OwnFile] = ()  # What the job itself runs, and workers may not change.
    steps: list[Step] = field(default_factory=list)
    ran_commands: bool = False
    can_replay: bool = True
    edit_logs: dict[str, EditLog] = field(default_factory=dict)  # By which an edit can be made on a newer file.
    accepted_changes: Sequence[Change] = ()  # Those that came with the result that was accepted.
    _encodings: dict[str, str] = field(default_factory=dict)
    _files: Workspace | None = None
    _opening: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def read(self, path: str) -> tuple[str, bytes | None]:
        """The file's name from the root, and its bytes if it exists."""
        files, reads, data = await self._opened(), self.reads, None
        try:
            name, data = await files.read(path)
            return name, data
        finally:
            if self.ran_commands and not reads.on_checkout:
                self.steps.append(Step("read", [path], *what_a_read_gave(data, self.root)))
            elif not reads.on_checkout:
                reads.file(path, reads.digests.of_file(path) if data is None else digest(data))

    def document(self, name: str, data: bytes) -> Document:
        """A file keeps the encoding that it was first seen in: half translated, it may look like another."""
        document = Document.of(data, self._encodings.get(name))
        if not data.isascii():
            self._encodings[name] = document.encoding
        return document

    async def search(self, pattern: str, glob: str) -> str:
        reads, output = self.reads, await (await self._opened()).search(pattern, glob)
        if self.ran_commands and not reads.on_checkout:
            self.steps.append(Step("search", [pattern, glob], *what_it_gave(output, self.root)))
        elif not reads.on_checkout:
            tree = f" {(await reads.digests.surroundings())[TREE]}" if reads.digests.job_edits else ""
            reads.facts.setdefault(f"{SEARCH}{glob}\0{pattern}", of_text(output) + tree)
        return output

    async def write(self, name: str, data: bytes) -> None:
        """`name` is one that `read` gave."""
        if is_among(name, self.fixed):
            raise ToolError(f"{name} is run by the job's check or setup, and cannot be changed by workers.")
        await (await self._opened()).write(name, data)
        if self.steps and self.steps[-1].kind == "write" and self.steps[-1].arguments[0] == name:
            self.steps.pop()
        self.steps.append(Step("write", [name, data]))

    async def run(self, command: Command, purpose: Purpose, env: Mapping[str, str] | None = None) -> CommandResult:
        reaches_out = purpose is Purpose.APPROVED or self.permissions.network or not self.permissions.confined
        if reaches_out and purpose is not Purpose.PREPARE:
            self.reads.outside()
            self.can_replay = False
        files = await self._opened()
        await self._note_what_it_sees(command, purpose)
        try:
            result = await files.run(replace(command, task=self.task), purpose, env or {})
        except BaseException:  # It was cut short, at a point that a replay could not find again.
            self.can_replay = False
            raise
        is_the_workers = purpose in (Purpose.WORK, Purpose.LOOK) and not reaches_out
        if is_the_workers and (names_git(command) or not self.reads.on_checkout):
            arguments = [command.argv, command.timeout, command.workdir, command.keep, purpose.name]
            self.steps.append(Step("run", arguments, *what_a_command_gave(result, self.root)))
        return result

    async def changes(self) -> tuple[list[Change], list[str]]:
        """The row's edits so far, and the names of those that can never be applied."""
        return await self._files.changes() if self._files else ([], [])

    def look_again(self) -> None:
        """From here on it sees the files as they are by then. It must hold no edits."""
        self._files = None

    async def _opened(self) -> Workspace:
        async with self._opening:  # Subagents share it.
            self._files = self._files or await self.opener()
        return self._files

    async def _note_what_it_sees(self, command: Command, purpose: Purpose) -> None:
        reads = self.reads
        if purpose not in (Purpose.CHECK, Purpose.PREPARE):
            reads.forget_named_files()  # A replay shows what the worker learned of them.
        if reads.on_checkout:
            wanted = [SCRIPTS] * (purpose is Purpose.CHECK) + [REFS] * names_git(command)
            reads.facts |= {fact: reads.digests.now(fact) for fact in wanted}
        elif TREE not in reads.facts:
            reads.facts |= await reads.digests.surroundings()
        self.ran_commands = True


def names_git(command: Command) -> bool:
    return any(map(_NAMES_GIT.search, command.argv))


def what_it_gave(text: str, root: str) -> tuple[str, list[str]]:
    steady, times = steady_part(text, root)
    return of_text(steady), times


def what_a_read_gave(data: bytes | None, root: str) -> tuple[str, list[str]]:
    if data is None or len(data) > _LONGEST_REPORT:
        return ABSENT if data is None else digest(data), []
    return what_it_gave(data.decode(errors="backslashreplace"), root)


def what_a_command_gave(result: CommandResult, root: str) -> tuple[str, list[str]]:
    return what_it_gave(f"{result.exit_code}\n{result.output}", root)


def digest_of_changes(changes: Sequence[Change]) -> str:
    return digest_of_json([(each.name, digest_of(each.before), digest_of(each.after)) for each in changes])


def packed(step: Step) -> Step:
    """As JSON can hold it."""
    if step.kind != "write":
        return step
    return Step("write", [step.arguments[0], base64.b64encode(zlib.compress(step.arguments[1], 1)).decode()])


def written_by(step: Step) -> tuple[str, bytes]:
    return step.arguments[0], zlib.decompress(base64.b64decode(step.arguments[1]))
