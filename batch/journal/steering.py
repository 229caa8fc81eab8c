"""Steers a job from another process, through its journal: no port is opened, and file permissions decide who may."""

import os
import time
from typing import Literal, NamedTuple

from batch.core.errors import Refused
from batch.core.events import ApprovalAnswer, ApprovalRequest
from batch.journal.database import Database, journal_path
from batch.journal.rows import Rows

_SECONDS_TO_BE_TAKEN = 3


class Order(NamedTuple):
    id: int
    item_id: str | None  # None: the whole job.
    kind: Literal["message", "interrupt", "stop"]
    text: str


class Steering:
    def __init__(self, db: Database) -> None:
        self._db = db

    # For the process that steers. Each gives what happened in words, or raises Refused.

    def send(self, item_id: str, text: str, *, interrupt: bool) -> str:
        if not text.strip():
            raise Refused("The message is empty. Say what the worker should know, in quotes.")
        if not self._order(item_id, "interrupt" if interrupt else "message", text):
            return f"Queued: {item_id} gets it when its worker starts."
        return f"Sent to {item_id}{', cutting its step short' if interrupt else ', for its next turn'}."

    def stop(self, item_id: str | None) -> str:
        taken = self._order(item_id, "stop", None)
        return f"{'Stopping' if taken else 'Asked to stop:'} {item_id or 'the job'}."

    def answer(self, item_id: str, answer: ApprovalAnswer, number: int | None = None) -> str:
        """`number` is the request that the person saw, so that a later one is not answered in its place."""
        self._require_control(item_id)
        query = """UPDATE approvals SET answer = ? WHERE id = (
                       SELECT min(id) FROM approvals WHERE item_id = ? AND answer IS NULL AND id = coalesce(?, id)
                   ) RETURNING action"""
        if not (answered := self._db.original.execute(query, (answer, item_id, number)).fetchall()):
            raise Refused(f"The row {item_id!r} is not waiting for an approval. `status` lists those that are.")
        return f"{'Denied' if answer == 'no' else 'Approved'}: {answered[0][0]}"

    # For the run.

    def new_orders(self) -> list[Order]:
        query = "SELECT id, item_id, kind, text FROM commands WHERE outcome IS NULL ORDER BY id"
        return [Order(*each) for each in self._db.execute(query)]

    def close_order(self, order: Order, why_not: str = "") -> None:
        with self._db.writing():
            self._db.execute("UPDATE commands SET outcome = ? WHERE id = ?", (why_not, order.id))

    def post_request(self, item_id: str, request: ApprovalRequest) -> int:
        texts = [text.encode(errors="replace").decode() for text in (request.what, request.reason, request.kind)]
        query = "INSERT INTO approvals VALUES (NULL, ?, ?, ?, ?, ?, NULL) RETURNING id"
        return int(self._db.value(query, item_id, *texts, time.time()))

    def answer_to(self, number: int) -> ApprovalAnswer | None:
        answer: ApprovalAnswer | None = self._db.value("SELECT answer FROM approvals WHERE id = ?", number)
        return answer

    def withdraw_request(self, number: int) -> None:
        with self._db.writing():
            self._db.execute("DELETE FROM approvals WHERE id = ?", [number])

    def _order(self, item_id: str | None, kind: str, text: str | None) -> bool:
        """Whether the run has taken it yet."""
        self._require_control(item_id)
        db, query = self._db.original, "SELECT max(outcome) FROM commands WHERE id = ?"
        number = db.execute("INSERT INTO commands VALUES (NULL, ?, ?, ?, NULL)", (item_id, kind, text)).lastrowid
        deadline = time.monotonic() + _SECONDS_TO_BE_TAKEN
        while (why_not := db.execute(query, [number]).fetchone()[0]) is None:
            if time.monotonic() > deadline:
                self._require_control(item_id)
                return False
            time.sleep(0.02)
        if why_not:
            raise Refused(f"The row {item_id!r} {why_not}. `status` lists the running rows.")
        return True

    def _require_control(self, item_id: str | None) -> None:
        if os.geteuid() not in (0, journal_path(self._db.output).stat().st_uid):
            raise Refused("The job belongs to another user. Only they can steer it.")
        if item_id is not None:
            Rows(self._db).find(item_id)
        if not self._db.is_running():
            raise Refused("The job is not running. Run it again to continue it.")
