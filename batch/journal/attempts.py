"""Writes a run's attempts and transcripts to the journal. Rows that finish together share one commit."""

import asyncio
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from batch.core.errors import ErrorKind, JobStopped
from batch.core.messages import Json, Totals
from batch.core.slot import Deadline
from batch.core.text import ascii_json
from batch.journal.journal import Journal
from batch.journal.migration import cells_by_name
from batch.worker.agent.loop import Agent
from batch.worker.work import Outcome

_POINT = "UPDATE rows SET status = ?, attempt = ? WHERE idx = ?"
_ROW_STATUS = {"cut off": "pending", "redone": "pending", "applying": "pending"}


class Row(NamedTuple):
    idx: int
    item_id: str
    cells: str
    digest: bytes
    copy: int
    spec: int
    selected: bool
    recheck: bool
    tries: int  # Earlier attempts at this row with this spec.


@dataclass(slots=True, eq=False)
class Attempt:
    id: int
    row: Row
    number: int
    agent: str
    spend: Totals
    deadline: Deadline
    started_at: float = field(default_factory=time.time)
    ended_at: float | None = None
    status: str = "running"
    doing: str = "starting"
    outcome: Outcome = field(default_factory=Outcome)
    context: str | None = ""
    facts: dict[str, str] = field(default_factory=dict)
    steps: str | None = None
    changed_files: list[str] = field(default_factory=list)
    denied: int = 0
    items: list[tuple[int, str, str, float, str]] = field(default_factory=list)
    unsaved: bool = True
    worker: Agent | None = None

    def add(self, agent: str, kind: str, body: Json) -> None:
        self.items.append((self.id, agent, kind, time.time(), ascii_json(body)))
        self.unsaved = True

    def step(self, text: str) -> None:
        self.doing, self.unsaved = text, True

    def fail(self, kind: ErrorKind, message: str) -> None:
        self.outcome, self.changed_files = Outcome(error_kind=kind, error=message), []


class Recorder:
    def __init__(self, journal: Journal, run: int, spent: Totals, wordings: Mapping[int, int]) -> None:
        self._journal, self._run, self._spent, self._wordings = journal, run, spent, wordings
        self._columns = journal.get("columns")
        self._last_id: int = journal.value("SELECT max(id) FROM attempts") or 0
        self.running: dict[str, Attempt] = {}
        self.unwanted: set[str] = set()  # Rows that were stopped before they started.
        self._ended: list[Attempt] = []
        self._commit: asyncio.Future[None] | None = None

    def begin(self, row: Row, number: int, agent: str, spend: Totals, deadline: Deadline) -> Attempt:
        self._last_id += 1
        attempt = self.running[row.item_id] = Attempt(self._last_id, row, number, agent, spend, deadline)
        return attempt

    def end(self, attempt: Attempt, status: str) -> asyncio.Future[None]:
        """Done when the attempt is on disk."""
        attempt.status, attempt.ended_at, attempt.doing = status, time.time(), ""
        del self.running[attempt.row.item_id]
        self._ended.append(attempt)
        if self._commit is None:
            loop = asyncio.get_running_loop()
            self._commit = loop.create_future()
            loop.call_soon(self._save_ended, self._commit)
        return asyncio.shield(self._commit)

    def drop(self, attempt: Attempt, standing: int | None) -> None:
        """For a row that was only set up. `standing` is an earlier attempt that proved still good."""
        del self.running[attempt.row.item_id]
        with self.writing():
            self._journal.db.execute("DELETE FROM attempts WHERE id = ?", [attempt.id])
            self._journal.db.execute("DELETE FROM items WHERE attempt = ?", [attempt.id])
            self._journal.db.execute(_POINT, ("completed" if standing else "pending", standing, attempt.row.idx))

    def hand_over(self, key: tuple[bytes, int], row: Row) -> None:
        """The attempts made under its earlier cells become the row's, so that `undo` finds their edits."""
        with self.writing():
            query = "UPDATE attempts SET digest = ?, copy = ?, retired = 1 WHERE digest = ? AND copy = ?"
            self._journal.db.execute(query, (row.digest, row.copy, *key))

    def save_progress(self) -> None:
        if unsaved := [attempt for attempt in self.running.values() if attempt.unsaved]:
            with self.writing():
                self._save(unsaved)

    def save(self, attempt: Attempt, status: str) -> None:
        """Call it while `writing`."""
        attempt.status = status
        self._save([attempt])

    @contextmanager
    def writing(self) -> Iterator[None]:
        try:
            with self._journal.transaction():
                yield
        except sqlite3.Error as error:
            raise JobStopped(f"the journal cannot be written ({error}); make room on its disk") from None

    def _save_ended(self, commit: asyncio.Future[None]) -> None:
        ended, self._ended, self._commit = self._ended, [], None
        try:
            with self.writing():
                self._save(ended)
            commit.set_result(None)
        except JobStopped as error:
            commit.set_exception(error)
            commit.exception()  # Its waiters may all have been cancelled.

    def _save(self, attempts: list[Attempt]) -> None:
        db, spent = self._journal.db, self._spent
        db.executemany(f"REPLACE INTO attempts VALUES ({'?, ' * 25}0)", map(self._record, attempts))
        db.executemany("INSERT INTO items VALUES (NULL, ?, ?, ?, ?, ?)", [i for each in attempts for i in each.items])
        db.executemany(
            _POINT, [(_ROW_STATUS.get(each.status, each.status), each.id, each.row.idx) for each in attempts]
        )
        db.execute(
            "UPDATE runs SET input_tokens = ?, output_tokens = ?, cost_usd = ? WHERE id = ?",
            (spent.input_tokens, spent.output_tokens, spent.cost_usd, self._run),
        )
        for attempt in attempts:
            attempt.items.clear()
            attempt.unsaved = False

    def _record(self, attempt: Attempt) -> tuple[object, ...]:
        row, outcome, spend = attempt.row, attempt.outcome, attempt.spend
        return (
            *(attempt.id, self._run, row.item_id, row.digest, row.copy, row.spec, self._wordings[row.spec]),
            *(
                attempt.number,
                attempt.status,
                attempt.agent,
                _storable(attempt.doing),
                outcome.result_json,
                outcome.error_kind,
            ),
            *(_storable(outcome.error), attempt.started_at, attempt.ended_at),
            *(spend.input_tokens, spend.output_tokens, spend.cost_usd, attempt.context),
            ascii_json(attempt.facts) if attempt.facts else None,
            attempt.steps,
            cells_by_name(self._columns, row.cells) if attempt.context is None else None,
            ascii_json(attempt.changed_files) if attempt.changed_files else None,
            attempt.denied,
        )


def _storable(text: str) -> str:
    return text and text.encode(errors="backslashreplace").decode()
