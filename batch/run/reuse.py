"""Decides which completed rows still stand, and why the others run."""

import shlex
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from batch.config.options import seconds_in
from batch.core.changes import Change
from batch.core.errors import Refused
from batch.core.text import count
from batch.job.job import Job
from batch.job.spec import TaskSpec
from batch.journal.edits import EditStates
from batch.journal.journal import Journal
from batch.journal.specs import changed_settings
from batch.journal.standing import EditedRow
from batch.run.replay import Recording, recording_in
from batch.workspace.reads.digests import GIT, INPUT, OUTSIDE, SURROUNDINGS, TREE, FileDigests

TASK = ("instruction", "schema", "check")  # The settings that say what an edit is for.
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
    # An attempt and its edits, which are taken back before the row starts.
    leftovers: dict[int, tuple[int, dict[int, str]]] = field(default_factory=dict)
    on_top: dict[int, tuple[bytes, int]] = field(default_factory=dict)  # Changed rows that work on their old edits.


def seconds_outside_counts(journal: Journal) -> float:
    """What a row learned outside cannot be checked, so it serves only to finish a job. Ask before loading the input."""
    statuses = journal.rows.counts(selected=True).keys()
    if journal.runs.latest_was_stopped() or statuses - {"completed", "failed"}:
        return 7 * 24 * _HOUR
    return 12 * _HOUR if "failed" in statuses else 0


def decide(
    journal: Journal,
    job: Job,
    specs: Mapping[int, TaskSpec],
    digests: FileDigests,
    outside_for: float,
    landing: Sequence[Change],
) -> Reuse:
    """Marks the rows that need no work as completed. `landing` are interrupted edits that are about to be written."""
    options, now = job.options, time.time()
    reuse = Reuse(oldest=0 if options.max_age is None else now - seconds_in(options.max_age))
    fresh_from = journal.reuse.retire_for_fresh() if options.fresh else 0
    if not journal.reuse.has_attempts():
        return reuse
    states = journal.edits.states(landing)
    for step in states.steps:
        digests.edited(*step)
    digests.gone_edits = states.gone
    if not options.keep_stale and options.max_age is None:
        journal.reuse.retire_with_fact(OUTSIDE, now - outside_for)
    _StandingEdits(journal, job, specs, states, reuse, fresh_from).decide()
    if options.setup or options.checkout:
        journal.reuse.recheck_undecided(reuse.oldest)
    else:
        _keep_what_holds(journal, digests, reuse)
    if options.keep_stale:
        journal.reuse.keep_stale(reuse.oldest)
        reuse.reasons.clear()
    reuse.recheck = journal.reuse.recheck_count()
    journal.reuse.mark_stale(states.standing.keys() - states.incomplete)
    reuse.reasons += _other_reasons(journal, specs, reuse, fresh=options.fresh)
    journal.reuse.put_back()
    return reuse


def judge(journal: Journal, index: int, context: str, digests: FileDigests, oldest: float) -> Verdict:
    """The row's latest attempt that was given what it would be given now, or else one that a replay can judge."""
    verdict = Verdict()
    for attempt, recorded, steps, started_at, result in journal.reuse.candidates(index, context, oldest):
        if reason := digests.what_changed(recorded):
            verdict = verdict._replace(reason=verdict.reason or reason)
        elif not (moved := digests.moved(recorded)) or (moved == {INPUT} and not steps):
            if TREE in recorded and GIT not in recorded:  # Format 1 noted less of what commands could see.
                journal.reuse.confirm(attempt, {fact: digests.now(fact) for fact in SURROUNDINGS})
            return Verdict(attempt)
        elif not steps:
            verdict = verdict._replace(reason=verdict.reason or "the workspace changed")
        elif not verdict.replay:
            verdict = Verdict(attempt, recording_in(steps, started_at, result))
    return verdict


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
        self._settings = journal.specs.settings()
        self._refused: list[list[str]] = []

    def decide(self) -> None:
        for row in self._journal.edits.rows_with(self._states):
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
        spec, selected = self._journal.reuse.spec_and_selection(index)
        edits = self._specs[spec].applies and self._specs[spec].permissions.writes
        results = self._results_since(row)
        changed = {attempt: self._task_changes(then, spec) for attempt, then in results}
        same = [attempt for attempt, _ in results if not changed[attempt] and not row.cells_changed]
        if selected and options.fresh and not any(attempt >= self._fresh_from for attempt in same):
            reuse.on_top |= {index: row.key} if row.cells_changed else {}
        elif results and (options.keep_stale or (same and latest not in self._states.incomplete)):
            self._journal.reuse.keep(index, (same or list(changed))[0])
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
        self._journal.reuse.set_aside(index)

    def _results_since(self, row: EditedRow) -> list[tuple[int, int]]:
        """The latest attempt whose edits stand, and those that then found nothing more to edit; the last first."""
        found = self._journal.reuse.results_since(row.key, row.attempts[-1])
        return [(each, spec) for each, spec in found if each == row.attempts[-1] or self._settings[spec]["workspace"]]

    def _task_changes(self, then: int, now: int) -> list[str]:
        old, new = self._settings[then], self._settings[now]
        return [key for key in TASK if old[key] != new[key]]

    def _ways_on(self, item_id: str) -> str:
        target = shlex.join(filter(None, [str(self._job.output), item_id]))
        kept = self._journal.edits.has_earlier_bytes()
        only = f" --only {shlex.quote(item_id)}" if item_id else ""
        return (
            f"Take them back first with `spawn-agents undo {target}`, or keep" if kept else "Keep"
        ) + f" the results with --keep-stale, or work on top of the edits with --fresh{only}."


def _keep_what_holds(journal: Journal, digests: FileDigests, reuse: Reuse) -> None:
    journal.reuse.keep_those_that_read_nothing(reuse.oldest)
    for index, selected in journal.reuse.undecided(reuse.oldest):
        verdict = judge(journal, index, "", digests, reuse.oldest)
        if verdict.replay:
            journal.reuse.recheck(index)
        elif verdict.attempt:
            journal.reuse.keep(index, verdict.attempt)
        elif selected:
            reuse.reasons[verdict.reason] += 1


def _other_reasons(journal: Journal, specs: Mapping[int, TaskSpec], reuse: Reuse, *, fresh: bool) -> Counter[str]:
    settings, reasons = journal.specs.settings(), Counter[str]()
    for rows in journal.reuse.without_candidate(OUTSIDE, reuse.oldest):
        if rows.status != "completed":
            reason = {None: "new, changed or not yet run", "failed": "failed before"}.get(rows.status, "interrupted")
        elif fresh:
            reason = "run afresh"
        elif rows.applied:
            reason = "edits reverted"
        elif rows.earlier_spec != rows.spec:
            reason = " and ".join(changed_settings(settings[rows.earlier_spec], specs[rows.spec])) + " changed"
        elif rows.too_old:
            reason = "older than --max-age"
        else:
            reason = "reached outside the sandbox" if rows.has_fact else "superseded"
        reasons[reason] += rows.number
    return reasons
