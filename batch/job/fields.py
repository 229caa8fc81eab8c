"""The short form of a result schema: `name:int`, `risk:low|high`, `findings:list(file,line:int)`."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from batch.core.errors import Refused, suggest

_TYPES = {"text": "string", "str": "string", "int": "integer", "float": "number", "bool": "boolean"}


def schema_of_fields(specs: Sequence[str]) -> dict[str, Any]:
    properties: dict[str, Any] = {}
    for spec in specs:
        name, _, kind = (part.strip() for part in spec.partition(":"))
        if not name or re.search(r"[,()|]", name) or len(list(_split(kind))) > 1:
            raise Refused(f"Cannot read the field {spec!r}. Give one field each time, as name or name:type.")
        if name in properties:
            raise Refused(f"The field {name!r} is given twice. Remove one.")
        properties[name] = _schema_of_kind(kind or "text", spec)
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _schema_of_kind(kind: str, spec: str) -> dict[str, Any]:
    if kind in _TYPES:
        return {"type": _TYPES[kind]}
    if kind == "list":
        return {"type": "array", "items": {"type": "string"}}
    if kind.startswith("list("):
        if not kind.endswith(")") or kind.count("(") != kind.count(")"):
            raise Refused(f"The brackets of the field {spec!r} do not match. Write it like name:list(a,b:int).")
        return {"type": "array", "items": schema_of_fields(list(_split(kind[5:-1])))}
    choices = [choice.strip() for choice in kind.split("|")]
    if len(choices) > 1 and all(choices):
        return {"type": "string", "enum": list(dict.fromkeys(choices))}
    raise Refused(
        f"The field {spec!r} has an unknown type.{suggest(kind, [*_TYPES, 'list'])} "
        "Use int, float, bool, list, list(a,b:int) or choices such as a|b|c; a name alone is text."
    )


def _split(text: str) -> Iterator[str]:
    """Split at the commas that are outside brackets."""
    depth = start = 0
    for index, character in enumerate(text):
        depth += (character == "(") - (character == ")")
        if character == "," and not depth:
            yield text[start:index]
            start = index + 1
    yield text[start:]
