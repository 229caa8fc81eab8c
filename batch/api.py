"""Starts jobs: the Python interface, and what the other ways in use."""

import asyncio
import logging
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import uvloop
from pydantic import BaseModel

from batch.core.errors import ExitCode
from batch.core.events import Observer
from batch.core.stop import Stop, StopSignal
from batch.job.job import Job, resolve
from batch.journal.summary import Summary
from batch.run.job import Caller, run_job
from batch.run.plan import Parent
from batch.views.reports import REPORTS


class _Logged(Observer):
    def say(self, text: str) -> None:
        logging.getLogger("batch").info("%s", text)

    def preview(self, text: str) -> None:
        print(text, file=sys.stderr)


def spawn_agents_on_csv(csv_path: Any = None, **options: Any) -> Summary:
    """Run a job, or continue it. The keyword arguments are the keys of a job file.

    Raises `Refused` if the job cannot start. Failed rows and early stops are in the summary, not exceptions.
    On KeyboardInterrupt it writes the table first.
    """
    stop_signal = StopSignal()
    running = _start(_job(csv_path, options), Caller(_Logged(), stop_signal, REPORTS, wants_table=True))
    try:
        return running.result()
    except KeyboardInterrupt:
        stop_signal.request(Stop("interrupted", ExitCode.SIGINT, grace=0, cancelled=True))
        running.exception()
        raise


async def aspawn_agents_on_csv(csv_path: Any = None, **options: Any) -> Summary:
    """Like `spawn_agents_on_csv`. If it is cancelled, it stops the job and writes the table first."""
    return await run_aside(_job(csv_path, options), _Logged(), wants_table=True)


async def run_here(job: Job, observer: Observer, stop_signal: StopSignal, parent: Parent | None = None) -> Summary:
    """On the caller's event loop, which it blocks at times."""
    return await run_job(job, Caller(observer, stop_signal, REPORTS, parent=parent))


async def run_aside(job: Job, observer: Observer, *, wants_table: bool = False) -> Summary:
    stop_signal = StopSignal()
    running = asyncio.wrap_future(_start(job, Caller(observer, stop_signal, REPORTS, wants_table)))
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        stop_signal.request(Stop("cancelled by the caller", grace=0, cancelled=True))
        await asyncio.wait([running])
        raise


def _job(csv_path: Any, options: dict[str, Any]) -> Job:
    schema = options.get("output_schema")
    if isinstance(schema, type) and issubclass(schema, BaseModel):
        options["output_schema"] = schema.model_json_schema()
    return resolve({"csv_path": csv_path, **options}, "spawn_agents_on_csv()")


def _start(job: Job, caller: Caller) -> Future[Summary]:
    """On a thread and a loop of its own, so it neither blocks the caller's loop nor minds that there is one."""
    pool = ThreadPoolExecutor(1, "spawn-agents")
    running = pool.submit(lambda: uvloop.run(run_job(job, caller)))
    pool.shutdown(wait=False)
    return running
