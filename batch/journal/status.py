"""The state of a job, read from its journal during a run or after it."""

import json
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import orjson

from batch.core.errors import ErrorKind, Refused
from batch.journal.journal import Journal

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
class RunningRow:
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
    running: list[RunningRow]
    approvals: list[Waiting]
    failures: list[Cause]


def read_status(journal: Journal) -> Status:
    alive = journal.is_running()
    with journal.snapshot():
        ended, error, code = journal.db.execute(
            "SELECT ended_at, job_error, exit_code FROM runs ORDER BY id DESC"
        ).fetchone()
        counts = journal.counts()
        spends = journal.db.execute("SELECT input_tokens, output_tokens, cost_usd FROM runs").fetchall()
        tokens_in, tokens_out, cost = (None if None in each else sum(each) for each in zip(*spends, strict=True))
        query = """SELECT rows.item_id, agent, step, round(? - started_at, 1) FROM rows JOIN attempts ON id = attempt
                   WHERE rows.status = 'running' ORDER BY idx"""
        running = [RunningRow(*each) for each in journal.db.execute(query, [time.time()])] if alive else []
        total, completed, failed = sum(counts.values()), counts.get("completed", 0), counts.get("failed", 0)
        return Status(
            job_id=journal.get("job_id"),
            output_csv_path=str(journal.output),
            state="running" if alive else "crashed" if ended is None else "stopped" if error else "finished",
            job_error=error,
            exit_code=code,
            total_items=total,
            completed_items=completed,
            failed_items=failed,
            pending_items=total - completed - failed - len(running),
            stale_items=journal.stale_count(),
            half_applied=[] if alive else [item_id for (item_id,) in journal.db.execute(_HALF_APPLIED)],
            input_tokens=tokens_in,
            output_tokens=tokens_out,
            cost_usd=cost,
            running=running,
            approvals=[Waiting(*each) for each in journal.db.execute(_WAITING)] if alive else [],
            failures=failures(journal) if failed else [],
        )


def failures(journal: Journal) -> list[Cause]:
    """Grouped by cause, the commonest first."""
    causes: dict[str, Cause] = {}
    query = """SELECT rows.item_id, error_kind, last_error FROM rows JOIN attempts ON id = attempt
               WHERE rows.status = 'failed' ORDER BY idx"""
    for item_id, kind, error in journal.db.execute(query):
        if (cause := causes.get(key := cause_of(kind, error))) is None:
            cause = causes[key] = Cause(kind, error)
        cause.count += 1
        if cause.count <= 5:
            cause.item_ids.append(item_id)
    return sorted(causes.values(), key=lambda cause: -cause.count)


def cause_of(kind: str, error: str) -> str:
    """What failures of one cause have in common. Only a server's message says more than the kind does."""
    return re.sub(r"\S*\d{4,}\S*", "N", error)[:80] if kind == ErrorKind.API_ERROR else kind


def read_row(journal: Journal, item_id: str, after: int = 0) -> dict[str, Any]:
    """One row, with every attempt at it and their transcript items, from the id `after` on."""
    row = find_row(journal, item_id)
    attempts = journal.records(
        """SELECT attempts.*, system FROM attempts JOIN wordings ON wordings.id = wording
           WHERE (digest = ? AND copy = ?) OR attempts.id = ? ORDER BY attempts.id""",
        *(row["digest"], row["copy"], row["attempt"]),
    )
    is_waiting = row["status"] == "pending" or (row["status"] == "running" and not journal.is_running())
    shown = ("id", "number", "status", "agent", "error_kind", "last_error", "result_json", "started_at", "ended_at")
    return {
        "item_id": item_id,
        "row_index": row["idx"],
        "status": ("stale" if row["earlier"] else "pending") if is_waiting else row["status"],
        "cells": dict(zip(journal.get("columns"), orjson.loads(row["cells"]), strict=True)),
        "current_attempt": row["attempt"],
        "attempts": [
            {key: attempt[key] for key in (*shown, "input_tokens", "output_tokens", "cost_usd")}
            | {
                "system": attempt["system"],
                "items": list(read_items(journal, attempt["id"], after)),
            }
            for attempt in attempts
        ],
    }


def find_row(journal: Journal, item_id: str) -> Any:
    for row in journal.records("SELECT * FROM rows WHERE item_id = ?", item_id):
        return row
    known = journal.some_ids()
    raise Refused(f"The job has no row {item_id!r}. Give an item_id from the table, such as: {known}.")


def read_items(journal: Journal, attempt: int, after: int = 0) -> Iterator[dict[str, Any]]:
    query = "SELECT id, agent, kind, at, body FROM items WHERE attempt = ? AND id > ? ORDER BY id"
    for number, agent, kind, at, body in journal.db.execute(query, (attempt, after)).fetchall():
        yield {"id": number, "agent": agent, "kind": kind, "at": at, **json.loads(body)}
