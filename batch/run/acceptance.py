"""What stands between a valid report and the end of the row: approval for mass deletion, and the job's check."""

from collections.abc import Sequence
from dataclasses import replace

from batch.core.changes import Change
from batch.core.errors import ErrorKind, RowFailed, ToolError
from batch.core.text import keep_ends, one_line
from batch.job.own_scripts import is_among
from batch.llm.endpoint import masked
from batch.run.check_start import could_not_start
from batch.sandbox.policy import Command
from batch.worker.agent.loop import Agent
from batch.worker.tools.base import ApprovalRequest, Finished
from batch.worker.tools.commands import ending_of
from batch.workspace.base import Purpose

_CHECKS = 3
_MOST_DELETED = 20


async def accept(agent: Agent, finished: Finished, *, applies: bool, told: set[str]) -> None:
    """Raises ToolError to send the worker back to work. `told` gathers the edits that it knows are left out."""
    changes, refused = await agent.desk.workspace.changes()
    left_out = {change.name for change in changes if is_among(change.name, agent.desk.fixed)}
    changes = [change for change in changes if change.name not in left_out]
    news = ", ".join(sorted(left_out - told))
    notice = news and f"Your change to {news} is left out: the job runs the user's own version. "
    told |= left_out
    for check in agent.desk.checks:
        if ending := await _failure(agent, replace(check, stdin=finished.text.encode()), changes):
            reason = f"The report was not accepted, because the job's check failed. {notice}"
            raise ToolError(f"{reason}Fix it and report again.\n{ending}")
    if notice:
        raise ToolError(f"{notice}Report again, with a result that holds without that change.")
    deleted = [change.name for change in changes if change.after is None]
    if applies and len(deleted) > _MOST_DELETED:
        await agent.desk.approve(
            agent, ApprovalRequest(f"delete {len(deleted)} files: {', '.join(deleted[:20])}, ...", "")
        )
    if refused:
        agent.record("note", text=f"Left out, as protected files or links to them: {', '.join(refused[:50])}")
    agent.desk.changes = changes


async def _failure(agent: Agent, check: Command, changes: Sequence[Change]) -> str | None:
    """How the check ended, if it failed and the worker may try again."""
    desk = agent.desk
    desk.transcript.step("check")
    ran = await desk.workspace.run(check, Purpose.CHECK, desk.variables)
    ending = masked(ending_of(ran), desk.secrets)
    agent.record("check", text=ending)
    if ran.exit_code == 0:
        return None
    said = one_line(keep_ends(ending, 900), 1000)
    if could_not_start(check, ran, changes, desk.task):
        advice = "Correct --check, install what it lacks, or show it with --reveal."
        raise RowFailed(ErrorKind.CHECK_FAILED, f"check could not start: {said}. {advice}")
    desk.failed_checks += 1
    if desk.failed_checks >= _CHECKS:
        raise RowFailed(ErrorKind.CHECK_FAILED, f"check failed {_CHECKS} times: {said}")
    return ending
