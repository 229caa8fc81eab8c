"""What a run tells the outside while it works."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from batch.core.messages import Totals
from batch.core.rows import Outcome

ApprovalAnswer = Literal["yes", "always", "no"]


@dataclass(frozen=True)
class ApprovalRequest:
    """Something that needs a person's approval."""

    what: str
    reason: str
    kind: str = ""  # What "always" covers. Empty: only this.
    in_advance: str = ""  # How the user could have approved it before the run.

    @property
    def always_covers(self) -> str:
        return self.kind or self.what


@dataclass(frozen=True)
class Question:
    output: Path
    item_id: str
    request: ApprovalRequest
    answer: asyncio.Future[ApprovalAnswer]  # Cancelled when it no longer needs one.


@dataclass(frozen=True)
class RoleOverview:
    name: str
    model: str
    server: str
    wire: str
    tools: str
    sandbox_mode: str
    sandbox: str | None  # The backend, if its commands need one.
    network: bool
    keeps_patches: bool


@dataclass(frozen=True)
class Overview:
    """What a run is about to do."""

    job_id: str
    workspace: Path
    outputs: Sequence[Path]  # The table first.
    width: int
    roles: Sequence[RoleOverview]
    input_notes: Sequence[str]
    notices: Sequence[str]
    total: int
    selected: int
    reused: int
    recheck: int
    recheck_by_setup: bool  # Or else by a replay.
    reasons: Counter[str]  # The other selected rows, by why they run.
    changed_since: int  # Rows kept for their edits, whose files have been changed since.
    dry_run: bool
    fresh: bool


@dataclass
class Progress:
    to_run: int
    spent: Totals
    steps: Callable[[], list[str]] = list  # What each running row is doing.
    started: int = 0
    running: int = 0
    completed: int = 0
    failed: int = 0
    reused: int = 0  # Found to be good only once they were rechecked.

    @property
    def unstarted(self) -> int:
        return self.to_run - self.started

    @property
    def unfinished(self) -> int:
        return self.to_run - self.completed - self.failed - self.reused


class Observer:
    """Ignores everything. Its methods are called on the job's event loop, and must not block."""

    holds_new_rows = False  # Running rows go on. It may be set from any thread.
    follows_rows = False  # Whether it is told of each row.

    def files(self) -> list[Path]:
        """What it writes, which workers must not see."""
        return []

    def say(self, text: str) -> None:
        pass

    def warn(self, text: str) -> None:
        """Something to be seen even when the user asked for quiet."""
        self.say(text)

    def planned(self, overview: Overview) -> None:
        pass

    def preview(self, text: str) -> None:
        """What a dry run would send."""

    def can_ask(self) -> bool:
        """Whether a person is there to answer."""
        return False

    def ask(self, question: Question) -> None:
        """A row has begun to wait for an approval."""

    def row_started(self, item_id: str, attempt: int) -> None:
        pass

    def row_reused(self, item_id: str) -> None:
        """It was set up or replayed, and its earlier result proved still good."""

    def row_ended(self, item_id: str, attempt: int, outcome: Outcome, totals: Totals) -> None:
        """The attempt is in the journal."""

    def progress(self, progress: Progress) -> None:
        pass
