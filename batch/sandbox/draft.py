"""A row's private state of the files: in memory until a command needs a folder, then in a view."""

import os
import stat

from batch.errors import ToolError
from batch.sandbox.changes import NEW_MODE, Change, File, load, store
from batch.sandbox.ignored import by_products
from batch.sandbox.tree import Tree
from batch.sandbox.view import PROTECTED, Scan, Stamp, View, stamp


class Draft:
    def __init__(self, source: Tree) -> None:
        self.source = source
        self.view: View | None = None
        # Each file as the row first saw it. Later changes by others must not show through, or an update is lost.
        self._before: dict[str, File | None] = {}
        self._written: dict[str, File] = {}
        self._copied: dict[str, Stamp] = {}  # The view as it was made,
        self._start: dict[str, Stamp] = {}  # and as the worker found it.
        self._prepared: dict[str, File | None] = {}

    @property
    def tree(self) -> Tree:
        return Tree(self.view.root, self.source.own, self.source.unlisted) if self.view else self.source

    def read(self, name: str) -> bytes | None:
        if self.view is None and name in self._before:
            file = self._written.get(name, self._before[name])
            return file.data if file else None
        data = self.tree.read(name)
        now = stamp(self.tree.root, name)
        if self.view is None or now == self._copied.get(name):
            mode = stat.S_IFREG | now[0] & 0o777 if now else NEW_MODE
            self._before.setdefault(name, None if data is None else File(data, mode))
        return data

    def write(self, name: str, data: bytes) -> None:
        self.read(name)
        old = load(self.view.root, name) if self.view else self._before[name]
        for folder in _folders_of(name):
            if folder in self._written or os.path.isfile(f"{self.tree.root}/{folder}"):
                raise ToolError(f"{folder} is a file, so nothing can be put inside it.")
        self._written[name] = File(data, old.mode if old else NEW_MODE)
        if self.view:
            self.view.touch()
            store(self.view.root, name, self._written[name])

    def move_into(self, view: View, wanted: Scan) -> None:
        view.refresh(self.source.root, wanted)
        self._copied = self._start = dict(view.current().files)
        for name, before in self._before.items():
            if (file := self._written.get(name, before)) != load(view.root, name):
                view.touch()
                store(view.root, name, file)
        self.view = view

    def start_here(self) -> None:
        """What has been done so far is not the worker's doing."""
        if self.view:
            self._prepared = {name: load(self.view.root, name) for name in self._written_by_commands()[0]}
            self._start = dict(self.view.current().files)

    def changes(self) -> tuple[list[Change], list[str]]:
        """The edits, and the names of those that can never be applied."""
        edited, others = self._written_by_commands()
        changes = [change for name in sorted(self._written.keys() | edited) if (change := self._change(name))]
        # Half of a move must not be left out, or the only copy would be deleted.
        gone = {change.before.data: change for change in changes if change.before and not change.after}
        for name in sorted(others - self._copied.keys()) if gone else ():
            if (file := load(self.tree.root, name)) and file.data and file.data in gone:
                changes.append(Change(name, None, file))
        refused = []
        for change in list(changes):
            origin = gone.get(change.after.data) if change.after else None
            if self.is_protected(change.name) or (not origin and self._leads_outside(change.name, change.after)):
                refused.append(change.name)
                changes = [each for each in changes if each is not change and each is not origin]
        return changes, refused

    def undo_all_but(self, changes: list[Change]) -> None:
        """Takes back what has been written since `changes` were listed."""
        if self.view:
            kept = {change.name: change.after for change in changes}
            for name in self._written_by_commands()[0] - kept.keys():
                if name not in self._prepared:
                    self._before.setdefault(name, load(self.source.root, name))
                store(self.view.root, name, self._prepared.get(name, self._before.get(name)))
            for name, file in kept.items():
                if load(self.view.root, name) != file:
                    store(self.view.root, name, file)
            self.view.touch()

    def is_protected(self, name: str) -> bool:
        """The job's own files and definition, and the folders whose contents other programs run."""
        own = self.source.is_read_only(name) or name in self.source.unlisted
        return own or any(part in PROTECTED for part in name.lower().split("/"))

    def _written_by_commands(self) -> tuple[set[str], set[str]]:
        """The edited files, and the by-products."""
        if self.view is None:
            return set(), set()
        touched = {name for name, _ in self.view.current().files.items() ^ self._start.items()} - self._written.keys()
        others = by_products(touched, self.source.root, self.view.root) if touched else set()
        return touched - others, others

    def _change(self, name: str) -> Change | None:
        after = load(self.view.root, name) if self.view else self._written[name]
        if name in self._prepared and self._prepared[name] == after:
            return None
        if name in self._before:
            change = Change(name, self._before[name], after)
        elif self.view and name in self._copied:
            before = load(self.source.root, name)
            change = Change(name, before, after, stale=stamp(self.source.root, name) != self.view.copied.get(name))
        else:
            change = Change(name, None, after)
        return change if change.before != after or change.stale else None

    def _leads_outside(self, name: str, file: File | None) -> bool:
        if file is None or not stat.S_ISLNK(file.mode):
            return False
        target = self.tree.relative(os.path.realpath(f"{self.tree.root}/{name}"))
        return target is None or self.is_protected(target)


def _folders_of(name: str) -> list[str]:
    parts = name.split("/")
    return ["/".join(parts[:end]) for end in range(1, len(parts))]
