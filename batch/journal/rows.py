"""The latest input: its rows, their names, and which of them are selected."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import orjson

from batch.core.errors import Refused
from batch.core.rows import Row
from batch.journal.database import Database, Record, batches
from batch.table.conditions.condition import Condition
from batch.table.conditions.known import Known
from batch.table.kinds import Column

_READY = """
    SELECT cells, idx, item_id, digest, copy, spec, selected, recheck,
           (SELECT count(*) FROM attempts AS a WHERE a.digest = rows.digest AND a.copy = rows.copy
            AND a.spec = rows.spec AND a.status = 'failed')
    FROM rows WHERE idx > ? AND status = 'pending' AND (selected OR recheck)
    ORDER BY idx LIMIT 1000"""


class Rows:
    def __init__(self, db: Database) -> None:
        self._db = db

    def load(
        self,
        columns: list[str],
        rows: Iterable[Sequence[str]],
        id_column: int | None,
        spec_of: Callable[[Sequence[str]], int],
    ) -> None:
        """In the place of the earlier input. Every row starts out selected and pending."""
        db, digest_of = self._db, row_digester(columns)

        def records() -> Iterator[tuple[object, ...]]:
            for index, cells in enumerate(rows):
                source_id = "" if id_column is None else cells[id_column]
                item_id = source_id.strip() or f"row-{index + 1}"
                yield index, item_id, source_id, orjson.dumps(cells).decode(), digest_of(cells), spec_of(cells)

        db.execute("DROP INDEX IF EXISTS rows_by_id")
        db.execute("DELETE FROM rows")
        db.executemany(
            "INSERT INTO rows (idx, item_id, source_id, cells, digest, spec, selected) VALUES (?, ?, ?, ?, ?, ?, 1)",
            records(),
        )
        db.execute("CREATE INDEX rows_by_id ON rows (item_id)")
        db.set("columns", columns)
        if id_column is not None:
            self._make_ids_unique()
        self._number_copies()

    def select_ids(self, item_ids: Sequence[str]) -> None:
        """Like the next two, it narrows the selection."""
        query = "UPDATE rows SET selected = 0 WHERE item_id NOT IN (SELECT value FROM json_each(?))"
        self._db.execute(query, [orjson.dumps(item_ids).decode()])

    def select_where(self, sql: str) -> None:
        columns = self._db.get("columns")
        condition = Condition("--where", sql, [Column(name, "text") for name in columns])
        condition.check_meaning(self.known(columns))
        for batch in batches(self._db.execute("SELECT cells, idx FROM rows")):
            verdicts = condition.test(list(zip(*(orjson.loads(cells) for cells, _ in batch), strict=True)))
            unwanted = [(index,) for (_, index), verdict in zip(batch, verdicts, strict=True) if not verdict]
            self._db.executemany("UPDATE rows SET selected = 0 WHERE idx = ?", unwanted)

    def select_first(self, number: int) -> None:
        self._db.execute(
            """UPDATE rows SET selected = 0
               WHERE idx >= (SELECT idx FROM rows WHERE selected ORDER BY idx LIMIT 1 OFFSET ?)""",
            [number],
        )

    def ready(self) -> Iterator[Row]:
        """A page at a time: an open cursor would keep the journal's log from ever being trimmed."""
        last = -1
        while True:
            cursor = self._db.execute(_READY, [last])
            page = next(batches(cursor), [])
            cursor.close()
            if not page:
                return
            for cells, last, item_id, *rest in page:
                yield Row(last, item_id, cells, *rest)

    def make_pending(self, index: int | None) -> None:
        """With no result to show."""
        self._db.execute("UPDATE rows SET status = 'pending', attempt = NULL, earlier = NULL WHERE idx = ?", [index])

    def counts(self, *, selected: bool = False) -> Counter[str]:
        """By status."""
        query = f"SELECT status, count(*) FROM rows {'WHERE selected' if selected else ''} GROUP BY status"
        return Counter(dict(self._db.execute(query).fetchall()))

    def sizes(self) -> tuple[int, int]:
        """How many there are, and how many are selected."""
        total, selected = self._db.execute("SELECT count(*), count(*) FILTER (WHERE selected) FROM rows").fetchone()
        return total, selected

    def selected_and_completed(self) -> int:
        return int(self._db.value("SELECT count(*) FROM rows WHERE selected AND status = 'completed'"))

    def stale_count(self) -> int:
        return int(self._db.value("SELECT count(*) FROM rows WHERE status = 'pending' AND earlier IS NOT NULL"))

    def index_of(self, item_id: str | None) -> int | None:
        index: int | None = self._db.value("SELECT idx FROM rows WHERE item_id = ?", item_id)
        return index

    def find(self, item_id: str) -> Record:
        for row in self._db.records("SELECT * FROM rows WHERE item_id = ?", item_id):
            return row
        raise Refused(f"The job has no row {item_id!r}. Give an item_id from the table, such as: {self.some_ids()}.")

    def is_yet_to_start(self, item_id: str) -> bool:
        return bool(self._db.value("SELECT 1 FROM rows WHERE item_id = ? AND selected AND status = 'pending'", item_id))

    def some_ids(self) -> str:
        """For a message about an id that is not there."""
        return ", ".join(each for (each,) in self._db.execute("SELECT item_id FROM rows ORDER BY idx LIMIT 5"))

    def ids_starting_with(self, start: str, most: int) -> list[str]:
        query = "SELECT item_id FROM rows WHERE item_id BETWEEN ?1 AND ?1 || char(0x10FFFF) LIMIT ?2"
        return [item_id for (item_id,) in self._db.execute(query, (start, most))]

    def known(self, names: Sequence[str]) -> dict[str, Known]:
        """The input's columns, under these names, for judging a condition on them."""

        def cells(index: int) -> Iterator[list[str]]:
            for batch in batches(self._db.execute("SELECT json_extract(cells, ?) FROM rows", [f"$[{index}]"])):
                yield [cell for (cell,) in batch]

        return {name: Known(cells=partial(cells, index)) for index, name in enumerate(names)}

    def _make_ids_unique(self) -> None:
        db = self._db
        db.execute(
            """CREATE TEMP TABLE repeats AS SELECT idx, item_id FROM rows JOIN
               (SELECT item_id, min(idx) AS first FROM rows GROUP BY item_id HAVING count(*) > 1) USING (item_id)
               WHERE idx > first ORDER BY item_id, idx"""
        )
        previous, suffix = None, 1
        for index, item_id in db.execute("SELECT * FROM repeats ORDER BY rowid"):
            previous, suffix = item_id, suffix + 1 if item_id == previous else 2
            while self.index_of(f"{item_id}-{suffix}") is not None:
                suffix += 1
            db.execute("UPDATE rows SET item_id = ? WHERE idx = ?", (f"{item_id}-{suffix}", index))
        db.execute("DROP TABLE repeats")

    def _number_copies(self) -> None:
        self._db.execute(
            """UPDATE rows SET copy = numbered.copy FROM (
                   SELECT idx, row_number() OVER (PARTITION BY digest ORDER BY idx) - 1 AS copy FROM rows
                   WHERE digest IN (SELECT digest FROM rows GROUP BY digest HAVING count(*) > 1)
               ) AS numbered WHERE rows.idx = numbered.idx"""
        )


def row_digester(columns: Sequence[str]) -> Callable[[Sequence[str]], bytes]:
    """BLAKE2b of the cells that are not empty, each after its column's name, in the order of those names."""
    order = sorted((name, at) for at, name in enumerate(columns))

    def digest_of(cells: Sequence[str]) -> bytes:
        named = orjson.dumps([(name, cells[at]) for name, at in order if cells[at]])
        return hashlib.blake2b(named, digest_size=17).digest()  # Format 1's have 16 bytes, which tells them apart.

    return digest_of


def cells_by_name(columns: list[str], cells: str) -> str:
    return orjson.dumps(dict(zip(columns, orjson.loads(cells), strict=True))).decode()
