"""Write a table in the format of an extension, a batch of rows at a time."""

import io
import os
import re
import tempfile
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING

from batch.core.errors import Refused, suggest
from batch.table.kinds import Batch, Column, Kind, merge, to_json, to_text, value_kind

if TYPE_CHECKING:
    import polars as pl

__all__ = ["FORMATS", "Batch", "Column", "Kind", "check_format", "frame", "merge", "value_kind", "write_table"]

FORMATS = (".csv", ".tsv", ".jsonl", ".parquet", ".xlsx")

_FORMULA = r"^[=+\-@\t\r]"
_PLAIN_NUMBER = r"^[+-]([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"


def check_format(format: str) -> None:
    if format.lower() not in FORMATS:
        problem = f"{format!r} is not a table format" if format else "The output has no extension"
        raise Refused(f"{problem}. End its name with one of {', '.join(FORMATS)}.{suggest(format, FORMATS)}")
    if format.lower() == ".xlsx" and find_spec("xlsxwriter") is None:
        raise Refused("Writing xlsx needs an extra: pip install '.[xlsx]'. Or write .csv.")


def write_table(
    path: Path, format: str, columns: Sequence[Column], batches: Iterable[Batch], *, escape_formulas: bool
) -> None:
    """Writes to exactly `path`. `batches` is consumed on the calling thread, so it may read from SQLite."""
    check_format(format)
    match format.lower():
        case ".csv":
            _write_delimited(path, ",", columns, batches, escape_formulas)
        case ".tsv":
            _write_delimited(path, "\t", columns, batches, escape_formulas)
        case ".jsonl":
            _write_json_lines(path, columns, batches)
        case ".parquet":
            _write_parquet(path, columns, batches)
        case _:
            from batch.table.workbook import write_workbook

            write_workbook(path, columns, batches)


def frame(columns: Sequence[Column], batch: Batch) -> "pl.DataFrame":
    """One batch, typed. A json column is text: a string as itself, any other value as JSON."""
    import polars as pl

    pairs = zip(columns, batch or [()] * len(columns), strict=True)
    return pl.DataFrame({to_text(column.name): _series(column.kind, values) for column, values in pairs})


def _series(kind: Kind, values: Sequence[object]) -> "pl.Series":
    import polars as pl

    if kind == "json":
        return pl.Series(_texts(values), dtype=pl.String)
    types = {"text": pl.String, "int": pl.Int64, "bigint": pl.Int64, "float": pl.Float64, "bool": pl.Boolean}
    try:
        return pl.Series(values, dtype=types[kind])
    except UnicodeEncodeError:
        return _series("json", values)


def _texts(values: Sequence[object]) -> list[str | None]:
    return [None if value is None else to_text(value) for value in values]


def _write_delimited(
    path: Path, separator: str, columns: Sequence[Column], batches: Iterable[Batch], escape_formulas: bool
) -> None:
    import polars as pl

    text = pl.col("text")
    # polars would put quotes around an empty string.
    cell: pl.Expr = pl.when(text != "").then(text)
    if escape_formulas:
        runs = text.str.contains(_FORMULA) & ~text.str.contains(_PLAIN_NUMBER)
        cell = pl.when(runs).then("'" + text).otherwise(cell)

    def lines(kinds: Sequence[Kind], batch: Batch) -> str:
        # All the text goes through as one column: an expression for each of thousands would take seconds.
        pairs, height = list(zip(kinds, batch, strict=True)), len(batch[0])
        texts = [_texts(values) if kind == "json" else values for kind, values in pairs if kind in ("text", "json")]
        escaped = _series("text", list(chain.from_iterable(texts))).to_frame("text").select(cell).to_series()
        pieces = (escaped.slice(start, height) for start in count(0, height))
        series = [next(pieces) if kind in ("text", "json") else _series(kind, values) for kind, values in pairs]
        # Numbered, because polars takes a name such as `*` for a pattern. The header is written as a row.
        table = pl.DataFrame([each.alias(str(at)) for at, each in enumerate(series)])
        return table.write_csv(include_header=False, separator=separator, float_scientific=False)

    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(lines(["text"] * len(columns), [[column.name] for column in columns]))
        file.writelines(lines([column.kind for column in columns], batch) for batch in batches if batch)


def _write_json_lines(path: Path, columns: Sequence[Column], batches: Iterable[Batch]) -> None:
    # Not through polars, whose columns cannot hold values of mixed types or integers of any size.
    names = [column.name for column in columns]
    with path.open("wb") as file:
        for batch in batches:
            file.writelines(to_json(dict(zip(names, row, strict=True))) + b"\n" for row in zip(*batch, strict=True))


def _write_parquet(path: Path, columns: Sequence[Column], batches: Iterable[Batch]) -> None:
    import polars as pl

    as_text = [Column(name, "text" if kind == "json" else kind) for name, kind in columns]
    # polars pulls a streamed source from its own threads, so the batches go to disk first.
    with tempfile.TemporaryDirectory(prefix="spawn-agents-") as scratch, path.open("wb") as file:
        parts = []
        for at, batch in enumerate(chain([[]], batches)):
            encoded = [
                [None if value is None else to_json(value).decode() for value in values] if kind == "json" else values
                for (_, kind), values in zip(columns, batch, strict=False)
            ]
            parts.append(Path(scratch, str(at)))
            frame(as_text, encoded).write_parquet(part := io.BytesIO(), compression="lz4", statistics=False)
            parts[-1].write_bytes(part.getbuffer())
        try:
            pl.scan_parquet(parts, glob=False, hive_partitioning=False).sink_parquet(file, row_group_size=10_000)
        except pl.exceptions.ComputeError as error:
            if code := re.search(r"os error (\d+)|Errno (\d+)", str(error)):
                number = int(code[1] or code[2])
                raise OSError(number, os.strerror(number), str(path)) from None
            raise
