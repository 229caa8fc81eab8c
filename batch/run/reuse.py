"""Decides which completed rows still stand, and why the others run."""

import json
import shlex
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from batch.config.options import seconds_in
from batch.core.changes import Change
from batch.core.errors import Refused
from batch.core.text import ascii_json, count
from batch.job.job import Job
from batch.job.spec import TaskSpec
from batch.journal.edits import EditHistory, EditStates
from batch.journal.journal import Journal
from batch.journal.specs import TASK, changed_settings, stored_settings
from batch.journal.standing import EditedRow, edited_rows
from batch.run.replay import Recording, recording_in
from batch.workspace.reads.digests import GIT, INPUT, OUTSIDE, SURROUNDINGS, TREE, FileDigests

_SAME_ROW = "attempts.digest = rows.digest AND attempts.copy = rows.copy"
# Those whose edits were applied have no context, and are judged by their edits alone.
_USABLE = "attempts.status = 'completed' AND NOT retired AND context IS NOT NULL AND ended_at >= :oldest"
_CANDIDATE = f"{_SAME_ROW} AND attempts.spec = rows.spec AND {_USABLE}"
_HAS_CANDIDATE = f"EXISTS (SELECT 1 FROM attempts WHERE {_CANDIDATE})"
_REACHED_OUTSIDE = f"json_extract(facts, '$.{OUTSIDE}') IS NOT NULL"
_KEEP = "UPDATE rows SET status = 'completed', attempt = ?, recheck = 0 WHERE idx = ?"
_HOUR = 3600


class Verdict(NamedTuple):
    """On a row's earlier attempts."""

    attempt: int | None = None  # The one that is still good,
    replay: Recording | None = None  # provided that this gives what it gave.
    reason: str = ""  # Why there is none.


@dataclass
class Reuse:
    oldest: float = 0  # No result from before this time is reused.
    recheck: int = 0  # Rows that can be judged only by setting them up, or by a replay.
    reasons: Counter[str] = field(default_factory=Counter)  # The other selected rows, by why they run.
    changed_since: int = 0  # Rows kept for their edits, whose files have been changed since.
    held: dict[int, str] = field(default_factory=dict)  # By index: why the row fails without any work.
    leftovers: dict[int, tuple[int, dict[int, str]]] = field(
        default_factory=dict
    )  # An attempt and its edits to take back.
    on_top: dict[int, tuple[bytes, int]] = field(default_factory=dict)  # Changed rows that work on their old edits.


def seconds_outside_counts(journal: Journal) -> float:
    """What a row learned outside cannot be checked, so it serves only to finish a job. Ask before loading the input."""
    statuses = {status for (status,) in journal.db.execute("SELECT DISTINCT status FROM rows WHERE selected")}
    stopped = journal.value("SELECT exit_code IS NULL OR job_error IS NOT NULL FROM runs ORDER BY id DESC")
    return (
        7 * 24 * _HOUR if stopped or statuses - {"completed", "failed"} else 12 * _HOUR if "failed" in statuses else 0
    )


def decide(
    journal: Journal,
    job: Job,
    specs: Mapping[int, TaskSpec],
    facts: FileDigests,
    outside_for: float,
    landing: Sequence[Change],
) -> Reuse:
    """Marks the rows that need no work as completed. `landing` are interrupted edits that are about to be written."""
    options, now = job.options, time.time()
    reuse = Reuse(oldest=0 if options.max_age is None else now - seconds_in(options.max_age))
    fresh_from = _retire_if_fresh(journal) if options.fresh else 0
    if not journal.value("SELECT max(id) FROM attempts"):
        return reuse
    states = EditHistory(journal).states(landing)
    for step in states.steps:
        facts.edited(*step)
    facts.gone_edits = states.gone
    if not options.keep_stale and options.max_age is None:
        _retire_outside(journal, now - outside_for)
    _StandingEdits(journal, job, specs, states, reuse, fresh_from).decide()
    _keep_what_holds(journal, facts, reuse, set_up=bool(options.setup or options.checkout))
    if options.keep_stale:
        _keep_stale(journal, reuse)
        reuse.reasons.clear()
    reuse.recheck = journal.value("SELECT count(*) FROM rows WHERE recheck")
    _mark_stale(journal, states)
    reuse.reasons += _other_reasons(journal, specs, reuse, fresh=options.fresh)
    journal.db.execute("UPDATE rows SET status = 'pending' WHERE status = 'set aside'")
    return reuse


def judge(journal: Journal, index: int, context: str, facts: FileDigests, oldest: float) -> Verdict:
    """The row's latest attempt that was given what it would be given now, or else one that a replay can judge."""
    query = f"""SELECT id, facts, steps, started_at, result_json FROM rows JOIN attempts ON {_CANDIDATE}
                WHERE idx = :index AND context = :context ORDER BY id DESC"""
    verdict = Verdict()
    for attempt, text, steps, *rest in journal.db.execute(
        query, {"index": index, "context": context, "oldest": oldest}
    ):
        recorded = json.loads(text or "{}")
        if reason := facts.what_changed(recorded):
            verdict = verdict._replace(reason=verdict.reason or reason)
        elif not (moved := facts.moved(recorded)) or (moved == {INPUT} and not steps):
            if TREE in recorded and GIT not in recorded:  # Format 1 noted less of what commands could see.
                confirm(journal, attempt, {fact: facts.now(fact) for fact in SURROUNDINGS})
            return Verdict(attempt)
        elif not steps:
            verdict = verdict._replace(reason=verdict.reason or "the workspace changed")
        elif not verdict.replay:
            verdict = Verdict(attempt, recording_in(steps, *rest))
    return verdict


def confirm(journal: Journal, attempt: int, facts: Mapping[str, str]) -> None:
    """So that the next run need not judge it against the same changes."""
    journal.db.execute("UPDATE attempts SET facts = json_patch(facts, ?) WHERE id = ?", (ascii_json(facts), attempt))


class _StandingEdits:
    """A row whose edits are in the files is never worked on top of them unasked."""

    def __init__(
        self,
        journal: Journal,
        job: Job,
        specs: Mapping[int, TaskSpec],
        states: EditStates,
        reuse: Reuse,
        fresh_from: int,
    ) -> None:
        self._journal, self._job, self._specs, self._states = journal, job, specs, states
        self._reuse, self._fresh_from = reuse, fresh_from
        self._settings = stored_settings(journal)
        self._refused: list[list[str]] = []

    def decide(self) -> None:
        for row in edited_rows(self._journal, self._states):
            if row.index is not None:
                self._decide(row, row.index)
        if self._refused:
            what = " and ".join(key for key in TASK if any(key in changed for changed in self._refused))
            raise Refused(
                f"The {what} changed, and the edits of {count(len(self._refused), 'row')} are still in the files. "
                f"Running them again could make those edits twice. {self._ways_on('')}"
            )

    def _decide(self, row: EditedRow, index: int) -> None:
        options, reuse, latest = self._job.options, self._reuse, row.attempts[-1]
        spec, selected = self._journal.db.execute("SELECT spec, selected FROM rows WHERE idx = ?", [index]).fetchone()
        edits = self._specs[spec].applies and self._specs[spec].permissions.writes
        results = self._results_since(row)
        changed = {attempt: self._task_changes(then, spec) for attempt, then in results}
        same = [attempt for attempt, _ in results if not changed[attempt] and not row.cells_changed]
        if selected and options.fresh and not any(attempt >= self._fresh_from for attempt in same):
            reuse.on_top |= {index: row.key} if row.cells_changed else {}
        elif results and (options.keep_stale or (same and latest not in self._states.incomplete)):
            self._journal.db.execute(_KEEP, ((same or list(changed))[0], index))
            reuse.changed_since += latest in self._states.changed_since
            return
        elif not edits:
            return
        elif self._states.incomplete.issuperset(row.attempts) and not any(changed.values()) and not row.cells_changed:
            reuse.leftovers[index] = latest, row.edits
        elif row.cells_changed or not any(changed.values()):
            what = "a cell changed" if row.cells_changed else "its latest edits are partly gone"
            reuse.held[index] = f"{what}, and the row's earlier edits are in the files. {self._ways_on(row.item_id)}"
        elif selected:
            self._refused.append(changed[results[0][0]])
        # No older result may be reused in its place.
        self._journal.db.execute("UPDATE rows SET status = 'set aside' WHERE idx = ?", [index])

    def _results_since(self, row: EditedRow) -> list[tuple[int, int]]:
        """The latest attempt whose edits stand, and those that then found nothing more to edit; the last first."""
        query = """SELECT id, spec FROM attempts WHERE digest = ?1 AND copy = ?2 AND status = 'completed'
                   AND (id = ?3 OR (id > ?3 AND changed_files IS NULL)) ORDER BY id DESC"""
        found = self._journal.db.execute(query, (*row.key, row.attempts[-1]))
        return [(each, spec) for each, spec in found if each == row.attempts[-1] or self._settings[spec]["workspace"]]

    def _task_changes(self, then: int, now: int) -> list[str]:
        old, new = self._settings[then], self._settings[now]
        return [key for key in TASK if old[key] != new[key]]

    def _ways_on(self, item_id: str) -> str:
        target = shlex.join(filter(None, [str(self._job.output), item_id]))
        kept = EditHistory(self._journal).has_earlier_bytes()
        only = f" --only {shlex.quote(item_id)}" if item_id else ""
        return (
            f"Take them back first with `spawn-agents undo {target}`, or keep" if kept else "Keep"
        ) + f" the results with --keep-stale, or work on top of the edits with --fresh{only}."


def _retire_if_fresh(journal: Journal) -> int:
    """`fresh_from` stays set until the rows have all been tried, so an interrupted run keeps what it did."""
    first: int = journal.get("fresh_from") or (journal.value("SELECT max(id) FROM attempts") or 0) + 1
    journal.set("fresh_from", first)
    journal.db.execute(
        f"""UPDATE attempts SET retired = 1
            WHERE id IN (SELECT id FROM rows JOIN attempts ON {_CANDIDATE} WHERE selected AND id < :first)""",
        {"first": first, "oldest": 0},
    )
    return first


def _retire_outside(journal: Journal, before: float) -> None:
    found = f"facts IS NOT NULL AND {_REACHED_OUTSIDE} AND ended_at < ? AND NOT retired"
    if journal.value(f"SELECT 1 FROM attempts WHERE {found}", before):
        journal.db.execute(
            f"""UPDATE attempts SET retired = 1
                WHERE id IN (SELECT id FROM rows JOIN attempts ON {_SAME_ROW} WHERE selected AND {found})""",
            [before],
        )


def _keep_what_holds(journal: Journal, facts: FileDigests, reuse: Reuse, *, set_up: bool) -> None:
    waiting, oldest = f"status = 'pending' AND {_HAS_CANDIDATE}", {"oldest": reuse.oldest}
    if set_up:
        journal.db.execute(f"UPDATE rows SET recheck = 1 WHERE {waiting}", oldest)
        return
    _keep_latest(journal, f"{_CANDIDATE} AND facts IS NULL", reuse.oldest)
    for index, selected in journal.db.execute(f"SELECT idx, selected FROM rows WHERE {waiting}", oldest):
        verdict = judge(journal, index, "", facts, reuse.oldest)
        if verdict.replay:
            journal.db.execute("UPDATE rows SET recheck = 1 WHERE idx = ?", [index])
        elif verdict.attempt:
            journal.db.execute(_KEEP, (verdict.attempt, index))
        elif selected:
            reuse.reasons[verdict.reason] += 1


def _keep_latest(journal: Journal, condition: str, oldest: float) -> None:
    journal.db.execute(
        f"""UPDATE rows SET (status, attempt) =
                (SELECT iif(max(id) IS NULL, 'pending', 'completed'), max(id) FROM attempts WHERE {condition})
            WHERE status = 'pending'""",
        {"oldest": oldest},
    )


def _keep_stale(journal: Journal, reuse: Reuse) -> None:
    _keep_latest(journal, f"{_SAME_ROW} AND {_USABLE}", reuse.oldest)
    # Without an id a changed row is just another row: its position says nothing.
    journal.db.execute(
        f"""UPDATE rows SET status = 'completed', attempt = latest.id
            FROM (SELECT item_id, max(id) AS id FROM attempts WHERE {_USABLE} GROUP BY item_id) AS latest
            WHERE rows.status = 'pending' AND rows.item_id = latest.item_id AND trim(source_id) = rows.item_id""",
        {"oldest": reuse.oldest},
    )
    journal.db.execute("UPDATE rows SET recheck = 0 WHERE recheck")


def _mark_stale(journal: Journal, states: EditStates) -> None:
    """A result whose edits are gone is not shown: the row is simply pending."""
    journal.db.execute(
        f"""UPDATE rows SET earlier = (
                SELECT iif(context IS NULL AND id NOT IN (SELECT value FROM json_each(?)), NULL, id) FROM attempts
                WHERE {_SAME_ROW} AND attempts.status = 'completed' ORDER BY id DESC
            ) WHERE status != 'completed'""",
        [json.dumps(list(states.standing.keys() - states.incomplete))],
    )


def _other_reasons(journal: Journal, specs: Mapping[int, TaskSpec], reuse: Reuse, *, fresh: bool) -> Counter[str]:
    settings, reasons = stored_settings(journal), Counter[str]()
    for now, then, status, applied, outside, too_old, number in journal.db.execute(
        f"""SELECT rows.spec, latest.spec, latest.status, latest.context IS NULL,
                   json_extract(latest.facts, '$.{OUTSIDE}') IS NOT NULL, latest.ended_at < :oldest, count(*)
            FROM rows LEFT JOIN attempts AS latest ON latest.id = (SELECT max(id) FROM attempts WHERE {_SAME_ROW})
            WHERE selected AND (rows.status = 'set aside' OR (rows.status = 'pending' AND NOT {_HAS_CANDIDATE}))
            GROUP BY 1, 2, 3, 4, 5, 6""",
        {"oldest": reuse.oldest},
    ):
        if status != "completed":
            reason = {None: "new, changed or not yet run", "failed": "failed before"}.get(status, "interrupted")
        elif fresh:
            reason = "run afresh"
        elif applied:
            reason = "edits reverted"
        elif then != now:
            reason = " and ".join(changed_settings(settings[then], specs[now])) + " changed"
        else:
            reason = "older than --max-age" if too_old else "reached outside the sandbox" if outside else "superseded"
        reasons[reason] += number
    return reasons
