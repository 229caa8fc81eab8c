"""Where a path is."""

import os
import pwd
from contextlib import suppress
from functools import cache


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def homes() -> tuple[str, ...]:
    return _homes(os.path.expanduser("~"))


@cache
def _homes(named: str) -> tuple[str, ...]:
    found = [named]
    with suppress(KeyError):  # Containers run as users that have no entry.
        found.append(pwd.getpwuid(os.getuid()).pw_dir)
    return tuple(map(os.path.realpath, found))
