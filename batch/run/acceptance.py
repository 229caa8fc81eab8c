"""What stands between a valid report and the end of the row: the job's check, and approval for mass deletion."""

from collections.abc import Sequence
from dataclasses import replace

from batch.core.changes import Change
from batch.core.errors import ErrorKind, RowFailed
from batch.core.events import ApprovalRequest
from batch.core.messages import Note
from batch.core.text import keep_ends, masked, one_line
from batch.job.command import row_variables
from batch.job.spec import TaskSpec
from batch.run.check_start import could_not_start
from batch.sandbox.policy import Command
from batch.worker.contract import RowContext
from batch.worker.tools.base import denial
from batch.worker.tools.commands import ending_of
from batch.workspace.base import Purpose
from batch.workspace.own_files import is_among

_CHECKS = 3
_MOST_DELETED = 20


class Acceptance:
    """For one attempt."""

    def __init__(self, spec: TaskSpec, cells: Sequence[str]) -> None:
        self._spec, self._cells = spec, cells
        self._failed_checks = 0
        self._told: set[str] = set()  # The edits that the worker knows are left out.
        self._accepted: str | None = None

    async def objection(self, ctx: RowContext, result: str) -> str | None:
        """What sends the worker back to work. If there is none, its edits so far are accepted with the result."""
        changes, refused = await ctx.workspace.changes()
        left_out = {change.name for change in changes if is_among(change.name, ctx.workspace.fixed)}
        changes = [change for change in changes if change.name not in left_out]
        news = ", ".join(sorted(left_out - self._told))
        notice = news and f"Your change to {news} is left out: the job runs the user's own version. "
        self._told |= left_out
        for check in self._spec.check_commands(self._cells):
            if ending := await self._failure(ctx, replace(check, stdin=result.encode(errors="replace")), changes):
                reason = f"The report was not accepted, because the job's check failed. {notice}"
                return f"{reason}Fix it and report again.\n{ending}"
        if notice:
            return f"{notice}Report again, with a result that holds without that change."
        deleted = [change.name for change in changes if change.after is None]
        if self._spec.applies and len(deleted) > _MOST_DELETED:
            request = ApprovalRequest(f"delete {len(deleted)} files: {', '.join(deleted[:20])}, ...", "")
            if not await ctx.approve(request):
                return denial(request)
        if refused:
            ctx.transcript.append(Note(f"Left out, as protected files or links to them: {', '.join(refused[:50])}"))
        self._accepted, ctx.workspace.accepted_changes = result, changes
        return None

    def require(self, result: str) -> None:
        """So that no worker can complete a row without its check, or lose its edits."""
        if result != self._accepted:
            raise RowFailed(ErrorKind.INTERNAL_ERROR, "a bug in spawn-agents: a result was not checked")

    async def _failure(self, ctx: RowContext, check: Command, changes: Sequence[Change]) -> str | None:
        """How the check ended, if it failed and the worker may try again."""
        ctx.transcript.step("check")
        ran = await ctx.workspace.run(check, Purpose.CHECK, row_variables(self._spec.columns, self._cells))
        ending = masked(ending_of(ran), ctx.secrets)
        ctx.transcript.append(Note(ending, "check"))
        if ran.exit_code == 0:
            return None
        said = one_line(keep_ends(ending, 900), 1000)
        if could_not_start(check, ran, changes, ctx.workspace.task):
            advice = "Correct --check, install what it lacks, or show it with --reveal."
            raise RowFailed(ErrorKind.CHECK_FAILED, f"check could not start: {said}. {advice}")
        self._failed_checks += 1
        if self._failed_checks >= _CHECKS:
            raise RowFailed(ErrorKind.CHECK_FAILED, f"check failed {_CHECKS} times: {said}")
        return ending
