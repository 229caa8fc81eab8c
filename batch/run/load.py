"""Loads the input into the journal, names its rows, and marks those that are selected."""

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

from batch.config.layers import STDIN
from batch.config.options import Options
from batch.core.errors import Refused
from batch.job.job import Job
from batch.journal.journal import Journal
from batch.table.columns import find_column, no_such_column
from batch.table.read import Table, open_table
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
    journal.rows.load(table.columns, table.rows, id_column, spec_of)
    journal.adopt_old_attempts()
    if options.only:
        journal.rows.select_ids([item_id for given in options.only for item_id in _ids(journal, given)])
    for sql in options.where if table.columns else ():
        journal.rows.select_where(sql)
    if options.limit is not None:
        journal.rows.select_first(options.limit)


def _ids(journal: Journal, given: str) -> list[str]:
    """One id, or several with commas between them."""
    for ids in ([given.strip()], [part.strip() for part in given.split(",")]):
        missing = [item_id for item_id in ids if journal.rows.index_of(item_id) is None]
        if not missing:
            return ids
    known = journal.rows.some_ids()
    raise Refused(f"--only names {missing[0]!r}, and no row has that id. The first ids are: {known or '(none)'}.")
