"""Finds the row that each standing edit belongs to, even if one of its cells has changed."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from batch.journal.database import Database

Cells = dict[str, str]


@dataclass
class EditedRow:
    key: tuple[bytes, int]  # The digest and the copy that it had.
    item_id: str
    cells: Cells
    index: int | None  # None if it has left the input.
    cells_changed: bool = False
    attempts: list[int] = field(default_factory=list)  # Those of which any edit stands, in order.
    edits: dict[int, str] = field(default_factory=dict)  # Each one's file.


def edited_rows(db: Database, standing: Mapping[int, dict[int, str]]) -> list[EditedRow]:
    """`standing` is, by attempt, each edit's id and file."""
    if not standing:
        return []
    rows: dict[tuple[bytes, int], EditedRow] = {}
    for attempt, digest, copy, item_id, cells, index in db.execute(
        """SELECT id, attempts.digest, attempts.copy, coalesce(rows.item_id, attempts.item_id), named_cells, idx
           FROM attempts LEFT JOIN rows USING (digest, copy)
           WHERE id IN (SELECT value FROM json_each(?)) ORDER BY id""",
        [json.dumps(list(standing))],
    ):
        row = rows.setdefault((digest, copy), EditedRow((digest, copy), item_id, json.loads(cells or "{}"), index))
        row.item_id = item_id
        row.attempts.append(attempt)
        row.edits |= standing[attempt]
    if missing := [row for row in rows.values() if row.index is None]:
        _find_successors(db, missing, {row.index for row in rows.values()})
    # Edits that a row made under other cells can come back, as from a stash. Its latest edits speak for it.
    merged: dict[object, EditedRow] = {}
    for row in sorted(rows.values(), key=lambda row: row.attempts[-1]):
        if earlier := merged.get(place := row.key if row.index is None else row.index):
            row.attempts, row.edits = sorted(earlier.attempts + row.attempts), earlier.edits | row.edits
        merged[place] = row
    return list(merged.values())


def _find_successors(db: Database, missing: list[EditedRow], taken: set[int | None]) -> None:
    """By id. Without one: by the cells that name its files, else by a cell that no other row has, else by position."""
    columns, any_unchanged = db.get("columns"), len(taken) > 1
    wanted = {item for row in missing for item in row.cells.items()}
    by_id: dict[str, int] = {}
    by_cell: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    ids, has_id = dict[int, str](), set[int]()
    counts: Counter[tuple[str, str]] = Counter()
    query = """SELECT idx, item_id, source_id, cells, EXISTS (
                   SELECT 1 FROM attempts WHERE (digest, copy, status) = (rows.digest, rows.copy, 'completed')
               ) FROM rows"""
    for index, item_id, source_id, cells, has_result in db.execute(query):
        counts.update(shared := wanted.intersection(zip(columns, json.loads(cells), strict=True)))
        if source_id.strip() or not (has_result or index in taken):
            by_id[item_id], ids[index] = index, item_id
            has_id.update([index] if source_id.strip() else [])
            for item in shared:
                by_cell[item].append(index)

    def candidates(row: EditedRow) -> Iterator[int]:
        had_id = any(row.item_id.startswith(cell.strip()) for cell in row.cells.values() if cell.strip())
        if (namesake := by_id.get(row.item_id)) in has_id:
            yield by_id[row.item_id]
        if naming := _naming_its_files(row):
            others = sorted(set.intersection(*(set(by_cell[item]) for item in naming)))
        else:
            others = [index for item in row.cells.items() if item[1] and counts[item] == 1 for index in by_cell[item]]
            others += [namesake] if namesake is not None and any_unchanged else []
        yield from (index for index in others if index not in taken and not (had_id and index in has_id))

    for row in missing:
        if (index := next(candidates(row), None)) is not None:
            row.index, row.item_id, row.cells_changed = index, ids[index], True
            taken.add(index)


def _naming_its_files(row: EditedRow) -> list[tuple[str, str]]:
    names = {form for name in row.edits.values() for form in (name, *name.split("/"), os.path.dirname(name))}
    names |= {os.path.splitext(name)[0] for name in names}
    return [
        (column, cell)
        for column, cell in row.cells.items()
        if cell.strip()
        and (os.path.normpath(cell.strip()) in names or cell.endswith(tuple(f"/{n}" for n in row.edits.values())))
    ]
