"""The schema that a row's result must meet."""

import json
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import jsonschema_rs

from batch.config.options import Options
from batch.core.errors import Refused
from batch.core.text import decode, one_line, read_text
from batch.job.fields import schema_of_fields


class Schema:
    def __init__(self, document: dict[str, Any]) -> None:
        self.document = document
        # Offline, or a `$ref` would fetch any URL or file that it names.
        self._validator = jsonschema_rs.validator_for(document, offline=True, validate_formats=True)

    def problems(self, value: Any) -> list[str]:
        if self._validator.is_valid(value):
            return []
        return [
            f"{'.'.join(map(str, error.instance_path)) or 'top level'}: {one_line(error.message, 300)}"
            for error in islice(self._validator.iter_errors(value), 10)
        ]

    def unpacked(self, value: Any) -> Any:
        """Decode JSON that a model sent as a string, only where the schema rejects it for not being a container."""
        while not self._validator.is_valid(value):
            for error in _wanting_containers(self._validator.iter_errors(value)):
                if (inner := _container_in(error.instance)) is not None:
                    value = _replaced(value, list(error.instance_path), inner)
                    break
            else:
                break
        return value


def result_schema(options: Options) -> Schema:
    document = schema_of_fields(options.fields) if options.fields else _document(options.output_schema)
    if not isinstance(document, dict) or document.get("type", "object") not in ("object", ["object"]):
        raise Refused('The result schema must describe an object: {"type": "object", "properties": {...}}.')
    if document and not document.keys() & {"type", "properties", "required", "$ref", "anyOf", "oneOf", "allOf"}:
        raise Refused(
            "The result schema would accept anything: it looks like an example, not a JSON Schema. "
            'Put the keys under "properties", or use --field NAME.'
        )
    try:
        return Schema({**document, "type": "object"})
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        place = "/".join(map(str, getattr(error, "instance_path", ())))
        reason = str(error).partition("\n")[0]
        raise Refused(f"The result schema is not valid{place and ' at ' + place}: {reason}. Mend it.") from None


def _document(given: dict[str, Any] | str | Path | None) -> Any:
    if given is None or isinstance(given, dict):
        return given or {}
    try:
        return json.loads(read_text(given, "schema file") if isinstance(given, Path) else given)
    except (ValueError, RecursionError) as error:
        where = f" in {given}" if isinstance(given, Path) else ""
        raise Refused(f"The result schema{where} is not valid JSON: {error}. Mend it, or use --field.") from None


def _container_in(value: Any) -> Any:
    if not isinstance(value, str) or not value.lstrip().startswith(("{", "[")):
        return None
    try:
        return decode(value)
    except ValueError:
        return None


def _wanting_containers(errors: Iterable[jsonschema_rs.ValidationError]) -> Iterator[jsonschema_rs.ValidationError]:
    for error in errors:
        if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Type) and {"object", "array"} & {*error.kind.types}:
            yield error
        for branch in getattr(error.kind, "context", ()):
            yield from _wanting_containers(branch)


def _replaced(value: Any, path: list[str | int], new: Any) -> Any:
    if not path:
        return new
    value[path[0]] = _replaced(value[path[0]], path[1:], new)
    return value
