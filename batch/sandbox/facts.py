"""What a row learned from the workspace, as digests, so that a later run can tell whether it still holds."""

import asyncio
import hashlib
import os
import time
from collections.abc import Sequence

from batch.errors import ToolError
from batch.sandbox.changes import ABSENT
from batch.sandbox.search import search
from batch.sandbox.tree import Tree
from batch.sandbox.view import Stamp, stamp
from batch.text import digest

OUTSIDE = "outside"
_FILE, _SEARCH, _TREE = "file:", "search:", "tree"


class Facts:
    """Works out a fact's digest from the workspace as it is now. The job's own edits count as no change."""

    def __init__(self, tree: Tree, *, job_edits: bool) -> None:
        self.tree, self.job_edits = tree, job_edits
        self._known: dict[str, str] = {}
        self._origins: dict[tuple[str, str], str] = {}
        self._digests: dict[str, tuple[Stamp | None, str]] = {}
        self._tree: asyncio.Future[str] | None = None
        self._tree_until = 0.0
        self._listed: tuple[Stamp | None, set[str]] = None, set()

    def edited(self, name: str, before: str, after: str) -> None:
        self._origins[name, after] = self.origin(name, before)

    def origin(self, name: str, content: str) -> str:
        """The digest that a file had before the job's edits made it `content`."""
        return self._origins.get((name, content), content)

    def changed(self, facts: dict[str, str]) -> str | None:
        """What, if anything, no longer holds."""
        for fact, then in facts.items():
            if fact.startswith(_SEARCH):
                # The job's edits may change what a search finds, so an unchanged tree vouches for it too.
                output, _, tree = then.partition(" ")
                if self._now(fact) != output and not (tree and self._now(_TREE) == tree):
                    return "a search gives other results"
            elif fact != OUTSIDE and self._now(fact) != then:
                return "the workspace changed" if fact == _TREE else "a file changed"
        return None

    def files_among(self, cells: Sequence[str]) -> list[str]:
        """Asks the disk only about cells that begin with a name in the root: a wide table has millions."""
        root = self.tree.root
        if (now := stamp(root, ".")) != self._listed[0]:
            self._listed = now, {"", ".", *map(str.lower, os.listdir(root))}
        names = self._listed[1]
        paths = map(str.strip, cells)
        likely = [path for path in paths if 0 < len(path) < 1024 and ("/" in path or path.lower() in names)]
        likely = [path for path in likely if path.partition("/")[0].lower() in names]
        return [path for path in likely if os.path.isfile(os.path.join(root, path))]

    def of_file(self, path: str) -> str:
        try:
            name = self.tree.resolve(path)
        except ToolError:
            return ABSENT
        return self.origin(name, _of_file(os.path.join(self.tree.root, name)))

    async def of_tree(self) -> str:
        """Shared by rows that ask at about the same time, so that it takes a twentieth of the job's time at most."""
        if self._tree is None or (self._tree.done() and time.monotonic() > self._tree_until):
            self._tree = asyncio.ensure_future(asyncio.to_thread(self._of_tree))
        return await asyncio.shield(self._tree)

    def _of_tree(self) -> str:
        began, whole = time.monotonic(), hashlib.sha256()
        for name in sorted({*self.tree.files(), *(name for name, _ in list(self._origins))}):
            now = stamp(self.tree.root, name)
            if name not in self._digests or self._digests[name][0] != now:
                path = f"{self.tree.root}/{name}"
                self._digests[name] = now, _of_text(os.readlink(path)) if os.path.islink(path) else _of_file(path)
            if (content := self.origin(name, self._digests[name][1])) != ABSENT:
                whole.update(os.fsencode(f"{name}\0{content}"))
        self._tree_until = time.monotonic() + 20 * (time.monotonic() - began)
        return whole.hexdigest()[:32]

    def _now(self, fact: str) -> str:
        if fact not in self._known:
            if len(self._known) > 10_000:
                self._known = {key: value for key, value in self._known.items() if key == _TREE}
            self._known[fact] = self._work_out(fact)
        return self._known[fact]

    def _work_out(self, fact: str) -> str:
        if fact == _TREE:
            return self._of_tree()
        if fact.startswith(_FILE):
            return self.of_file(fact.removeprefix(_FILE))
        glob, _, pattern = fact.removeprefix(_SEARCH).partition("\0")
        try:
            return _of_text(search(self.tree, pattern, glob, {}))
        except ToolError:
            return ABSENT


class Seen:
    """The facts of one attempt at a row. The first sight of each counts."""

    def __init__(self, workspace: Facts | None) -> None:
        self._workspace = workspace  # None on a checkout, whose commit stands for all of its files.
        self.facts: dict[str, str] = {}
        self.prepared = False

    def cells(self, cells: Sequence[str]) -> None:
        if workspace := self._workspace:
            self.facts.update({_FILE + path: workspace.of_file(path) for path in workspace.files_among(cells)})

    def file(self, path: str, name: str, data: bytes | None) -> None:
        # After a command the row's file may be that command's work. The real one is what a later run will find.
        if self._workspace and _FILE + path not in self.facts:
            seen = self._workspace.origin(name, ABSENT if data is None else digest(data))
            self.facts[_FILE + path] = self._workspace.of_file(path) if self.prepared or _TREE in self.facts else seen

    async def search(self, pattern: str, glob: str, output: str) -> None:
        if self._workspace:
            tree = f" {await self._workspace.of_tree()}" if self._workspace.job_edits else ""
            self.facts.setdefault(f"{_SEARCH}{glob}\0{pattern}", _of_text(output) + tree)

    async def command(self, *, outside: bool) -> None:
        if outside:
            self.outside()
        if self._workspace and _TREE not in self.facts:
            self.facts[_TREE] = await self._workspace.of_tree()

    def outside(self) -> None:
        self.facts[OUTSIDE] = "yes"


def _of_text(text: str) -> str:
    return digest(text.encode(errors="replace"))


def _of_file(path: str) -> str:
    try:
        # Without waiting, in case the path is a pipe.
        with open(path, "rb", opener=lambda path, flags: os.open(path, flags | os.O_NONBLOCK)) as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32] if os.path.isfile(path) else ABSENT
    except OSError:
        return ABSENT
