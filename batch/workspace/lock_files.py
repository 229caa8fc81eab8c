"""The lock files in which a checkout differs from the tree whose installed packages it borrows."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from batch.core.changes import digest_of, load
from batch.workspace.checkout import Clone
from batch.workspace.view import PROTECTED

_NODE = re.compile(r"package-lock\.json|npm-shrinkwrap\.json|yarn\.lock|pnpm-lock\.yaml|bun\.lockb?|deno\.lock")
_PYTHON = re.compile(r"(uv|poetry|pdm|Pipfile)\.lock|pylock[\w.-]*\.toml|[\w-]*requirements[\w.-]*\.(txt|lock)")


def differing_locks(clone: Clone, shared: Iterable[str]) -> list[str]:
    """`shared` are the folders of the user's workspace that rows borrow. Gives names from the workspace."""
    inside, found = Path(os.path.relpath(clone.workspace, clone.root)), set[str]()
    for packages in map(Path, shared):
        if packages.name in PROTECTED or os.path.lexists(clone.workspace / packages):
            continue
        is_lock = (_NODE if packages.name == "node_modules" else _PYTHON).fullmatch
        for folder in (inside / packages).parents:  # In a monorepo the lock file is further up.
            with suppress(OSError):
                names = [str(folder / name) for name in os.listdir(clone.root / folder) if is_lock(name)]
                found.update(name for name in names if _differs(clone, name))
                if names:
                    break
    return sorted(os.path.relpath(name, inside) for name in found)


def _differs(clone: Clone, name: str) -> bool:
    return digest_of(load(clone.root, name)) != digest_of(load(clone.repository.top, name))
