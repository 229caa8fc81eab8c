"""A node's files, kept by content, and the folders that it makes of them."""

import hashlib
import os
import shutil
import stat
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple


class FileEntry(NamedTuple):
    mode: int
    digest: str = ""  # Of a file's bytes or a link's target. A folder has none.
    modified_ns: int = 0  # Build tools go by it.


class Piece(NamedTuple):
    data: bytes
    first: bool
    digest: str  # Given with the last piece of a file.


Manifest = Mapping[str, FileEntry]
FOLDER = FileEntry(stat.S_IFDIR)


def of_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class FileCache:
    def __init__(self, folder: str) -> None:
        self._folder = folder

    def put(self, pieces: Sequence[Piece]) -> None:
        for piece in pieces:
            with open(arriving := f"{self._folder}/arriving", "wb" if piece.first else "ab") as file:
                file.write(piece.data)
            if piece.digest:
                os.replace(arriving, f"{self._folder}/{piece.digest}")

    def arrange(self, root: str, changed: Manifest, removed: Sequence[str]) -> None:
        """Rows may be at work in the folder, so each file is replaced in one step."""
        for name in sorted(removed, reverse=True):
            _remove(f"{root}/{name}")
        for name, entry in sorted(changed.items()):
            path = f"{root}/{name}"
            if entry == FOLDER:
                if os.path.islink(path) or os.path.isfile(path):
                    os.unlink(path)
                os.makedirs(path, exist_ok=True)
            else:
                if os.path.isdir(path) and not os.path.islink(path):
                    shutil.rmtree(path)
                os.makedirs(os.path.dirname(path), exist_ok=True)
                self._place(entry, path)

    def _place(self, entry: FileEntry, path: str) -> None:
        content, made = f"{self._folder}/{entry.digest}", f"{self._folder}/{os.urandom(8).hex()}"
        if stat.S_ISLNK(entry.mode):
            with open(content, "rb") as target:
                os.symlink(target.read(), made)
        else:
            shutil.copyfile(content, made)
            os.chmod(made, entry.mode & 0o777)
            os.utime(made, ns=(entry.modified_ns, entry.modified_ns))
        os.replace(made, path)


def _remove(path: str) -> None:
    with suppress(FileNotFoundError):
        shutil.rmtree(path) if stat.S_ISDIR(os.lstat(path).st_mode) else os.unlink(path)
