"""The files of a workspace: which there are, and which of them a worker may open."""

import os
import re
import stat
import subprocess
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from batch.core.changes import TEMPORARY
from batch.core.errors import ToolError
from batch.core.paths import within

if TYPE_CHECKING:
    from batch.workspace.secrets.sight import Sight

LARGEST_FILE = 64 * 2**20
_SELECTS_A_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")


@dataclass(frozen=True)
class Tree:
    root: str  # With links resolved.
    own: frozenset[str] = frozenset()  # The job's files and folders, relative to the root. Hidden from workers.
    unlisted: frozenset[str] = frozenset()  # The job's input. It can be opened, and is not part of the tree.
    sight: "Sight | None" = field(default=None, compare=False)  # None for a copy, into which no secret was let.

    def files(self) -> list[str]:
        """Everything in sight that git does not ignore, sorted."""
        names = self._listed(self._walks())
        if not self.sight:
            return names
        folders: dict[str, list[str]] = {}
        for name in names:
            folder, _, base = name.rpartition("/")
            folders.setdefault(folder, []).append(base)
        suspects = [
            os.path.join(folder, base)
            for folder, bases in folders.items()
            for base in self.sight.suspects(self._path(folder), bases)
        ]
        hidden = {*filter(self.is_hidden, suspects)}
        targets = filter(None, map(self.relative, self.sight.named_by_others()))  # Of the links among the suspects too.
        hidden.update(filter(self.is_hidden, targets))
        return [name for name in names if name not in hidden]

    def not_ignored(self) -> list[str]:
        """With secrets, and under every ignore file above the root. Journals hold digests of this listing."""
        return self._listed([_walk(self.root)])

    def resolve(self, path: str) -> str:
        """The path from the root with links followed, if a worker may use it. One revealed outside stays absolute."""
        try:
            real = os.path.realpath(named := os.path.join(self.root, path))
        except ValueError:
            raise ToolError(f"{path!r} is not a path.") from None
        if self.sight:
            self.sight.follow(named)
        name = self.relative(real)
        if name is None and not self._is_revealed(real):
            raise ToolError(f"{path} is outside the workspace. Give a path inside it.")
        if self.is_own(name := name or real) or ".git" in name.lower().split("/"):
            raise ToolError(f"{path} is not open to workers.")
        self.require_in_sight(name, path)
        return name

    def require_in_sight(self, name: str, as_given: str) -> None:
        if reason := self.why_hidden(name):
            raise ToolError(f"{as_given} is hidden and not open to workers, because {reason}.")

    def relative(self, real: str) -> str | None:
        if real == self.root:
            return "."
        start = self.root.rstrip("/") + "/"
        return real[len(start) :] if real.startswith(start) else None

    def is_hidden(self, name: str) -> bool:
        """True of a file that is out of sight, and of any name in a folder that is."""
        return self.is_own(name) or bool(self.why_hidden(name))

    def why_hidden(self, name: str) -> str:
        return self.sight.why_hidden(self._path(name)) if self.sight else ""

    def is_read_only(self, name: str) -> bool:
        """True of what is hidden, and of what would be if it were not revealed, a toolchain or a skill."""
        return self.is_own(name) or (self.sight is not None and not self.sight.may_change(self._path(name)))

    def is_own(self, name: str) -> bool:
        # Ignoring case, as macOS does.
        return any(f"{name.lower()}/".startswith(f"{own.lower()}/") for own in self.own)

    def read(self, name: str) -> bytes | None:
        """None if there is no such file."""
        path = os.path.join(self.root, name)
        try:
            status = os.stat(path)
            if not stat.S_ISREG(status.st_mode):
                raise ToolError(f"{name} is not a file. To list a folder, use search_files with a glob.")
            if status.st_size > LARGEST_FILE:
                raise ToolError(f"{name} is over {LARGEST_FILE // 2**20} MB, which is too large to open.")
            with open(path, "rb") as file:
                return file.read()
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise ToolError(f"{name} cannot be read: {error.strerror}.") from None

    def _path(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.root, name))

    def _is_revealed(self, path: str) -> bool:
        return self.sight is not None and any(within(path, each) for each in self.sight.revealed)

    def _listed(self, walks: Iterable[list[str]]) -> list[str]:
        """From the first walk that finds more than dot files."""
        start, first = len(self.root.rstrip("/")) + 1, None
        for paths in walks:
            folders = {path.rpartition("/")[0] for path in paths}
            found = self._less_own({path[start:] for path in paths if path not in folders and not _is_folder(path)})
            first = found if first is None else first
            if any(not name.startswith(".") for name in found):
                first = found
                break
        return sorted((first or set()) | self._less_own({*self._tracked_though_ignored()}))

    def _less_own(self, names: set[str]) -> set[str]:
        inside_own = tuple(f"{name}/" for name in self.own)
        return {name for name in names - self.own - self.unlisted if not name.startswith(inside_own)}

    def _walks(self) -> Iterator[list[str]]:
        """Under fewer and fewer ignore rules, because those that hide the whole workspace do not apply in it."""
        top = repository_of(self.root)
        if top in (None, self.root) or not _is_ignored_by_wildcard(self.root):
            yield _walk(self.root, require_git=top is not None)
        yield _walk(self.root, read_parents_ignores=False)
        if _ignores_everything(f"{self.root}/.git/info/exclude"):
            yield _walk(self.root, read_parents_ignores=False, read_git_exclude=False)
        if _ignores_everything(f"{self.root}/.gitignore"):
            tops = [self._path(name) for name in os.listdir(self.root) if name != ".git"]
            yield tops + [path for each in filter(_is_folder, tops) for path in _walk(each, read_parents_ignores=False)]

    def _tracked_though_ignored(self) -> list[str]:
        names = ask_git(self.root, "ls-files", "-z", "--cached", "--ignored", "--exclude-standard") or []
        paths = {name: os.path.join(self.root, name) for name in names}
        return [name for name, path in paths.items() if os.path.isfile(path) and os.path.realpath(path) == path]


def repository_of(folder: str) -> str | None:
    """The top of the nearest work tree."""
    while not os.path.exists(f"{folder}/.git"):
        if folder == (folder := os.path.dirname(folder)):
            return None
    return folder


def user_env() -> dict[str, str]:
    """Less what would point git at another repository, as when we are run from a git hook."""
    return {name: value for name, value in os.environ.items() if name not in _SELECTS_A_REPOSITORY}


def ask_git(folder: str, *arguments: str, names: Sequence[str] = ()) -> list[str] | None:
    """The NUL-separated answer. None where there is no git or no repository: neither is required."""
    with suppress(FileNotFoundError):
        done = subprocess.run(
            ["git", "-c", "core.fsmonitor=false", *arguments],  # That would run a program named by the repository.
            cwd=folder,
            input=os.fsencode("".join(f"{name}\0" for name in names)),
            capture_output=True,
            env=user_env(),
        )
        if done.returncode in (0, 1):
            return [name for name in os.fsdecode(done.stdout).split("\0") if name]
    return None


def matcher(pattern: str, *, any_depth: bool) -> Callable[[str], bool]:
    """`any_depth`: a pattern with no slash matches in every folder, as in .gitignore."""
    from wcmatch import glob

    flags = glob.GLOBSTAR | glob.BRACE | glob.DOTGLOB | (glob.MATCHBASE if any_depth else 0)
    return glob.compile(pattern.removeprefix("./"), flags=flags).match


def _is_ignored_by_wildcard(folder: str) -> bool:
    answer = ask_git(folder, "check-ignore", "-z", "--verbose", "--no-index", "--stdin", names=["./"])
    return bool(answer and re.fullmatch(r"(?!!).*\*/?", answer[-2]))


def _ignores_everything(path: str) -> bool:
    with suppress(OSError):
        return os.path.isfile(path) and bool(re.search(rb"(?m)^/?(\*\*/)?\*+\s*$", Path(path).read_bytes()))
    return False


def _walk(root: str, **rules: bool) -> list[str]:
    import rignore

    skipped = ["!.git", f"!*{TEMPORARY}"]
    options: dict[str, Any] = {"ignore_hidden": False, "read_ignore_files": False, "require_git": False} | rules
    walk = rignore.walk(Path(root), overrides=skipped, **options)
    paths: list[str] = []
    garbled = False
    while True:
        try:
            paths.extend(map(str, walk))
            break
        except ValueError:  # It cannot give a name that is not UTF-8.
            garbled = True
    for folder in list(filter(_is_folder, paths)) if garbled else ():
        odd = [Path(folder, name) for name in os.listdir(folder) if name.encode(errors="replace").decode() != name]
        paths += [str(path) for top in odd for path in (top, *(top.rglob("*") if _is_folder(str(top)) else ()))]
    return paths


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)
