"""Read JSON arrays and JSON Lines."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, TextIO

from batch.core.errors import Refused
from batch.table.model import MAX_CELL, MAX_DEPTH, Table, cell_too_long, check_names, check_width, quoted, too_deep

_Item = tuple[str, Any]
"""Where a value is, as a message puts it, and the value."""

_OPENING = re.compile(r'\s*(\{\s*["}]|\[\s*[{["]|\[[\s\d.,-]*\]\s*\Z|\[\s*\Z)')
_SPACE = re.compile(r"\s*")
_SURROGATE = re.compile("[\ud800-\udfff]")


class _Number(str):
    """A number, spelled as the file has it."""


def looks_like_json(start: str) -> bool:
    return _OPENING.match(start) is not None


def cell_text(value: object, where: str) -> str:
    if value is None:
        return ""
    text = str(value) if isinstance(value, str) else _compact(value, where, 0)
    if len(text) > MAX_CELL:
        raise cell_too_long(where)
    return _whole_characters(text)


def _whole_characters(text: str) -> str:
    """Half an emoji, which JSON can spell and UTF-8 cannot, stays the escape that the file had."""
    return text.encode(errors="backslashreplace").decode() if not text.isascii() and _SURROGATE.search(text) else text


def _compact(value: object, where: str, depth: int) -> str:
    if isinstance(value, _Number):
        return str(value)
    if not isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    if depth == MAX_DEPTH:
        raise too_deep(where)
    if isinstance(value, list):
        return "[" + ",".join(_compact(each, where, depth + 1) for each in value) + "]"
    pairs = (f"{_compact(str(key), where, depth)}:{_compact(each, where, depth + 1)}" for key, each in value.items())
    return "{" + ",".join(pairs) + "}"


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs):
        keys = sorted(key for key, _ in pairs)
        repeated = next(key for at, key in enumerate(keys) if key == keys[at + 1])
        raise ValueError(f"has the key {quoted(repeated)} twice in one object. Rename or remove one of them.")
    return value


def _values(text: str, first_line: int, decoder: json.JSONDecoder) -> Iterator[_Item]:
    """Each top-level value: `jq` and `gh api --paginate` print several in a row."""
    at = end = 0
    line = first_line
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        line += text.count("\n", at, space.end())
        at = space.end()
        try:
            value, end = decoder.raw_decode(text, at)
        except json.JSONDecodeError as error:
            raise Refused(
                f"Line {first_line + error.lineno - 1} is not valid JSON at character {error.colno} "
                f"({error.msg.removesuffix(' at')}). Correct it, or check that the input was not cut short."
            ) from None
        except RecursionError:
            raise too_deep(f"Line {line}") from None
        except ValueError as error:
            raise Refused(f"The value that starts on line {line} {error}") from None
        yield f"Line {line}", value


def read_json(file: TextIO, notes: list[str], *, lines_expected: bool, skip: int) -> Table:
    decoder = json.JSONDecoder(
        parse_int=_Number, parse_float=_Number, parse_constant=_Number, object_pairs_hook=_object, strict=False
    )
    origin = file.tell()

    def lines() -> Iterator[str]:
        file.seek(origin)
        return islice(file, skip, None)

    def line_by_line() -> Iterator[_Item]:
        for number, line in enumerate(lines(), skip + 1):
            yield from _values(line.rstrip("\r\n"), number, decoder)

    first = next((line.strip() for line in lines() if line.strip()), "")
    if first.startswith("{") and (first.endswith("}") or (lines_expected and first != "{")):
        _check_not_wrapped(list(islice(line_by_line(), 2)), notes, lines_expected)
        return _table(line_by_line, notes)
    values = list(_values("".join(lines()), skip + 1, decoder))
    _check_not_wrapped(values, notes, lines_expected=False)
    return _table(lambda: _unpacked(values), notes)


def _check_not_wrapped(values: list[_Item], notes: list[str], lines_expected: bool) -> None:
    """An API's `{"items": [...]}` would otherwise pass for a table of one row."""
    if len(values) != 1 or not isinstance(values[0][1], dict):
        return
    for key, value in values[0][1].items():
        if value and isinstance(value, list) and all(isinstance(each, dict) for each in value):
            fix = f"If the rows are its list {quoted(key)}, pipe it through jq {quoted(f'.[{json.dumps(key)}]')}"
            if not lines_expected:
                raise Refused(f"This is one JSON object, not an array. {fix}. If it is one row, put it in [ ].")
            notes.append(f"one JSON object, read as one row. {fix}")
            return


def _unpacked(values: list[_Item]) -> Iterator[_Item]:
    for where, value in values:
        if isinstance(value, list):
            for number, each in enumerate(value, 1):
                yield f"Item {number} of the array on {where.lower()}", each
        else:
            yield where, value


def _table(items: Callable[[], Iterable[_Item]], notes: list[str]) -> Table:
    """Goes through the items twice, since the last one may bring a new column."""
    places: dict[str, int] = {}
    columns: dict[str, int] = {}
    for where, item in items():
        if not isinstance(item, dict):
            raise Refused(f'{where} is not a JSON object. Write each row as one, such as {{"name": "value"}}.')
        if not item.keys() <= places.keys():
            for key in item:
                places[key] = columns.setdefault(_whole_characters(key.strip()) or "unnamed", len(columns))
            check_width(len(columns), f"With {where.lower()}, the table")
        if len(places) > len(columns):
            check_names([key.strip() or "unnamed" for key in item], where)

    def rows() -> Iterator[list[str]]:
        for where, item in items():
            row = [""] * len(columns)
            for key, value in item.items():
                row[places[key]] = cell_text(value, where)
            yield row

    return Table(list(columns), rows(), notes)
