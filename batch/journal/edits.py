"""The edits that the job has made, with the bytes of both their sides."""

import json
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from batch.core.changes import ABSENT, PART, Change, File, load
from batch.journal.database import Database
from batch.journal.results import SHOWN_ROWS
from batch.journal.standing import EditedRow, edited_rows
from batch.workspace.edits.traces import Edit, Version, standing

_EDIT = "path, id, attempt, workspace, before_digest, before_mode, after_digest, after_mode, undoes"


class NotKept(Exception):
    """Format 1 dropped the bytes of the file that this names."""


@dataclass
class EditStates:
    """Which edits are in the files now."""

    standing: dict[int, dict[int, str]] = field(default_factory=dict)  # By attempt: each edit's id and file.
    incomplete: set[int] = field(default_factory=set)  # Attempts of which an edit is gone, or never landed.
    changed_since: set[int] = field(default_factory=set)  # Attempts whose files someone else has changed.
    gone: list[int] = field(default_factory=list)  # Edits.
    steps: list[tuple[str, str, str]] = field(default_factory=list)  # Those that stand: a file and its two digests.


class EditHistory:
    def __init__(self, db: Database) -> None:
        self._db = db

    @property
    def root(self) -> str:
        return os.path.realpath(self._db.output.parent / str(self._db.get("workspace")))

    def record(
        self, attempt: int, changes: Iterable[Change], state: str, undoes: Mapping[str, Sequence[int]] | None = None
    ) -> None:
        workspace = self._db.get("workspace")
        for change in changes:
            sides = [value for file in (change.before, change.after) for value in (self.keep(file), file and file.mode)]
            self._db.execute(
                "INSERT INTO edits VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (
                    attempt,
                    workspace,
                    os.fsencode(change.name),
                    state,
                    *sides,
                    undoes and json.dumps(undoes[change.name]),
                ),
            )

    def keep(self, file: File | None) -> str:
        """Gives its digest."""
        if file is None:
            return ABSENT
        if not self.stored(file.digest):
            pieces = (whole[at : at + PART] for whole in file.parts() for at in range(0, len(whole) or 1, PART))
            parts = ((file.digest, number, len(each), zlib.compress(each, 1)) for number, each in enumerate(pieces))
            self._db.executemany("INSERT INTO blobs VALUES (?, ?, ?, ?)", parts)
        return file.digest

    def stored(self, digest: str, mode: int = 0) -> File | None:
        size = self._db.value("SELECT sum(size) FROM blobs WHERE digest = ?", digest)
        query = "SELECT data FROM blobs WHERE digest = ? ORDER BY part"

        def parts() -> Iterator[bytes]:
            return (zlib.decompress(data) for (data,) in self._db.execute(query, [digest]))

        return None if size is None else File(digest, mode, size, parts)

    def change(self, edit: int) -> Change:
        query = "SELECT path, before_digest, before_mode, after_digest, after_mode FROM edits WHERE id = ?"
        path, before_digest, before_mode, after_digest, after_mode = self._db.execute(query, [edit]).fetchone()
        name = os.fsdecode(path)
        return Change(name, self._side(name, before_digest, before_mode), self._side(name, after_digest, after_mode))

    def patch_of(self, attempt: int) -> list[Change]:
        query = "SELECT id FROM edits WHERE attempt = ? AND state = 'patch' ORDER BY id"
        return [self.change(edit) for (edit,) in self._db.execute(query, [attempt]).fetchall()]

    def patches(self) -> list[tuple[str, int]]:
        """The id and the attempt of each row that shows a result whose edits were not applied."""
        query = f"""SELECT rows.item_id, attempts.id FROM {SHOWN_ROWS} WHERE attempts.status = 'completed'
                    AND attempts.id IN (SELECT attempt FROM edits WHERE state = 'patch')"""
        return self._db.execute(query).fetchall()

    def under_way(self) -> dict[int, list[int]]:
        """By attempt, the edits that were recorded and may not all have been written."""
        edits: dict[int, list[int]] = {}
        for attempt, edit in self._db.execute("SELECT attempt, id FROM edits WHERE state = 'applying' ORDER BY id"):
            edits.setdefault(attempt, []).append(edit)
        return edits

    def settle(self, attempt: int, unwritten: Iterable[int] = ()) -> None:
        self._db.executemany("DELETE FROM edits WHERE id = ?", [(edit,) for edit in unwritten])
        self._db.execute("UPDATE edits SET state = 'applied' WHERE attempt = ? AND state = 'applying'", [attempt])

    def end_interrupted(self, attempt: int, *, finished: bool) -> str:
        """Gives its row's id. An attempt that was being undone has ended already."""
        query = "UPDATE attempts SET step = '', status = ? WHERE id = ? AND status = 'applying'"
        self._db.execute(query, ("completed" if finished else "cut off", attempt))
        return str(self._db.value("SELECT item_id FROM attempts WHERE id = ?", attempt))

    def rows_with(self, states: EditStates) -> list[EditedRow]:
        """The rows of which any edit stands."""
        return edited_rows(self._db, states.standing)

    def states(self, about_to_land: Sequence[Change] = ()) -> EditStates:
        states, coming = EditStates(), {change.name: change.after for change in about_to_land}
        root, workspace = self.root, self._db.get("workspace")
        records = self._db.execute(f"SELECT {_EDIT} FROM edits WHERE state = 'applied' ORDER BY path, id")
        for path, group in groupby(records, lambda record: record[0]):
            edits = [_edit(*record[1:]) for record in group]
            now = coming[name] if (name := os.fsdecode(path)) in coming else load(root, name)
            live = standing(edits, workspace, now, self.stored)
            for edit in (edit for edit in edits if not edit.undoes):
                if edit.id in live:
                    states.standing.setdefault(edit.attempt, {})[edit.id] = name
                    states.steps.append((name, edit.before.digest, edit.after.digest))
                else:
                    states.incomplete.add(edit.attempt)
                    states.gone.append(edit.id)
                if Version.of(now) != edits[-1].after:
                    states.changed_since.add(edit.attempt)
        query = """SELECT attempt FROM edits JOIN attempts ON attempts.id = attempt
                   WHERE state = 'reverted' OR (state = 'applied' AND status != 'completed')"""
        states.incomplete.update(attempt for (attempt,) in self._db.execute(query))
        return states

    def has_earlier_bytes(self) -> bool:
        query = f"""SELECT 1 FROM edits WHERE state = 'applied'
                    AND (before_digest = '{ABSENT}' OR before_digest IN (SELECT digest FROM blobs))"""
        return bool(self._db.value(query))

    def _side(self, name: str, digest: str, mode: int) -> File | None:
        def lost() -> Iterator[bytes]:
            raise NotKept(name)

        return None if digest == ABSENT else self.stored(digest, mode) or File(digest, mode, 0, lost)


def _edit(
    edit: int, attempt: int, workspace: str, before: str, before_mode: int, after: str, after_mode: int, undoes: str
) -> Edit:
    versions = [
        Version(digest, bool((mode or 0) & 0o100)) for digest, mode in ((before, before_mode), (after, after_mode))
    ]
    return Edit(edit, attempt, workspace, versions[0], versions[1], json.loads(undoes or "[]"))
