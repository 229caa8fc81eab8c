"""Starts a row whenever a slot is free, and stops when it is told to."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator

from batch.core.errors import ErrorKind, ExitCode, JobStopped
from batch.core.slot import Slot, Slots
from batch.core.stop import Stop, StopSignal
from batch.journal.attempts import Row
from batch.journal.journal import Journal
from batch.journal.results import batches
from batch.llm.cost import Budget, BudgetSpent
from batch.run.control import obey
from batch.run.row import RowRunner
from batch.run.tally import Progress

_TICK = 0.1
_GRACE = 2  # For replies that are under way when the server turns out to be unusable.


class Scheduler:
    def __init__(
        self, journal: Journal, runner: RowRunner, progress: Progress, budget: Budget, stop_signal: StopSignal
    ) -> None:
        self._journal, self._runner, self._progress, self._budget, self._stop_signal = (
            journal,
            runner,
            progress,
            budget,
            stop_signal,
        )
        self._slots = Slots(runner.plan.job.options.max_concurrency)
        self._aborts = runner.plan.job.options.on_approval == "abort"
        self._tasks: dict[str, asyncio.Task[None]] = {}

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
        self._runner.observer.progress(self._progress)

    async def _feed(self) -> None:
        async with asyncio.TaskGroup() as group:
            for row in waiting_rows(self._journal):
                slot = Slot(self._slots, row.idx)
                await slot.take()
                while self._runner.observer.holds_new_rows and not self._stop_signal.stop:
                    await asyncio.sleep(_TICK)
                if self._stop_signal.stop:
                    slot.leave()
                    break
                self._progress.started += row.selected
                self._tasks[row.item_id] = group.create_task(self._row(row, slot))

    async def _row(self, row: Row, slot: Slot) -> None:
        self._progress.running += 1
        try:
            if (outcome := await self._runner.run(row, slot)) is None:
                self._progress.reused += row.selected
                return
            if stop := self._progress.add(outcome):
                self._stop_signal.request(stop)
            if outcome.error_kind is ErrorKind.APPROVAL_REQUIRED and self._aborts:
                self._stop_signal.request(Stop(f"{row.item_id} needed an approval", ExitCode.APPROVAL_NEEDED, grace=0))
        except JobStopped as error:
            self._stop_for(error)
        finally:
            self._progress.running -= 1
            del self._tasks[row.item_id]
            slot.leave()

    async def _finale(self, finale: Callable[[Slot], Awaitable[None]]) -> None:
        try:
            await finale(Slot(self._slots, 0))
        except JobStopped as error:
            self._stop_for(error)

    async def _tick(self) -> None:
        await asyncio.sleep(_TICK)
        self._runner.plan.warm_up()
        while True:
            await asyncio.sleep(_TICK)
            try:
                self._runner.recorder.save_progress()
                obey(self._journal, self._runner.recorder, self._stop_signal)
            except JobStopped as error:
                self._stop_for(error)
            self._runner.observer.progress(self._progress)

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


def waiting_rows(journal: Journal) -> Iterator[Row]:
    """A page at a time: an open cursor would keep the journal's log from ever being trimmed."""
    query = """
        SELECT cells, idx, item_id, digest, copy, spec, selected, recheck,
               (SELECT count(*) FROM attempts AS a WHERE a.digest = rows.digest AND a.copy = rows.copy
                AND a.spec = rows.spec AND a.status = 'failed')
        FROM rows WHERE idx > ? AND status = 'pending' AND (selected OR recheck)
        ORDER BY idx LIMIT 1000"""
    last = -1
    while True:
        cursor = journal.db.execute(query, [last])
        page = next(batches(cursor), [])
        cursor.close()
        if not page:
            return
        for cells, last, item_id, *rest in page:
            yield Row(last, item_id, cells, *rest)
