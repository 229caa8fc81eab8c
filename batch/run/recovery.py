"""Makes good the edits that a kill or a full disk interrupted."""

from dataclasses import dataclass, field

from batch.core.changes import Change, load, same_content
from batch.core.errors import Refused
from batch.journal.edits import EditHistory
from batch.journal.journal import Journal
from batch.workspace.edits.landing import Moved, discard_staged, is_torn, land
from batch.workspace.edits.traces import Edit, Version, standing


@dataclass
class Recovery:
    """No file changes before `finish`, so until then the command can still be refused."""

    root: str = ""
    writes: list[Change] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def finish(self) -> None:
        """Call it inside the transaction in which it was planned."""
        try:
            land(self.root, self.writes)
        except (OSError, Moved) as error:
            raise Refused(f"The edits that were interrupted cannot be written: {error}. Mend that first.") from None
        for name in self.names:
            discard_staged(self.root, name)


def plan_recovery(journal: Journal) -> Recovery:
    """Settles them in the journal. A row is finished only if nobody has changed a file that it had yet to write."""
    history, recovery = journal.edits, Recovery()
    for attempt, edits in history.under_way().items():
        recovery.root = root = history.root
        changes = [history.change(edit) for edit in edits]
        waiting = [change for change in changes if not _has_landed(root, change)]
        writes = [Change(change.name, load(root, change.name), change.after) for change in waiting]
        moved = [
            change.name
            for change, write in zip(waiting, writes, strict=True)
            if not (same_content(write.before, change.before) or is_torn(root, change.name))
            or any(change.name == other.name for other in recovery.writes)
        ]
        recovery.names += [change.name for change in changes]
        if moved:
            settle_what_landed(history, attempt)
        else:
            history.settle(attempt)
            recovery.writes += writes
        item_id = history.end_interrupted(attempt, finished=not moved)
        ending = f"cannot be finished, because {moved[0]} has changed" if moved else "were finished"
        recovery.notes.append(f"The interrupted edits of {item_id} {ending}.")
    return recovery


def settle_what_landed(history: EditHistory, attempt: int) -> list[int]:
    """Forgets the others. Gives their ids."""
    edits = history.under_way()[attempt]
    landed = [edit for edit in edits if _has_landed(history.root, history.change(edit))]
    history.settle(attempt, unwritten=set(edits) - set(landed))
    return landed


def _has_landed(root: str, change: Change) -> bool:
    if is_torn(root, change.name):
        return False
    before, after = Version.of(change.before), Version.of(change.after)
    sides = {file.digest: file for file in (change.before, change.after) if file}
    return bool(standing([Edit(0, 0, "then", before, after)], "now", load(root, change.name), sides.get))
