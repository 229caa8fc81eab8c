"""What a node says that a row changed, checked again before it can reach the user's files."""

import os
import stat
from collections.abc import Sequence
from itertools import dropwhile

from batch.core.changes import Change, File
from batch.workspace.edits.pending import PendingEdits
from batch.workspace.tree import Tree


def is_plain(name: str) -> bool:
    return "\0" not in name and not {"", ".", ".."} & set(name.split("/"))


def vetted(changes: Sequence[Change], tree: Tree) -> tuple[list[Change], list[str]]:
    """The changes that may be applied to the tree, and the names of the others."""
    by_name = {change.name: change for change in changes}
    refused = {name for name, change in by_name.items() if not _may_apply(change, tree)}
    return [change for name, change in by_name.items() if name not in refused], sorted(refused)


def _may_apply(change: Change, tree: Tree) -> bool:
    name, after = change.name, change.after
    if not is_plain(name) or PendingEdits(tree).is_protected(name):
        return False
    if after is None:
        return True
    return _stays_inside(name, after, tree) if after.mode == stat.S_IFLNK else after.mode & ~0o777 == stat.S_IFREG


def _stays_inside(name: str, link: File, tree: Tree) -> bool:
    target = os.fsdecode(link.data)
    # A `..` after a name could climb out through another link that is not there yet.
    if "\0" in target or ".." in dropwhile(lambda part: part == "..", target.split("/")):
        return False
    inside = tree.relative(os.path.realpath(os.path.join(tree.root, os.path.dirname(name), target)))
    return inside is not None and not PendingEdits(tree).is_protected(inside)
