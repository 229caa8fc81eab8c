"""Finding a column by the name that a user typed."""

from collections.abc import Sequence

from batch.core.errors import Refused, suggest


def find_column(name: str, columns: Sequence[str]) -> int | None:
    """An exact match, else the one column that matches ignoring case and outer spaces."""
    if name in columns:
        return columns.index(name)
    close = [index for index, column in enumerate(columns) if column.strip().casefold() == name.strip().casefold()]
    if len(close) > 1:
        choices = " or ".join(repr(columns[index]) for index in close)
        raise Refused(f"{name!r} could be the column {choices}. Write it exactly as in the header.")
    return close[0] if close else None


def no_such_column(what: str, name: str, columns: Sequence[str], advice: str = "") -> Refused:
    listed = ", ".join(columns[:20]) + (", ..." if len(columns) > 20 else "")
    return Refused(f"{what} is not a column.{suggest(name.strip(), columns)} The columns are: {listed}.{advice}")
