"""A row's transcript as it is written."""

import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from batch.journal.journal import Journal
from batch.views import terminal
from batch.views.transcript import attempt_text, ending_text, item_text

_POLL = 0.1
_AS_TEXT: dict[str, Callable[[dict[str, Any]], str]] = {
    "attempt": attempt_text,
    "item": item_text,
    "ending": ending_text,
}


def print_as_it_comes(journal: Journal, item_id: str, *, as_json: bool) -> None:
    for kind, body in _follow(journal, item_id):
        if as_json:
            terminal.write(sys.stdout, terminal.as_json({"type": kind, **body}))
        else:
            terminal.show(_AS_TEXT[kind](body) + "\n")


def _follow(journal: Journal, item_id: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each `attempt` as it starts, its `item`s and its `ending`, until the row is done or the job is not running."""
    shown: dict[int, str] = {}
    after = 0
    while True:
        alive = journal.is_running()
        with journal.snapshot():
            row = journal.transcripts.of_row(item_id, after)
        for attempt in row["attempts"]:
            items = attempt.pop("items")
            if attempt["id"] not in shown:
                yield "attempt", attempt
            for item in items:
                after = max(after, item["id"])
                yield "item", item
            if attempt["status"] not in ("running", "applying", shown.get(attempt["id"])):
                yield "ending", attempt
            shown[attempt["id"]] = attempt["status"]
        if not alive or row["status"] in ("completed", "failed"):
            return
        time.sleep(_POLL)
