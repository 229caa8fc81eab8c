"""A row's private state of the files: in memory until a command needs a folder, then in a view."""

import os
import stat

from batch.core.changes import NEW_MODE, Change, File, digest_of, load, store
from batch.core.errors import ToolError
from batch.workspace.edits.ignored import by_products, is_asked_for, may_replace, without_caches
from batch.workspace.tree import Tree
from batch.workspace.view import PROTECTED, Scan, Stamp, View, stamp

_MOST_NAMED = 10


class PendingEdits:
    def __init__(self, source: Tree) -> None:
        self.source = source
        self.view: View | None = None
        self.task = ""  # An ignored file that this names is an edit,
        self.keep: set[str] = set()  # and so is one that the worker asked to keep.
        # Each file as the row first saw it. Later changes by others must not show through, or an update is lost.
        self._before: dict[str, File | None] = {}
        self._written: dict[str, File] = {}
        self._copied: dict[str, Stamp] = {}  # The view as it was made,
        self._start: dict[str, Stamp] = {}  # and as the worker found it.
        self._prepared: dict[str, File | None] = {}
        self._told: set[str] = set()  # What the worker need not be told is dropped.

    @property
    def tree(self) -> Tree:
        return Tree(self.view.root, self.source.own, self.source.unlisted) if self.view else self.source

    def read(self, name: str) -> bytes | None:
        if self.view is None and name in self._before:
            file = self._written.get(name, self._before[name])
            return file.data if file else None
        data = self.tree.read(name)
        now = stamp(self.tree.root, name)
        if (self.view is None or now == self._copied.get(name)) and name not in self._before:
            mode = stat.S_IFREG | now[0] & 0o777 if now else NEW_MODE
            self._before[name] = None if data is None else File.of(data, mode)
        return data

    def write(self, name: str, data: bytes) -> None:
        self.read(name)
        old = load(self.view.root, name) if self.view else self._before[name]
        require_writable(name, old)
        for folder in _folders_of(name):
            if folder in self._written or os.path.isfile(f"{self.tree.root}/{folder}"):
                raise ToolError(f"{folder} is a file, so nothing can be put inside it.")
        self._written[name] = File.of(data, old.mode if old else NEW_MODE)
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
        self._told.update(wanted.shared)

    def start_here(self) -> None:
        """What has been done so far is not the worker's doing."""
        if self.view:
            self._prepared = {name: load(self.view.root, name) for name in self._written_by_commands()[0]}
            self._start = dict(self.view.current().files)

    def changes(self) -> tuple[list[Change], list[str]]:
        """The edits, and the names of those that can never be applied."""
        changes, refused, _ = self._sorted_out()
        return changes, list(refused)

    def news(self) -> str:
        """For the worker, while it can still do something: what its commands wrote that will not be kept."""
        _, refused, dropped = self._sorted_out()
        lines = []
        for why, names in (
            ("protected", [name for name, why in refused.items() if why == "protected"]),
            ("read-only", [name for name, why in refused.items() if why == "read-only"]),
            ("ignored by git; if the task needs one, name it in `keep`", sorted(dropped)),
        ):
            if new := [name for name in names if name not in self._told]:
                more = f" and {len(new) - _MOST_NAMED:,} more" if len(new) > _MOST_NAMED else ""
                lines.append(
                    f"[Your changes to these files will be dropped ({why}): {', '.join(new[:_MOST_NAMED])}{more}]"
                )
                self._told.update(new)
        return "\n".join(lines)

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

    def _sorted_out(self) -> tuple[list[Change], dict[str, str], set[str]]:
        """The edits; why each of the refused is; and the ignored files that are dropped, less caches."""
        edited, ignored = self._written_by_commands()
        changes = [change for name in sorted(self._written.keys() | edited) if (change := self._change(name))]
        gone = [each for each in changes if each.before and each.before.size and not (each.after and each.after.size)]
        dropped = without_caches(ignored, self.tree.root) if ignored else set()
        replacing = self._replacing(gone, changes, ignored, dropped) if gone and ignored else set()
        changes += filter(None, map(self._change, sorted(replacing)))
        origins = {each.before.digest: each for each in gone if each.before}
        refused, left_out = {}, set()
        for change in changes:
            origin = origins.get(change.after.digest) if change.after else None
            if self.is_protected(change.name) or (not origin and self._leads_outside(change.name, change.after)):
                refused[change.name] = "protected"
            elif _overrides_read_only(change):
                refused[change.name] = "read-only"
            else:
                continue
            # A deletion must not arrive without what replaced it.
            left_out |= {each.name for each in gone if each is origin or may_replace(change.name, each.name)}
        kept = [change for change in changes if change.name not in refused and change.name not in left_out]
        return kept, refused | dict.fromkeys(left_out - refused.keys(), "protected"), dropped - replacing

    def _replacing(self, gone: list[Change], changes: list[Change], ignored: set[str], likely: set[str]) -> set[str]:
        """The ignored files that hold what was deleted. If that cannot be told of one deletion, all that could."""
        root, deleted = self.tree.root, {each.name: each.before for each in gone if each.before}
        sizes, arrived = {file.size for file in deleted.values()}, {digest_of(each.after) for each in changes}
        written = {name: then[1] for name in ignored if (then := stamp(root, name))}
        copies = {name: digest_of(load(root, name)) for name, size in written.items() if size in sizes}
        found, likely = set[str](), likely & written.keys()
        for old, file in deleted.items():
            if file.digest not in arrived:
                moved = {name for name, digest in copies.items() if digest == file.digest}
                found |= moved or {name for name in likely if may_replace(name, old)} or likely
        return found

    def _written_by_commands(self) -> tuple[set[str], set[str]]:
        """The edited files, and the by-products."""
        if self.view is None:
            return set(), set()
        touched = {name for name, _ in self.view.current().files.items() ^ self._start.items()} - self._written.keys()
        others = by_products(touched, self.source.root, self.view.root) if touched else set()
        others -= {name for name in others if is_asked_for(name, self.task, self.keep, is_new=name not in self._copied)}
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
        if file is None or not file.is_link:
            return False
        target = self.tree.relative(os.path.realpath(f"{self.tree.root}/{name}"))
        return target is None or self.is_protected(target)


def require_writable(name: str, file: File | None) -> None:
    if _is_read_only(file):
        raise ToolError(f"{name} is read-only, and was not changed.")


def _is_read_only(file: File | None) -> bool:
    return file is not None and not file.is_link and not file.mode & 0o222


def _overrides_read_only(change: Change) -> bool:
    """As `sed -i` does, by replacing the file."""
    before, after = change.before, change.after
    return bool(before and after and _is_read_only(before) and _is_read_only(after) and before.digest != after.digest)


def _folders_of(name: str) -> list[str]:
    parts = name.split("/")
    return ["/".join(parts[:end]) for end in range(1, len(parts))]
