"""The one place where edits reach the user's files. They go to the journal first, and land once or not at all."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from batch.core.changes import NO_ROOM, Change, File, digest_of, load, same_content
from batch.core.errors import ErrorKind, JobStopped, RowFailed
from batch.core.messages import Note
from batch.core.rows import Completed, Row
from batch.core.slot import Slot
from batch.core.text import keep_ends, masked
from batch.job.spec import TaskSpec
from batch.journal.attempts import Attempt, Recorder
from batch.journal.edits import NotKept
from batch.journal.journal import Journal
from batch.run.plan import Plan
from batch.run.recovery import settle_what_landed
from batch.run.undo import take_back, why_not_undone
from batch.workspace.edits.document import EditLog
from batch.workspace.edits.landing import Moved, land
from batch.workspace.edits.lines import Overlap
from batch.workspace.edits.patch import diff_to_show
from batch.workspace.edits.reservations import Reservations
from batch.workspace.row import RowWorkspace

_LONGEST_DIFF = 200_000


class Mismatch(RowFailed):
    def __init__(self, names: Sequence[str]) -> None:
        super().__init__(ErrorKind.CONFLICT, f"changed by someone else while this row worked: {', '.join(names[:10])}")


class Applier:
    """Only waiting for reserved files awaits, so no other row comes between a comparison and its write."""

    def __init__(self, journal: Journal, recorder: Recorder, plan: Plan) -> None:
        self._journal, self._recorder, self._plan = journal, recorder, plan
        self._history, self._root = journal.edits, plan.digests.tree.root
        self._reservations = Reservations(self._root)
        self._no_room = ""

    async def land(
        self, attempt: Attempt, outcome: Completed, spec: TaskSpec, workspace: RowWorkspace, slot: Slot
    ) -> None:
        """The edits of a completed attempt. Its files stay reserved until `release`, in case it must be redone."""
        changes = workspace.accepted_changes
        names = [change.name for change in changes]
        if spec.applies and not spec.permissions.in_place:
            attempt.transcript.step("waiting for reserved files")
            await self._reservations.hold(attempt.row.item_id, names, slot.leave)
        attempt.outcome, attempt.changed_files = outcome, names  # Edits are recorded together with their result.
        if not spec.applies:
            self._keep_as_patch(attempt, changes)
        elif spec.permissions.in_place:  # A worker with no sandbox has made them itself.
            self._record(attempt, changes)
            self._settle(attempt, changes)
        else:
            changes = self._apply(attempt, changes, workspace.edit_logs)
        diff = keep_ends(diff_to_show(changes, 10 * _LONGEST_DIFF), _LONGEST_DIFF)
        attempt.transcript.append(Note(masked(diff, self._plan.secrets), "diff"))

    def release(self, row: Row) -> None:
        self._reservations.release(row.item_id)

    async def take_back_leftovers(self, row: Row, slot: Slot) -> None:
        """What is left of the row's own earlier edits, which it must not make twice."""
        earlier, edits = self._plan.reuse.leftovers[row.idx]
        try:
            await self._reservations.hold(row.item_id, edits.values(), slot.leave)
            take_back(self._journal, earlier, edits)
            del self._plan.reuse.leftovers[row.idx]
        except (Overlap, NotKept, Moved, OSError) as error:
            raise RowFailed(
                ErrorKind.CONFLICT,
                f"some of its edits are gone, and the rest cannot be taken back, because {why_not_undone(error)}. "
                "Keep the result with --keep-stale, or work on top of what is left with --fresh.",
            ) from None
        finally:
            self.release(row)
        await slot.take()

    def _apply(self, attempt: Attempt, changes: Sequence[Change], logs: Mapping[str, EditLog]) -> list[Change]:
        """Gives the changes as they were made, which differs where others had changed the files."""
        rebased = [self._rebased(change, logs.get(change.name)) for change in changes]
        if None in rebased:
            raise Mismatch([change.name for change, fitted in zip(changes, rebased, strict=True) if not fitted])
        changes = [change for change in rebased if change]
        self._record(attempt, changes)
        if self._no_room:
            raise JobStopped(self._no_room)
        try:
            land(self._root, changes)
        except Moved as moved:
            self._take_back(attempt)
            raise Mismatch(moved.args) from None
        except OSError as error:
            if error.errno in NO_ROOM:  # The result is paid for, so its edits wait in the journal.
                self._no_room = f"edits cannot be written in {self._root} ({error.strerror}); make room there"
                raise JobStopped(self._no_room) from None
            self._take_back(attempt)
            raise RowFailed(ErrorKind.CONFLICT, f"the edits could not be written: {error}") from None
        self._settle(attempt, changes)
        return changes

    def _keep_as_patch(self, attempt: Attempt, changes: Sequence[Change]) -> None:
        if stale := [change.name for change in changes if change.stale]:
            raise Mismatch(stale)
        with self._journal.writing():
            self._recorder.save(attempt, "running")
            self._history.record(attempt.id, changes, "patch")

    def _record(self, attempt: Attempt, changes: Sequence[Change]) -> None:
        attempt.ended_at = time.time()
        attempt.context, attempt.facts, attempt.steps = None, {}, None  # It stands for as long as its edits do.
        with self._journal.writing():
            self._recorder.save(attempt, "applying")
            self._history.record(attempt.id, changes, "applying")

    def _settle(self, attempt: Attempt, changes: Sequence[Change]) -> None:
        """At once: if another row changed these files first, a kill would leave this one looking half applied."""
        with self._journal.writing():
            self._history.settle(attempt.id)
            self._recorder.save(attempt, "completed")
        for change in changes:
            self._plan.digests.edited(change.name, digest_of(change.before), digest_of(change.after))

    def _take_back(self, attempt: Attempt) -> None:
        """What cannot be taken back stays on record, and is met when the row next starts."""
        with self._journal.writing():
            landed = settle_what_landed(self._history, attempt.id)
            self._recorder.save(attempt, "running")
        with suppress(Overlap, NotKept, Moved, OSError):
            take_back(self._journal, attempt.id, landed)

    def _rebased(self, change: Change, log: EditLog | None) -> Change | None:
        now, after = load(self._root, change.name), change.after
        if change.stale:
            return None
        if not same_content(now, change.before):
            by_edit_file = log and (log.start, log.end) == (digest_of(change.before), digest_of(after))
            data = log.replay(now.data) if log and by_edit_file and now and not now.is_link else None
            if data is None or after is None:
                return None
            after = File.of(data, after.mode)
        if now and after and change.before and after.mode == change.before.mode:
            after = after.with_mode(now.mode)
        return Change(change.name, now, after)
