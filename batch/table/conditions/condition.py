"""A SQL condition on the columns of a table."""

import math
from collections.abc import Mapping, Sequence, Set
from itertools import product

from batch.core.errors import Refused
from batch.table.columns import find_column, no_such_column
from batch.table.conditions.known import Known
from batch.table.write import Batch, Column, frame

_MOST_COMBINATIONS = 10_000


class Condition:
    def __init__(self, flag: str, sql: str, columns: Sequence[Column], untyped: Set[str] = frozenset()) -> None:
        import polars as pl

        self._sql, self._what = sql, f"{flag} {sql}"
        self._columns = columns
        names = [column.name for column in columns]
        try:
            self._expression = pl.sql_expr(sql)
        except pl.exceptions.PolarsError as error:
            raise Refused(
                f"{self._what} is not a SQL condition: {_first_line(error)}. Write it like a = 'x'."
            ) from None
        self._used: dict[str, int] = {}
        for name in self._expression.meta.root_names():
            if (index := find_column(name, names)) is None:
                advice = " Put text in 'single quotes', and a name with a dot or a space in \"double quotes\"."
                if name.startswith("result"):
                    advice += " A result's key must be in the schema."
                raise no_such_column(f"{name!r} in {flag}", name, names, advice)
            self._used[name] = index
        if not self._used:
            raise Refused(f'{self._what} names no column. Put a column\'s name in "double quotes", not single ones.')
        if not any(names[index] in untyped for index in self._used.values()):
            self.test([[None]] * len(columns))

    def check_meaning(self, known: Mapping[str, Known]) -> None:
        """Refuses what can be known to be wrong. `known` is by column."""
        from batch.table.conditions.mistakes import mistakes

        used = {name: self._columns[index] for name, index in self._used.items()}
        facts = {name: (column, known.get(column.name, Known())) for name, column in used.items()}
        if mistake := next(mistakes(self._sql, self._expression, facts), None):
            raise Refused(f"{self._what} {mistake}")

    def check_possible(self, known: Mapping[str, Known]) -> None:
        """Refuses a condition that no combination of its columns' choices meets."""
        indexes = list(set(self._used.values()))
        choices = [known.get(self._columns[index].name, Known()).choices for index in indexes]
        if not 0 < math.prod(map(len, choices)) <= _MOST_COMBINATIONS:
            return
        rows = list(product(*([*each, None] for each in choices)))
        values = dict(zip(indexes, zip(*rows, strict=True), strict=True))
        if not any(self.test([values.get(index, [None] * len(rows)) for index in range(len(self._columns))])):
            fix = "Did you mean OR in place of AND?" if "AND" in self._sql.upper().split() else "Check its values."
            raise Refused(f"{self._what} is true of no result that the schema allows. {fix}")

    def test(self, batch: Batch) -> list[bool | None]:
        import polars as pl

        used = [Column(name, self._columns[index].kind) for name, index in self._used.items()]
        try:
            verdicts = frame(used, [batch[index] for index in self._used.values()]).select(self._expression).to_series()
        except pl.exceptions.PolarsError as error:
            raise Refused(
                f"{self._what} cannot be worked out: {_first_line(error)}. Input cells are text: compare them with "
                "'quoted' text, or as numbers with TRY_CAST(name AS DOUBLE). A list in a result is JSON text: "
                "test it with <> '[]'."
            ) from None
        if verdicts.dtype != pl.Boolean or len(verdicts) != len(batch[0]):
            raise Refused(f"{self._what} is not true or false for each row. Write a comparison, like a = 'x'.")
        return verdicts.to_list()


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
