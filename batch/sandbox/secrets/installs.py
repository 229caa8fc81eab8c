"""What is out of sight in the system's folders and in toolchains."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from batch.core.paths import within
from batch.sandbox.secrets.denied import fixed_start, is_denied
from batch.sandbox.secrets.names import has_secret_name, is_named_as_secret, is_plain_certificate

_PASSWORD = re.compile(r"(?im)^[^#;\n]*(passw(or)?d|token|secret|_auth|_key)\w*\s*[=:]\s*\S|PRIVATE KEY-----")


@lru_cache(maxsize=32)
def hidden_in_installs(system: tuple[str, ...], toolchains: tuple[str, ...], denied: tuple[str, ...]) -> list[str]:
    """These are too large to be searched each time."""
    hidden = [path for folder in toolchains for path in secrets_of_toolchain(folder)]
    hidden += _secrets_of_system(os.path.realpath("/etc"))
    for pattern in denied:
        start = fixed_start(pattern)
        for folder in (*system, *toolchains):
            if within(start, folder) or within(folder, start):
                hidden += _denied_in(max(start, folder, key=len), denied)
    return hidden


def secrets_of_toolchain(folder: str) -> Iterator[str]:
    for place in (folder, f"{folder}/etc"):
        with suppress(OSError):
            paths = [f"{place}/{name}" for name in os.listdir(place)]
            named = [path for path in paths if is_named_as_secret(path) and os.path.isfile(path)]
            yield from (path for path in named if not is_plain_certificate(path))


def _secrets_of_system(folder: str) -> Iterator[str]:
    """What other users may not read, since a job may run as root, and settings that hold a password."""
    with suppress(OSError):
        for entry in list(os.scandir(folder)):
            if entry.is_symlink() or not os.access(entry.path, os.R_OK):
                continue
            status = entry.stat()
            if not status.st_mode & stat.S_IROTH or entry.name == "codex":
                if os.listdir(entry.path) if entry.is_dir() else status.st_size:
                    yield entry.path
            elif entry.is_dir():
                yield from _secrets_of_system(entry.path)
            elif entry.name in ("environment", "npmrc") or has_secret_name(entry.name):
                yield from [entry.path] if _holds_a_password(entry.path) else []


def _denied_in(path: str, denied: tuple[str, ...]) -> Iterator[str]:
    if is_denied(path, denied):
        yield path
    elif path not in ("/proc", "/sys"):
        with suppress(OSError):
            for entry in list(os.scandir(path)):
                if entry.is_dir(follow_symlinks=False) or is_denied(entry.path, denied):
                    yield from _denied_in(entry.path, denied)


def _holds_a_password(path: str) -> bool:
    with suppress(OSError):
        text = os.fsdecode(Path(path).read_bytes()) if os.path.isfile(path) else ""
        return bool(_PASSWORD.search(text) or re.search(r"://[^/@\s]+@", text))
    return False
