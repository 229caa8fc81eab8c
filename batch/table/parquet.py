"""Read Parquet."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from batch.core.errors import Refused
from batch.table.jsonrows import cell_text
from batch.table.model import Table, check_names, quoted


def read_parquet(path: Path) -> Table:
    with _refusing():
        scan = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
        columns = [name.strip() or f"column_{at}" for at, name in enumerate(scan.collect_schema().names(), 1)]
    check_names(columns, "The table")
    return Table(columns, _rows(scan), [])


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0]
        raise Refused(f"This is not a readable Parquet file ({cause}). Export it again.") from None


def _rows(scan: pl.LazyFrame) -> Iterator[list[str]]:
    number = 0
    with _refusing():
        for batch in scan.collect_batches(chunk_size=5000):
            for values in zip(*map(_values, batch.get_columns()), strict=True):
                number += 1
                where = f"Row {number}"
                yield [cell_text(value, where) for value in values]


def _values(column: pl.Series) -> list[object]:
    if column.dtype.is_nested():
        return column.to_list()
    if column.dtype == pl.Duration:
        return column.dt.to_string("iso").to_list()
    try:
        return column.cast(pl.String).to_list()
    except pl.exceptions.PolarsError:
        raise Refused(f"The column {quoted(column.name)} holds binary data, not text. Drop that column.") from None
