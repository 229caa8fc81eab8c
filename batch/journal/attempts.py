"""Writes a run's attempts and their transcripts. Rows that finish together share one commit."""

import asyncio
import time
from dataclasses import dataclass, field

from batch.core.errors import JobStopped
from batch.core.messages import Message, Totals, stored
from batch.core.rows import Completed, Failed, Outcome, Row
from batch.core.text import ascii_json
from batch.journal.database import Database
from batch.journal.rows import cells_by_name

_POINT = "UPDATE rows SET status = ?, attempt = ? WHERE idx = ?"
_ROW_STATUS = {"cut off": "pending", "redone": "pending", "applying": "pending"}


@dataclass(slots=True, eq=False)
class Attempt:
    id: int
    row: Row
    number: int
    agent: str
    totals: Totals
    wording: int | None
    started_at: float = field(default_factory=time.time)
    ended_at: float | None = None
    status: str = "running"
    doing: str = "starting"
    outcome: Outcome | None = None
    context: str | None = ""
    facts: dict[str, str] = field(default_factory=dict)
    steps: str | None = None
    changed_files: list[str] = field(default_factory=list)
    denied: int = 0
    messages: list[tuple[int, str, float, str, str]] = field(default_factory=list)  # Those not yet saved.
    unsaved: bool = True

    @property
    def transcript(self) -> "JournalTranscript":
        return JournalTranscript(self, "")


@dataclass(slots=True)
class JournalTranscript:
    """One agent's part of an attempt."""

    attempt: Attempt
    path: str  # Empty for the row's worker, and such as `a/b` for subagents.

    def append(self, message: Message) -> None:
        attempt, (kind, body) = self.attempt, stored(message)
        attempt.messages.append((attempt.id, self.path, time.time(), kind, ascii_json(body)))
        attempt.unsaved = True

    def step(self, text: str) -> None:
        self.attempt.doing, self.attempt.unsaved = f"{self.path}: {text}" if self.path else text, True

    def child(self, name: str) -> "JournalTranscript":
        return JournalTranscript(self.attempt, f"{self.path}/{name}" if self.path else name)


class Recorder:
    def __init__(self, db: Database, run: int, spent: Totals) -> None:
        self._db, self._run, self._spent = db, run, spent
        self._columns = db.get("columns")
        self._last_id: int = db.value("SELECT max(id) FROM attempts") or 0
        self.running: dict[str, Attempt] = {}
        self._ended: list[Attempt] = []
        self._commit: asyncio.Future[None] | None = None

    def begin(self, row: Row, number: int, agent: str, totals: Totals, wording: int | None) -> Attempt:
        self._last_id += 1
        attempt = self.running[row.item_id] = Attempt(self._last_id, row, number, agent, totals, wording)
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
        """For a row that was only rechecked. `standing` is an earlier attempt that proved still good."""
        del self.running[attempt.row.item_id]
        with self._db.writing():
            self._db.execute("DELETE FROM attempts WHERE id = ?", [attempt.id])
            self._db.execute("DELETE FROM messages WHERE attempt = ?", [attempt.id])
            self._db.execute(_POINT, ("completed" if standing else "pending", standing, attempt.row.idx))

    def hand_over(self, key: tuple[bytes, int], row: Row) -> None:
        """The attempts made under its earlier cells become the row's, so that `undo` finds their edits."""
        with self._db.writing():
            query = "UPDATE attempts SET digest = ?, copy = ?, retired = 1 WHERE digest = ? AND copy = ?"
            self._db.execute(query, (row.digest, row.copy, *key))

    def save_progress(self) -> None:
        if unsaved := [attempt for attempt in self.running.values() if attempt.unsaved]:
            with self._db.writing():
                self._save(unsaved)

    def save(self, attempt: Attempt, status: str) -> None:
        """Call it while the journal is `writing`."""
        attempt.status = status
        self._save([attempt])

    def _save_ended(self, commit: asyncio.Future[None]) -> None:
        ended, self._ended, self._commit = self._ended, [], None
        try:
            with self._db.writing():
                self._save(ended)
            commit.set_result(None)
        except JobStopped as error:
            commit.set_exception(error)
            commit.exception()  # Its waiters may all have been cancelled.

    def _save(self, attempts: list[Attempt]) -> None:
        db, spent = self._db, self._spent
        db.executemany(f"REPLACE INTO attempts VALUES ({'?, ' * 25}0)", map(self._record, attempts))
        db.executemany(
            "INSERT INTO messages (attempt, agent, at, kind, body) VALUES (?, ?, ?, ?, ?)",
            [message for each in attempts for message in each.messages],
        )
        db.executemany(
            _POINT, [(_ROW_STATUS.get(each.status, each.status), each.id, each.row.idx) for each in attempts]
        )
        db.execute(
            "UPDATE runs SET input_tokens = ?, output_tokens = ?, cost_usd = ? WHERE id = ?",
            (spent.input_tokens, spent.output_tokens, spent.cost_usd, self._run),
        )
        for attempt in attempts:
            attempt.messages.clear()
            attempt.unsaved = False

    def _record(self, attempt: Attempt) -> tuple[object, ...]:
        row, outcome, totals = attempt.row, attempt.outcome, attempt.totals
        return (
            *(attempt.id, self._run, row.item_id, row.digest, row.copy, row.spec, attempt.wording),
            *(attempt.number, attempt.status, attempt.agent, _storable(attempt.doing)),
            outcome.result if isinstance(outcome, Completed) else "",
            *((outcome.kind, _storable(outcome.message)) if isinstance(outcome, Failed) else (None, "")),
            *(attempt.started_at, attempt.ended_at),
            *(totals.input_tokens, totals.output_tokens, totals.cost_usd, attempt.context),
            ascii_json(attempt.facts) if attempt.facts else None,
            attempt.steps,
            cells_by_name(self._columns, row.cells) if attempt.context is None else None,
            ascii_json(attempt.changed_files) if attempt.changed_files else None,
            attempt.denied,
        )


def _storable(text: str) -> str:
    return text and text.encode(errors="backslashreplace").decode()
