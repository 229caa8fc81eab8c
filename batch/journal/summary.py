"""How a run ended."""

from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr

from batch.core.errors import ErrorKind, ExitCode
from batch.core.messages import Totals
from batch.core.stop import Stop
from batch.journal.journal import Journal, open_journal
from batch.table.write import frame

if TYPE_CHECKING:
    import polars as pl


class FailedItem(BaseModel):
    item_id: str
    source_id: str | None
    last_error: str


class Summary(BaseModel):
    """The outcome of one run. Counts cover the whole table; tokens and cost are this run's, and null if unknown."""

    model_config = ConfigDict(frozen=True)

    job_id: str
    status: Literal["completed", "cancelled", "failed"] = Field(
        description="`completed`: every selected row was tried."
    )
    output_csv_path: str
    total_items: int
    completed_items: int
    failed_items: int
    job_error: str | None
    failed_item_errors: list[FailedItem] | None = Field(description="The first five.")
    pending_items: int
    reused_items: int
    denied_actions: int
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    exit_code: int

    _parts: list[bytes] = PrivateAttr([])

    def table(self) -> "pl.DataFrame":
        """The output table, typed, as this run left it."""
        import polars as pl

        if not self._parts:  # It was made from JSON.
            with open_journal(Path(self.output_csv_path)) as journal:
                self.with_table_of(journal)
        return pl.concat(map(pl.read_ipc_stream, self._parts))

    def with_table_of(self, journal: Journal) -> "Summary":
        """Compressed, since the table may be large and never asked for."""
        with journal.snapshot():
            results = journal.results.table()
            frames = (frame(results.columns, batch) for batch in chain([[]], results.batches()))
            self._parts = [each.write_ipc_stream(None, compression="zstd").getvalue() for each in frames]
        return self


def summarize(journal: Journal, stop: Stop | None, reused: int, spent: Totals, *, gated: bool = False) -> Summary:
    counts = journal.rows.counts()
    total, completed, failed = counts.total(), counts["completed"], counts["failed"]
    errors = journal.runs.first_failures(min(failed, 5))
    code = stop.exit_code if stop else ExitCode.ROWS_FAILED if failed or gated else ExitCode.OK
    if failed and code < ExitCode.SIGHUP and journal.runs.has_failure(ErrorKind.APPROVAL_REQUIRED):
        code = ExitCode.APPROVAL_NEEDED
    return Summary(
        job_id=journal.get("job_id"),
        status="completed" if stop is None else "cancelled" if stop.cancelled else "failed",
        output_csv_path=str(journal.output),
        total_items=total,
        completed_items=completed,
        failed_items=failed,
        job_error=stop.reason if stop else None,
        failed_item_errors=[FailedItem(**error) for error in errors] or None,
        pending_items=total - completed - failed,
        reused_items=reused,
        denied_actions=journal.results.denied_actions(),
        input_tokens=spent.input_tokens,
        output_tokens=spent.output_tokens,
        cost_usd=spent.cost_usd and round(spent.cost_usd, 9),
        exit_code=code,
    )
