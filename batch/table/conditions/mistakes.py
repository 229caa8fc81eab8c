"""Finds what makes a valid SQL condition say something other than was meant."""

import operator
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from difflib import get_close_matches
from typing import Any

import polars as pl

from batch.table.conditions.comparisons import Comparison, comparisons, nodes_of
from batch.table.conditions.known import Known
from batch.table.write import Column

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_LEVELS = "none info trivial note minor low warning moderate medium major high error severe urgent critical blocker"
_RANKS = {word: rank for rank, word in enumerate(_LEVELS.split())}
_TRUTHS = dict.fromkeys(["true", "yes", "y", "t", "1"], True) | dict.fromkeys(["false", "no", "n", "f", "0"], False)
_NUMBER = re.compile(r" *[+-]?(\d+\.?\d*|\.\d+) *")
_YEAR_FIRST = re.compile(r"(19|20)\d\d(\d{4})?")
_YEAR_LAST = re.compile(r"\d\d?[/.-]\d\d?[/.-]\d{4}")


def mistakes(sql: str, expression: pl.Expr, columns: Mapping[str, tuple[Column, Known]]) -> Iterator[str]:
    """Each is a cause and a fix. `columns` are by the names that the condition uses."""
    nodes = nodes_of(expression)
    if nodes[0][0] == "Alias":
        yield f"ends in the stray word {nodes[0][1][1]!r}. Remove it, or join it with AND or OR."
    if any(kind in ("Agg", "Over", "Window") for kind, _ in nodes):
        yield "sums up several rows, and a condition sees one row at a time. Compare with a fixed value."
    found = list(comparisons(nodes))
    passes: dict[bytes, dict[str, set[str]]] = {}
    for each in found:
        peers = [other for other in found if other.name == each.name]
        # What cannot be worked out for a value that no row may ever have is no mistake.
        with suppress(pl.exceptions.PolarsError):
            if mistake := _Inquiry(sql, each, peers, *columns[each.name], passes).mistake():
                yield mistake


@dataclass(frozen=True)
class _Inquiry:
    sql: str
    comparison: Comparison
    peers: Sequence[Comparison]  # All of the condition's comparisons on this column.
    column: Column
    known: Known
    passes: dict[bytes, dict[str, set[str]]]  # Shared by the comparisons of a condition.

    @property
    def name(self) -> str:
        name = self.column.name
        return name if name.isidentifier() else '"{}"'.format(name.replace('"', '""'))

    def mistake(self) -> str | None:
        sign, value = self.comparison.sign, self.comparison.value
        if value is None:
            return self._null()
        if sign == "~":
            return self._pattern(value)
        if self.column.kind in ("int", "float") and not self.known.choices:
            return self._out_of_range(value)
        if sign in _ORDERS:
            return self._order(value) if isinstance(value, str) else None
        if self.known.choices:
            return self._no_choice(value)
        return self._container(value) if self.known.empty else self._near_miss(value)

    def _null(self) -> str | None:
        if self.comparison.sign != "IS":
            test = "= ''" if self.known.cells else "IS NULL"
            return f"compares with NULL, which is never true or false. Did you mean {self.name} {test}?"
        if not self.known.cells or not self.comparison.is_plain or any(each.value == "" for each in self.peers):
            return None
        if any("" in cells for cells in self.known.cells()):
            return f"tests for NULL, and an empty cell is ''. Did you mean {self.name} = '', or {self.name} <> ''?"
        return None

    def _pattern(self, pattern: str) -> str | None:
        near, words = None, pattern.strip("^$")
        for values in self._subjects([words] if words.replace(" ", "").isalnum() else []):
            if values.str.contains(pattern).any():
                return None
            loose = "(?i)" + (pattern.replace('": ', '":') if self.known.examples else pattern)
            near = near or next(iter(values.filter(values.str.strip_chars().str.contains(loose))), None)
        if near and not any(each.sign == "~" and each.value != pattern for each in self.peers if self.known.cells):
            fix = "JSON has no space after a colon here" if '": ' in pattern else "Use ILIKE to ignore case"
            return f"has a pattern that misses {_sql(near[:80])} only by case or spaces. {fix}."
        if self.known.choices:
            return f"has a pattern that no value matches. {self._listed()} Write {self.name} IN (...) with some."
        return None

    def _out_of_range(self, value: Any) -> str | None:
        (least, most), sign = self.known.bounds, self.comparison.sign
        if not self.comparison.is_plain or not isinstance(value, int | float | Decimal):
            return None
        value = float(value)
        if (_ORDERS[sign](least, value) or _ORDERS[sign](most, value)) if sign in _ORDERS else least <= value <= most:
            return None
        return f"compares with {value:g}, and {self.name} is from {least:g} to {most:g}. Use a number in that range."

    def _order(self, value: str) -> str | None:
        if not self.comparison.is_plain and self.comparison.subjects(self.column, [None]).dtype != pl.String:
            return None
        if self.known.choices:
            choices = [each for values in self._subjects([]) for each in values.drop_nulls().cast(pl.String)]
            return None if _are_codes(choices, value) else self._no_choice(value) or self._ranked(choices)
        if self.known.empty:
            return self._container(value)
        if _NUMBER.fullmatch(value) and self._numbers_differ(value):
            meant = f"TRY_CAST({self.name} AS DOUBLE) {self.comparison.sign} {value.strip()}"
            return f"compares numbers as text, where '10' comes before '9'. Did you mean {meant}?"
        if _YEAR_LAST.fullmatch(value):
            return (
                "compares dates as text, which works only if the year comes first. "
                f"Read them with STRPTIME({self.name}, '%d/%m/%Y'), in their own format, and compare with "
                "DATE 'YYYY-MM-DD'."
            )
        return self._ranked(levels) if (levels := self._levels(value)) else None

    def _numbers_differ(self, value: str) -> bool:
        if not self.known.cells:
            return not (self.known.has_format or _YEAR_FIRST.fullmatch(value))
        compare = _ORDERS[self.comparison.sign]
        return any(
            (
                compare(texts, value) != compare(texts.str.strip_chars().cast(pl.Float64, strict=False), float(value))
            ).any()
            for texts in self._subjects([])
        )

    def _levels(self, value: str) -> list[str]:
        """The words such as low and high that the column holds, if it holds nothing else."""
        if _folded(value) not in _RANKS:
            return []
        levels = {value}
        for values in self._subjects(["low", "medium", "high", "critical"]):
            levels.update(filter(None, values.unique()))
            if any(_folded(each) not in _RANKS for each in levels):
                return []
        return sorted(levels)

    def _ranked(self, choices: list[str]) -> str:
        if all(_folded(each) in _RANKS for each in choices):
            choices = sorted(choices, key=lambda each: _RANKS[_folded(each)])
        elif all(map(_NUMBER.fullmatch, choices)):
            choices = sorted(choices, key=float)
        ends = self.peers if re.search(r"(?i)\bbetween\b", self.sql) else [self.comparison]
        ends = [end for end in ends if end.sign in _ORDERS and end.value in choices]
        meant = [
            each
            for rank, each in enumerate(choices)
            if all(_ORDERS[end.sign](rank, choices.index(end.value)) for end in ends)
        ]
        listed = ", ".join(map(_sql, meant or [self.comparison.value]))
        return f"orders {self.name} by the alphabet, not by rank. Did you mean {self.name} IN ({listed})?"

    def _no_choice(self, value: Any) -> str | None:
        choices = [each for values in self._subjects([]) for each in values.drop_nulls()]
        if any(_equal(value, each) for each in choices):
            return None
        folded = {_folded(each): each for each in choices}
        alike = [each for each in choices if _truth(each) is not None and _truth(each) == _truth(value)]
        near = alike or [folded[each] for each in get_close_matches(_folded(value), folded, 1)]
        advice = self._meant(value, near[0]) if near else "Use one of them."
        return f"compares with {_sql(value)}, which {self.name} never is. {self._listed()} {advice}"

    def _container(self, value: Any) -> str | None:
        empty, text = self.known.empty, str(value)
        if not self.comparison.is_plain or (text[:1] == empty[0] and text != f"{empty[0]} {empty[1]}"):
            return None
        is_word = isinstance(value, str) and re.search(r"[^\W\d]", text)
        meant = f"""LIKE {_sql(f'%"{text}"%')}""" if is_word else f"<> '{empty}'"
        return f"compares with {_sql(value)}, and {self.name} is JSON text. Did you mean {self.name} {meant}?"

    def _near_miss(self, value: Any) -> str | None:
        if self.column.kind not in ("text", "json") or not isinstance(value, str | bool):
            return None
        if isinstance(value, bool) and self.comparison.is_plain and self.column.kind == "text" and not self.known.cells:
            return f"compares the text {self.name} with {_sql(value)}. Make that field a boolean, as in NAME:bool."
        spellings, named = self._spellings(), {each.value for each in self.peers if isinstance(each.value, str)}
        alike = [word for word, truth in _TRUTHS.items() if truth is value] or [_folded(value)]
        near = min((each for word in alike for each in spellings.get(word, ())), default=None)
        if near is None or near in named or _text(value) in spellings.get(_folded(value), ()):
            return None
        return (
            f"compares with {_sql(value)}, which matches nothing, though {_sql(near)} does. {self._meant(value, near)}"
        )

    def _spellings(self) -> dict[str, set[str]]:
        """How the column spells each compared value. One pass serves a whole IN list."""
        if (key := self.comparison.subject.meta.serialize()) not in self.passes:
            found = self.passes[key] = {}
            texts = [_text(each.value) for each in self.peers if each.sign in ("=", "IS")]
            wanted = [*map(_folded, texts), *_TRUTHS]
            for values in self._subjects(texts):
                for each in values.filter(values.str.strip_chars().str.to_lowercase().is_in(wanted)).unique():
                    found.setdefault(_folded(each), set()).add(each)
        return self.passes[key]

    def _subjects(self, otherwise: Sequence[str]) -> Iterator[pl.Series]:
        """What the compared expression can be, in batches."""
        known = self.known
        for values in known.cells() if known.cells else [[*(known.choices or known.examples or otherwise), None]]:
            yield self.comparison.subjects(self.column, values)

    def _listed(self) -> str:
        return f"Its values are {', '.join(map(_sql, self.known.choices[:30]))}."

    def _meant(self, wrong: Any, right: Any) -> str:
        is_once = isinstance(wrong, str) and self.sql.count(_sql(wrong)) == 1
        return (
            f"Did you mean {self.sql.replace(_sql(wrong), _sql(right)) if is_once else f'{self.name} = {_sql(right)}'}?"
        )


def _are_codes(choices: Sequence[str], value: str) -> bool:
    """Such as A to F, P0 to P3 or ISO dates, whose order is the alphabet's."""
    shapes = {"A" if re.fullmatch("[A-F]", each) else re.sub(r"\d", "0", each) for each in [*choices, value]}
    return len(shapes) == 1 and not _YEAR_LAST.fullmatch(value)


def _equal(one: Any, other: Any) -> bool:
    """As polars compares: a boolean meets text as 'true' or 'false'."""
    if isinstance(one, str) or isinstance(other, str):
        return _text(one) == _text(other)
    return bool(float(one) == other if isinstance(one, Decimal) else one == other)


def _truth(value: Any) -> bool | None:
    return _TRUTHS.get(_folded(value))


def _folded(value: Any) -> str:
    return _text(value).strip().lower()


def _text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _sql(value: Any) -> str:
    return "'{}'".format(value.replace("'", "''")) if isinstance(value, str) else _text(value)
