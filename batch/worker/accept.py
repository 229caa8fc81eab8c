"""What stands between a valid report and the end of the row: approval for mass deletion, and the job's check."""

from dataclasses import replace

from batch.errors import ErrorKind, RowFailed, ToolError
from batch.llm.endpoint import masked
from batch.sandbox.policy import Command
from batch.sandbox.workspace import Purpose
from batch.text import keep_ends, one_line
from batch.worker.agent import Agent
from batch.worker.commands import ending_of
from batch.worker.tool import Action, Finished

_CHECKS = 3
_MOST_DELETED = 20


async def accept(agent: Agent, finished: Finished, *, applies: bool) -> None:
    """Raises ToolError to send the worker back to work."""
    changes, refused = await agent.desk.workspace.changes()
    for check in agent.desk.checks:
        await _check(agent, replace(check, stdin=finished.text.encode()))
    deleted = [change.name for change in changes if change.after is None]
    if applies and len(deleted) > _MOST_DELETED:
        await agent.desk.approve(agent, Action(f"delete {len(deleted)} files: {', '.join(deleted[:20])}, ...", ""))
    if refused:
        agent.record("note", text=f"Left out, as protected files or links to them: {', '.join(refused[:50])}")
    agent.desk.changes = changes


async def _check(agent: Agent, check: Command) -> None:
    desk = agent.desk
    desk.transcript.step("check")
    ran = await desk.workspace.run(check, Purpose.CHECK, desk.variables)
    ending = masked(ending_of(ran), desk.secrets)
    agent.record("check", text=ending)
    if ran.exit_code == 0:
        return
    desk.failed_checks += 1
    if desk.failed_checks >= _CHECKS:
        said = one_line(keep_ends(ending, 900), 1000)
        raise RowFailed(ErrorKind.CHECK_FAILED, f"check failed {_CHECKS} times: {said}")
    raise ToolError(f"The report was not accepted, because the job's check failed. Fix it and report again.\n{ending}")
