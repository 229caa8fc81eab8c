"""A file's state, and a row's change to it."""

import errno
import hashlib
import os
import stat
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from batch.core.text import digest

ABSENT = "absent"
TEMPORARY = ".spawn-agents-tmp"
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
PART = 2**20
_MOST_IN_MEMORY = 2**18

os.umask(_UMASK := os.umask(0o077))  # It can be read only by setting it.
NEW_MODE = stat.S_IFREG | 0o666 & ~_UMASK


@dataclass(frozen=True, slots=True)
class File:
    """A link's content is its target. Large contents stay on disk, so a row's memory does not follow its files."""

    digest: str
    mode: int
    size: int = field(compare=False)
    parts: Callable[[], Iterable[bytes]] = field(compare=False, repr=False)

    @staticmethod
    def of(data: bytes, mode: int = NEW_MODE) -> "File":
        return File(digest(data), mode, len(data), lambda: [data])

    @staticmethod
    def from_parts(parts: Iterable[bytes], mode: int) -> "File":
        descriptor, path = tempfile.mkstemp()
        os.unlink(path)

        def read() -> Iterator[bytes]:
            return (os.pread(descriptor, PART, start) for start in range(0, size, PART))

        weakref.finalize(read, os.close, descriptor)
        whole, size = hashlib.sha256(), 0
        with open(descriptor, "wb", closefd=False) as copy:
            for part in parts:
                whole.update(part)
                size += copy.write(part)
        return File(whole.hexdigest()[:32], mode, size, read)

    @property
    def data(self) -> bytes:
        return b"".join(self.parts())

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode)

    def with_mode(self, mode: int) -> "File":
        return replace(self, mode=mode)

    def __reduce__(self) -> tuple[object, ...]:
        return File.of, (self.data, self.mode)


@dataclass(frozen=True, slots=True)
class Change:
    name: str
    before: File | None
    after: File | None
    stale: bool = False  # The real file changed after the row copied it, so `before` is not what the row began with.


def digest_of(file: File | None) -> str:
    return ABSENT if file is None else file.digest


def same_content(one: File | None, other: File | None) -> bool:
    return (one and (one.digest, one.is_link)) == (other and (other.digest, other.is_link))


def load(root: str, name: str) -> File | None:
    """Follows no link, on the way or at the end."""
    path = os.path.join(root, name)
    with suppress(FileNotFoundError, NotADirectoryError):
        status = os.lstat(path)
        if through_link(path):
            return None
        if stat.S_ISLNK(status.st_mode):
            return File.of(os.fsencode(os.readlink(path)), stat.S_IFLNK)
        if stat.S_ISREG(status.st_mode):
            mode = stat.S_IFREG | status.st_mode & 0o777
            with open(path, "rb") as file:
                if status.st_size <= _MOST_IN_MEMORY:
                    return File.of(file.read(), mode)
                return File.from_parts(iter(partial(file.read, PART), b""), mode)
    return None


def store(root: str, name: str, file: File | None) -> None:
    """Replaces or removes a file of a private copy."""
    path = os.path.join(root, name)
    if through_link(path):
        raise NotADirectoryError(0, "a folder on its path is a link", name)
    with suppress(FileNotFoundError, NotADirectoryError):
        os.rmdir(path) if file and is_folder(path) else os.unlink(path)
    if file:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        create(path, file)


def create(path: str, file: File) -> None:
    if file.is_link:
        return os.symlink(file.data, path)
    with open(path, "xb", opener=partial(os.open, mode=0o600)) as out:
        out.writelines(file.parts())
        return os.fchmod(out.fileno(), file.mode & 0o777)


def is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def through_link(path: str) -> bool:
    return os.path.realpath(folder := os.path.dirname(path)) != folder
