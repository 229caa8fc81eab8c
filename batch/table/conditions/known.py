"""What is known of a column's values before any row runs."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from batch.core.text import compact_json

Json = dict[str, Any]
_DEEPEST = 8  # A schema may refer to itself.


@dataclass(frozen=True)
class Known:
    cells: Callable[[], Iterable[Sequence[str]]] | None = None  # Of an input column, in batches.
    choices: Sequence[Any] = ()  # All that it can be, apart from null.
    examples: Sequence[str] = ()  # Pieces of the JSON text that it can hold.
    empty: str = ""  # "[]" for a list, "{}" for an object.
    bounds: tuple[float, float] = (-math.inf, math.inf)
    has_format: bool = False


def known_value(node: Any, schema: Json) -> Known:
    """`node` is a part of `schema`."""
    forms = list(_forms(node, schema, _DEEPEST))
    if forms and all(map(_choices, forms)):
        return Known(choices=[choice for form in forms for choice in _choices(form)])
    if len(forms) != 1:
        return Known()
    form = forms[0]
    return Known(
        examples=list(_examples(form, schema, _DEEPEST // 2)),
        empty={"array": "[]", "object": "{}"}.get(_type(form), ""),
        bounds=(form.get("minimum", -math.inf), form.get("maximum", math.inf)),
        has_format="format" in form or "pattern" in form,
    )


def _forms(node: Any, schema: Json, depth: int) -> Iterator[Json]:
    """The alternatives, apart from null. An empty one allows anything."""
    if not isinstance(node, dict) or not depth:
        yield {}
    elif "enum" in node or "const" in node:
        yield node
    elif "$ref" in node:
        target: Any = schema
        for key in node["$ref"].split("/")[1:]:
            target = target.get(key) if isinstance(target, dict) else None
        yield from _forms(target, schema, depth - 1)
    elif branches := node.get("anyOf") or node.get("oneOf") or node.get("allOf", [])[:1]:
        yield from (form for branch in branches for form in _forms(branch, schema, depth - 1))
    elif node.get("type") != "null":
        yield node


def _type(form: Json) -> str:
    stated = form.get("type")
    types = [each for each in (stated if isinstance(stated, list) else [stated]) if each != "null"]
    return str(types[0]) if len(types) == 1 else ""


def _choices(form: Json) -> list[Any]:
    listed = [form["const"]] if "const" in form else form.get("enum", [True, False] if _type(form) == "boolean" else [])
    return [choice for choice in listed if choice is not None]


def _examples(node: Any, schema: Json, depth: int) -> Iterator[str]:
    for form in _forms(node, schema, _DEEPEST) if depth else ():
        yield from map(compact_json, _choices(form))
        yield from (f"[{each}]" for each in _examples(form.get("items"), schema, depth - 1))
        for key, inner in form.get("properties", {}).items():
            yield from (f"{{{compact_json(key)}:{each}}}" for each in _examples(inner, schema, depth - 1))
