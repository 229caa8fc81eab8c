"""Read CSV and its relatives."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import TextIO

from batch.core.errors import Refused
from batch.table.grid import HEAD, Record, build_table, title_length
from batch.table.model import MAX_CELL, Table, cell_too_long

_SEPARATORS = ",\t;|"
_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}


def check_delimiter(given: str) -> str:
    delimiter = _NAMES.get(given.lower(), given)
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise Refused(f"--delimiter {given!r} cannot separate cells. Give one character, such as ';', or the word tab.")
    return delimiter


def read_delimited(file: TextIO, notes: list[str], *, usual: str, delimiter: str | None, skip: int | None) -> Table:
    """`usual` is the separator that the file's extension promises."""
    # The limit belongs to the process. It also ends the search for a closing quote.
    csv.field_size_limit(MAX_CELL)
    origin = file.tell()
    declared = re.fullmatch(r'"?sep=(.)"?[,;\t ]*', file.readline(100).rstrip("\r\n"), re.IGNORECASE)
    if declared and not delimiter:
        delimiter = check_delimiter(declared[1])
    start = max(skip or 0, 1 if declared else 0)

    def records(separator: str, *, spaced: bool = False) -> Iterator[Record]:
        file.seek(origin)
        return _records(islice(file, start, None), start, separator, spaced)

    heads = {each: _readable_head(records(each)) for each in delimiter or _SEPARATORS}
    delimiter = delimiter or _choose(heads, usual, notes, find_title=skip is None)
    if delimiter != ",":
        notes.append(f"separator {_show(delimiter)}")
    spaced = _is_spaced(heads[delimiter])
    if spaced:
        notes.append("skipped the spaces that follow separators")
    return build_table(records(delimiter, spaced=spaced), notes, find_title=skip is None)


def _records(lines: Iterator[str], skipped: int, delimiter: str, spaced: bool) -> Iterator[Record]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=spaced, strict=True)
    line = first = skipped + 1
    try:
        for cells in reader:
            yield line, cells
            line = first + reader.line_num
    except csv.Error as error:
        raise _malformed(str(error), line, skipped + reader.line_num) from None


def _malformed(error: str, line: int, last: int) -> Refused:
    fix = 'Put quotes around the whole cell, and write each quote inside it as "".'
    if "field limit" in error:
        return cell_too_long(f"Line {line}" if line == last else f"Line {line} opens a quote that is not closed, or")
    if "end of data" in error or line != last:
        return Refused(f"Line {line} opens a quote that is not closed at the end of a cell. {fix}")
    return Refused(f"Line {line} has text after a closing quote. {fix} If the separator is wrong, pass --delimiter.")


def _readable_head(records: Iterator[Record]) -> list[Record]:
    """The first records, up to any error: a wrong separator makes good quotes look bad."""
    head: list[Record] = []
    with suppress(Refused):
        for record in records:
            if "".join(record[1]).strip():
                head.append(record)
            if len(head) == HEAD:
                break
    return head


def _fit(head: list[Record]) -> tuple[int, int, int]:
    """How many records a separator splits, how many of them alike, and into how many cells."""
    widths = Counter(len(cells) for _, cells in head if len(cells) > 1)
    return max(((widths.total(), count, width) for width, count in widths.items()), default=(0, 0, 0))


def _choose(heads: dict[str, list[Record]], usual: str, notes: list[str], *, find_title: bool) -> str:
    fits = {each: _fit(head) for each, head in heads.items()}
    best, second, *_ = sorted(fits, key=lambda each: (fits[each], each == usual), reverse=True)
    head = heads[best]
    if not fits[best][0]:
        return usual
    if len(head[0][1]) > 1 or (find_title and title_length(head)):
        if fits[best] == fits[second] and not best == usual == "\t":
            raise Refused(
                f"Either {_show(best)} or {_show(second)} could be the separator on line {head[0][0]}. "
                "Name it with --delimiter."
            )
        return best
    # The first line is not split by the best separator, and is not clearly a title.
    splitters = [each for each in heads if heads[each] and len(heads[each][0][1]) > 1]
    if splitters:
        return max(splitters, key=fits.__getitem__)
    if best != usual and find_title:
        _doubt_one_column(head, best, usual, notes)
    return usual


def _doubt_one_column(head: list[Record], separator: str, usual: str, notes: list[str]) -> None:
    """One column whose cells all hold a separator has the same shape as a title above a table."""
    at = next(at for at, (_, cells) in enumerate(head) if len(cells) > 1)
    if at > 5 or any(len(cells) == 1 for _, cells in head[at:]):
        return
    fix = f"If line {head[at][0]} is the header, pass --skip-rows {head[at][0] - 1}"
    could_be_title = " " in head[0][1][0].strip() or separator in ",\t"
    if could_be_title and len(head) > at + 1 and not _is_spaced(head[at:]):
        raise Refused(
            f"Line {head[0][0]} is a title, or the name of one column whose cells hold {_show(separator)}. "
            f"{fix}. For one column, pass --delimiter {_show(usual)}."
        )
    notes.append(f"one column, whose cells hold {_show(separator)}. {fix}")


def _is_spaced(head: list[Record]) -> bool:
    """Whether the file is typed as `a, b`: in all of its header, and in most cells of its rows."""
    header, *rows = [[cell[0] == " " for cell in cells[1:] if cell] for _, cells in head] or [[]]
    below = [spaced for row in rows for spaced in row]
    return bool(header) and all(header) and sum(below) * 2 > len(below)


def _show(separator: str) -> str:
    return "tab" if separator == "\t" else repr(separator)
