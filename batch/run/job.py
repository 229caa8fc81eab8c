"""One run of a job: plan it, work the rows, write the table."""

import resource
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial

from batch.core.errors import ExitCode, Refused
from batch.core.events import Observer, Progress
from batch.core.messages import Totals
from batch.core.stop import Stop, StopSignal
from batch.core.text import count, one_line
from batch.job.job import Job
from batch.journal.database import JournalError, journal_path
from batch.journal.journal import Journal, hold_journal, scratch_journal
from batch.journal.summary import Summary, summarize
from batch.llm.cost import Budget
from batch.llm.model import RetryPolicy
from batch.run.approvals import with_approval_policy
from batch.run.outputs import Reports, export, write_patches
from batch.run.plan import Parent, Plan, make_plan
from batch.run.preview import preview
from batch.run.row import RowRunner
from batch.run.scheduler import Scheduler
from batch.run.summarizer import Summarizer, write_summary
from batch.run.workspaces import Workspaces
from batch.worker.factory import WorkerFactory
from batch.workspace.checkout import Repository


@dataclass(frozen=True)
class Caller:
    """What whoever starts a run hands it, beside the job."""

    observer: Observer
    stop_signal: StopSignal
    reports: Reports
    wants_table: bool = False  # In the summary, as this run left it.
    parent: Parent | None = None
    retry_policy: RetryPolicy = RetryPolicy()  # noqa: RUF009  It is frozen.


async def run_job(job: Job, caller: Caller) -> Summary:
    """Reading the input and writing the table block, so give it an event loop of its own."""
    observer, stop_signal = caller.observer, caller.stop_signal
    job = with_approval_policy(job, observer)
    if job.options.dry_run:
        return await _dry_run(job, caller)
    _allow_many_files()
    async with AsyncExitStack() as stack:
        try:
            journal = stack.enter_context(hold_journal(job.output))
            with journal.transaction():
                journal.migrate()
                plan = make_plan(journal, job, observer.files(), caller.reports, caller.parent)
                await (workspaces := Workspaces(plan, stack)).start(observer.warn)
                observer.planned(plan.overview(journal, workspaces.sandbox if plan.to_run else "not needed"))
                budget = Budget(job.options.max_cost, job.options.max_tokens)
                progress = Progress(plan.to_run, budget.spent)
                worker = WorkerFactory(job, stack, budget, progress, observer.say, caller.retry_policy).worker()
                for spec in plan.specs.values() if plan.to_run else ():
                    await plan.start(spec, worker, journal)
                run, recorder = journal.runs.begin(budget.spent)
                plan.recovery.finish()
        except JournalError as error:
            raise Refused(f"Cannot write the journal {journal_path(job.output)}: {error}. Check its disk.") from None
        for note in plan.recovery.notes:
            observer.say(note)
        runner = RowRunner(journal, plan, recorder, workspaces, worker, budget, observer, stop_signal)
        finale = Summarizer(journal, plan, worker, budget, observer).run if job.options.summarize else None
        await Scheduler(journal, plan, recorder, runner, progress, budget, observer, stop_signal).run(finale)
        summary = _finish(journal, plan, run, progress, caller)
        return summary.with_table_of(journal) if caller.wants_table else summary


async def _dry_run(job: Job, caller: Caller) -> Summary:
    if job.options.checkout:
        await Repository.around(str(job.workspace), job.options.fetch)
    with scratch_journal(job.output) as journal:
        with journal.transaction():
            plan = make_plan(journal, job, caller.observer.files(), caller.reports)
        caller.observer.planned(plan.overview(journal, "not tried in a dry run"))
        caller.observer.preview(preview(journal, plan))
        summary = summarize(journal, Stop("dry run", ExitCode.OK, cancelled=True), plan.reused, Totals())
        return summary.with_table_of(journal) if caller.wants_table else summary


def _finish(journal: Journal, plan: Plan, run: int, progress: Progress, caller: Caller) -> Summary:
    # Not by `progress`: a row that was cut off while its result was being committed is done all the same.
    stop = caller.stop_signal.stop
    if stop and stop.exit_code == ExitCode.STOPPED_EARLY and not _has_unfinished_rows(journal):
        unsummarized = plan.job.options.summarize and not journal.get("summary_is_current")
        stop = replace(stop, reason=f"no summary was written: {stop.reason}") if unsummarized else None
    _record_end(journal, run, progress.spent, stop, None)  # First, since the reports tell of it.
    if problems := _write_outputs(journal, plan.job, caller.reports):
        reason = "; ".join([stop.reason, *problems] if stop else problems)
        stop = Stop(reason, stop.exit_code) if stop else Stop(reason)
    gated = _gate(journal, caller.observer)
    summary = summarize(journal, stop, plan.reused + progress.reused, progress.spent, gated=gated)
    _record_end(journal, run, progress.spent, stop, summary.exit_code, ends_fresh=not stop and plan.job.options.fresh)
    return summary


def _has_unfinished_rows(journal: Journal) -> bool:
    return bool(journal.rows.counts(selected=True).keys() - {"completed", "failed"})


def _record_end(
    journal: Journal, run: int, spent: Totals, stop: Stop | None, code: int | None, *, ends_fresh: bool = False
) -> None:
    with suppress(JournalError), journal.transaction():  # On a full disk the run just looks as if it was killed.
        if ends_fresh:
            journal.set("fresh_from", None)
        journal.runs.end(run, spent, stop.reason if stop else None, code)


def _write_outputs(journal: Journal, job: Job, reports: Reports) -> list[str]:
    """Gives what went wrong. One file that cannot be written does not keep the others from being."""
    writers = [(path.name, partial(export, journal, path, reports)) for path in job.outputs]
    writers.append(("a patch", partial(write_patches, journal)))
    if journal.get("summary_is_current"):
        writers.append(("the summary", partial(write_summary, journal)))
    problems = []
    for name, write in writers:
        try:
            write(force=job.options.force)
        except (Refused, OSError, JournalError) as error:
            problems.append(f"{name} was not written, and the results are safe in the journal: {error}")
    return problems


def _gate(journal: Journal, observer: Observer) -> bool:
    try:
        matched = list(journal.results.gated())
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
