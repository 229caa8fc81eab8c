"""The life of one row, from top to bottom: clear the way, set up, reuse or work, apply, record."""

import traceback
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial

import orjson

from batch.core.errors import ErrorKind, JobStopped, Refused, RowFailed, WorkspaceLost
from batch.core.events import Observer
from batch.core.messages import Note, Totals
from batch.core.rows import Completed, Failed, Outcome, Row
from batch.core.slot import Slot
from batch.core.stop import StopSignal
from batch.core.text import compact_json, masked
from batch.job.spec import TaskSpec
from batch.journal.attempts import Attempt, Recorder
from batch.journal.journal import Journal
from batch.llm.cost import Budget
from batch.run.acceptance import Acceptance
from batch.run.applier import Applier, Mismatch
from batch.run.approvals import Approvals
from batch.run.choosing import choose_role
from batch.run.plan import Plan
from batch.run.replay import Recording, Replay, recording_json
from batch.run.reuse import judge
from batch.run.setup import SetupResult, context_for, set_up
from batch.run.workspaces import Workspaces
from batch.worker.contract import Inbox, RowContext, Worker
from batch.workspace.reads.digests import REFS, Reads
from batch.workspace.room import is_out_of_room
from batch.workspace.row import RowWorkspace

_MOST_MOVES = 5  # Or a row that brings its node down would take the whole cluster with it.
_NO_SETUP = SetupResult()


@dataclass(frozen=True)
class Skipped:
    """The row needs no work: an earlier attempt still stands, or it was rechecked without being selected."""

    standing: int | None


@dataclass(frozen=True)
class Redo:
    """It failed through no fault of its own, and starts again without using up a retry."""

    failure: Failed


@dataclass(slots=True)
class RunningRow:
    attempt: Attempt
    slot: Slot
    spec: TaskSpec
    cells: Sequence[str]
    setup: SetupResult = _NO_SETUP
    workspace: RowWorkspace | None = None
    inbox: Inbox | None = None  # Only while its worker is at work.
    stack: AsyncExitStack = field(default_factory=AsyncExitStack)  # Holds its checkout and its private copy.


class RowRunner:
    def __init__(
        self,
        journal: Journal,
        plan: Plan,
        recorder: Recorder,
        workspaces: Workspaces,
        worker: Worker,
        budget: Budget,
        observer: Observer,
        stop_signal: StopSignal,
    ) -> None:
        self._journal, self._plan, self._recorder, self._workspaces = journal, plan, recorder, workspaces
        self._worker, self._budget, self._observer, self._stop_signal = worker, budget, observer, stop_signal
        self._approvals = Approvals(journal, recorder, plan.job.options, observer)
        self._applier = Applier(journal, recorder, plan)
        self.running: dict[str, RunningRow] = {}
        self.unwanted: set[str] = set()  # Rows that were stopped before they started.

    async def run(self, row: Row, slot: Slot) -> Outcome | None:
        """Tries the row until it has an outcome, which is then in the journal. None if it needed no work."""
        plan, totals, number, may_redo = self._plan, Totals(), row.tries, True
        spec, retries = plan.specs[row.spec], 0 if row.idx in plan.reuse.held else plan.job.options.retries
        try:
            while True:
                number += 1
                attempt = self._recorder.begin(row, number, spec.role.name, totals, plan.wordings.get(spec))
                running = self.running[row.item_id] = RunningRow(attempt, slot, spec, orjson.loads(row.cells))
                if row.selected and self._observer.follows_rows:
                    self._observer.row_started(row.item_id, number)
                ending = await self._ending_of(running, may_redo)
                del self.running[row.item_id]
                if isinstance(ending, Skipped) or not row.selected:
                    self._drop(attempt, ending.standing if isinstance(ending, Skipped) else None)
                    return None
                await self._record(attempt, ending)
                if isinstance(ending, Redo):
                    may_redo &= ending.failure.kind is not ErrorKind.CONFLICT
                elif isinstance(ending, Failed) and retries and self._may_retry(ending):
                    retries -= 1
                else:
                    return ending
                await slot.take()  # It may have failed while it was waiting without one.
        finally:
            self.running.pop(row.item_id, None)
            if spec.choices or spec.permissions.writes:
                self._applier.release(row)

    async def _ending_of(self, running: RunningRow, may_redo: bool) -> Outcome | Redo | Skipped:
        """One attempt. A fault that is this row's alone becomes its outcome."""
        attempt = running.attempt
        try:
            return await self._attempt(running)
        except RowFailed as fault:  # A Mismatch means that someone else changed its files while it worked.
            failure = Failed(fault.kind, fault.message)
            return Redo(failure) if isinstance(fault, Mismatch) and may_redo and not running.spec.is_ask else failure
        except WorkspaceLost as lost:
            failure = Failed(ErrorKind.SETUP_FAILED, str(lost))
            return Redo(failure) if attempt.number - attempt.row.tries < _MOST_MOVES else failure
        except BaseException as error:
            if isinstance(error, JobStopped) or not isinstance(error, Exception) or attempt.status != "running":
                # Edits that have begun to land must keep their record, which the next run finishes.
                self._recorder.end(attempt, "cut off" if attempt.status == "running" else attempt.status).cancel()
                raise
            self._note(attempt, traceback.format_exc())
            return Failed(ErrorKind.INTERNAL_ERROR, f"a bug in spawn-agents: {error!r}; `show` has the traceback")

    async def _attempt(self, running: RunningRow) -> Outcome | Skipped:
        if failure := await self._clear_the_way(running):
            return failure
        ending = await self._within_deadline(running)
        if isinstance(ending, Completed):
            await self._apply(running, ending)
        return ending

    async def _clear_the_way(self, running: RunningRow) -> Failed | None:
        """Edits that the row made in an earlier run must not be made twice."""
        row, reuse = running.attempt.row, self._plan.reuse
        if row.item_id in self.unwanted:
            return Failed(ErrorKind.STOPPED, "stopped by the user before it started")
        if why := reuse.held.get(row.idx):  # They are in the files, and the user must say what becomes of them.
            return Failed(ErrorKind.CONFLICT, why)
        if row.idx in reuse.leftovers:  # Some are gone, so the rest go too.
            await self._applier.take_back_leftovers(row, running.slot)
        return None

    async def _within_deadline(self, running: RunningRow) -> Outcome | Skipped:
        row, deadline = running.attempt.row, running.slot.deadline
        seconds, is_first_try = running.spec.role.options.max_runtime_seconds, running.attempt.number == row.tries + 1
        try:
            async with running.stack, deadline.limit(seconds) as limit:
                await self._set_up(running)
                standing = await self._recheck(running) if row.recheck and is_first_try else None
                if standing or not row.selected:
                    return Skipped(standing)
                outcome = await self._work(running)
        except TimeoutError:
            if not limit.expired():
                raise
            message = f"worker exceeded max runtime of {seconds:g}s; raise --max-runtime-seconds"
            outcome = Failed(ErrorKind.TIMEOUT, message)
        except (RowFailed, OSError, Refused) as fault:
            if reason := _why_no_row_can_go_on(fault):
                raise JobStopped(reason) from None
            raise
        # `stop` ends a row by cutting its deadline, which counts even in the very moment of its report.
        return Failed(ErrorKind.STOPPED, "stopped by the user") if deadline.was_cut else outcome

    async def _set_up(self, running: RunningRow) -> None:
        spec, attempt = running.spec, running.attempt
        if spec.setup or spec.revision:
            running.setup = await set_up(spec, running.cells, self._workspaces.pool, attempt.transcript, running.stack)
            attempt.context = running.setup.digest

    async def _recheck(self, running: RunningRow) -> int | None:
        """Gives the earlier attempt that is still good, if there is one."""
        attempt, digests, clone = running.attempt, self._plan.digests, running.setup.clone
        with self._journal.writing():
            verdict = judge(self._journal, attempt.row.idx, running.setup.digest, digests, self._plan.reuse.oldest)
        if verdict.attempt and verdict.replay:
            now = {REFS: digests.now(REFS)} if clone else await digests.surroundings()
            if difference := await self._replay(running, verdict.replay):
                self._note(attempt, f"It runs again, because {difference}")
                if clone and attempt.row.selected:  # The commands may have written in it.
                    await self._set_up(running)
                return None
            with self._journal.writing():
                self._journal.reuse.confirm(verdict.attempt, now)
        return verdict.attempt

    async def _replay(self, running: RunningRow, then: Recording) -> str | None:
        spec = running.spec.choices.get(then.role, running.spec)
        running.attempt.transcript.step("replaying its commands")
        with running.slot.deadline.paused():  # Its commands have timeouts, and the worker may yet need all the time.
            async with AsyncExitStack() as stack:
                workspace = await self._workspaces.open(spec, running.setup.clone, running.slot, stack)
                return await Replay(then, spec, running.cells, workspace, self._plan.digests).first_difference()

    async def _work(self, running: RunningRow) -> Outcome:
        attempt, cells, plan = running.attempt, running.cells, self._plan
        if running.spec.choices:
            running.spec = await choose_role(running.spec, cells, self._worker, self._context(running))
            attempt.wording = await plan.start(running.spec, self._worker, self._journal)
        spec, role = running.spec, running.spec.role.definition
        if role.nicknames:  # They go round by row, so rows that run side by side differ.
            attempt.agent = f"{role.nicknames[running.slot.rank % len(role.nicknames)]} ({role.name})"
        else:
            attempt.agent = role.name
        acceptance = Acceptance(spec, cells) if spec.check or spec.permissions.writes else None
        ctx = self._context(running, acceptance)
        if spec.role.options.tools != "none":
            ctx.workspace.reads.cells(cells)
        attempt.facts, running.workspace, running.inbox = ctx.workspace.reads.facts, ctx.workspace, ctx.inbox
        try:
            prompt, attachments = spec.prompt(cells), dict[str, bytes]()
            if spec.prepare or running.setup is not _NO_SETUP:
                prompt = "\n\n".join([prompt, *await context_for(spec, cells, running.setup, ctx, attachments)])
            outcome = await self._worker.run(plan.tasks[spec].with_prompt(prompt, attachments), ctx)
        finally:
            running.inbox = None
        if acceptance and isinstance(outcome, Completed):
            acceptance.require(outcome.result)
        if spec.is_ask and isinstance(outcome, Completed):
            return Completed(compact_json({"answer": outcome.result.encode(errors="replace").decode()}))
        return outcome

    async def _apply(self, running: RunningRow, outcome: Completed) -> None:
        attempt, workspace = running.attempt, running.workspace
        if workspace and workspace.ran_commands:
            attempt.steps = recording_json(running.spec.role.name, workspace)
        if workspace and workspace.accepted_changes:
            await self._applier.land(attempt, outcome, running.spec, workspace, running.slot)

    def _context(self, running: RunningRow, acceptance: Acceptance | None = None) -> RowContext:
        attempt, spec, cells, plan = running.attempt, running.spec, running.cells, self._plan
        opener = partial(self._workspaces.open, spec, running.setup.clone, running.slot, running.stack)
        reads = Reads(plan.digests, on_checkout=bool(spec.revision))
        workspace = RowWorkspace(plan.digests.tree.root, spec.permissions, reads, opener)
        if acceptance:
            workspace.task, workspace.fixed = spec.whole_task(cells), spec.fixed_files(cells)
        return RowContext(
            workspace=workspace,
            transcript=attempt.transcript,
            slot=running.slot,
            inbox=Inbox(),
            budget=self._budget,
            totals=attempt.totals,
            secrets=plan.secrets,
            approver=partial(self._approvals.decide, attempt),
            checker=acceptance.objection if acceptance else None,
        )

    async def _record(self, attempt: Attempt, ending: Outcome | Redo) -> None:
        row, outcome = attempt.row, ending.failure if isinstance(ending, Redo) else ending
        if isinstance(outcome, Failed):
            outcome, attempt.changed_files = Failed(outcome.kind, masked(outcome.message, self._plan.secrets)), []
        attempt.outcome = outcome
        status = "redone" if isinstance(ending, Redo) else "failed" if isinstance(ending, Failed) else "completed"
        await self._recorder.end(attempt, status)
        if status == "completed" and (key := self._plan.reuse.on_top.get(row.idx)):  # It worked on its older edits.
            self._recorder.hand_over(key, row)
        if status != "redone" and self._observer.follows_rows:
            self._observer.row_ended(row.item_id, attempt.number, outcome, attempt.totals)

    def _may_retry(self, failure: Failed) -> bool:
        return failure.kind not in (ErrorKind.APPROVAL_REQUIRED, ErrorKind.STOPPED) and not self._stop_signal.stop

    def _drop(self, attempt: Attempt, standing: int | None) -> None:
        self._recorder.drop(attempt, standing)
        if standing:
            self._observer.row_reused(attempt.row.item_id)

    def _note(self, attempt: Attempt, text: str) -> None:
        attempt.transcript.append(Note(masked(text, self._plan.secrets)))


def _why_no_row_can_go_on(fault: RowFailed | OSError | Refused) -> str | None:
    """If the fault would fail every row in turn, as a full temporary folder would."""
    if isinstance(fault, OSError):
        return f"a row's workspace cannot be made or read: {fault}"
    if isinstance(fault, Refused):  # What a role that the model chose needs cannot start.
        return str(fault)
    return is_out_of_room(fault.message) if fault.kind is ErrorKind.SETUP_FAILED else None
