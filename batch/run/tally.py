"""A run's counts so far, and the failures that should stop it."""

import math
from dataclasses import dataclass

from batch.core.errors import ErrorKind
from batch.core.messages import Totals
from batch.core.stop import Stop
from batch.core.text import count, one_line
from batch.journal.status import cause_of
from batch.worker.work import Outcome

_ALIKE = 10
_ADVICE = {
    ErrorKind.NO_REPORT: "use a model and a server that can call tools",
    ErrorKind.INVALID_RESULT: "simplify the schema, or use a stronger model",
    ErrorKind.API_ERROR: "change the setting that the server names",
    ErrorKind.WORKER_FAILED: "check the instruction, the workspace and --tools",
}


@dataclass
class Progress:
    to_run: int
    spent: Totals
    max_failures: int | None
    watch_start: bool  # Off when rows have completed before: what is left may be just the rows that always fail.
    started: int = 0
    running: int = 0
    completed: int = 0
    failed: int = 0
    reused: int = 0  # Found to be good only once they were set up.
    _first_cause: str = ""

    @property
    def unstarted(self) -> int:
        return self.to_run - self.started

    @property
    def unfinished(self) -> int:
        return self.to_run - self.completed - self.failed - self.reused

    def add(self, outcome: Outcome) -> Stop | None:
        if outcome.error_kind is None:
            self.completed += 1
            self.watch_start = False
            return Stop("cancelled by worker request", cancelled=True) if outcome.stop else None
        self.failed += 1
        if self.failed == self.max_failures:
            return Stop(f"{count(self.failed, 'row')} failed, which is the limit set by --max-failures")
        cause = cause_of(outcome.error_kind, outcome.error)
        self._first_cause = self._first_cause or cause
        self.watch_start &= cause == self._first_cause
        # A refusal comes sooner than a result, so a few bad rows among many running ones would be the first to end.
        if self.watch_start and self.failed >= max(_ALIKE, self.running) and not self.max_failures:
            advice = _ADVICE.get(outcome.error_kind, "mend that")
            return Stop(
                f"the first {self.failed} rows all failed the same way ({one_line(outcome.error, 300)}); "
                f"{advice}, or go on regardless with --max-failures 100%"
            )
        return None


def failure_limit(given: int | str | None, selected: int) -> int | None:
    if given is None:
        return None
    text = str(given)
    return max(1, math.ceil(float(text[:-1]) * selected / 100)) if text.endswith("%") else int(text)
