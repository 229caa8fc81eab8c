"""Makes a checkout show commands what the user's tree would: what is revealed, and nothing that is hidden."""

import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from batch.core.paths import within
from batch.workspace.checkout import Clone
from batch.workspace.secrets.lookout import Lookout
from batch.workspace.secrets.sight import Sight
from batch.workspace.tree import Tree


def clear(clone: Clone, sight: Sight | None) -> None:
    """Before its first command, a clone gets what is revealed and loses what is hidden. The rest is the row's."""
    if sight is None or sight.settled is not None:
        return
    for name in filter(None, map(Tree(clone.repository.top).relative, sight.revealed)):
        lend(f"{clone.repository.top}/{name}", f"{clone.root}/{name}", ())
    own = f"{clone.root}/.git"
    found = Lookout(sight).look(clone.root)
    for path, data in found.stand_ins.items():
        if within(path, clone.root):
            Path(path).write_bytes(data)
    inside = (path for path in found.hidden if within(path, clone.root) and path not in found.stand_ins)
    hidden = {path for path in inside if path == f"{own}/objects" or not within(path, own)}
    for path in hidden:
        shutil.rmtree(path) if os.path.isdir(path) and not os.path.islink(path) else Path(path).unlink(True)
    os.makedirs(clone.workspace, exist_ok=True)
    with suppress(FileNotFoundError):
        refs = Path(own, "packed-refs")
        refs.write_bytes(re.sub(rb"(?m)^\w+ refs/stash\n", b"", refs.read_bytes()))
    sight.settled = frozenset(hidden)


def lend(source: str, place: str, hidden: Iterable[str]) -> None:
    """Copies a file or a folder to a free place in a checkout, to which no link of the revision's may lead."""
    if os.path.lexists(place) or os.path.realpath(place) != place:
        return
    os.makedirs(os.path.dirname(place), exist_ok=True)
    if os.path.isdir(source):
        left_out = set(hidden)

        def ignored(folder: str, names: list[str]) -> list[str]:
            return [name for name in names if name == ".git" or f"{folder}/{name}" in left_out]

        shutil.copytree(source, place, symlinks=True, ignore=ignored)
    elif os.path.isfile(source):
        shutil.copy2(source, place)
