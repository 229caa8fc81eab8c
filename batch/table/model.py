"""A table as every reader hands it over, and the limits that all of them keep."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from batch.core.errors import Refused

MAX_CELL = 16 * 2**20
MAX_COLUMNS = 10_000
MAX_DEPTH = 100


@dataclass
class Table:
    """`rows` is read once, while the table is open, and may raise Refused. `notes` is whole from the start."""

    columns: list[str]
    rows: Iterator[list[str]]
    notes: list[str]


def check_width(count: int, where: str) -> None:
    if count > MAX_COLUMNS:
        raise Refused(f"{where} has {count:,} columns, past the limit of {MAX_COLUMNS:,} columns. Drop some of them.")


def check_names(names: list[str], where: str) -> None:
    check_width(len(names), where)
    if len(set(names)) < len(names):
        name = Counter(names).most_common(1)[0][0]
        raise Refused(f"{where} has more than one column named {quoted(name)}. Rename or remove one of them.")


def cell_too_long(where: str) -> Refused:
    return Refused(f"{where} has a cell past the limit of 16 MB. Put the text in a file, and its path in the cell.")


def too_deep(where: str) -> Refused:
    return Refused(f"{where} has a value past the nesting limit of {MAX_DEPTH} levels. Flatten it, or make it text.")


def quoted(text: str) -> str:
    """`text` as a message may quote it: short, and free of control characters."""
    return repr(text if len(text) <= 60 else text[:57] + "...")
