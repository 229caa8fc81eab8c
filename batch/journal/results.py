"""The output table, as a query on the journal."""

import json
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import orjson

from batch.journal.journal import Journal
from batch.table.write import Batch, Column, Kind, merge, value_kind

_BEFORE = [
    Column("job_id", "text"),
    Column("item_id", "text"),
    Column("row_index", "int"),
    Column("source_id", "text"),
    Column("status", "text"),
    Column("attempt_count", "int"),
    Column("last_error", "text"),
    Column("result_json", "text"),
    Column("reported_at", "text"),
    Column("completed_at", "text"),
    Column("error_kind", "text"),
]
_AFTER = [
    Column("changed_files", "json"),
    Column("input_tokens", "int"),
    Column("output_tokens", "int"),
    Column("cost_usd", "float"),
    Column("duration_seconds", "float"),
]
_DECLARED: dict[str, Kind] = {
    "string": "text",
    "integer": "int",
    "number": "float",
    "boolean": "bool",
    "array": "json",
    "object": "json",
}
_MOST_RESULT_COLUMNS = 10_000
_BATCH_ROWS, _BATCH_SIZE = 4000, 2**22
_DONE = "rows.status IN ('completed', 'failed')"
# A row that is not done shows its earlier result, if it has one.
SHOWN_STATUS = f"iif({_DONE}, rows.status, iif(earlier IS NULL, 'pending', 'stale'))"
SHOWN_ROWS = f"rows LEFT JOIN attempts ON attempts.id = iif({_DONE}, rows.attempt, earlier)"
_QUERY = f"""
    SELECT cells, coalesce(result_json, ''), rows.item_id, idx, source_id, {SHOWN_STATUS},
           coalesce(number, 0), nullif(last_error, ''), CAST(ended_at AS INTEGER), error_kind, changed_files,
           input_tokens, output_tokens, round(cost_usd, 9), round(ended_at - started_at, 3)
    FROM {SHOWN_ROWS}"""


class Results:
    def __init__(self, journal: Journal, *, only_completed: bool = False) -> None:
        """A stale result may be of another schema, and would then change the types of the columns."""
        self._journal = journal
        self._rows = "WHERE rows.status = 'completed' ORDER BY idx" if only_completed else "ORDER BY idx"
        self._keys = _result_kinds(journal, self._rows)
        self.columns = output_columns(journal.get("columns"), self._keys)

    def batches(self) -> Iterator[Batch]:
        job_id = self._journal.get("job_id")
        for batch in batches(self._journal.db.execute(f"{_QUERY} {self._rows}"), texts=2):
            cells, texts, item_id, index, source, status, tries, error, ended, kind, changed, *spend = zip(
                *batch, strict=True
            )
            results = _parsed(texts)
            completed_at = list(map(timestamp, ended))
            yield [
                *zip(*orjson.loads(f"[{','.join(cells)}]"), strict=True),
                *([job_id] * len(batch), item_id, index, source, status, tries, error),
                [text or None for text in texts],
                [at if text else None for at, text in zip(completed_at, texts, strict=True)],
                *(completed_at, kind),
                *([result.get(key) for result in results] for key in self._keys),
                [files and json.loads(files) for files in changed],
                *spend,
            ]


def output_columns(inputs: Sequence[str], keys: dict[str, Kind]) -> list[Column]:
    ours = [*_BEFORE, *(Column(f"result.{key}", kind) for key, kind in keys.items()), *_AFTER]
    reserved = {column.name for column in ours}
    taken = reserved | set(inputs)
    renamed = []
    for name in inputs:
        if name in reserved:
            while name in taken:
                name = f"input.{name}"
            taken.add(name)
        renamed.append(Column(name, "text"))
    return renamed + ours


def declared_kinds(schema: dict[str, Any]) -> dict[str, Kind | None]:
    """The schema's top-level keys, in its order, with their kind where it states one."""
    return {key: _declared(each, schema) for key, each in schema.get("properties", {}).items()}


def _declared(node: Any, schema: dict[str, Any]) -> Kind | None:
    if not isinstance(node, dict):
        return None
    forms = [form for form in node.get("anyOf", [node]) if isinstance(form, dict)]
    forms = [schema.get("$defs", {}).get(form.get("$ref", "").removeprefix("#/$defs/"), form) for form in forms]
    stated = [form.get("type") if isinstance(form, dict) else None for form in forms]
    types = {kind for each in stated for kind in (each if isinstance(each, list) else [each])} - {"null"}
    return _DECLARED.get(str(types.pop())) if len(types) == 1 else None


def batches(rows: Iterable[Any], texts: int = 1) -> Iterator[list[Any]]:
    """Batches of bounded size, judged by each row's first `texts` values."""
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += len(row[0]) + len(row[texts - 1])
        if len(batch) == _BATCH_ROWS or size > _BATCH_SIZE:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


@lru_cache(maxsize=4096)
def timestamp(seconds: int | None) -> str | None:
    return None if seconds is None else time.strftime("%Y-%m-%dT%H:%M:%S+00:00", time.gmtime(seconds))


def _parsed(texts: Iterable[str]) -> Any:
    # Not orjson, which turns a huge integer into a float.
    return json.loads(f"[{','.join([text or '{}' for text in texts])}]")


def _result_kinds(journal: Journal, rows: str) -> dict[str, Kind]:
    kinds = declared_kinds(journal.get("schema"))
    query = f"SELECT coalesce(result_json, '') FROM {SHOWN_ROWS} {rows}"
    for batch in batches(journal.db.execute(query)):
        results = _parsed(text for (text,) in batch)
        for key, kind in dict.fromkeys([(key, value_kind(v)) for result in results for key, v in result.items()]):
            if key in kinds or len(kinds) < _MOST_RESULT_COLUMNS:
                kinds[key] = merge(kinds.get(key), kind)
    return {key: kind or "text" for key, kind in kinds.items()}
