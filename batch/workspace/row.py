"""A workspace that notes what a row learns in it, and the steps by which a later run can learn it again."""

import base64
import re
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from batch.core.changes import ABSENT, Change, digest_of
from batch.core.text import digest, digest_of_json
from batch.sandbox.policy import Command, CommandResult
from batch.workspace.base import Permissions, Purpose, Workspace
from batch.workspace.reads.digests import FILE, OUTSIDE, REFS, SCRIPTS, SEARCH, TREE, FileDigests, of_text
from batch.workspace.reads.varying import steady_part

_NAMES_GIT = re.compile(r"(?<![\w.-])git(?![\w.-])")
_LONGEST_REPORT = 2**18  # A longer file is not a command's report of its run.


class Step(NamedTuple):
    kind: str  # read, search, write or run.
    arguments: list[Any]
    gave: str = ""  # A digest,
    times: Sequence[str] = ()  # which leaves these out.


class Reads:
    """What one attempt has learned. Until it runs a command that is facts, and from then on steps."""

    def __init__(self, digests: FileDigests, *, on_checkout: bool) -> None:
        self.digests, self.on_checkout = digests, on_checkout  # A checkout's commit stands for all of its files.
        self.facts: dict[str, str] = {}
        self.steps: list[Step] = []
        self.ran_commands = False
        self.can_replay = True
        self._only_named: set[str] = set()

    def cells(self, cells: Sequence[str]) -> None:
        if not self.on_checkout:
            self.facts |= {FILE + path: self.digests.of_file(path) for path in self.digests.files_among(cells)}
            self._only_named = set(self.facts)

    def outside(self) -> None:
        self.facts[OUTSIDE] = "yes"

    def file(self, path: str, content: str) -> None:
        """The first sight counts."""
        if FILE + path not in self.facts or FILE + path in self._only_named:
            self.facts[FILE + path] = content
            self._only_named.discard(FILE + path)

    async def command(self, command: Command, purpose: Purpose) -> None:
        if purpose is Purpose.CHECK:
            self.facts |= {SCRIPTS: self.digests.given[SCRIPTS]} if self.on_checkout else {}
        elif purpose is not Purpose.PREPARE:
            # A replay shows what the worker learned of the files that its cells name.
            for fact in self._only_named:
                del self.facts[fact]
            self._only_named = set()
        if self.on_checkout:
            self.facts |= {REFS: self.digests.now(REFS)} if names_git(command) else {}
        elif TREE not in self.facts:
            self.facts |= await self.digests.surroundings()
        self.ran_commands = True


class RowWorkspace:
    def __init__(self, inner: Workspace, permissions: Permissions, reads: Reads) -> None:
        self._inner, self._permissions, self._reads = inner, permissions, reads
        self._root = reads.digests.tree.root

    async def read(self, path: str) -> tuple[str, bytes | None]:
        reads, data = self._reads, None
        try:
            name, data = await self._inner.read(path)
            return name, data
        finally:
            if reads.on_checkout:
                pass
            elif reads.ran_commands:
                reads.steps.append(Step("read", [path], *what_a_read_gave(data, self._root)))
            else:
                reads.file(path, reads.digests.of_file(path) if data is None else digest(data))

    async def search(self, pattern: str, glob: str) -> str:
        reads, output = self._reads, await self._inner.search(pattern, glob)
        if reads.on_checkout:
            pass
        elif reads.ran_commands:
            reads.steps.append(Step("search", [pattern, glob], *what_it_gave(output, self._root)))
        else:
            tree = f" {(await reads.digests.surroundings())[TREE]}" if reads.digests.job_edits else ""
            reads.facts.setdefault(f"{SEARCH}{glob}\0{pattern}", of_text(output) + tree)
        return output

    async def write(self, name: str, data: bytes) -> None:
        await self._inner.write(name, data)
        steps = self._reads.steps
        if steps and steps[-1].kind == "write" and steps[-1].arguments[0] == name:
            steps.pop()
        steps.append(Step("write", [name, data]))

    async def run(self, command: Command, purpose: Purpose, env: Mapping[str, str]) -> CommandResult:
        reads, permissions = self._reads, self._permissions
        reaches_out = purpose is Purpose.APPROVED or permissions.network or not permissions.confined
        if reaches_out and purpose is not Purpose.PREPARE:
            reads.outside()
            reads.can_replay = False
        await reads.command(command, purpose)
        try:
            ran = await self._inner.run(command, purpose, env)
        except BaseException:  # It was cut short, at a point that a replay could not find again.
            reads.can_replay = False
            raise
        is_the_workers = purpose in (Purpose.WORK, Purpose.LOOK) and not reaches_out
        if is_the_workers and (names_git(command) or not reads.on_checkout):
            arguments = [command.argv, command.timeout, command.workdir, command.keep, purpose.name]
            reads.steps.append(Step("run", arguments, *what_a_command_gave(ran, self._root)))
        return ran

    async def changes(self) -> tuple[list[Change], list[str]]:
        return await self._inner.changes()

    async def close(self) -> None:
        await self._inner.close()


def names_git(command: Command) -> bool:
    return any(map(_NAMES_GIT.search, command.argv))


def what_it_gave(text: str, root: str) -> tuple[str, list[str]]:
    steady, times = steady_part(text, root)
    return of_text(steady), times


def what_a_read_gave(data: bytes | None, root: str) -> tuple[str, list[str]]:
    if data is None or len(data) > _LONGEST_REPORT:
        return ABSENT if data is None else digest(data), []
    return what_it_gave(data.decode(errors="backslashreplace"), root)


def what_a_command_gave(ran: CommandResult, root: str) -> tuple[str, list[str]]:
    return what_it_gave(f"{ran.exit_code}\n{ran.output}", root)


def digest_of_changes(changes: Sequence[Change]) -> str:
    return digest_of_json([(each.name, digest_of(each.before), digest_of(each.after)) for each in changes])


def packed(step: Step) -> Step:
    """As JSON can hold it."""
    if step.kind != "write":
        return step
    return Step("write", [step.arguments[0], base64.b64encode(zlib.compress(step.arguments[1], 1)).decode()])


def written_by(step: Step) -> tuple[str, bytes]:
    return step.arguments[0], zlib.decompress(base64.b64decode(step.arguments[1]))
