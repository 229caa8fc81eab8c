"""One run of a job: plan it, work the rows, write the table."""

import resource
import sqlite3
import time
from contextlib import AsyncExitStack, suppress
from dataclasses import astuple, replace
from functools import partial

from batch.core.errors import ExitCode, Refused
from batch.core.events import Observer
from batch.core.messages import Totals
from batch.core.stop import Stop, StopSignal
from batch.core.text import count, one_line
from batch.job.job import Job
from batch.job.spec import TaskSpec
from batch.journal.attempts import Recorder
from batch.journal.gate import gated_rows
from batch.journal.journal import Journal, hold_journal, journal_path, scratch_journal
from batch.journal.summary import Summary, summarize
from batch.llm.cost import Budget
from batch.llm.model import RetryPolicy
from batch.run.approvals import with_approval_policy
from batch.run.outputs import export, write_patches
from batch.run.plan import Plan, make_plan
from batch.run.preview import preview
from batch.run.row import RowRunner
from batch.run.scheduler import Scheduler
from batch.run.summarizer import Summarizer, write_summary
from batch.run.tally import Progress, failure_limit
from batch.run.workers import Crew
from batch.workspace.checkout import Repository


async def run_job(
    job: Job,
    observer: Observer,
    stop_signal: StopSignal,
    retry_policy: RetryPolicy | None = None,
    briefing: type[TaskSpec] = TaskSpec,
) -> Summary:
    """Reading the input and writing the table block, so give it an event loop of its own."""
    job = with_approval_policy(job, observer)
    if job.options.dry_run:
        return await _dry_run(job, observer)
    _allow_many_files()
    async with AsyncExitStack() as stack:
        try:
            journal = stack.enter_context(hold_journal(job.output))
            with journal.transaction():
                journal.migrate()
                plan = make_plan(journal, job, observer.files(), briefing)
                budget = Budget(job.options.max_cost, job.options.max_tokens)
                limit = failure_limit(job.options.max_failures, plan.selected)
                is_new = not (plan.reused or plan.reuse.recheck or plan.reuse.held)
                progress = Progress(plan.to_run, budget.spent, limit, watch_start=is_new)
                crew = Crew(stack, budget, progress, observer, retry_policy or RetryPolicy())
                pool = await crew.open_pool(plan)
                observer.planned(plan, journal.get("job_id"), crew.sandbox(pool) if plan.to_run else "not needed")
                await crew.equip(plan)
                run = _begin_run(journal)
                plan.recovery.finish()
        except sqlite3.Error as error:
            raise Refused(f"Cannot write the journal {journal_path(job.output)}: {error}. Check its disk.") from None
        for note in plan.recovery.notes:
            observer.say(note)
        recorder = Recorder(journal, run, budget.spent, plan.wordings)
        runner = RowRunner(journal, plan, crew, pool, recorder, observer, stop_signal)
        await Scheduler(journal, runner, progress, budget, stop_signal).run(
            Summarizer(journal, plan, crew, pool, observer).run if job.options.summarize else None
        )
        return observer.summarized(_finish(journal, plan, run, progress, stop_signal.stop, observer), journal)


def _begin_run(journal: Journal) -> int:
    journal.db.execute("UPDATE attempts SET status = 'cut off', step = '' WHERE status = 'running'")
    journal.db.execute("DELETE FROM approvals")
    journal.db.execute("DELETE FROM commands")
    return int(journal.value("INSERT INTO runs (started_at) VALUES (?) RETURNING id", time.time()))


async def _dry_run(job: Job, observer: Observer) -> Summary:
    if job.options.checkout:
        await Repository.around(str(job.workspace), job.options.fetch)
    with scratch_journal(job.output) as journal:
        with journal.transaction():
            plan = make_plan(journal, job, observer.files())
        observer.planned(plan, journal.get("job_id"), "not tried in a dry run")
        observer.preview(preview(journal, plan))
        summary = summarize(journal, Stop("dry run", ExitCode.OK, cancelled=True), plan.reused, Totals())
        return observer.summarized(summary, journal)


def _finish(
    journal: Journal, plan: Plan, run: int, progress: Progress, stop: Stop | None, observer: Observer
) -> Summary:
    # Not the tally: a row that was cut off while its result was being committed is done all the same.
    finished = not journal.value("SELECT 1 FROM rows WHERE selected AND status NOT IN ('completed', 'failed')")
    if finished and stop and stop.exit_code == ExitCode.STOPPED_EARLY:
        unsummarized = plan.job.options.summarize and not journal.get("summary_is_current")
        stop = replace(stop, reason=f"no summary was written: {stop.reason}") if unsummarized else None
    _record_end(journal, run, progress.spent, stop, None)  # First, since the reports tell of it.
    if problems := _write_outputs(journal, plan.job):
        reason = "; ".join([stop.reason, *problems] if stop else problems)
        stop = Stop(reason, stop.exit_code) if stop else Stop(reason)
    summary = summarize(journal, stop, plan.reused + progress.reused, progress.spent, gated=_gate(journal, observer))
    _record_end(journal, run, progress.spent, stop, summary.exit_code, ends_fresh=not stop and plan.job.options.fresh)
    return summary


def _record_end(
    journal: Journal, run: int, spent: Totals, stop: Stop | None, code: int | None, *, ends_fresh: bool = False
) -> None:
    with suppress(sqlite3.Error), journal.transaction():  # On a full disk the run just looks as if it was killed.
        if ends_fresh:
            journal.set("fresh_from", None)
        journal.db.execute(
            """UPDATE runs SET (ended_at, exit_code, job_error, input_tokens, output_tokens, cost_usd) =
               (?, ?, ?, ?, ?, ?) WHERE id = ?""",
            (None if code is None else time.time(), code, stop and stop.reason, *astuple(spent)[:3], run),
        )


def _write_outputs(journal: Journal, job: Job) -> list[str]:
    """Gives what went wrong. One file that cannot be written does not keep the others from being."""
    writers = [(path.name, partial(export, journal, path)) for path in job.outputs]
    writers.append(("a patch", partial(write_patches, journal)))
    if journal.get("summary_is_current"):
        writers.append(("the summary", partial(write_summary, journal)))
    problems = []
    for name, write in writers:
        try:
            write(force=job.options.force)
        except (Refused, OSError, sqlite3.Error) as error:
            problems.append(f"{name} was not written, and the results are safe in the journal: {error}")
    return problems


def _gate(journal: Journal, observer: Observer) -> bool:
    try:
        matched = list(gated_rows(journal))
    except Refused as error:
        observer.warn(str(error))
        return True
    if matched:
        ids = ", ".join(one_line(item_id, 40) for item_id in matched[:10]) + (", ..." if matched[10:] else "")
        observer.warn(f"{count(len(matched), 'row')} met --fail-if ({journal.get('fail_if')}): {ids}")
    return bool(matched)


def _allow_many_files() -> None:
    """Each running row holds a connection, and the usual limit is 256 or 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (65_536, 10_240):  # The second is the most that macOS gives.
        with suppress(ValueError, OSError):
            limit = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
            return resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, limit), hard))
    return None
