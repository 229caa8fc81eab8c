"""The output table, as a query on the journal, and conditions on it."""

import json
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import orjson

from batch.core.errors import ErrorKind
from batch.journal.database import Database, batches
from batch.journal.rows import Rows
from batch.table.conditions.condition import Condition
from batch.table.conditions.known import Known, known_value
from batch.table.kinds import Batch, Column, Kind, merge, value_kind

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
_DONE = "rows.status IN ('completed', 'failed')"
# A row that is not done shows its earlier result, if it has one.
SHOWN_STATUS = f"iif({_DONE}, rows.status, iif(earlier IS NULL, 'pending', 'stale'))"
SHOWN_ROWS = f"rows LEFT JOIN attempts ON attempts.id = iif({_DONE}, rows.attempt, earlier)"
_QUERY = f"""
    SELECT cells, coalesce(result_json, ''), rows.item_id, idx, source_id, {SHOWN_STATUS},
           coalesce(number, 0), nullif(last_error, ''), CAST(ended_at AS INTEGER), error_kind, changed_files,
           input_tokens, output_tokens, round(cost_usd, 9), round(ended_at - started_at, 3)
    FROM {SHOWN_ROWS}"""
_KNOWN = {
    "status": Known(choices=["completed", "failed", "pending", "stale"]),
    "error_kind": Known(choices=[kind.value for kind in ErrorKind]),
    "changed_files": Known(empty="[]"),
}


class RowResult(NamedTuple):
    """All but the first four are None for a row that has no attempt."""

    item_id: str
    status: str
    cells: str
    seconds: float
    result_json: str
    error_kind: str
    last_error: str


class Results:
    def __init__(self, db: Database) -> None:
        self._db = db

    def table(self) -> "ResultTable":
        return ResultTable(self._db)

    def each(self, *, selected: bool = False) -> Iterator[RowResult]:
        query = f"""SELECT rows.item_id, rows.status, cells, coalesce(ended_at - started_at, 0), result_json,
                           error_kind, last_error
                    FROM rows LEFT JOIN attempts ON id = attempt {"WHERE selected" if selected else ""} ORDER BY idx"""
        return map(RowResult._make, self._db.execute(query))

    def denied_actions(self) -> int:
        return int(
            self._db.value("SELECT total(denied) FROM attempts WHERE denied AND id IN (SELECT attempt FROM rows)")
        )

    def set_gate(self, conditions: Sequence[str]) -> None:
        """`fail_if`, checked before any model call. A key whose type the schema leaves open can be compared freely."""
        # A comment runs to the end of its line.
        enclosed = [f"({each}\n)" if "--" in each else f"({each})" for each in conditions]
        self._db.set("fail_if", conditions[0] if len(conditions) == 1 else " OR ".join(enclosed))
        inputs, kinds = self._db.get("columns"), declared_kinds(self._db.get("schema"))
        columns = output_columns(inputs, {key: kind or "json" for key, kind in kinds.items()})
        untyped = {f"result.{key}" for key, kind in kinds.items() if not kind}
        for sql in conditions if inputs else ():
            condition = Condition("--fail-if", sql, columns, untyped)
            condition.check_meaning(known := self._known(columns))
            condition.check_possible({f"result.{key}": known[f"result.{key}"] for key, kind in kinds.items() if kind})

    def gated(self) -> Iterator[str]:
        """The ids of the completed rows that meet `fail_if`. Null counts: a missing value must not pass a gate."""
        if (sql := self._db.get("fail_if")) and self._db.value("SELECT 1 FROM rows WHERE status = 'completed'"):
            table = ResultTable(self._db, only_completed=True)
            verdicts = table.test(Condition("--fail-if", sql, table.columns), "item_id")
            yield from (str(item_id) for item_id, verdict in verdicts if verdict is not False)

    def indexes_where(self, sql: str) -> set[object]:
        """Of the rows that meet a condition on the output's columns."""
        table = self.table()
        condition = Condition("--where", sql, table.columns)
        condition.check_meaning(self._known(table.columns))
        return {index for index, is_met in table.test(condition, "row_index") if is_met}

    def _known(self, columns: Sequence[Column]) -> dict[str, Known]:
        schema, inputs = self._db.get("schema"), columns[: len(self._db.get("columns"))]
        results = {f"result.{key}": known_value(each, schema) for key, each in schema.get("properties", {}).items()}
        cells = Rows(self._db).known([column.name for column in inputs])
        return cells | _KNOWN | results | {"result_json": known_value(schema, schema)}


class ResultTable:
    def __init__(self, db: Database, *, only_completed: bool = False) -> None:
        """A stale result may be of another schema, and would then change the types of the columns."""
        self._db = db
        self._rows = "WHERE rows.status = 'completed' ORDER BY idx" if only_completed else "ORDER BY idx"
        self._keys = _result_kinds(db, self._rows)
        self.columns = output_columns(db.get("columns"), self._keys)

    def test(self, condition: Condition, column: str) -> Iterator[tuple[object, bool | None]]:
        """Each row's value in that column, and its verdict."""
        at = [each.name for each in self.columns].index(column)
        for batch in self.batches():
            yield from zip(batch[at], condition.test(batch), strict=True)

    def batches(self) -> Iterator[Batch]:
        job_id = self._db.get("job_id")
        for batch in batches(self._db.execute(f"{_QUERY} {self._rows}"), texts=2):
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


@lru_cache(maxsize=4096)
def timestamp(seconds: int | None) -> str | None:
    return None if seconds is None else time.strftime("%Y-%m-%dT%H:%M:%S+00:00", time.gmtime(seconds))


def _parsed(texts: Iterable[str]) -> Any:
    # Not orjson, which turns a huge integer into a float.
    return json.loads(f"[{','.join([text or '{}' for text in texts])}]")


def _result_kinds(db: Database, rows: str) -> dict[str, Kind]:
    kinds = declared_kinds(db.get("schema"))
    query = f"SELECT coalesce(result_json, '') FROM {SHOWN_ROWS} {rows}"
    for batch in batches(db.execute(query)):
        results = _parsed(text for (text,) in batch)
        for key, kind in dict.fromkeys([(key, value_kind(v)) for result in results for key, v in result.items()]):
            if key in kinds or len(kinds) < _MOST_RESULT_COLUMNS:
                kinds[key] = merge(kinds.get(key), kind)
    return {key: kind or "text" for key, kind in kinds.items()}
