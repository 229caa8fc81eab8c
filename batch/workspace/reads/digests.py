"""Digests of what rows learn from the workspace, so that a later run can tell whether it still holds."""

import asyncio
import hashlib
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from batch.core.changes import ABSENT
from batch.core.errors import ToolError
from batch.core.text import digest, digest_of_json
from batch.workspace.edits.lines import LARGEST_TEXT
from batch.workspace.search import search
from batch.workspace.tree import Tree, ask_git
from batch.workspace.view import Stamp, stamp

OUTSIDE = "outside"
FILE, SEARCH = "file:", "search:"
# What commands can see: the files that git does not ignore, all others, git's own state, and the job's input.
TREE, OTHERS, GIT, INPUT = SURROUNDINGS = "tree", "others", "git", "input"
SCRIPTS, REFS = "scripts", "refs"  # The user's own programs that `check` runs, and the refs that a checkout sees.


class FileDigests:
    """Works out a fact's digest from the workspace as it is now. The job's own edits count as no change."""

    def __init__(self, tree: Tree, in_sight: Callable[[], Iterable[str]], inputs: Sequence[str], *, job_edits: bool):
        self.tree, self.job_edits = tree, job_edits
        self.given: dict[str, str] = {}  # Facts that others work out.
        self.gone_edits: Sequence[int] = ()  # A row may have seen them, so it is a change when they go.
        self._in_sight, self._inputs = in_sight, inputs
        self._known: dict[str, str] = {}
        self._earlier: dict[tuple[str, str], str] = {}  # What a file held before the job's edit made it this,
        self._origins: dict[tuple[str, str], str] = {}  # and before all of them.
        self._digests: dict[str, tuple[Stamp | None, str]] = {}
        self._stamps: dict[str, Stamp | None] = {}
        self._surroundings: asyncio.Future[dict[str, str]] | None = None
        self._fresh_until = 0.0
        self._listed: tuple[int, set[str]] = 0, set()

    def edited(self, name: str, before: str, after: str) -> None:
        self._earlier[name, after] = before
        self._origins[name, after] = self._origins.get((name, before), before)

    def what_changed(self, facts: dict[str, str]) -> str | None:
        """Among the files and the searches."""
        for fact, then in facts.items():
            if fact.startswith(SEARCH):
                # The job's edits may change what a search finds, so an unchanged tree vouches for it too.
                output, _, tree = then.partition(" ")
                if self.now(fact) != output and not (tree and (tree == self.now(TREE) or tree == self._format_1_tree)):
                    return "a search gives other results"
            elif fact.startswith(FILE) and self.now(fact) != then and then not in self._past(fact):
                return "a file changed"
        return "the check's script changed" if facts.get(SCRIPTS, now := self.given.get(SCRIPTS)) != now else None

    def moved(self, facts: dict[str, str]) -> set[str]:
        """Which of the things that its commands could see have changed."""
        if TREE in facts and GIT not in facts:
            return set() if facts[TREE] == self._format_1_tree else {TREE}
        return {fact for fact in (*SURROUNDINGS, REFS) if fact in facts and self.now(fact) != facts[fact]}

    def now(self, fact: str) -> str:
        if fact in self.given:
            return self.given[fact]
        if fact not in self._known:
            if len(self._known) > 10_000:
                self._known = {key: value for key, value in self._known.items() if key in SURROUNDINGS}
            self._known |= self._look_around() if fact in SURROUNDINGS else {fact: self._work_out(fact)}
        return self._known[fact]

    def files_among(self, cells: Sequence[str]) -> list[str]:
        """Asks the disk only about cells that begin with a name in the root: a wide table has millions."""
        root = self.tree.root
        if (now := os.stat(root).st_ctime_ns) != self._listed[0]:
            self._listed = now, {"", ".", *map(str.lower, os.listdir(root))}
        names = self._listed[1]
        paths = map(str.strip, cells)
        likely = [path for path in paths if 0 < len(path) < 1024 and ("/" in path or path.lower() in names)]
        likely = [path for path in likely if path.partition("/")[0].lower() in names]
        return [path for path in likely if os.path.isfile(os.path.join(root, path))]

    def of_file(self, path: str) -> str:
        try:
            return of_file(os.path.join(self.tree.root, self.tree.resolve(path)))
        except ToolError:
            return ABSENT

    async def surroundings(self) -> dict[str, str]:
        """Shared by rows that ask at about the same time, so that it takes a twentieth of the job's time at most."""
        if self._surroundings is None or (self._surroundings.done() and time.monotonic() > self._fresh_until):
            self._surroundings = asyncio.ensure_future(asyncio.to_thread(self._look_around))
        return await asyncio.shield(self._surroundings)

    def written_since(self, moment: float) -> Iterator[bytes]:
        """The contents of such files, among those that commands can see."""
        for path, then in self._stamps.items():
            if then and then[3] / 1e9 >= moment and then[1] <= LARGEST_TEXT and os.path.isfile(path):
                with suppress(OSError), open(path, "rb") as file:
                    yield file.read()

    def _past(self, fact: str) -> set[str]:
        past, content = set[str](), self.now(fact)
        with suppress(ToolError):
            name = self.tree.resolve(fact.removeprefix(FILE))
            while (content := self._earlier.get((name, content), "")) and content not in past:
                past.add(content)
        return past

    def _work_out(self, fact: str) -> str:
        if fact.startswith(FILE):
            return self.of_file(fact.removeprefix(FILE))
        glob, _, pattern = fact.removeprefix(SEARCH).partition("\0")
        try:
            return of_text(search(self.tree, pattern, glob, {}))
        except ToolError:
            return ABSENT

    def _look_around(self) -> dict[str, str]:
        began, root = time.monotonic(), self.tree.root
        listed = self._with_edited(self.tree.files())
        self._stamps = stamps = {path: stamp("", path) for path in self._in_sight()}
        elsewhere = stamps.keys() - {os.path.join(root, name) for name in (*listed, *self.tree.unlisted)}
        # By their times: they may be many and large, and a false alarm costs only a replay.
        others = [(path, list(_stamps_in(path)) if os.path.isdir(path) else stamps[path]) for path in sorted(elsewhere)]
        asked = (["rev-parse", "HEAD", "--symbolic-full-name", "HEAD"], ["for-each-ref"], ["ls-files", "-z", "--stage"])
        found = {
            TREE: self._of_tree(listed),
            OTHERS: digest_of_json([others, self.given.get(SCRIPTS)]),
            GIT: digest_of_json([ask_git(root, *question) for question in asked]),
            INPUT: digest_of_json([of_file(path) for path in self._inputs]),
        }
        self._fresh_until = time.monotonic() + 20 * (time.monotonic() - began)
        return found

    @cached_property
    def _format_1_tree(self) -> str:
        return self._of_tree(self._with_edited(self.tree.not_ignored()))

    def _with_edited(self, names: Iterable[str]) -> list[str]:
        return sorted({*names, *(name for name, _ in list(self._origins))})

    def _of_tree(self, names: Sequence[str]) -> str:
        whole = hashlib.sha256(" ".join(map(str, self.gone_edits)).encode())
        for name in names:
            now = stamp(self.tree.root, name)
            if name not in self._digests or self._digests[name][0] != now:
                path = f"{self.tree.root}/{name}"
                self._digests[name] = now, of_text(os.readlink(path)) if os.path.islink(path) else of_file(path)
            content = self._digests[name][1]
            if (content := self._origins.get((name, content), content)) != ABSENT:
                whole.update(os.fsencode(f"{name}\0{content}"))
        return whole.hexdigest()[:32]


class Reads:
    """What one attempt has learned, by the names that `FileDigests` knows."""

    def __init__(self, digests: FileDigests, *, on_checkout: bool) -> None:
        self.digests, self.on_checkout = digests, on_checkout  # A checkout's commit stands for all of its files.
        self.facts: dict[str, str] = {}
        self._only_named: set[str] = set()

    def cells(self, cells: Sequence[str]) -> None:
        if not self.on_checkout:
            self.facts |= {FILE + path: self.digests.of_file(path) for path in self.digests.files_among(cells)}
            self._only_named = set(self.facts)

    def file(self, path: str, content: str) -> None:
        """The first sight counts."""
        if FILE + path not in self.facts or FILE + path in self._only_named:
            self.facts[FILE + path] = content
            self._only_named.discard(FILE + path)

    def forget_named_files(self) -> None:
        """Those that a cell names, and that the row has not read."""
        while self._only_named:
            del self.facts[self._only_named.pop()]

    def outside(self) -> None:
        self.facts[OUTSIDE] = "yes"


def of_text(text: str) -> str:
    return digest(text.encode(errors="replace"))


def of_file(path: str) -> str:
    try:
        # Without waiting, in case the path is a pipe.
        with open(path, "rb", opener=lambda path, flags: os.open(path, flags | os.O_NONBLOCK)) as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32] if os.path.isfile(path) else ABSENT
    except OSError:
        return ABSENT


def _stamps_in(packages: str) -> Iterator[Stamp | None]:
    for folder, folders, names in () if os.path.islink(packages) else os.walk(packages):
        folders[:] = sorted(set(folders) - {"__pycache__"})  # Merely using a package writes these.
        yield from (stamp(folder, name) for name in sorted(names))
