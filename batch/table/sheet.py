"""Read xlsx. openpyxl gives each cell's number format, without which `007` would be 7."""

import datetime as dt
import re
import warnings
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

from batch.core.errors import Refused
from batch.table.grid import Record, build_table
from batch.table.model import MAX_CELL, Table, cell_too_long, quoted

_CONTROL = re.compile("_x(00[01][0-9A-F]|005F|FFF[EF])_")


def read_sheet(path: Path, skip: int | None) -> Table:
    try:
        import openpyxl
    except ImportError:
        raise Refused("Reading xlsx needs an extra: pip install '.[xlsx]'. Or save the sheet as CSV.") from None
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            values, formulas = (openpyxl.load_workbook(file, read_only=True, data_only=only) for only in (True, False))
            sheets = [sheet for sheet in values.worksheets if sheet.sheet_state == "visible"]
            title, records = _first_table((sheet.title, _records(sheet, formulas[sheet.title])) for sheet in sheets)
    except Refused:
        raise
    except Exception as error:  # openpyxl lets through whatever its zip and XML readers raise.
        raise Refused(f"This is not a readable xlsx workbook ({error}). Save it again as xlsx or CSV.") from None
    notes = [f"sheet {quoted(title)}, of {len(sheets)} in the workbook"] if records and len(sheets) > 1 else []
    width = max((len(cells) for _, cells in records), default=0)
    padded = ((line, cells + [""] * (width - len(cells))) for line, cells in records if line > (skip or 0))
    return build_table(padded, notes, find_title=skip is None)


def _first_table(sheets: Iterator[tuple[str, list[Record]]]) -> tuple[str, list[Record]]:
    """Passes over empty sheets and, if a table follows, over a cover: a few lines of prose in one column."""
    cover: tuple[str, list[Record]] = ("", [])
    for title, records in sheets:
        lines = [[cell for cell in cells if cell] for _, cells in records[:11]]
        if len(lines) > 10 or any(len(cells) > 1 or " " not in cells[0] for cells in lines):
            return title, records
        if not cover[1]:
            cover = title, records
    return cover


def _records(sheet: Any, formulas: Any) -> list[Record]:
    # Some programs record a wrong size, which would cut the table.
    sheet.reset_dimensions()
    formulas.reset_dimensions()
    records = []
    valueless = set()
    for line, row in enumerate(sheet.iter_rows(), 1):
        cells = [_text(cell) for cell in row]
        valueless |= {(line, cell.column) for cell in row if _is_valueless(cell)}
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            if max(map(len, cells)) > MAX_CELL:
                raise cell_too_long(f"Line {line}")
            records.append((line, cells))
    for row in formulas.iter_rows() if valueless else ():
        for cell in row:
            if cell.data_type == "f" and (cell.row, cell.column) in valueless:
                raise Refused(
                    f"Cell {cell.coordinate} holds a formula that was never calculated. "
                    "Open the workbook in a spreadsheet program and save it."
                )
    return records


def _is_valueless(cell: Any) -> bool:
    """A formula whose result is empty text has another type, and padding has no position."""
    return cell.value is None and cell.data_type == "n" and hasattr(cell, "column")


def _text(cell: Any) -> str:
    match cell.value:
        case None:
            return ""
        case str(text):
            return _CONTROL.sub(lambda escape: chr(int(escape[1], 16)), text)
        case bool(truth):
            return "TRUE" if truth else "FALSE"
        case int(number) | float(number):
            return _number(number, cell.number_format)
        case dt.datetime() as moment if moment.time() == dt.time() and "h" not in cell.number_format.lower():
            return moment.date().isoformat()
        case dt.timedelta() as span:
            minutes, seconds = divmod(round(abs(span.total_seconds())), 60)
            return f"{'-' if span.days < 0 else ''}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
        case other:
            return str(other)


def _number(value: float, style: str) -> str:
    """The 15 digits that Excel keeps, with the zeros and percent sign that it shows. Never rounded to the format."""
    number = Decimal(value if isinstance(value, int) else f"{value:.15g}")
    if re.fullmatch(r"0[0\\ -]*-[0\\ -]*0", style) and isinstance(value, int) and value >= 0:
        digits = f"{value:0{style.count('0')}}"
        if len(digits) == style.count("0"):
            return style.replace("\\", "").replace("0", "{}").format(*digits)
    shape = re.fullmatch(r"(?:#,##)?(0+)(?:\.(0+))?(%?)", style)
    whole_zeros, decimal_zeros, percent = shape.groups("") if shape else ("", "", "")
    whole, _, decimals = f"{abs(number).scaleb(2 if percent else 0):f}".partition(".")
    decimals = decimals.ljust(len(decimal_zeros), "0")
    return f"{'-' if number < 0 else ''}{whole.zfill(len(whole_zeros))}{'.' if decimals else ''}{decimals}{percent}"
