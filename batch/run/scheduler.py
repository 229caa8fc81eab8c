"""Starts a row whenever a slot is free, and stops when it is told to, or when failures say that it should."""

import asyncio
import math
from collections.abc import Awaitable, Callable

from batch.core.errors import ErrorKind, ExitCode, JobStopped
from batch.core.events import Observer, Progress
from batch.core.rows import Completed, Failed, Row
from batch.core.slot import Slot, Slots
from batch.core.stop import Stop, StopSignal
from batch.core.text import count, one_line
from batch.journal.attempts import Recorder
from batch.journal.journal import Journal
from batch.journal.runs import cause_of
from batch.journal.steering import Order
from batch.llm.cost import Budget, BudgetSpent
from batch.run.plan import Plan
from batch.run.row import RowRunner
from batch.worker.contract import USER

_TICK = 0.1
_GRACE = 2  # For replies that are under way when the server turns out to be unusable.
_ALIKE = 10
_ADVICE = {
    ErrorKind.NO_REPORT: "use a model and a server that can call tools",
    ErrorKind.INVALID_RESULT: "simplify the schema, or use a stronger model",
    ErrorKind.API_ERROR: "change the setting that the server names",
    ErrorKind.WORKER_FAILED: "check the instruction, the workspace and --tools",
}


class Scheduler:
    def __init__(
        self,
        journal: Journal,
        plan: Plan,
        recorder: Recorder,
        runner: RowRunner,
        progress: Progress,
        budget: Budget,
        observer: Observer,
        stop_signal: StopSignal,
    ) -> None:
        self._journal, self._plan, self._recorder, self._runner = journal, plan, recorder, runner
        self._progress, self._budget, self._observer, self._stop_signal = progress, budget, observer, stop_signal
        self._slots = Slots(plan.job.options.max_concurrency)
        self._failures = FailureWatch(plan, progress)
        self._tasks: dict[str, asyncio.Task[None]] = {}
        progress.steps = lambda: [attempt.doing for attempt in recorder.running.values()]

    async def run(self, finale: Callable[[Slot], Awaitable[None]] | None = None) -> None:
        """`finale` follows the last row, unless the job is stopping, and is stopped as a row would be."""
        self._stop_signal.listen(self._stopping)
        try:
            async with asyncio.TaskGroup() as group:
                ticking = group.create_task(self._tick())
                await self._feed()
                if finale and not self._stop_signal.stop:
                    self._tasks[""] = group.create_task(self._finale(finale))
                    await asyncio.wait([self._tasks[""]])
                ticking.cancel()
            await asyncio.sleep(0)  # Lets the last cut-off rows be recorded.
        finally:
            self._stop_signal.listen(None)
        self._observer.progress(self._progress)

    async def _feed(self) -> None:
        async with asyncio.TaskGroup() as group:
            for row in self._journal.rows.ready():
                slot = Slot(self._slots, row.idx)
                await slot.take()
                while self._observer.holds_new_rows and not self._stop_signal.stop:
                    await asyncio.sleep(_TICK)
                if self._stop_signal.stop:
                    slot.leave()
                    break
                self._progress.started += row.selected
                self._tasks[row.item_id] = group.create_task(self._row(row, slot))

    async def _row(self, row: Row, slot: Slot) -> None:
        progress = self._progress
        progress.running += 1
        try:
            match await self._runner.run(row, slot):
                case Completed(stop_job=stop_job):
                    progress.completed += 1
                    if stop_job:
                        self._stop_signal.request(Stop("cancelled by worker request", cancelled=True))
                case Failed() as failure:
                    progress.failed += 1
                    if stop := self._failures.stop_after(row, failure):
                        self._stop_signal.request(stop)
                case None:
                    progress.reused += row.selected
        except JobStopped as error:
            self._stop_for(error)
        finally:
            progress.running -= 1
            del self._tasks[row.item_id]
            slot.leave()

    async def _finale(self, finale: Callable[[Slot], Awaitable[None]]) -> None:
        try:
            await finale(Slot(self._slots, 0))
        except JobStopped as error:
            self._stop_for(error)

    async def _tick(self) -> None:
        await asyncio.sleep(_TICK)
        self._plan.warm_up()
        while True:
            await asyncio.sleep(_TICK)
            try:
                self._recorder.save_progress()
                for order in self._journal.steering.new_orders():
                    if (why_not := self._obey(order)) is not None:
                        self._journal.steering.close_order(order, why_not)
            except JobStopped as error:
                self._stop_for(error)
            self._observer.progress(self._progress)

    def _obey(self, order: Order) -> str | None:
        """What another process asks. Gives why it was not done, which is empty if it was, or None for not yet."""
        if order.item_id is None:
            self._stop_signal.request(Stop("stopped by the user", grace=0, cancelled=True))
        elif not (running := self._runner.running.get(order.item_id)):
            if order.kind != "stop" or not self._journal.rows.is_yet_to_start(order.item_id):
                return "is not running"
            self._runner.unwanted.add(order.item_id)
        elif order.kind == "stop":
            return "" if running.slot.deadline.cut() else "has already reported"
        elif running.inbox:
            running.inbox.post(USER, order.text, interrupt=order.kind == "interrupt")
        else:
            return None
        return ""

    def _stop_for(self, error: JobStopped) -> None:
        if isinstance(error, BudgetSpent):
            self._stop_signal.request(Stop(str(error)))
        else:
            self._budget.close(str(error))
            self._stop_signal.request(Stop(str(error), grace=_GRACE))

    def _stopping(self, stop: Stop) -> None:
        if stop.grace is not None:
            asyncio.get_running_loop().call_later(stop.grace, self._cut_off)

    def _cut_off(self) -> None:
        for task in self._tasks.values():
            if not task.cancelling():
                task.cancel()


class FailureWatch:
    def __init__(self, plan: Plan, progress: Progress) -> None:
        self._progress, self._aborts = progress, plan.job.options.on_approval == "abort"
        self._limit = _failure_limit(plan.job.options.max_failures, plan.selected)
        # Not when rows have completed before: what is left may be just the rows that always fail.
        self._all_alike = not (plan.reused or plan.reuse.recheck or plan.reuse.held)
        self._first_cause = ""

    def stop_after(self, row: Row, failure: Failed) -> Stop | None:
        failed, cause = self._progress.failed, cause_of(failure.kind, failure.message)
        if failure.kind is ErrorKind.APPROVAL_REQUIRED and self._aborts:
            return Stop(f"{row.item_id} needed an approval", ExitCode.APPROVAL_NEEDED, grace=0)
        if failed == self._limit:
            return Stop(f"{count(failed, 'row')} failed, which is the limit set by --max-failures")
        self._first_cause = self._first_cause or cause
        self._all_alike &= cause == self._first_cause and not self._progress.completed
        # A refusal comes sooner than a result, so a few bad rows among many running ones would be the first to end.
        if self._all_alike and failed >= max(_ALIKE, self._progress.running) and not self._limit:
            return Stop(
                f"the first {failed} rows all failed the same way ({one_line(failure.message, 300)}); "
                f"{_ADVICE.get(failure.kind, 'mend that')}, or go on regardless with --max-failures 100%"
            )
        return None


def _failure_limit(given: int | str | None, selected: int) -> int | None:
    if given is None:
        return None
    text = str(given)
    return max(1, math.ceil(float(text[:-1]) * selected / 100)) if text.endswith("%") else int(text)
