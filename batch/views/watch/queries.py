"""What the view reads. No connection outlives a read, so the journal may be deleted or made anew meanwhile."""

import sqlite3
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

from batch.core.errors import Refused
from batch.core.text import compact_json
from batch.journal.journal import Journal, open_journal
from batch.journal.status import Status, read_status

T = TypeVar("T")
STATUSES = ("", "running", "waiting", "failed", "completed", "stale", "pending")
_ROWS = "rows LEFT JOIN attempts ON attempts.id = iif(rows.status = 'pending', earlier, attempt)"
# A job that is not alive has left its running rows and its approvals behind.
_STATUS = """CASE WHEN rows.status = 'pending' AND earlier THEN 'stale'
             WHEN rows.status != 'running' THEN rows.status WHEN NOT :alive THEN 'pending'
             WHEN rows.item_id IN (SELECT item_id FROM approvals WHERE answer IS NULL) THEN 'waiting'
             ELSE 'running' END"""


@dataclass(frozen=True)
class Filter:
    text: str = ""
    status: str = ""


@dataclass(frozen=True)
class Listing:
    """All that takes a pass over every row."""

    status: Status
    run: tuple[str, int]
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
    except (sqlite3.Error, OSError) as error:
        raise Refused(f"Cannot use the journal of {output}: {error}.") from None


def listing(journal: Journal, wanted: Filter, last: Listing | None) -> Listing:
    with journal.snapshot():
        run = journal.get("job_id"), journal.value("SELECT max(id) FROM runs")
        at_rest = last and last.status.state != "running" and last.run == run and not journal.is_running()
        if last and at_rest and last.filter == wanted:
            return last
    status = last.status if last and at_rest else read_status(journal)
    return Listing(status, run, wanted, _matches(journal, wanted, status))


def _matches(journal: Journal, wanted: Filter, status: Status) -> Sequence[int]:
    if wanted == Filter():
        return range(status.total_items)
    tests = []
    if wanted.status:
        tests.append(f"{_STATUS} IN (:status, iif(:status = 'running', 'waiting', ''))")
    if wanted.text:
        plain = [f"{name} GLOB :text" for name in ("rows.item_id", "agent", "step", "error_kind", "last_error")]
        tests.append(f"({' OR '.join(plain)} OR cells GLOB :json OR result_json GLOB :json)")
    values = {
        "alive": status.state == "running",
        "status": wanted.status,
        "text": _pattern(wanted.text),
        "json": _pattern(compact_json(wanted.text)[1:-1]),
    }
    query = f"SELECT idx FROM {_ROWS} WHERE {' AND '.join(tests)} ORDER BY idx"
    return [index for (index,) in journal.db.execute(query, values)]


def _pattern(text: str) -> str:
    """LIKE ignores the case of ASCII letters only."""
    cases = ({char, *(each for each in (char.lower(), char.upper()) if len(each) == 1)} for char in text)
    return "*" + "".join(f"[{''.join(c)}]" if len(c) > 1 or c & set("*?[") else c.pop() for c in cases) + "*"


def lines(journal: Journal, indexes: Sequence[int], alive: bool) -> dict[int, Line]:
    query = f"""SELECT idx, rows.item_id, {_STATUS} AS shown, selected, agent, step, error_kind, started_at, ended_at,
                       cost_usd, substr(last_error, 1, 1000) AS error, substr(result_json, 1, 1000) AS result,
                       (SELECT substr(group_concat(value, ' · '), 1, 1000) FROM json_each(cells)) AS cells,
                       (SELECT substr(action, 1, 1000) FROM approvals
                        WHERE item_id = rows.item_id AND answer IS NULL ORDER BY id) AS action
                FROM {_ROWS} WHERE idx IN (SELECT value FROM json_each(:indexes))"""
    cursor = journal.db.cursor()
    cursor.row_factory = sqlite3.Row
    return {row["idx"]: _line(row) for row in cursor.execute(query, {"alive": alive, "indexes": str(list(indexes))})}


def _line(row: sqlite3.Row) -> Line:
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


def index_of(journal: Journal, item_id: str | None) -> int | None:
    index: int | None = journal.value("SELECT idx FROM rows WHERE item_id = ?", item_id)
    return index


def needing_attention(journal: Journal, item_id: str | None, alive: bool) -> int | None:
    """The row after this one in a ring: those that wait for an approval, then those that failed."""
    query = f"""SELECT {_STATUS} = 'failed', idx FROM rows WHERE {_STATUS} IN ('waiting', 'failed') ORDER BY 1, 2"""
    ring = [index for _, index in journal.db.execute(query, {"alive": alive})]
    if (current := index_of(journal, item_id)) in ring:
        return int(ring[(ring.index(current) + 1) % len(ring)])
    return ring[0] if ring else None
