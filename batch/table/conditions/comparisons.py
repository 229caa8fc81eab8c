"""The places where a SQL condition compares one column with a constant, read from polars' expression tree."""

import io
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from batch.table.write import Column, frame

_SIGNS = {"Lt": "<", "LtEq": "<=", "Gt": ">", "GtEq": ">=", "Eq": "=", "NotEq": "="}
_SIGNS |= {"EqValidity": "IS", "NotEqValidity": "IS"}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_PATTERNS = {"StartsWith": "^{}", "EndsWith": "{}$", "Contains": "{}"}


@dataclass(frozen=True)
class Comparison:
    name: str  # The column, as the condition spells it.
    subject: pl.Expr  # The column, or something worked out from it alone.
    sign: str  # <, <=, >, >=, = (also for <> and IN), IS, or ~ with a regular expression as its value.
    value: Any

    @property
    def is_plain(self) -> bool:
        return self.subject.meta.is_column()

    def subjects(self, column: Column, values: Sequence[object]) -> pl.Series:
        return frame([Column(self.name, column.kind)], [values]).select(self.subject).to_series()


def nodes_of(expression: pl.Expr) -> list[tuple[str, Any]]:
    """Each node's kind and content, parents first."""
    return list(_walk(json.loads(expression.meta.serialize(format="json"))))


def comparisons(nodes: Sequence[tuple[str, Any]]) -> Iterator[Comparison]:
    for kind, node in nodes:
        if kind == "BinaryExpr":
            yield from _compared(node["left"], _SIGNS.get(node["op"]), node["right"])
        elif kind == "Function":
            yield from _called(node["function"], node["input"])


def _walk(tree: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(tree, list):
        for each in tree:
            yield from _walk(each)
    elif tree == "Len":  # COUNT(*)
        yield "Agg", tree
    elif isinstance(tree, dict):
        for kind, node in tree.items():
            yield kind, node
            if kind not in ("Literal", "Column"):
                yield from _walk(node)


def _called(function: Any, inputs: list[Any]) -> Iterator[Comparison]:
    family, name, details = "", "", None
    if isinstance(function, dict):
        ((family, name),) = function.items()
    if isinstance(name, dict) and len(name) == 1:
        ((name, details),) = name.items()
    if name in ("IsNull", "IsNotNull"):
        yield from _about(inputs[0], "IS", [None])
    elif len(inputs) != 2:
        return
    elif family == "Sql" and name == "Binary":
        yield from _compared(inputs[0], _SIGNS.get(str(details)), inputs[1])
    elif name == "IsIn" and "Literal" in inputs[1]:
        yield from _about(inputs[0], "=", [value for value in _constant(inputs[1]) if value is not None])
    elif family == "StringExpr" and name in list(_PATTERNS) and "Literal" in inputs[1]:
        text, is_regex = str(_constant(inputs[1])), details and not details["literal"]
        yield from _about(inputs[0], "~", [text if is_regex else _PATTERNS[name].format(pl.escape_regex(text))])


def _compared(left: Any, sign: str | None, right: Any) -> Iterator[Comparison]:
    if sign and "Literal" in right:
        yield from _about(left, sign, [_constant(right)])
    elif sign and "Literal" in left:
        yield from _about(right, _MIRRORED.get(sign, sign), [_constant(left)])


def _about(node: Any, sign: str, values: Sequence[Any]) -> Iterator[Comparison]:
    subject = _expression(node)
    if len(names := set(subject.meta.root_names())) == 1:
        yield from (Comparison(min(names), subject, sign, value) for value in values)


def _expression(node: Any) -> pl.Expr:
    return pl.Expr.deserialize(io.StringIO(json.dumps(node)), format="json")


def _constant(node: Any) -> Any:
    return pl.select(_expression(node)).to_series().to_list()[0]
