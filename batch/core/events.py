"""How a run tells the outside what is happening."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from batch.journal.attempts import Attempt
    from batch.journal.journal import Journal
    from batch.journal.summary import Summary
    from batch.run.approvals import Question
    from batch.run.plan import Plan
    from batch.run.tally import Progress


class Observer:
    """Ignores everything. Its methods are called on the job's event loop, and must not block."""

    holds_new_rows = False  # Running rows go on. It may be set from any thread.

    def files(self) -> list[Path]:
        """What it writes, which workers must not see."""
        return []

    def say(self, text: str) -> None:
        pass

    def warn(self, text: str) -> None:
        """Something to be seen even when the user asked for quiet."""
        self.say(text)

    def planned(self, plan: "Plan", job_id: str, sandbox: str) -> None:
        pass

    def preview(self, text: str) -> None:
        """What a dry run would send."""

    def can_ask(self) -> bool:
        """Whether a person is there to answer."""
        return False

    def ask(self, question: "Question") -> None:
        """A row has begun to wait for an approval."""

    def row_reused(self, item_id: str) -> None:
        """It was set up or replayed, and its earlier result proved still good."""

    def row_started(self, attempt: "Attempt") -> None:
        pass

    def row_ended(self, attempt: "Attempt") -> None:
        """The attempt is in the journal."""

    def summarized(self, summary: "Summary", journal: "Journal") -> "Summary":
        """The last look at the journal before another run can have it."""
        return summary

    def progress(self, progress: "Progress") -> None:
        pass
