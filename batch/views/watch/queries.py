"""What the view reads. No connection outlives a read, so the journal may be deleted or made anew meanwhile."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

from batch.core.errors import Refused
from batch.journal.database import JournalError, Record
from batch.journal.journal import Journal, open_journal
from batch.journal.runs import Status

T = TypeVar("T")
STATUSES = ("", "running", "waiting", "failed", "completed", "stale", "pending")


@dataclass(frozen=True)
class Filter:
    text: str = ""
    status: str = ""


@dataclass(frozen=True)
class Listing:
    """All that takes a pass over every row."""

    status: Status
    run: tuple[str, int | None]
    filter: Filter
    matches: Sequence[int]  # Row indexes, in order.


class Line(NamedTuple):
    item_id: str
    status: str
    agent: str
    detail: str
    seconds: float | None
    cost_usd: float | None


def read(output: Path, query: Callable[[Journal], T]) -> T:
    try:
        with open_journal(output) as journal:
            return query(journal)
    except (JournalError, OSError) as error:
        raise Refused(f"Cannot use the journal of {output}: {error}.") from None


def listing(journal: Journal, wanted: Filter, last: Listing | None) -> Listing:
    with journal.snapshot():
        run = journal.get("job_id"), journal.runs.latest()
        at_rest = last and last.status.state != "running" and last.run == run and not journal.is_running()
        if last and at_rest and last.filter == wanted:
            return last
    status = last.status if last and at_rest else journal.runs.status()
    return Listing(status, run, wanted, _matches(journal, wanted, status))


def _matches(journal: Journal, wanted: Filter, status: Status) -> Sequence[int]:
    if wanted == Filter():
        return range(status.total_items)
    return journal.browsing.matching(wanted.text, wanted.status, alive=status.state == "running")


def lines(journal: Journal, indexes: Sequence[int], alive: bool) -> dict[int, Line]:
    return {row["idx"]: _line(row) for row in journal.browsing.lines(indexes, alive=alive)}


def _line(row: Record) -> Line:
    if row["shown"] == "pending":
        return Line(
            row["item_id"], "pending", "", row["cells"] or "" if row["selected"] else "not selected", None, None
        )
    detail = {
        "running": row["step"],
        "waiting": row["action"],
        "failed": f"{row['error_kind']}: {row['error']}",
        "completed": row["result"],
        "stale": row["result"],
    }[row["shown"]]
    seconds = (row["ended_at"] or time.time()) - row["started_at"]
    return Line(row["item_id"], row["shown"], row["agent"], detail, seconds, row["cost_usd"])


def needing_attention(journal: Journal, item_id: str | None, alive: bool) -> int | None:
    """The row after this one in a ring: those that wait for an approval, then those that failed."""
    ring = journal.browsing.needing_attention(alive=alive)
    if (current := journal.rows.index_of(item_id)) is not None and current in ring:
        return int(ring[(ring.index(current) + 1) % len(ring)])
    return ring[0] if ring else None
