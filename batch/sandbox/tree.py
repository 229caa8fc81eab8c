"""The files of a workspace: which there are, and which of them a worker may open."""

import os
import stat
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from batch.errors import ToolError
from batch.sandbox.changes import TEMPORARY

LARGEST_FILE = 64 * 2**20
_SELECTS_A_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")


@dataclass(frozen=True)
class Tree:
    root: str  # With links resolved.
    own: frozenset[str] = frozenset()  # The job's files and folders, relative to the root. Hidden from workers.
    unlisted: frozenset[str] = frozenset()  # The job's input. It can be opened, and is not part of the tree.

    def files(self) -> list[str]:
        """Everything that git does not ignore, sorted."""
        start, paths = len(self.root.rstrip("/")) + 1, _walk(self.root)
        folders = {path.rpartition("/")[0] for path in paths}
        found = {path[start:] for path in paths if path not in folders and not _is_folder(path)}
        found.update(self._tracked_though_ignored())
        inside_own = tuple(f"{name}/" for name in self.own)
        return sorted(name for name in found - self.own - self.unlisted if not name.startswith(inside_own))

    def not_ignored(self) -> list[str]:
        return self.files()

    def resolve(self, path: str) -> str:
        """The path from the root with links followed, if a worker may use it."""
        try:
            real = os.path.realpath(os.path.join(self.root, path))
        except ValueError:
            raise ToolError(f"{path!r} is not a path.") from None
        name = self.relative(real)
        if name is None:
            raise ToolError(f"{path} is outside the workspace. Give a path inside it.")
        if self.is_own(name) or ".git" in name.lower().split("/"):
            raise ToolError(f"{path} is not open to workers.")
        if self.is_secret(name):
            raise ToolError(f"{path} may hold secrets, and is not open to workers.")
        return name

    def relative(self, real: str) -> str | None:
        if real == self.root:
            return "."
        start = self.root.rstrip("/") + "/"
        return real[len(start) :] if real.startswith(start) else None

    def is_secret(self, name: str) -> bool:
        return is_env_file(name) and os.path.isfile(os.path.join(self.root, name)) and name not in self.files()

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

    def _tracked_though_ignored(self) -> list[str]:
        names = ask_git(self.root, "ls-files", "-z", "--cached", "--ignored", "--exclude-standard") or []
        paths = {name: os.path.join(self.root, name) for name in names}
        return [name for name, path in paths.items() if os.path.isfile(path) and os.path.realpath(path) == path]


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


def is_env_file(name: str) -> bool:
    base = name.rpartition("/")[2].lower()
    return base.startswith(".env.") or base.endswith((".env", ".envrc"))


def matcher(pattern: str, *, any_depth: bool) -> Callable[[str], bool]:
    """`any_depth`: a pattern with no slash matches in every folder, as in .gitignore."""
    from wcmatch import glob

    flags = glob.GLOBSTAR | glob.BRACE | glob.DOTGLOB | (glob.MATCHBASE if any_depth else 0)
    return glob.compile(pattern.removeprefix("./"), flags=flags).match


def _walk(root: str) -> list[str]:
    import rignore

    skipped = ["!.git", f"!*{TEMPORARY}"]
    walk = rignore.walk(Path(root), ignore_hidden=False, read_ignore_files=False, require_git=False, overrides=skipped)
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
