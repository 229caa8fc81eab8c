"""`fail_if`: the completed rows that should fail the job."""

from collections.abc import Iterator, Sequence
from typing import Any

from batch.core.errors import ErrorKind
from batch.journal.journal import Journal
from batch.journal.results import Results, declared_kinds, output_columns
from batch.table.conditions.condition import Condition
from batch.table.conditions.known import Known, known_inputs, known_value
from batch.table.write import Column

_BOOKKEEPING = {
    "status": Known(choices=["completed", "failed", "pending", "stale"]),
    "error_kind": Known(choices=[kind.value for kind in ErrorKind]),
    "changed_files": Known(empty="[]"),
}


def check_gate(journal: Journal, sql: str, inputs: Sequence[str], schema: dict[str, Any]) -> None:
    """Before any model call. A key whose type the schema leaves open can be compared with anything."""
    kinds = declared_kinds(schema)
    columns = output_columns(inputs, {key: kind or "json" for key, kind in kinds.items()})
    untyped = {f"result.{key}" for key, kind in kinds.items() if not kind}
    condition = Condition("--fail-if", sql, columns, untyped)
    condition.check_meaning(known := _known(journal, columns, inputs, schema))
    condition.check_possible({f"result.{key}": known[f"result.{key}"] for key, kind in kinds.items() if kind})


def any_of(conditions: Sequence[str]) -> str:
    if len(conditions) == 1:
        return conditions[0]
    # A comment runs to the end of its line.
    return " OR ".join(f"({each}\n)" if "--" in each else f"({each})" for each in conditions)


def gated_rows(journal: Journal) -> Iterator[str]:
    """Their ids. A condition that is null counts: a missing value must not pass a gate."""
    if not (sql := journal.get("fail_if")) or not journal.value("SELECT 1 FROM rows WHERE status = 'completed'"):
        return
    results = Results(journal, only_completed=True)
    condition = Condition("--fail-if", sql, results.columns)
    names = [column.name for column in results.columns]
    for batch in results.batches():
        for item_id, verdict in zip(batch[names.index("item_id")], condition.test(batch), strict=True):
            if verdict is not False:
                yield str(item_id)


def rows_where(journal: Journal, sql: str) -> set[object]:
    """The indexes of the rows that meet a condition on the output's columns."""
    results = Results(journal)
    names, condition = [column.name for column in results.columns], Condition("--where", sql, results.columns)
    condition.check_meaning(_known(journal, results.columns, journal.get("columns"), journal.get("schema")))
    pairs = (zip(batch[names.index("row_index")], condition.test(batch), strict=True) for batch in results.batches())
    return {index for each in pairs for index, is_met in each if is_met}


def _known(
    journal: Journal, columns: Sequence[Column], inputs: Sequence[str], schema: dict[str, Any]
) -> dict[str, Known]:
    results = {f"result.{key}": known_value(each, schema) for key, each in schema.get("properties", {}).items()}
    cells = known_inputs(journal, [column.name for column in columns[: len(inputs)]])
    return cells | _BOOKKEEPING | results | {"result_json": known_value(schema, schema)}
