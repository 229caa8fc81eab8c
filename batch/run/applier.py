"""The one place where edits reach the user's files. They go to the journal first, and land once or not at all."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from batch.core.changes import NO_ROOM, Change, File, digest_of, load, same_content
from batch.core.errors import ErrorKind, JobStopped, RowFailed
from batch.journal.attempts import Attempt, Recorder
from batch.journal.edits import EditHistory, NotKept
from batch.journal.journal import Journal
from batch.run.recovery import settle_what_landed
from batch.run.undo import take_back
from batch.workspace.edits.document import EditLog
from batch.workspace.edits.landing import Moved, land
from batch.workspace.edits.lines import Overlap
from batch.workspace.reads.digests import FileDigests


class Mismatch(RowFailed):
    def __init__(self, names: Sequence[str]) -> None:
        super().__init__(ErrorKind.CONFLICT, f"changed by someone else while this row worked: {', '.join(names[:10])}")


class Applier:
    """Nothing here awaits, so no other row comes between a comparison and its write."""

    def __init__(self, journal: Journal, recorder: Recorder, facts: FileDigests) -> None:
        self._journal, self._recorder, self._facts = journal, recorder, facts
        self._history, self._root = EditHistory(journal), facts.tree.root
        self._no_room = ""

    def apply(self, attempt: Attempt, changes: Sequence[Change], logs: Mapping[str, EditLog]) -> list[Change]:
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

    def record_made(self, attempt: Attempt, changes: Sequence[Change]) -> None:
        """For edits that a worker with no sandbox has made itself."""
        self._record(attempt, changes)
        self._settle(attempt, changes)

    def keep_as_patch(self, attempt: Attempt, changes: Sequence[Change]) -> None:
        if stale := [change.name for change in changes if change.stale]:
            raise Mismatch(stale)
        with self._recorder.writing():
            self._recorder.save(attempt, "running")
            self._history.record(attempt.id, changes, "patch")

    def _record(self, attempt: Attempt, changes: Sequence[Change]) -> None:
        attempt.ended_at = time.time()
        attempt.context, attempt.facts, attempt.steps = None, {}, None  # It stands for as long as its edits do.
        with self._recorder.writing():
            self._recorder.save(attempt, "applying")
            self._history.record(attempt.id, changes, "applying")

    def _settle(self, attempt: Attempt, changes: Sequence[Change]) -> None:
        """At once: if another row changed these files first, a kill would leave this one looking half applied."""
        with self._recorder.writing():
            self._history.settle(attempt.id)
            self._recorder.save(attempt, "completed")
        for change in changes:
            self._facts.edited(change.name, digest_of(change.before), digest_of(change.after))

    def _take_back(self, attempt: Attempt) -> None:
        """What cannot be taken back stays on record, and is met when the row next starts."""
        with self._recorder.writing():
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
