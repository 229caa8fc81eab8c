"""A private copy of a tree, which is brought up to date for each row that borrows it."""

import os
import shutil
import stat
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PurePath

from batch.core.changes import TEMPORARY

Stamp = tuple[int, int, int, int, int]
PROTECTED = (".git", ".codex")


@dataclass
class Scan:
    files: dict[str, Stamp] = field(default_factory=dict)
    folders: set[str] = field(default_factory=set)
    shared: list[str] = field(default_factory=list)  # Mounted read-only in place of being copied.


def scan(
    root: str,
    left_out: Collection[str] = (),
    *,
    share_packages: bool = True,
    share: Collection[str] = PROTECTED,
    own: bool = False,
) -> Scan:
    """`own`: a copy, in which a command may have made folders that cannot be entered."""
    found, waiting = Scan(), [""]
    while waiting:
        folder = waiting.pop()
        with suppress(OSError):
            if own and not os.access(f"{root}/{folder}", os.R_OK | os.W_OK | os.X_OK):
                os.chmod(f"{root}/{folder}", 0o700)
            with os.scandir(f"{root}/{folder}") as listing:
                entries = {entry.name: entry for entry in listing}
            if folder and share_packages and ("pyvenv.cfg" in entries or f"/{folder}".endswith("/node_modules/")):
                found.shared.append(folder[:-1])
                continue
            found.folders.add(folder[:-1])
            for base, entry in entries.items():
                if (name := folder + base) in left_out or base.endswith(TEMPORARY):
                    continue
                if base in share and not own and not entry.is_symlink():
                    found.shared.append(name)
                elif entry.is_dir(follow_symlinks=False):
                    waiting.append(name + "/")
                else:
                    try:
                        found.files[name] = _stamp(entry.stat(follow_symlinks=False))
                    except FileNotFoundError:
                        continue
    return found


def in_packages(root: str, name: str) -> bool:
    """Whether `scan` would find the file inside a folder that it shares."""
    folders = PurePath(name).parents[:-1]
    return any(each.name == "node_modules" or os.path.exists(f"{root}/{each}/pyvenv.cfg") for each in folders)


def stamp(root: str, name: str) -> Stamp | None:
    try:
        return _stamp(os.lstat(f"{root}/{name}"))
    except OSError:
        return None


class View:
    def __init__(self, root: str) -> None:
        self.root = root
        self.copied: dict[str, Stamp] = {}  # Each file's original, when it was copied.
        self.abandoned = False
        self._clean: dict[str, Stamp] = {}  # Each copy, just after.
        self._scan: Scan | None = Scan()
        os.mkdir(root)

    def touch(self) -> None:
        self._scan = None

    def current(self) -> Scan:
        if self._scan is None:
            self._scan = scan(self.root, share_packages=False, own=True)
        return self._scan

    def refresh(self, source: str, wanted: Scan) -> None:
        have = self.current()
        points = {name for name in wanted.shared if os.path.isdir(f"{source}/{name}")}
        folders = wanted.folders | points
        for name in have.files.keys() - wanted.files.keys():
            os.unlink(f"{self.root}/{name}")
            del have.files[name]
        for name in sorted(have.folders - folders, reverse=True):
            shutil.rmtree(f"{self.root}/{name}")
        for name in sorted(folders - have.folders):
            os.makedirs(f"{self.root}/{name}", exist_ok=True)
        have.folders = folders
        for name in set(wanted.shared) - points:
            open(f"{self.root}/{name}", "x").close()
            have.files[name] = _stamp(os.lstat(f"{self.root}/{name}"))
        for name, original in wanted.files.items():
            if self.copied.get(name) != original or self._clean.get(name) != have.files.get(name):
                self.copy(source, name)
                if self.abandoned:
                    return

    def copy(self, source: str, name: str) -> None:
        """Makes one file as it is in the source."""
        path, files = f"{self.root}/{name}", self.current().files
        if files.pop(name, None):
            os.unlink(path)
        self.copied.pop(name, None)
        original = stamp(source, name)
        if original and (stat.S_ISREG(original[0]) or stat.S_ISLNK(original[0])):
            with suppress(FileNotFoundError, PermissionError):  # Gone meanwhile, or not the user's to read.
                shutil.copy2(f"{source}/{name}", path, follow_symlinks=False)
                self.copied[name] = original
                files[name] = self._clean[name] = _stamp(os.lstat(path))


def _stamp(status: os.stat_result) -> Stamp:
    return status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
