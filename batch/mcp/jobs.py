"""The jobs of an MCP server. They outlive a call for a while, because a timeout looks just like a cancellation."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from batch.api import run_aside
from batch.config.layers import layer
from batch.config.options import as_flag
from batch.core.errors import Refused
from batch.core.events import Observer, Progress, Question
from batch.core.text import count, one_line
from batch.job.delegated import delegated_job
from batch.job.job import Job
from batch.journal.summary import Summary
from batch.views import terminal

ReportProgress = Callable[[float, float | None, str], Awaitable[None]]
_TICK = 0.25
_HEARTBEAT_TICKS = 20  # Many clients restart their timeout at each notification.


class JobObserver(Observer):
    """Written on the job's thread, and read on the server's."""

    def __init__(self) -> None:
        self.counts: Progress | None = None
        self.previewed = ""
        self.questions: list[Question] = []

    def say(self, text: str) -> None:
        terminal.tell(text)

    def preview(self, text: str) -> None:
        self.previewed = text

    def ask(self, question: Question) -> None:
        self.questions = [*(each for each in self.questions if not each.answer.done()), question]
        self.say(_waiting(question))

    def progress(self, counts: Progress) -> None:
        self.counts = counts

    def state(self) -> tuple[int, int | None, str]:
        if (counts := self.counts) is None:
            return 0, None, "Waiting to start."
        done = counts.to_run - counts.unfinished
        waiting = [_waiting(question) for question in self.questions if not question.answer.done()]
        text = f"{done:,} of {count(counts.to_run, 'row')} done, {counts.failed:,} failed."
        return done, counts.to_run, " ".join([text, *waiting[:1]])


class _Run:
    def __init__(self, job: Job, work: Callable[["_Run"], Awaitable[Summary]]) -> None:
        self.job, self.observer, self.callers = job, JobObserver(), 0
        self.wanted = asyncio.Event()  # Set while a call waits for it.
        self.expiry: asyncio.TimerHandle | None = None
        self.task = asyncio.ensure_future(work(self))

    @property
    def is_ending(self) -> bool:
        return self.task.done() or bool(self.task.cancelling())

    def is_same(self, job: Job) -> bool:
        mine = self.job
        return (mine.options, mine.workspace, mine.instruction) == (job.options, job.workspace, job.instruction)


class Jobs:
    """One runs at a time, so that the concurrency and the budget hold for the whole server."""

    def __init__(self, flags: Mapping[str, Any], linger: float) -> None:
        self._flags, self._linger = flags, linger
        checked = layer(flags, Path.cwd(), None)
        self.workspace: Path = checked.get("workspace", Path.cwd())
        if not self.workspace.is_dir():
            raise Refused(f"The workspace {self.workspace} is not a folder. Check --workspace.")
        self._left: dict[str, float] = {key: checked[key] for key in ("max_cost", "max_tokens") if key in checked}
        self._runs: dict[Path, _Run] = {}
        self._turn = asyncio.Lock()
        self._closed = False

    async def call(self, arguments: Mapping[str, Any], progress: ReportProgress) -> tuple[Summary, str]:
        """The summary, and what a dry run would send."""
        run = self._run_of(await asyncio.to_thread(delegated_job, arguments, self._flags))
        run.callers += 1
        run.wanted.set()
        run.observer.holds_new_rows = False
        if run.expiry:
            run.expiry.cancel()
        try:
            await _follow(run, progress)
        finally:
            run.callers -= 1
            if not run.callers:
                run.wanted.clear()
                run.observer.holds_new_rows = True
                run.expiry = asyncio.get_running_loop().call_later(self._linger, self._drop, run)
        self._drop(run)
        if run.task.cancelled():
            raise Refused("The server is stopping. Finished rows are kept: call again to continue the job.")
        return run.task.result(), run.observer.previewed

    async def close(self) -> None:
        """Returns when every table is written."""
        self._closed = True
        for run in list(self._runs.values()):
            self._drop(run)
        async with self._turn:
            pass

    def _run_of(self, job: Job) -> _Run:
        if self._closed:
            raise Refused("The server is stopping. Call again once it has been restarted.")
        run = self._runs.get(job.output)
        if run and run.is_same(job):
            return run
        if run and not run.is_ending:
            ends = "wait for it to end" if run.callers else f"wait {self._linger:g} s for it to stop"
            raise Refused(
                f"A job with other arguments is writing {job.output}. Call with the same arguments to join it, "
                f"choose another output_csv_path, or {ends}."
            )
        self._runs[job.output] = _Run(job, self._work)
        return self._runs[job.output]

    def _drop(self, run: _Run) -> None:
        if self._runs.get(run.job.output) is run:
            del self._runs[run.job.output]
        if not run.is_ending:
            run.task.cancel()

    async def _work(self, run: _Run) -> Summary:
        async with self._turn:
            await run.wanted.wait()
            try:
                return await run_aside(self._within_budget(run.job), run.observer)
            finally:
                self._charge(run.observer.counts)

    def _within_budget(self, job: Job) -> Job:
        for key, left in self._left.items():
            if left <= 0:
                raise Refused(f"This server has used up its {as_flag(key)}. The user can restart it to go on.")
        limits = {key: min(left, getattr(job.options, key)) for key, left in self._left.items()}
        return replace(job, options=job.options.model_copy(update=limits))

    def _charge(self, counts: Progress | None) -> None:
        if counts is None:
            return
        spent = counts.spent
        tokens = None if spent.input_tokens is None else spent.input_tokens + (spent.output_tokens or 0)
        for key, used in (("max_cost", spent.cost_usd), ("max_tokens", tokens)):
            if key in self._left:
                self._left[key] = 0 if used is None else self._left[key] - used


async def _follow(run: _Run, progress: ReportProgress) -> None:
    sent, last, quiet = -1.0, None, 0
    while not run.task.done():
        await asyncio.wait([run.task], timeout=_TICK)
        quiet += 1
        if (state := run.observer.state()) != last or quiet >= _HEARTBEAT_TICKS:
            done, total, text = last = state
            sent, quiet = max(done, sent + 1e-6), 0  # The protocol wants it to rise every time.
            await progress(sent, total, text)


def _waiting(question: Question) -> str:
    return f"{question.item_id} waits for `spawn-agents approve` or `deny` to {one_line(question.request.what)}."
