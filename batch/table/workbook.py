"""Write xlsx, cell by cell: polars' own writer cuts long text, and loses a sheet with columns `a` and `A`."""

import io
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import xlsxwriter
from xlsxwriter.exceptions import FileCreateError
from xlsxwriter.utility import xl_rowcol_to_cell

from batch.core.errors import Refused
from batch.table.kinds import Batch, Column, to_text
from batch.table.model import quoted

MAX_ROWS = 1_048_576
MAX_COLUMNS = 16_384
MAX_TEXT = 32_767
_FIX = "Write .csv, .jsonl or .parquet instead."


def write_workbook(path: Path, columns: Sequence[Column], batches: Iterable[Batch]) -> None:
    if len(columns) > MAX_COLUMNS:
        raise Refused(f"The table has {len(columns):,} columns, and Excel holds {MAX_COLUMNS:,}. {_FIX}")
    packed = io.BytesIO()
    try:
        with (
            tempfile.TemporaryDirectory(prefix="spawn-agents-") as scratch,
            xlsxwriter.Workbook(packed, {"constant_memory": True, "tmpdir": scratch, "use_zip64": True}) as book,
        ):
            sheet = book.add_worksheet("results")
            sheet.freeze_panes(1, 0)
            sheet.set_row(0, None, book.add_format({"bold": True}))
            _write_row(sheet, 0, columns, [column.name for column in columns])
            rows = (row for batch in batches for row in zip(*batch, strict=True))
            for at, row in enumerate(rows, 1):
                if at == MAX_ROWS:
                    raise Refused(f"The table has more than the {MAX_ROWS - 1:,} rows that Excel holds. {_FIX}")
                _write_row(sheet, at, columns, row)
    except FileCreateError as error:
        raise error.args[0] from None
    path.write_bytes(packed.getbuffer())


def _write_row(sheet: Any, row: int, columns: Sequence[Column], values: Sequence[object]) -> None:
    for at, value in enumerate(values):
        if value is None or value == "":
            continue
        if isinstance(value, bool):
            sheet.write_boolean(row, at, value)
        elif isinstance(value, int | float) and _excel_keeps(value):
            sheet.write_number(row, at, value)
        else:
            text = to_text(value)
            if (length := len(text.encode("utf-16-le")) // 2) > MAX_TEXT:
                raise Refused(
                    f"Cell {xl_rowcol_to_cell(row, at)} (column {quoted(columns[at].name)}) has {length:,} "
                    f"characters, and Excel holds {MAX_TEXT:,}. {_FIX}"
                )
            sheet.write_string(row, at, text)


def _excel_keeps(number: float) -> bool:
    if isinstance(number, int):
        return abs(number) < 10**15
    return number == 0 or (1e-307 < abs(number) < 1e307 and float(f"{number:.15g}") == number)
