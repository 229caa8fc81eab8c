"""The queries behind the HTML report and the terminal view."""

from collections.abc import Iterator, Sequence

from batch.core.text import compact_json
from batch.journal.database import Database, Record
from batch.journal.results import SHOWN_ROWS, SHOWN_STATUS
from batch.journal.transcripts import SYSTEM

_DONE = "FROM rows JOIN attempts ON id = attempt WHERE rows.status IN ('completed', 'failed')"
_LIVE_ROWS = "rows LEFT JOIN attempts ON attempts.id = iif(rows.status = 'pending', earlier, attempt)"
# ?1 is whether the job is alive. One that is not has left its running rows and its approvals behind.
_LIVE_STATUS = """CASE WHEN rows.status = 'pending' AND earlier THEN 'stale'
                  WHEN rows.status != 'running' THEN rows.status WHEN NOT ?1 THEN 'pending'
                  WHEN rows.item_id IN (SELECT item_id FROM approvals WHERE answer IS NULL) THEN 'waiting'
                  ELSE 'running' END"""


class Browsing:
    def __init__(self, db: Database) -> None:
        self._db = db

    def every_row(self) -> Iterator[tuple[int, str, str, str, bool]]:
        """Its index, id, status and result, and whether it was ever tried."""
        return self._db.execute(
            f"""SELECT idx, rows.item_id, {SHOWN_STATUS}, result_json, coalesce(attempt, earlier) NOT NULL
                FROM {SHOWN_ROWS}"""
        )

    def row(self, index: int) -> Record:
        """With the attempt that it shows."""
        return next(self._db.records(f"SELECT cells, source_id, attempts.* FROM {SHOWN_ROWS} WHERE idx = ?", index))

    def attempts_at(self, index: int) -> Iterator[Record]:
        return self._db.records(
            f"""SELECT attempts.*, attempts.id = coalesce(rows.attempt, earlier) AS current, {SYSTEM},
                       (SELECT iif(undoes IS NULL, state, 'undone') FROM edits WHERE edits.attempt = attempts.id
                        ORDER BY edits.id DESC) AS edits
                FROM rows JOIN attempts
                ON (attempts.digest = rows.digest AND attempts.copy = rows.copy) OR attempts.id = rows.attempt
                WHERE idx = ? ORDER BY attempts.id""",
            index,
        )

    def run_spans(self) -> Iterator[tuple[int, float, float, int]]:
        """For each run that ended a row: when the first began, when the last ended, and how many there are."""
        return self._db.execute(
            f"SELECT run, min(started_at), max(ended_at), count(*) {_DONE} GROUP BY run ORDER BY run"
        )

    def row_spans(self) -> Iterator[tuple[str, str, float, float, int]]:
        return self._db.execute(f"SELECT rows.item_id, rows.status, started_at, ended_at, run {_DONE}")

    def matching(self, text: str, status: str, *, alive: bool) -> list[int]:
        """Row indexes, in order. An empty text or status matches all."""
        plain = [f"{name} GLOB ?3" for name in ("rows.item_id", "agent", "step", "error_kind", "last_error")]
        query = f"""SELECT idx FROM {_LIVE_ROWS}
                    WHERE (?2 = '' OR {_LIVE_STATUS} IN (?2, iif(?2 = 'running', 'waiting', '')))
                    AND (?3 = '**' OR {" OR ".join(plain)} OR cells GLOB ?4 OR result_json GLOB ?4) ORDER BY idx"""
        patterns = _pattern(text), _pattern(compact_json(text)[1:-1])
        return [index for (index,) in self._db.execute(query, (alive, status, *patterns))]

    def lines(self, indexes: Sequence[int], *, alive: bool) -> Iterator[Record]:
        """What a list shows of these rows, with long texts cut."""
        return self._db.records(
            f"""SELECT idx, rows.item_id, {_LIVE_STATUS} AS shown, selected, agent, step, error_kind, started_at,
                       ended_at, cost_usd, substr(last_error, 1, 1000) AS error, substr(result_json, 1, 1000) AS result,
                       (SELECT substr(group_concat(value, ' · '), 1, 1000) FROM json_each(cells)) AS cells,
                       (SELECT substr(action, 1, 1000) FROM approvals
                        WHERE item_id = rows.item_id AND answer IS NULL ORDER BY id) AS action
                FROM {_LIVE_ROWS} WHERE idx IN (SELECT value FROM json_each(?2))""",
            alive,
            str(list(indexes)),
        )

    def needing_attention(self, *, alive: bool) -> list[int]:
        """The rows that wait for an approval, then those that failed."""
        query = f"""SELECT {_LIVE_STATUS} = 'failed', idx FROM rows
                    WHERE {_LIVE_STATUS} IN ('waiting', 'failed') ORDER BY 1, 2"""
        return [index for _, index in self._db.execute(query, [alive])]


def _pattern(text: str) -> str:
    """LIKE ignores the case of ASCII letters only."""
    cases = ({char, *(each for each in (char.lower(), char.upper()) if len(each) == 1)} for char in text)
    return "*" + "".join(f"[{''.join(c)}]" if len(c) > 1 or c & set("*?[") else c.pop() for c in cases) + "*"
