"""Whether a tool's parameters can be sent as one of OpenAI's strict schemas, enforced as the model generates."""

import re
from collections.abc import Iterator
from typing import Any

from batch.core.messages import Json
from batch.core.text import ascii_json

_KEYWORDS = {
    *("type", "properties", "required", "additionalProperties", "items", "enum", "const", "anyOf", "$ref", "$defs"),
    *("title", "description", "pattern", "format", "minItems", "maxItems"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
}
_FORMATS = (None, "date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")


def strict_form(parameters: Json) -> Json | None:
    """Optional arguments become nullable. What is inside them is never changed: it fits, or nothing is strict."""
    required = parameters.get("required", ())
    properties = {
        name: schema if name in required else {"anyOf": [schema, {"type": "null"}]}
        for name, schema in parameters.get("properties", {}).items()
    }
    strict = {**parameters, "properties": properties, "required": list(properties), "additionalProperties": False}
    nodes = list(_walk(strict, 1))
    fits = (
        all(depth <= 10 and _fits(node) for node, depth in nodes)
        and len(nodes) <= 5000
        and sum(len(node.get("enum", ())) for node, _ in nodes) <= 1000
        and len(ascii_json(strict)) <= 120_000
    )
    return strict if fits else None


def _walk(node: Any, depth: int) -> Iterator[tuple[Any, int]]:
    yield node, depth
    if isinstance(node, dict):
        for child in [*node.get("anyOf", ()), *node.get("$defs", {}).values()]:
            yield from _walk(child, depth)
        for child in [*node.get("properties", {}).values(), *([node["items"]] if "items" in node else [])]:
            yield from _walk(child, depth + 1)


def _fits(node: Any) -> bool:
    if not isinstance(node, dict) or not node.keys() <= _KEYWORDS or node.get("format") not in _FORMATS:
        return False
    if not all(_is_plain(each) for each in [*node.get("enum", ()), node.get("const"), *node.get("properties", ())]):
        return False
    if "$ref" in node:
        return len(node) == 1 and bool(re.fullmatch(r"#/\$defs/[^/]+", node["$ref"]))
    if "anyOf" in node:
        return node.keys() <= {"anyOf", "title", "description"}
    kinds = node.get("type", ())
    if "object" in kinds:
        closed = node.get("additionalProperties") is False
        return closed and set(node.get("required", ())) == set(node.get("properties", [None]))
    return bool(kinds) and ("array" not in kinds or "items" in node)


def _is_plain(literal: Any) -> bool:
    """OpenAI rejects a literal that JSON would have to escape."""
    return not (re.search(r'["\\\x00-\x1f]', literal) if isinstance(literal, str) else isinstance(literal, dict | list))
