"""The job's runs, and the state that they have left it in."""

import re
import time
from dataclasses import dataclass, field
from typing import Literal

from batch.core.errors import ErrorKind
from batch.core.messages import Totals
from batch.journal.attempts import Recorder
from batch.journal.database import Database, Record
from batch.journal.rows import Rows

State = Literal["running", "finished", "stopped", "crashed"]
_HALF_APPLIED = "SELECT item_id FROM attempts WHERE id IN (SELECT attempt FROM edits WHERE state = 'applying')"
_WAITING = "SELECT id, item_id, action, reason, kind FROM approvals WHERE answer IS NULL ORDER BY id"


@dataclass
class Cause:
    error_kind: str
    example: str
    count: int = 0
    item_ids: list[str] = field(default_factory=list)  # The first five.


@dataclass(frozen=True)
class RowAtWork:
    item_id: str
    agent: str
    step: str
    seconds: float


@dataclass(frozen=True)
class Waiting:
    id: int
    item_id: str
    action: str
    reason: str
    kind: str  # What "always" covers. Empty: only this action.


@dataclass(frozen=True)
class Status:
    job_id: str
    output_csv_path: str
    state: State
    job_error: str | None
    exit_code: int | None
    total_items: int
    completed_items: int
    failed_items: int
    pending_items: int
    stale_items: int  # Among the pending.
    half_applied: list[str]  # The rows whose edits were interrupted.
    input_tokens: int | None  # Over all runs, like the next two.
    output_tokens: int | None
    cost_usd: float | None
    running: list[RowAtWork]
    approvals: list[Waiting]
    failures: list[Cause]


class Runs:
    def __init__(self, db: Database) -> None:
        self._db = db

    def begin(self, spent: Totals) -> tuple[int, Recorder]:
        """Clears what a killed run left. Gives the new run's id, and what writes its attempts."""
        self._db.execute("UPDATE attempts SET status = 'cut off', step = '' WHERE status = 'running'")
        self._db.execute("DELETE FROM approvals")
        self._db.execute("DELETE FROM commands")
        run = self._db.value("INSERT INTO runs (started_at) VALUES (?) RETURNING id", time.time())
        return run, Recorder(self._db, run, spent)

    def end(self, run: int, spent: Totals, error: str | None, exit_code: int | None) -> None:
        """With no exit code, it has only its outputs left to write."""
        ended_at = None if exit_code is None else time.time()
        self._db.execute(
            """UPDATE runs SET (ended_at, exit_code, job_error, input_tokens, output_tokens, cost_usd) =
               (?, ?, ?, ?, ?, ?) WHERE id = ?""",
            (ended_at, exit_code, error, spent.input_tokens, spent.output_tokens, spent.cost_usd, run),
        )

    def latest(self) -> int | None:
        run: int | None = self._db.value("SELECT max(id) FROM runs")
        return run

    def latest_was_stopped(self) -> bool:
        return bool(self._db.value("SELECT exit_code IS NULL OR job_error IS NOT NULL FROM runs ORDER BY id DESC"))

    def first_failures(self, most: int) -> list[Record]:
        query = """SELECT rows.item_id, nullif(source_id, '') AS source_id, last_error
                   FROM rows JOIN attempts ON id = attempt WHERE rows.status = 'failed' ORDER BY idx LIMIT ?"""
        return list(self._db.records(query, most))

    def has_failure(self, kind: ErrorKind) -> bool:
        query = "SELECT 1 FROM rows JOIN attempts ON id = attempt WHERE rows.status = 'failed' AND error_kind = ?"
        return bool(self._db.value(query, kind))

    def status(self) -> Status:
        db, rows, alive = self._db, Rows(self._db), self._db.is_running()
        with db.snapshot():
            ended, error, code = db.execute(
                "SELECT ended_at, job_error, exit_code FROM runs ORDER BY id DESC"
            ).fetchone()
            counts = rows.counts()
            spends = db.execute("SELECT input_tokens, output_tokens, cost_usd FROM runs").fetchall()
            tokens_in, tokens_out, cost = (None if None in each else sum(each) for each in zip(*spends, strict=True))
            query = """SELECT rows.item_id, agent, step, round(? - started_at, 1)
                       FROM rows JOIN attempts ON id = attempt WHERE rows.status = 'running' ORDER BY idx"""
            running = [RowAtWork(*each) for each in db.execute(query, [time.time()])] if alive else []
            total, completed, failed = sum(counts.values()), counts.get("completed", 0), counts.get("failed", 0)
            return Status(
                job_id=db.get("job_id"),
                output_csv_path=str(db.output),
                state="running" if alive else "crashed" if ended is None else "stopped" if error else "finished",
                job_error=error,
                exit_code=code,
                total_items=total,
                completed_items=completed,
                failed_items=failed,
                pending_items=total - completed - failed - len(running),
                stale_items=rows.stale_count(),
                half_applied=[] if alive else [item_id for (item_id,) in db.execute(_HALF_APPLIED)],
                input_tokens=tokens_in,
                output_tokens=tokens_out,
                cost_usd=cost,
                running=running,
                approvals=[Waiting(*each) for each in db.execute(_WAITING)] if alive else [],
                failures=self.failures() if failed else [],
            )

    def failures(self) -> list[Cause]:
        """Grouped by cause, the commonest first."""
        causes: dict[str, Cause] = {}
        query = """SELECT rows.item_id, error_kind, last_error FROM rows JOIN attempts ON id = attempt
                   WHERE rows.status = 'failed' ORDER BY idx"""
        for item_id, kind, error in self._db.execute(query):
            if (cause := causes.get(key := cause_of(kind, error))) is None:
                cause = causes[key] = Cause(kind, error)
            cause.count += 1
            if cause.count <= 5:
                cause.item_ids.append(item_id)
        return sorted(causes.values(), key=lambda cause: -cause.count)


def cause_of(kind: str, error: str) -> str:
    """What failures of one cause have in common. Only a server's message says more than the kind does."""
    return re.sub(r"\S*\d{4,}\S*", "N", error)[:80] if kind == ErrorKind.API_ERROR else kind
