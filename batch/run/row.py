"""Takes one row from the input to the journal: set up, look up, work, commit."""

import traceback
from collections.abc import Sequence
from contextlib import AsyncExitStack
from functools import partial

import orjson

from batch.core.errors import ErrorKind, JobStopped, Refused, RowFailed, WorkspaceLost
from batch.core.events import Observer
from batch.core.messages import Totals
from batch.core.slot import Slot
from batch.core.stop import StopSignal
from batch.core.text import keep_ends
from batch.job.spec import TaskSpec
from batch.journal.attempts import Attempt, Recorder, Row
from batch.journal.edits import NotKept
from batch.journal.journal import Journal
from batch.llm.endpoint import masked
from batch.run.applier import Applier, Mismatch
from batch.run.approvals import Approvals
from batch.run.choosing import AutoBrief
from batch.run.plan import Plan
from batch.run.replay import Recording, Replay, recording_json
from batch.run.reuse import confirm, judge
from batch.run.setup import SetupResult, set_up
from batch.run.undo import take_back, why_not_undone
from batch.run.workers import Crew
from batch.worker.agent.config import Outfit
from batch.worker.agent.loop import Agent
from batch.worker.tools.base import Desk
from batch.worker.work import Outcome, work
from batch.workspace.base import Permissions, Workspace
from batch.workspace.edits.landing import Moved
from batch.workspace.edits.lines import Overlap
from batch.workspace.edits.patch import diff_to_show
from batch.workspace.edits.reservations import Reservations
from batch.workspace.local import LocalWorkspace
from batch.workspace.pool import WorkspacePool
from batch.workspace.reads.digests import REFS, of_text
from batch.workspace.room import is_out_of_room
from batch.workspace.row import Reads, RowWorkspace

_LONGEST_DIFF = 200_000
_MOST_MOVES = 5  # Or a row that brings its node down would take the whole cluster with it.
_NO_SETTING = SetupResult()


class _Standing(Exception):
    """The row needs no work: an earlier attempt still stands, or it was only being rechecked."""

    def __init__(self, attempt: int | None) -> None:
        self.attempt = attempt


class RowRunner:
    def __init__(
        self,
        journal: Journal,
        plan: Plan,
        crew: Crew,
        pool: WorkspacePool,
        recorder: Recorder,
        observer: Observer,
        stop_signal: StopSignal,
    ) -> None:
        self.plan, self.recorder, self.observer = plan, recorder, observer
        self._journal, self._crew, self._pool, self._stop_signal = journal, crew, pool, stop_signal
        self._approvals = Approvals(journal, recorder, plan.job.options, observer)
        self._applier = Applier(journal, recorder, plan.facts)
        self._reservations = Reservations(pool.tree.root)
        if pool.repository:
            plan.facts.given[REFS] = of_text(pool.repository.refs)

    async def run(self, row: Row, slot: Slot) -> Outcome | None:
        """None if the row needed no work."""
        spend, number, role = Totals(), row.tries, self.plan.specs[row.spec].role.name
        retries, may_redo = 0 if row.idx in self.plan.reuse.held else self.plan.job.options.retries, True
        try:
            while True:
                attempt = self.recorder.begin(row, number := number + 1, role, spend, slot.deadline)
                if row.selected:
                    self.observer.row_started(attempt)
                outcome = await self._recorded(attempt, slot, may_redo)
                if outcome is None or outcome.error_kind in (None, ErrorKind.APPROVAL_REQUIRED, ErrorKind.STOPPED):
                    return outcome
                if attempt.status == "redone":
                    may_redo &= outcome.error_kind is not ErrorKind.CONFLICT
                elif (retries := retries - 1) < 0 or self._stop_signal.stop:
                    return outcome
                await slot.take()  # It may have failed while it was waiting without one.
        finally:
            self._reservations.release(row.item_id)

    async def _recorded(self, attempt: Attempt, slot: Slot, may_redo: bool) -> Outcome | None:
        status = "failed"
        try:
            await self._attempt(attempt, slot)
            status = "completed"
        except _Standing as standing:
            self.recorder.drop(attempt, standing.attempt)
            if standing.attempt:
                self.observer.row_reused(attempt.row.item_id)
            return None
        except RowFailed as failure:
            attempt.fail(failure.kind, masked(failure.message, self.plan.secrets))
            repeatable = not self.plan.specs[attempt.row.spec].is_ask
            status = "redone" if may_redo and repeatable and isinstance(failure, Mismatch) else status
        except WorkspaceLost as lost:
            attempt.fail(ErrorKind.SETUP_FAILED, str(lost))
            status = "redone" if attempt.number - attempt.row.tries < _MOST_MOVES else status
        except BaseException as error:
            if isinstance(error, JobStopped) or not isinstance(error, Exception) or attempt.status != "running":
                # Edits that have begun to land must keep their record, which the next run finishes.
                self.recorder.end(attempt, "cut off" if attempt.status == "running" else attempt.status).cancel()
                raise
            attempt.add("", "note", {"text": masked(traceback.format_exc(), self.plan.secrets)})
            message = f"a bug in spawn-agents: {error!r}; `show` has the traceback"
            attempt.fail(ErrorKind.INTERNAL_ERROR, masked(message, self.plan.secrets))
        if not attempt.row.selected:
            self.recorder.drop(attempt, None)
            return None
        await self.recorder.end(attempt, status)
        if status == "completed" and (key := self.plan.reuse.on_top.get(attempt.row.idx)):
            self.recorder.hand_over(key, attempt.row)
        if status != "redone":
            self.observer.row_ended(attempt)
        return attempt.outcome

    async def _attempt(self, attempt: Attempt, slot: Slot) -> None:
        spec, cells = self.plan.specs[attempt.row.spec], orjson.loads(attempt.row.cells)
        seconds = spec.role.options.max_runtime_seconds
        if attempt.row.item_id in self.recorder.unwanted:
            raise RowFailed(ErrorKind.STOPPED, "stopped by the user before it started")
        await self._clear_the_way(attempt.row, slot)
        reads = Reads(self.plan.facts, on_checkout=bool(spec.revision))
        try:
            async with AsyncExitStack() as stack, slot.deadline.limit(seconds) as deadline:
                setting = await self._look_up(attempt, spec, cells, slot, stack)
                attempt.facts = reads.facts
                if isinstance(spec, AutoBrief):
                    nowhere = LocalWorkspace(self._pool, Permissions())
                    spec = await spec.choose(await self._agent(attempt, spec.chooser, nowhere, reads, slot), cells)
                opening = partial(self._recorded_workspace, spec, setting, reads, slot, stack)
                attempt.worker = agent = await self._agent(attempt, spec, await opening(), reads, slot)
                agent.desk.reopen = opening
                if spec.role.options.tools != "none":
                    reads.cells(cells)
                outcome = await work(agent, spec, cells, setting.gathered, setting.other_locks)
        except TimeoutError:
            if not deadline.expired():
                raise
            if not slot.deadline.was_cut:
                message = f"worker exceeded max runtime of {seconds:g}s; raise --max-runtime-seconds"
                raise RowFailed(ErrorKind.TIMEOUT, message) from None
        except RowFailed as failure:
            if failure.kind is ErrorKind.SETUP_FAILED and (full := is_out_of_room(failure.message)):
                raise JobStopped(full) from None
            raise
        except OSError as error:  # Such as a full temporary folder, which would fail every row in turn.
            raise JobStopped(f"a row's workspace cannot be made or read: {error}") from None
        except Refused as error:  # What a role that the model chose needs cannot start.
            raise JobStopped(str(error)) from None
        finally:
            attempt.worker = None
        if slot.deadline.was_cut:  # Even in the very moment of its report.
            raise RowFailed(ErrorKind.STOPPED, "stopped by the user")
        attempt.steps = recording_json(spec.role.name, reads, agent.desk.changes)
        await self._commit(attempt, spec, agent, outcome)

    async def _clear_the_way(self, row: Row, slot: Slot) -> None:
        """Of the row's own earlier edits, which it must not make twice."""
        if message := self.plan.reuse.held.get(row.idx):
            raise RowFailed(ErrorKind.CONFLICT, message)
        if row.idx not in self.plan.reuse.leftovers:
            return
        earlier, edits = self.plan.reuse.leftovers[row.idx]
        await self._reservations.hold(row.item_id, edits.values(), slot.leave)
        try:
            take_back(self._journal, earlier, edits)
            del self.plan.reuse.leftovers[row.idx]
        except (Overlap, NotKept, Moved, OSError) as error:
            raise RowFailed(
                ErrorKind.CONFLICT,
                f"some of its edits are gone, and the rest cannot be taken back, because {why_not_undone(error)}. "
                "Keep the result with --keep-stale, or work on top of what is left with --fresh.",
            ) from None
        finally:
            self._reservations.release(row.item_id)
        await slot.take()

    async def _look_up(
        self, attempt: Attempt, spec: TaskSpec, cells: Sequence[str], slot: Slot, stack: AsyncExitStack
    ) -> SetupResult:
        """Sets the row up, and goes no further if an earlier attempt is still good."""
        row, facts, setting = attempt.row, self.plan.facts, _NO_SETTING
        if spec.setup or spec.revision:
            setting = await set_up(spec, cells, self._pool, attempt, stack)
            attempt.context = setting.digest
        if not row.recheck or attempt.number > row.tries + 1:
            return setting
        with self.recorder.writing():
            verdict = judge(self._journal, row.idx, setting.digest, facts, self.plan.reuse.oldest)
        if verdict.attempt and verdict.replay:
            attempt.step("replaying its commands")
            now = {REFS: facts.now(REFS)} if setting.clone else await facts.surroundings()
            if difference := await self._replay(verdict.replay, spec, cells, setting, slot):
                attempt.add("", "note", {"text": masked(f"It runs again, because {difference}", self.plan.secrets)})
                if not row.selected:
                    raise _Standing(None)
                # The commands may have written in its clone.
                return await set_up(spec, cells, self._pool, attempt, stack) if setting.clone else setting
            with self.recorder.writing():
                confirm(self._journal, verdict.attempt, now)
        if verdict.attempt or not row.selected:
            raise _Standing(verdict.attempt)
        return setting

    async def _replay(
        self, then: Recording, spec: TaskSpec, cells: Sequence[str], setting: SetupResult, slot: Slot
    ) -> str | None:
        spec = spec.choices.get(then.role, spec)
        with slot.deadline.paused():  # Its commands have their own timeouts, and the worker may yet need all the time.
            async with AsyncExitStack() as stack:
                workspace = await self._workspace(spec, setting, slot, stack)
                return await Replay(then, spec, cells, workspace, self.plan.facts).first_difference()

    async def _recorded_workspace(
        self, spec: TaskSpec, setting: SetupResult, reads: Reads, slot: Slot, stack: AsyncExitStack
    ) -> Workspace:
        return RowWorkspace(await self._workspace(spec, setting, slot, stack), spec.permissions, reads)

    async def _workspace(self, spec: TaskSpec, setting: SetupResult, slot: Slot, stack: AsyncExitStack) -> Workspace:
        workspace = await self._crew.workspace(self._pool, spec, setting.clone, slot)
        stack.push_async_callback(workspace.close)
        return workspace

    async def _agent(self, attempt: Attempt, outfit: Outfit, workspace: Workspace, reads: Reads, slot: Slot) -> Agent:
        options, role = outfit.role.options, outfit.role.definition
        # A nickname goes round by row, so rows that run side by side differ.
        attempt.agent = (
            f"{role.nicknames[slot.rank % len(role.nicknames)]} ({role.name})" if role.nicknames else role.name
        )
        approve = partial(self._approvals.require, attempt)
        root, secrets = self._pool.tree.root, self.plan.secrets
        desk = Desk(root, workspace, reads, attempt, attempt.spend, secrets, approve, options.max_turns)
        return Agent(await self._crew.kit(outfit), desk, slot)

    async def _commit(self, attempt: Attempt, spec: TaskSpec, agent: Agent, outcome: Outcome) -> None:
        desk, changes = agent.desk, agent.desk.changes
        if changes and spec.applies and not spec.permissions.in_place:
            attempt.step("waiting for reserved files")
            await self._reservations.hold(attempt.row.item_id, [change.name for change in changes], agent.slot.leave)
        attempt.outcome, attempt.changed_files = outcome, [change.name for change in changes]
        if not changes:
            return
        if not spec.applies:
            self._applier.keep_as_patch(attempt, changes)
        elif spec.permissions.in_place:
            self._applier.record_made(attempt, changes)
        else:
            changes = self._applier.apply(attempt, changes, desk.edit_logs)
        diff = keep_ends(diff_to_show(changes, 10 * _LONGEST_DIFF), _LONGEST_DIFF)
        attempt.add("", "diff", {"text": masked(diff, self.plan.secrets)})
