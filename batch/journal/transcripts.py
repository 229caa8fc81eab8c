"""Reads attempts and their messages back."""

import json
from collections.abc import Iterator
from typing import Any

import orjson

from batch.core.messages import Message, restored
from batch.journal.database import Database
from batch.journal.rows import Rows

_SHOWN_OF_ATTEMPT = (
    *("id", "number", "status", "agent", "error_kind", "last_error", "result_json", "started_at", "ended_at"),
    *("input_tokens", "output_tokens", "cost_usd", "system"),
)
_SHOWN_OF_MESSAGE = ("name", "text", "calls")
_SHORTENED = {"kind": "note", "text": "The conversation was shortened to fit the context window."}
SYSTEM = "coalesce((SELECT system FROM wordings WHERE wordings.id = wording), '') AS system"


class Transcripts:
    def __init__(self, db: Database) -> None:
        self._db = db

    def messages(self, attempt: int, agent: str = "") -> list[Message]:
        """Whole, as the agent added them. Format 1 kept only what `shown` gives."""
        query = "SELECT kind, body FROM messages WHERE attempt = ? AND agent = ? ORDER BY id"
        return [restored(kind, json.loads(body)) for kind, body in self._db.execute(query, (attempt, agent))]

    def shown(self, attempt: int, after: int = 0) -> Iterator[dict[str, Any]]:
        """What a person reads of each message, from the id `after` on."""
        query = "SELECT id, agent, kind, at, body FROM messages WHERE attempt = ? AND id > ? ORDER BY id"
        for number, agent, kind, at, text in self._db.execute(query, (attempt, after)).fetchall():
            body = json.loads(text)
            shown = _SHORTENED if kind == "shortening" else {key: body[key] for key in _SHOWN_OF_MESSAGE if key in body}
            yield {"id": number, "agent": agent, "kind": kind, "at": at} | shown

    def of_row(self, item_id: str, after: int = 0) -> dict[str, Any]:
        """One row with every attempt at it, as `show --json` prints it."""
        db, row = self._db, Rows(self._db).find(item_id)
        attempts = db.records(
            f"SELECT *, {SYSTEM} FROM attempts WHERE (digest = ? AND copy = ?) OR id = ? ORDER BY id",
            *(row["digest"], row["copy"], row["attempt"]),
        )
        is_waiting = row["status"] == "pending" or (row["status"] == "running" and not db.is_running())
        return {
            "item_id": item_id,
            "row_index": row["idx"],
            "status": ("stale" if row["earlier"] else "pending") if is_waiting else row["status"],
            "cells": dict(zip(db.get("columns"), orjson.loads(row["cells"]), strict=True)),
            "current_attempt": row["attempt"],
            "attempts": [
                {key: attempt[key] for key in _SHOWN_OF_ATTEMPT} | {"items": list(self.shown(attempt["id"], after))}
                for attempt in attempts
            ],
        }
