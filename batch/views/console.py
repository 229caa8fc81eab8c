"""A run as the command line shows it: header, progress line, events and closing summary."""

import json
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from batch.core.errors import Refused
from batch.core.events import Observer, Overview, Progress, Question
from batch.core.messages import Totals
from batch.core.rows import Completed, Outcome
from batch.core.text import dollars, printable
from batch.journal.journal import open_journal
from batch.journal.summary import Summary
from batch.views import events, terminal, words
from batch.views.prompt import Prompt

if TYPE_CHECKING:
    from tqdm import tqdm

_PLAIN_EVERY = 15


class Console(Observer):
    def __init__(self, *, quiet: bool, events_path: Path | None, stdout_taken: bool) -> None:
        self._quiet, self._events_path, self._stdout_taken = quiet, events_path, stdout_taken
        self._events: TextIO | None = None
        self._bar: tqdm[Any] | None = None
        self._began = self._last_line = time.monotonic()
        self._dry = self._fresh = False
        self._prompt = Prompt()

    def files(self) -> list[Path]:
        return [self._events_path.resolve()] if self._events_path and self._events_path.name != "-" else []

    def say(self, text: str) -> None:
        self._send(events.Notice, text=text)
        self._print(text)

    def warn(self, text: str) -> None:
        self._send(events.Notice, text=text)
        self.close_bar()
        terminal.tell(text)

    def can_ask(self) -> bool:
        return self._prompt.is_possible

    def ask(self, question: Question) -> None:
        request = question.request
        self._send(events.ApprovalRequested, item_id=question.item_id, action=request.what, reason=request.reason)
        self.close_bar()
        self._prompt.ask(question)

    def row_reused(self, item_id: str) -> None:
        self._send(events.RowReused, item_id=item_id)

    def planned(self, overview: Overview) -> None:
        self._dry, self._fresh = overview.dry_run, overview.fresh
        if self._events_path and not self._dry:
            self._events = _open_events(self._events_path, overview) if self.files() else sys.stdout
            self.follows_rows = True
        self._print(words.header(overview))
        counts = {"total_items": overview.total, "selected_items": overview.selected, "reused_items": overview.reused}
        self._send(events.JobStarted, job_id=overview.job_id, **counts)

    def preview(self, text: str) -> None:
        (terminal.tell if self._stdout_taken else terminal.show)(text)

    def row_started(self, item_id: str, attempt: int) -> None:
        self._send(events.RowStarted, item_id=item_id, attempt=attempt)

    def row_ended(self, item_id: str, attempt: int, outcome: Outcome, totals: Totals) -> None:
        ending = (
            {"status": "completed", "result": json.loads(outcome.result), "error_kind": None, "last_error": None}
            if isinstance(outcome, Completed)
            else {"status": "failed", "result": None, "error_kind": outcome.kind, "last_error": outcome.message}
        )
        self._send(events.RowFinished, item_id=item_id, attempt=attempt, cost_usd=totals.cost_usd, **ending)

    def progress(self, progress: Progress) -> None:
        if self._quiet or not progress.to_run or self._prompt.is_open:
            return
        done = progress.to_run - progress.unfinished
        counts = f"{progress.completed:,} completed, {progress.failed:,} failed, {progress.running:,} running"
        counts += f", {progress.reused:,} reused" if progress.reused else ""
        counts += f", {dollars(progress.spent.cost_usd)}"
        if sys.stderr.isatty():
            with suppress(OSError):
                self._draw(progress.to_run, done, counts)
        elif (now := time.monotonic()) - self._last_line > _PLAIN_EVERY:
            self._last_line = now
            eta = f", about {words.clock((now - self._began) / done * progress.unfinished)} left" if done else ""
            terminal.tell(f"{done:,}/{progress.to_run:,}: {counts}{eta}")

    def finished(self, summary: Summary) -> None:
        self.close_bar()
        self._send(events.JobFinished, summary=summary)
        if self._dry or (self._quiet and not summary.exit_code):
            return
        with open_journal(Path(summary.output_csv_path)) as journal:
            causes, summarized = (
                journal.runs.failures() if summary.failed_items else [],
                journal.get("summary_is_current"),
            )
        terminal.tell(
            words.closing(summary, causes, time.monotonic() - self._began, summarized=summarized, fresh=self._fresh)
        )

    def close_bar(self) -> None:
        if self._bar is not None:
            with suppress(OSError):
                self._bar.close()
            self._bar = None

    def _draw(self, total: int, done: int, counts: str) -> None:
        from tqdm import tqdm

        if self._bar is None:
            layout = "{n}/{total} {desc}, ETA {remaining} |{bar:20}|"
            self._bar = tqdm(total=total, bar_format=layout, dynamic_ncols=True, leave=False, smoothing=0)
        self._bar.n = done
        self._bar.set_description_str(counts)

    def _print(self, text: str) -> None:
        if self._quiet:
            return
        if self._bar is None:
            terminal.tell(text)
        else:
            with suppress(OSError):
                self._bar.write(printable(text), file=sys.stderr)

    def _send(self, event: type[events.Event], **fields: Any) -> None:
        if self._events:
            terminal.write(self._events, terminal.as_json(event(at=time.time(), **fields).model_dump()))


class AskConsole(Console):
    """For a job whose one row is a parent agent: its steps say more than a count would."""

    _shown = ""

    def planned(self, overview: Overview) -> None:
        self._print(words.header(overview, table=False))

    def progress(self, progress: Progress) -> None:
        step = "".join(progress.steps())
        if step and step != self._shown and not step.endswith("thinking") and not self._prompt.is_open:
            self._print(f"  {step}")
            self._shown = step

    def finished(self, summary: Summary) -> None:
        self._print(f"Took {words.clock(time.monotonic() - self._began)}; {dollars(summary.cost_usd)}.")
        for problem in [each.last_error for each in summary.failed_item_errors or ()] or [summary.job_error or ""]:
            if problem:
                terminal.tell(f"No answer: {problem}")


def _open_events(path: Path, overview: Overview) -> TextIO:
    """Appends, and only to a file of events."""
    try:
        if path.resolve() in overview.outputs or (path.is_file() and not _holds_events(path)):
            raise Refused(f"{path} holds something other than events. Give --events another file.")
        path.parent.mkdir(parents=True, exist_ok=True)
        return path.open("a", encoding="utf-8")
    except OSError as error:
        raise Refused(f"Cannot write events to {path}: {error.strerror}. Give --events another file.") from None


def _holds_events(path: Path) -> bool:
    with path.open("rb") as file:
        return b'{"type": "job_started"'.startswith(file.read(22))
