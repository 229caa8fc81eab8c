"""Lets one row at a time write a file, and one job at a time write in a folder."""

import asyncio
import fcntl
import os
import random
from collections.abc import Callable, Collection
from contextlib import suppress

from batch.workspace.edits.landing import existing_folder

_POLL = 0.02


class Reservations:
    """Between jobs it locks the folders themselves, which needs no lock file and no agreement on a workspace."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._holders: dict[str, str] = {}
        self._folders: dict[str, set[str]] = {}  # By holder.
        self._locks: dict[str, int] = {}
        self._freed = asyncio.Event()

    async def hold(self, holder: str, names: Collection[str], on_wait: Callable[[], None] = lambda: None) -> None:
        while True:
            is_free = all(self._holders.get(name, holder) == holder for name in names)
            if is_free and self._lock(holder, {existing_folder(f"{self._root}/{name}") for name in names}):
                self._holders |= dict.fromkeys(names, holder)
                return
            self.release(holder)  # Nobody waits while holding, so two cannot wait for each other.
            on_wait()
            await (asyncio.sleep(_POLL * random.random()) if is_free else self._freed.wait())

    def release(self, holder: str) -> None:
        if (folders := self._folders.pop(holder, None)) is None:
            return
        self._holders = {name: each for name, each in self._holders.items() if each != holder}
        for folder in folders.difference(*self._folders.values()) & self._locks.keys():
            os.close(self._locks.pop(folder))
        self._freed.set()
        self._freed = asyncio.Event()

    def _lock(self, holder: str, folders: set[str]) -> bool:
        self._folders.setdefault(holder, set()).update(folders)
        for folder in sorted(folders - self._locks.keys()):
            with suppress(OSError):  # Where a folder cannot be locked, the comparison at each write still guards it.
                self._locks[folder] = os.open(folder, os.O_RDONLY)
                try:
                    fcntl.flock(self._locks[folder], fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    return False
        return True
