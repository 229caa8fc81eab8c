"""`fail_if`: the completed rows that should fail the job."""

from collections.abc import Iterator, Sequence
from typing import Any

from batch.errors import ErrorKind
from batch.run.condition import Condition
from batch.run.journal import Journal
from batch.run.known import Known, known_inputs, known_value
from batch.run.results import Results, declared_kinds, output_columns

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
    results = {f"result.{key}": known_value(schema["properties"][key], schema) for key in kinds}
    cells = known_inputs(journal, [column.name for column in columns[: len(inputs)]])
    condition.check_meaning(cells | _BOOKKEEPING | results | {"result_json": known_value(schema, schema)})
    condition.check_possible({name: known for name, known in results.items() if name not in untyped})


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
        done = [at for at, status in enumerate(batch[names.index("status")]) if status == "completed"]
        completed = [[values[at] for at in done] for values in batch]
        for item_id, verdict in zip(completed[names.index("item_id")], condition.test(completed), strict=True):
            if verdict is not False:
                yield str(item_id)
