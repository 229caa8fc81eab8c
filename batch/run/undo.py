"""Takes applied edits back, one row at a time."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from batch.core.changes import Change, load
from batch.core.errors import Refused
from batch.journal.edits import NotKept
from batch.journal.journal import Journal, hold_journal, open_journal
from batch.journal.standing import EditedRow
from batch.run.outputs import check_output, export
from batch.run.recovery import plan_recovery, settle_what_landed
from batch.workspace.edits.landing import Moved, land
from batch.workspace.edits.lines import Overlap, taken_back
from batch.workspace.edits.reservations import Reservations


@dataclass
class Undone:
    rows: int = 0
    files: set[str] = field(default_factory=set)
    left: dict[str, str] = field(default_factory=dict)  # Why each of these rows was left whole.


async def undo(
    output: Path, item_ids: Sequence[str], where: Sequence[str], say: Callable[[str], None], *, force: bool = False
) -> Undone:
    with open_journal(output) as journal:
        output = journal.output
    with hold_journal(output) as journal:
        with journal.transaction():
            journal.migrate()
            check_output(journal, output, force)
            recovery = plan_recovery(journal)
            rows = _wanted(journal, journal.edits.rows_with(journal.edits.states(recovery.writes)), item_ids, where)
            recovery.finish()
        for note in recovery.notes:
            say(note)
        try:
            return await _undo_rows(journal, rows)
        finally:
            export(journal, output, {}, force=force)


def take_back(journal: Journal, attempt: int, edits: Iterable[int], then: Callable[[], object] = lambda: None) -> None:
    """All of these edits, or none. `then` is written to the journal together with that."""
    history = journal.edits
    root, changes, undoes = history.root, dict[str, Change](), dict[str, list[int]]()
    for edit in sorted(edits, reverse=True):
        made = history.change(edit)
        so_far = changes.get(made.name) or Change(made.name, now := load(root, made.name), now)
        try:
            changes[made.name] = Change(made.name, so_far.before, taken_back(made.before, made.after, so_far.after))
        except Overlap:
            raise Overlap(made.name) from None
        undoes.setdefault(made.name, []).append(edit)
    with journal.transaction():
        history.record(attempt, changes.values(), "applying", undoes)
        then()
    try:
        land(root, list(changes.values()))
    except (Moved, OSError):
        with journal.transaction():
            settle_what_landed(history, attempt)
        raise
    with journal.transaction():
        history.settle(attempt)


def why_not_undone(error: Exception) -> str:
    if isinstance(error, NotKept):
        return f"the release that edited {error} did not keep its earlier bytes"
    if isinstance(error, OSError):
        return f"a file cannot be written: {error}"
    return f"its lines in {error} have changed since"


def _wanted(journal: Journal, rows: list[EditedRow], item_ids: Sequence[str], where: Sequence[str]) -> list[EditedRow]:
    removed = {row.item_id for row in rows if row.index is None}
    indexes = {journal.rows.find(item_id)["idx"] for item_id in item_ids if item_id not in removed}
    if item_ids:
        rows = [row for row in rows if row.index in indexes or row.item_id in item_ids]
    for condition in where:
        if not condition:
            raise Refused("--where is empty. Give a value, or drop it.")
        met = journal.results.indexes_where(condition)
        rows = [row for row in rows if row.index in met]
    return rows


async def _undo_rows(journal: Journal, rows: list[EditedRow]) -> Undone:
    """The latest first, since later edits may rest on earlier ones."""
    undone, reservations = Undone(), Reservations(journal.edits.root)
    for row in sorted(rows, key=lambda row: -max(row.edits)):
        await reservations.hold("", set(row.edits.values()))
        try:
            take_back(journal, row.attempts[-1], row.edits, partial(_make_pending, journal, row.index))
        except (Overlap, NotKept, Moved, OSError) as error:
            undone.left[row.item_id] = why_not_undone(error)
        else:
            undone.rows += 1
            undone.files.update(row.edits.values())
        finally:
            reservations.release("")
    return undone


def _make_pending(journal: Journal, index: int | None) -> None:
    journal.rows.make_pending(index)
    journal.set("summary_is_current", False)
