"""The queries by which a run finds the earlier attempts that it can reuse. Most work on all rows at once."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from batch.core.text import ascii_json
from batch.journal.database import Database

_SAME_ROW = "attempts.digest = rows.digest AND attempts.copy = rows.copy"
# Those whose edits were applied have no context, and are judged by their edits alone.
_USABLE = "attempts.status = 'completed' AND NOT retired AND context IS NOT NULL AND ended_at >= :oldest"
_CANDIDATE = f"{_SAME_ROW} AND attempts.spec = rows.spec AND {_USABLE}"
_HAS_CANDIDATE = f"EXISTS (SELECT 1 FROM attempts WHERE {_CANDIDATE})"
_UNDECIDED = f"status = 'pending' AND {_HAS_CANDIDATE}"


class Candidate(NamedTuple):
    """A completed attempt at the same row with the same spec."""

    attempt: int
    facts: dict[str, str]
    steps: str | None
    started_at: float
    result_json: str


class RowsAlike(NamedTuple):
    """Rows that have to run, and their latest attempts."""

    spec: int
    earlier_spec: int
    status: str | None  # None if they have none.
    applied: bool
    has_fact: bool
    too_old: bool
    number: int


class ReuseQueries:
    """No result that ended before `oldest` is reused."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def has_attempts(self) -> bool:
        return bool(self._db.value("SELECT max(id) FROM attempts"))

    def retire_for_fresh(self) -> int:
        """Gives the first fresh attempt. It stays set until all rows are tried, so a stopped run keeps what it did."""
        first: int = self._db.get("fresh_from") or (self._db.value("SELECT max(id) FROM attempts") or 0) + 1
        self._db.set("fresh_from", first)
        self._db.execute(
            f"""UPDATE attempts SET retired = 1
                WHERE id IN (SELECT id FROM rows JOIN attempts ON {_CANDIDATE} WHERE selected AND id < :first)""",
            {"first": first, "oldest": 0},
        )
        return first

    def retire_with_fact(self, fact: str, ended_before: float) -> None:
        found = f"facts IS NOT NULL AND json_extract(facts, '$.{fact}') IS NOT NULL AND ended_at < ? AND NOT retired"
        if self._db.value(f"SELECT 1 FROM attempts WHERE {found}", ended_before):
            self._db.execute(
                f"""UPDATE attempts SET retired = 1
                    WHERE id IN (SELECT id FROM rows JOIN attempts ON {_SAME_ROW} WHERE selected AND {found})""",
                [ended_before],
            )

    def undecided(self, oldest: float) -> Iterator[tuple[int, bool]]:
        """Each pending row that has a candidate: its index, and whether it is selected."""
        return self._db.execute(f"SELECT idx, selected FROM rows WHERE {_UNDECIDED}", {"oldest": oldest})

    def candidates(self, index: int, context: str, oldest: float) -> Iterator[Candidate]:
        """The latest first."""
        query = f"""SELECT id, facts, steps, started_at, result_json FROM rows JOIN attempts ON {_CANDIDATE}
                    WHERE idx = :index AND context = :context ORDER BY id DESC"""
        for attempt, facts, *rest in self._db.execute(query, {"index": index, "context": context, "oldest": oldest}):
            yield Candidate(attempt, json.loads(facts or "{}"), *rest)

    def confirm(self, attempt: int, facts: Mapping[str, str]) -> None:
        """So that the next run need not judge it against the same changes."""
        self._db.execute("UPDATE attempts SET facts = json_patch(facts, ?) WHERE id = ?", (ascii_json(facts), attempt))

    def spec_and_selection(self, index: int) -> tuple[int, bool]:
        spec, selected = self._db.execute("SELECT spec, selected FROM rows WHERE idx = ?", [index]).fetchone()
        return spec, selected

    def results_since(self, key: tuple[bytes, int], attempt: int) -> list[tuple[int, int]]:
        """This attempt and the row's later ones that edited nothing, if completed, with their specs; the last first."""
        query = """SELECT id, spec FROM attempts WHERE digest = ?1 AND copy = ?2 AND status = 'completed'
                   AND (id = ?3 OR (id > ?3 AND changed_files IS NULL)) ORDER BY id DESC"""
        return self._db.execute(query, (*key, attempt)).fetchall()

    def keep(self, index: int, attempt: int) -> None:
        self._db.execute(
            "UPDATE rows SET status = 'completed', attempt = ?, recheck = 0 WHERE idx = ?", (attempt, index)
        )

    def keep_those_that_read_nothing(self, oldest: float) -> None:
        self._keep_latest(f"{_CANDIDATE} AND facts IS NULL", oldest)

    def keep_stale(self, oldest: float) -> None:
        self._keep_latest(f"{_SAME_ROW} AND {_USABLE}", oldest)
        # Without an id a changed row is just another row: its position says nothing.
        self._db.execute(
            f"""UPDATE rows SET status = 'completed', attempt = latest.id
                FROM (SELECT item_id, max(id) AS id FROM attempts WHERE {_USABLE} GROUP BY item_id) AS latest
                WHERE rows.status = 'pending' AND rows.item_id = latest.item_id AND trim(source_id) = rows.item_id""",
            {"oldest": oldest},
        )
        self._db.execute("UPDATE rows SET recheck = 0 WHERE recheck")

    def recheck(self, index: int) -> None:
        self._db.execute("UPDATE rows SET recheck = 1 WHERE idx = ?", [index])

    def recheck_undecided(self, oldest: float) -> None:
        self._db.execute(f"UPDATE rows SET recheck = 1 WHERE {_UNDECIDED}", {"oldest": oldest})

    def recheck_count(self) -> int:
        return int(self._db.value("SELECT count(*) FROM rows WHERE recheck"))

    def set_aside(self, index: int) -> None:
        """Until `put_back`, no earlier result is reused for it."""
        self._db.execute("UPDATE rows SET status = 'set aside' WHERE idx = ?", [index])

    def put_back(self) -> None:
        self._db.execute("UPDATE rows SET status = 'pending' WHERE status = 'set aside'")

    def mark_stale(self, with_whole_edits: Iterable[int]) -> None:
        """A result whose edits are gone is not shown: the row is simply pending."""
        self._db.execute(
            f"""UPDATE rows SET earlier = (
                    SELECT iif(context IS NULL AND id NOT IN (SELECT value FROM json_each(?)), NULL, id) FROM attempts
                    WHERE {_SAME_ROW} AND attempts.status = 'completed' ORDER BY id DESC
                ) WHERE status != 'completed'""",
            [json.dumps(list(with_whole_edits))],
        )

    def without_candidate(self, fact: str, oldest: float) -> list[RowsAlike]:
        query = f"""
            SELECT rows.spec, latest.spec, latest.status, latest.context IS NULL,
                   json_extract(latest.facts, '$.{fact}') IS NOT NULL, latest.ended_at < :oldest, count(*)
            FROM rows LEFT JOIN attempts AS latest ON latest.id = (SELECT max(id) FROM attempts WHERE {_SAME_ROW})
            WHERE selected AND (rows.status = 'set aside' OR (rows.status = 'pending' AND NOT {_HAS_CANDIDATE}))
            GROUP BY 1, 2, 3, 4, 5, 6"""
        return [RowsAlike(*each) for each in self._db.execute(query, {"oldest": oldest})]

    def _keep_latest(self, condition: str, oldest: float) -> None:
        self._db.execute(
            f"""UPDATE rows SET (status, attempt) =
                    (SELECT iif(max(id) IS NULL, 'pending', 'completed'), max(id) FROM attempts WHERE {condition})
                WHERE status = 'pending'""",
            {"oldest": oldest},
        )
