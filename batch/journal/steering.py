"""Steers a job from another process, through its journal: no port is opened, and file permissions decide who may."""

import os
import time
from typing import Literal

from batch.core.errors import Refused
from batch.journal.journal import Journal, journal_path
from batch.journal.status import find_row

ApprovalAnswer = Literal["yes", "always", "no"]
_PATIENCE = 3


def send(journal: Journal, item_id: str, text: str, *, interrupt: bool) -> str:
    """Like the others here, gives what happened in words, or raises Refused."""
    if not text.strip():
        raise Refused("The message is empty. Say what the worker should know, in quotes.")
    if not _command(journal, item_id, "interrupt" if interrupt else "message", text):
        return f"Queued: {item_id} gets it when its worker starts."
    return f"Sent to {item_id}{', cutting its step short' if interrupt else ', for its next turn'}."


def stop(journal: Journal, item_id: str | None) -> str:
    taken = _command(journal, item_id, "stop", None)
    return f"{'Stopping' if taken else 'Asked to stop:'} {item_id or 'the job'}."


def answer_approval(journal: Journal, item_id: str, answer: ApprovalAnswer, number: int | None = None) -> str:
    """`number` is the request that the person saw, so that a later one is not answered in its place."""
    _require_control(journal, item_id)
    query = """UPDATE approvals SET answer = ? WHERE id = (
                   SELECT min(id) FROM approvals WHERE item_id = ? AND answer IS NULL AND id = coalesce(?, id)
               ) RETURNING action"""
    if not (answered := journal.original.execute(query, (answer, item_id, number)).fetchall()):
        raise Refused(f"The row {item_id!r} is not waiting for an approval. `status` lists those that are.")
    return f"{'Denied' if answer == 'no' else 'Approved'}: {answered[0][0]}"


def _command(journal: Journal, item_id: str | None, kind: str, text: str | None) -> bool:
    """Whether the run has taken it yet."""
    _require_control(journal, item_id)
    db = journal.original
    number = db.execute("INSERT INTO commands VALUES (NULL, ?, ?, ?, NULL)", (item_id, kind, text)).lastrowid
    deadline = time.monotonic() + _PATIENCE
    while (outcome := db.execute("SELECT max(outcome) FROM commands WHERE id = ?", [number]).fetchone()[0]) is None:
        if time.monotonic() > deadline:
            _require_control(journal, item_id)
            return False
        time.sleep(0.02)
    if outcome:
        raise Refused(f"The row {item_id!r} {outcome}. `status` lists the running rows.")
    return True


def _require_control(journal: Journal, item_id: str | None) -> None:
    if os.geteuid() not in (0, journal_path(journal.output).stat().st_uid):
        raise Refused("The job belongs to another user. Only they can steer it.")
    if item_id is not None:
        find_row(journal, item_id)
    if not journal.is_running():
        raise Refused("The job is not running. Run it again to continue it.")
