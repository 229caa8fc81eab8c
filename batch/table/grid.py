"""From the lines of a CSV file or a sheet to a table: find the header, and hold every row to it."""

import re
from collections.abc import Iterator
from itertools import chain, islice

from batch.core.errors import Refused
from batch.table.model import Table, check_names, quoted

Record = tuple[int, list[str]]
"""The line that a record starts on, and its cells."""

HEAD = 50
"""How many records are looked at to find the separator and the header."""

_FIGURE = re.compile(r"[-+$€£]?\d[\d.,:/ TZ+-]*%?")


def take_head(records: Iterator[Record]) -> list[Record]:
    return list(islice((record for record in records if "".join(record[1]).strip()), HEAD))


def extent(cells: list[str]) -> int:
    """The number of cells, less the blank ones at the end."""
    return next((count for count in range(len(cells), 0, -1) if cells[count - 1].strip()), 0)


def title_length(head: list[Record]) -> int:
    """How many records are clearly a title: narrower than the table, above a line that reads as a header."""
    filled = [sum(bool(cell.strip()) for cell in cells) for _, cells in head]
    widest = max(extent(cells) for _, cells in head)
    at = next(
        (at for at, (_, cells) in enumerate(head) if extent(cells) == widest and filled[at] * 2 >= max(filled)), 0
    )
    if not 0 < at < len(head) - 1 or not _reads_as_names(head[at][1]):
        return 0
    if any(len(cells) < widest for _, cells in head[at:]):
        return 0
    if any(_gap_above(head, each) for each in range(1, at + 1)) and not _double_spaced(head):
        return at
    if max(filled[:at]) > 1:
        return 0
    padded = len(head[0][1]) >= widest > 2
    sentence = len(" ".join(head[0][1]).split()) > 2 and not any(cell[:1] == " " for cell in head[at][1])
    return at if padded or sentence or _heads_figures(head, at) else 0


def _reads_as_names(cells: list[str]) -> bool:
    names = [cell.strip() for cell in cells if cell.strip()]
    return len(set(names)) == len(names) and not any(len(name) > 80 or _FIGURE.fullmatch(name) for name in names)


def _gap_above(head: list[Record], at: int) -> bool:
    line, cells = head[at - 1]
    return head[at][0] > line + 1 + sum(len(re.findall("\r\n?|\n", cell)) for cell in cells)


def _double_spaced(head: list[Record]) -> bool:
    return len(head) > 2 and all(_gap_above(head, at) for at in range(1, len(head)))


def _heads_figures(head: list[Record], at: int) -> bool:
    """Whether some cell of this record stands above nothing but numbers or dates."""
    for name, *column in zip(*(cells for _, cells in head[at:]), strict=False):
        values = [cell.strip() for cell in column if cell.strip()]
        if name.strip() and values and all(map(_FIGURE.fullmatch, values)):
            return True
    return False


def _rival_header(head: list[Record]) -> int:
    """A later record that may be the header, or 0. A title as wide as its table can only be suspected."""
    first = [cell.strip() for cell in head[0][1][: extent(head[0][1])]]
    for at in range(1, min(len(head) - 1, 6)):
        cells = [cell.strip() for cell in head[at][1][: extent(head[at][1])]]
        gap = _gap_above(head, at) and not _double_spaced(head)
        if len(first) == len(cells) == 1:
            if " " not in cells[0]:
                named = " " in first[0] and (gap or first[0][0] == "#" or _heads_figures(head, at))
                return at if named and _reads_as_names(cells) else 0
        elif gap or "" in first:
            return at if cells != first and _reads_as_names(cells) and _heads_figures(head, at) else 0
    return 0


def build_table(records: Iterator[Record], notes: list[str], *, find_title: bool) -> Table:
    head = take_head(records)
    if not head:
        return Table([], iter(()), notes)
    if find_title:
        if length := title_length(head):
            title = " ".join(cell.strip() for cell in head[0][1] if cell.strip())
            notes.append(f"skipped the title {quoted(title)}: the header is line {head[length][0]}")
            head = head[length:]
        elif rival := _rival_header(head):
            first, second = head[0][0], head[rival][0]
            raise Refused(
                f"Either line {first} or line {second} could be the header. "
                f"Pass --skip-rows {first - 1} for the first, or --skip-rows {second - 1} for the second."
            )
    (line, cells), *body = head
    names = [cell.strip() for cell in cells[: extent(cells)]]
    for at, name in enumerate(names):
        if not name and any(at < len(row) and row[at].strip() for _, row in body):
            names[at] = f"column_{at + 1}"
            notes.append(f"column {at + 1} has no name: it is called {names[at]}")
    columns = [name for name in names if name]
    check_names(columns, f"The header on line {line}")
    widths = {len(names), len(cells)}
    # A separator that ends every row is harmless. In one row alone, it may be a cell pushed aside by a stray one.
    if len(shared := {len(row) for _, row in body}) == 1:
        widths |= {width for width in shared if width > len(names)}
    return Table(columns, _rows(chain(body, records), line, names, widths), notes)


def _rows(records: Iterator[Record], header_line: int, names: list[str], widths: set[int]) -> Iterator[list[str]]:
    kept = [at for at, name in enumerate(names) if name]
    columns = [names[at] for at in kept]
    plain_width = len(names) if len(kept) == len(names) else -1
    for line, cells in records:
        if not (cells and cells[0].strip()) and not "".join(cells).strip():
            continue
        if len(cells) != plain_width:
            if len(cells) not in widths:
                raise _ragged(line, len(cells), header_line, len(names))
            for at, cell in enumerate(cells):
                if cell.strip() and not (at < len(names) and names[at]):
                    raise _unnamed(line, at + 1, cell, header_line)
            cells = [cells[at] for at in kept]
        if len(cells) > 1 and cells[-1].strip() == columns[-1] and _repeats(cells, columns):
            raise Refused(f"Line {line} repeats the header, as when files are joined. Remove that line.")
        yield cells


def _repeats(cells: list[str], columns: list[str]) -> bool:
    return [cell.strip('\ufeff" ') for cell in cells] == columns


def _ragged(line: int, count: int, header_line: int, width: int) -> Refused:
    if count < width:
        fix = "Add the missing separators, put quotes around a cell that holds a line break, or remove the line."
    elif width == 1:
        fix = "Put quotes around a cell that holds the separator, or pass --delimiter tab to read whole lines."
    else:
        fix = "Put quotes around a cell that holds the separator."
    cells = "1 cell" if count == 1 else f"{count} cells"
    return Refused(f"Line {line} has {cells}, but the header on line {header_line} has {width}. {fix} {_skip(line)}")


def _unnamed(line: int, column: int, cell: str, header_line: int) -> Refused:
    return Refused(
        f"Line {line} has {quoted(cell)} in column {column}, which the header on line {header_line} does not name. "
        f"Name the column, or put quotes around a cell that holds the separator. {_skip(line)}"
    )


def _skip(line: int) -> str:
    if line > 20:
        return "If the header is another line, pass --skip-rows."
    return f"If line {line} is the header, pass --skip-rows {line - 1}."
