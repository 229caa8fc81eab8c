"""Writes changes into the user's files, beside whoever else is writing them."""

import errno
import fcntl
import hashlib
import os
import shutil
import signal
import stat
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import BinaryIO

from batch.core.changes import PART, TEMPORARY, Change, File, create, is_folder, load, same_content, through_link
from batch.core.text import digest

_WRITER_SECONDS = 0.05  # Long enough for someone's `echo >> file` to end.


class Moved(Exception):
    """The file that it names is not as the change expects."""


def land(root: str, changes: Sequence[Change]) -> None:
    """Every new content is on the disk before any file is replaced, so a full disk changes nothing."""
    try:
        staged = {change.name: _stage(f"{root}/{change.name}", change.after) for change in changes if change.after}
        for change in sorted(changes, key=lambda change: change.after is not None):  # A file may give way to a folder.
            if not _swap(f"{root}/{change.name}", change, staged.get(change.name)):
                raise Moved(change.name)
            if change.after is None:
                _prune(root, os.path.dirname(change.name))
    finally:
        for change in changes:
            discard_staged(root, change.name)
    for folder in {os.path.dirname(f"{root}/{change.name}") for change in changes}:
        with suppress(FileNotFoundError, NotADirectoryError):
            sync(folder)


def is_torn(root: str, name: str) -> bool:
    """Whether a kill came while the file was being written in place."""
    return os.path.exists(_tear_mark(f"{root}/{name}"))


def discard_staged(root: str, name: str) -> None:
    folder = path = f"{root}/{name}"
    while folder != root:
        with suppress(OSError):
            os.unlink(_temporary(folder := os.path.dirname(folder), path))


def existing_folder(path: str) -> str:
    """The nearest above it."""
    while not is_folder(path := os.path.dirname(path)):
        pass
    return path


def sync(path: str | os.PathLike[str]) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _temporary(folder: str, path: str) -> str:
    """By the name alone, so that it is still found after the workspace has moved."""
    return f"{folder}/.{digest(os.fsencode(os.path.relpath(path, folder)))[:12]}{TEMPORARY}"


def _tear_mark(path: str) -> str:
    return _temporary(os.path.dirname(path), f"{path}/torn")


def _stage(path: str, file: File) -> str:
    folder = existing_folder(path)
    if os.path.realpath(folder) != folder:
        raise NotADirectoryError(errno.ENOTDIR, "a folder on its path is a link", path)
    with suppress(FileNotFoundError):
        os.unlink(_temporary(folder, path))
    create(temporary := _temporary(folder, path), file)
    if not file.is_link:
        if os.path.isfile(path) and not os.path.islink(path):
            _inherit(path, temporary, file.mode)
        sync(temporary)
    return temporary


def _inherit(path: str, temporary: str, mode: int) -> None:
    """The owner, the extended attributes and the special bits of the file that is to be replaced."""
    old = os.stat(path)
    with suppress(PermissionError):
        os.chown(temporary, old.st_uid, old.st_gid)
    os.chmod(temporary, 0o600)  # Attributes cannot be set on a read-only file.
    shutil.copystat(path, temporary)
    os.utime(temporary)
    os.chmod(temporary, old.st_mode & 0o7000 | mode & 0o777)


def _swap(path: str, change: Change, staged: str | None) -> bool:
    before, after = change.before, change.after
    if after and through_link(path):
        raise NotADirectoryError(errno.ENOTDIR, "a folder on its path is a link", path)
    if before and after and staged and not before.is_link and not after.is_link:
        return os.path.isfile(path) and not os.path.islink(path) and _rewrite(path, before, after, staged)
    if not same_content(load("/", path), before):
        return False
    if staged:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        if is_folder(path):
            os.rmdir(path)
        os.replace(staged, path)
    elif before:
        os.unlink(path)
    return True


def _rewrite(path: str, before: File, after: File, staged: str) -> bool:
    """What someone appends meanwhile ends up after the new content."""
    with open(path, "rb", buffering=0) as old:
        shared = _has_writer(old) or os.fstat(old.fileno()).st_nlink > 1
        if not _starts_with(old, before) or not os.path.samestat(os.fstat(old.fileno()), os.lstat(path)):
            return False
        if shared:  # Its other names, and a program that holds it open, would be left with the old file.
            _overwrite(path, before, after)
            return True
        _append(staged, old.read())
        os.replace(staged, path)
        _has_writer(old)  # One that opened it just before the replacement still writes to the old file.
        taken = old.tell()
        if not _starts_with(old, before):
            old.seek(0)
            with open(path, "wb") as restored:
                shutil.copyfileobj(old, restored)
            return False
        old.seek(taken)
        _append(path, old.read())
    with suppress(FileNotFoundError):
        os.unlink(_tear_mark(path))
    return True


def _overwrite(path: str, before: File, after: File) -> None:
    with open(path, "r+b", buffering=0) as file, open(path, "ab", buffering=0) as end:
        open(_tear_mark(path), "w").close()
        # Room is taken as an append is made, so that another's append comes whole before it or after it.
        growth = max(0, after.size - before.size)
        if end.write(b"\n" * growth) < growth:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), path)
        appended = os.pread(file.fileno(), end.tell() - growth - before.size, before.size)
        file.writelines([*after.parts(), appended] if appended else after.parts())
        if after.size < before.size:
            taken = before.size + len(appended)
            while more := os.pread(file.fileno(), PART, taken):
                taken += file.write(more)
            file.truncate()
        if stat.S_IMODE(after.mode) != os.fstat(file.fileno()).st_mode & 0o777:
            os.fchmod(file.fileno(), after.mode & 0o777)
        os.fsync(file.fileno())
    os.unlink(_tear_mark(path))


def _append(path: str, data: bytes) -> None:
    if data:
        with open(path, "ab") as file:
            file.write(data)


def _starts_with(file: BinaryIO, start: File) -> bool:
    file.seek(0)
    seen = hashlib.sha256()
    for left in range(start.size, 0, -PART):
        seen.update(file.read(min(left, PART)))
    return seen.hexdigest()[:32] == start.digest


def _has_writer(file: BinaryIO) -> bool:
    """Waits a moment for it to close the file. Linux tells by refusing a lease; other systems cannot tell."""
    deadline = time.monotonic() + _WRITER_SECONDS
    while hasattr(fcntl, "F_SETLEASE"):
        try:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # The usual signal for a broken lease would kill us.
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        except BlockingIOError:
            if time.monotonic() > deadline:
                return True
            time.sleep(0.0005)
        except OSError:  # It is another user's, or its file system has no leases.
            break
        else:
            break
    return False


def _prune(root: str, folder: str) -> None:
    with suppress(OSError):
        while folder:
            os.rmdir(f"{root}/{folder}")
            folder = os.path.dirname(folder)
