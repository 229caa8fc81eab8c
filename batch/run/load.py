"""Loads the input into the journal, names its rows, and marks those that are selected."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext

import orjson

from batch.config.layers import STDIN
from batch.config.options import Options
from batch.core.errors import Refused
from batch.job.job import Job
from batch.journal.journal import Journal
from batch.journal.migration import adopt_old_attempts
from batch.journal.results import batches
from batch.table.columns import find_column, no_such_column
from batch.table.conditions.condition import Condition
from batch.table.conditions.known import known_inputs
from batch.table.read import Table, open_table
from batch.table.write import Column
from batch.workspace.tree import Tree, matcher


def open_input(job: Job, tree: Tree) -> AbstractContextManager[Table]:
    options = job.options
    if not options.glob:
        path = None if options.csv_path == STDIN else options.csv_path
        return open_table(path, encoding=options.encoding, delimiter=options.delimiter, skip_rows=options.skip_rows)
    if options.encoding or options.delimiter or options.skip_rows:
        raise Refused("--encoding, --delimiter and --skip-rows describe a table, and --glob reads none. Drop them.")
    patterns = [tree.relative(pattern) or pattern for pattern in options.glob]
    if outside := [pattern for pattern in patterns if pattern.startswith(("/", "../"))]:
        raise Refused(f"The glob {outside[0]} is outside the workspace {tree.root}. Name its folder with --workspace.")
    matchers = [matcher(pattern, any_depth=False) for pattern in patterns]
    names = [name for name in tree.files() if any(matches(name) for matches in matchers)]
    rows = [[name] for name in names if os.path.isfile(os.path.join(tree.root, name))]
    if garbled := [name for (name,) in rows if name.encode(errors="replace").decode() != name]:
        raise Refused(f"The name of the file {garbled[0]!r} is not UTF-8. Rename it, or narrow the glob.")
    return nullcontext(Table(["path"], iter(rows), []))


def load(journal: Journal, options: Options, table: Table, spec_of: Callable[[Sequence[str]], int]) -> None:
    id_name = options.id_column or ("path" if options.glob else None)
    id_column = find_column(id_name, table.columns) if id_name else None
    if id_name and id_column is None and table.columns:
        raise no_such_column(f"The id column {id_name!r}", id_name, table.columns)
    for statement in ("DROP INDEX IF EXISTS rows_by_id", "DELETE FROM rows"):
        journal.db.execute(statement)
    journal.db.executemany(
        "INSERT INTO rows (idx, item_id, source_id, cells, digest, spec, selected) VALUES (?, ?, ?, ?, ?, ?, 1)",
        _records(table, id_column, spec_of),
    )
    journal.db.execute("CREATE INDEX rows_by_id ON rows (item_id)")
    journal.set("columns", table.columns)
    if id_column is not None:
        _make_ids_unique(journal)
    _number_copies(journal)
    adopt_old_attempts(journal)
    _select(journal, options, table.columns)


def row_digester(columns: Sequence[str]) -> Callable[[Sequence[str]], bytes]:
    """BLAKE2b of the cells that are not empty, each after its column's name, in the order of those names."""
    order = sorted((name, at) for at, name in enumerate(columns))

    def digest_of(cells: Sequence[str]) -> bytes:
        named = orjson.dumps([(name, cells[at]) for name, at in order if cells[at]])
        return hashlib.blake2b(named, digest_size=17).digest()  # Format 1's have 16 bytes, which tells them apart.

    return digest_of


def _records(
    table: Table, id_column: int | None, spec_of: Callable[[Sequence[str]], int]
) -> Iterator[tuple[object, ...]]:
    digest_of = row_digester(table.columns)
    for index, cells in enumerate(table.rows):
        source_id = "" if id_column is None else cells[id_column]
        item_id = source_id.strip() or f"row-{index + 1}"
        yield index, item_id, source_id, orjson.dumps(cells).decode(), digest_of(cells), spec_of(cells)


def _make_ids_unique(journal: Journal) -> None:
    journal.db.execute(
        """CREATE TEMP TABLE repeats AS SELECT idx, item_id FROM rows JOIN
           (SELECT item_id, min(idx) AS first FROM rows GROUP BY item_id HAVING count(*) > 1) USING (item_id)
           WHERE idx > first ORDER BY item_id, idx"""
    )
    previous, suffix = None, 1
    for index, item_id in journal.db.execute("SELECT * FROM repeats ORDER BY rowid"):
        previous, suffix = item_id, suffix + 1 if item_id == previous else 2
        while journal.value("SELECT 1 FROM rows WHERE item_id = ?", f"{item_id}-{suffix}"):
            suffix += 1
        journal.db.execute("UPDATE rows SET item_id = ? WHERE idx = ?", (f"{item_id}-{suffix}", index))
    journal.db.execute("DROP TABLE repeats")


def _number_copies(journal: Journal) -> None:
    journal.db.execute(
        """UPDATE rows SET copy = numbered.copy FROM (
               SELECT idx, row_number() OVER (PARTITION BY digest ORDER BY idx) - 1 AS copy FROM rows
               WHERE digest IN (SELECT digest FROM rows GROUP BY digest HAVING count(*) > 1)
           ) AS numbered WHERE rows.idx = numbered.idx"""
    )


def _select(journal: Journal, options: Options, columns: list[str]) -> None:
    if options.only:
        wanted = orjson.dumps([item_id for given in options.only for item_id in _ids(journal, given)]).decode()
        journal.db.execute(
            "UPDATE rows SET selected = 0 WHERE item_id NOT IN (SELECT value FROM json_each(?))", [wanted]
        )
    for sql in options.where if columns else ():
        condition = Condition("--where", sql, [Column(name, "text") for name in columns])
        condition.check_meaning(known_inputs(journal, columns))
        for batch in batches(journal.db.execute("SELECT cells, idx FROM rows")):
            verdicts = condition.test(list(zip(*(orjson.loads(cells) for cells, _ in batch), strict=True)))
            unwanted = [(index,) for (_, index), verdict in zip(batch, verdicts, strict=True) if not verdict]
            journal.db.executemany("UPDATE rows SET selected = 0 WHERE idx = ?", unwanted)
    if options.limit is not None:
        journal.db.execute(
            """UPDATE rows SET selected = 0
               WHERE idx >= (SELECT idx FROM rows WHERE selected ORDER BY idx LIMIT 1 OFFSET ?)""",
            [options.limit],
        )


def _ids(journal: Journal, given: str) -> list[str]:
    """One id, or several with commas between them."""
    for ids in ([given.strip()], [part.strip() for part in given.split(",")]):
        missing = [item_id for item_id in ids if not journal.value("SELECT 1 FROM rows WHERE item_id = ?", item_id)]
        if not missing:
            return ids
    known = journal.some_ids()
    raise Refused(f"--only names {missing[0]!r}, and no row has that id. The first ids are: {known or '(none)'}.")
