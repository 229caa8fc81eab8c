"""`fail_if`: the completed rows that should fail the job."""

from collections.abc import Iterator, Sequence
from typing import Any

from batch.run.condition import Condition
from batch.run.journal import Journal
from batch.run.results import Results, declared_kinds, output_columns


def check_gate(sql: str, inputs: Sequence[str], schema: dict[str, Any]) -> None:
    """Before any model call. A key whose type the schema leaves open can be compared with anything."""
    kinds = declared_kinds(schema)
    columns = output_columns(inputs, {key: kind or "json" for key, kind in kinds.items()})
    Condition("--fail-if", sql, columns, untyped={f"result.{key}" for key, kind in kinds.items() if not kind})


def any_of(conditions: Sequence[str]) -> str:
    return conditions[0] if len(conditions) == 1 else " OR ".join(f"({condition})" for condition in conditions)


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
