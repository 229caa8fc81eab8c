"""An agent's place among others: its parent, and the children that it starts."""

import asyncio
import re
from copy import copy
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from batch.core.errors import ErrorKind, Refused, RowFailed, ToolError
from batch.core.messages import Note, Reply, UserMessage
from batch.core.rows import Completed, Failed
from batch.core.slot import Slot
from batch.job.job import Role
from batch.worker.contract import USER, Inbox

if TYPE_CHECKING:
    from batch.worker.agent.loop import Agent, AgentWorker

PARENT = "parent"


@dataclass
class Child:
    name: str
    agent: "Agent"
    work: asyncio.Task[None] | None = None
    closed: bool = False

    @property
    def is_working(self) -> bool:
        return self.work is not None and not self.work.done()


class Subagents:
    def __init__(self, agent: "Agent", worker: "AgentWorker") -> None:
        self.children: dict[str, Child] = {}
        self._agent, self._worker = agent, worker
        self._parent: Subagents | None = None
        self._name = ""

    def working(self) -> list[str]:
        return [name for name, child in self.children.items() if child.is_working]

    async def spawn(self, message: str, role_name: str, asked_name: str | None, turns: int | None) -> str:
        """`turns` is how much of this conversation the child sees, and None is all of it. Gives the child's name."""
        parent, ctx = self._agent, self._agent.ctx
        try:
            task = replace(parent.config.child_task(role_name), attachments=parent.tool_ctx.task.attachments)
            name, slot = self._free_name(asked_name, task.role), Slot(ctx.slot.slots, ctx.slot.rank, ctx.slot.deadline)
            own = replace(ctx, transcript=ctx.transcript.child(name), slot=slot, inbox=Inbox(), checker=None)
            agent = await self._worker.agent(task, own, parent.turns)
        except Refused as error:
            raise ToolError(str(error)) from None
        if family := agent.tool_ctx.subagents:
            family._parent, family._name = self, name
        agent.add(Note(f"Started as {task.role.name}, {task.role.options.sandbox_mode}."))
        # The parent's last reply is left out: its calls have no results yet.
        so_far = parent.history[: max(at for at, turn in enumerate(parent.history) if isinstance(turn, Reply))]
        for turn in so_far if turns is None else ():
            agent.add(copy(turn))
        if turns:
            spoken = [turn for turn in so_far if isinstance(turn, UserMessage | Reply) and turn.text]
            spoken = spoken[[at for at, turn in enumerate(spoken) if isinstance(turn, UserMessage)][-turns:][0] :]
            lines = [f"{'Told' if isinstance(turn, UserMessage) else 'Said'}: {turn.text}" for turn in spoken]
            message = "\n\n".join(["Your parent's latest turns:", *lines, f"Your task:\n{message}"])
        agent.add(UserMessage(message))
        self.children[name] = child = Child(name, agent)
        child.work = asyncio.create_task(self._work(child))
        return name

    def send(self, name: str, message: str, *, interrupt: bool) -> None:
        if name == PARENT and self._parent:
            return self._parent._agent.ctx.inbox.post(self._name, message)
        if (child := self._child(name)).closed:
            raise ToolError(f"{name} is closed. Spawn another agent.")
        child.agent.ctx.inbox.post(PARENT, message, interrupt=interrupt)
        if not child.is_working:
            child.work = asyncio.create_task(self._work(child))
        return None

    async def close(self, name: str) -> None:
        (child := self._child(name)).closed = True
        await _cancel([child])

    async def dismiss(self) -> None:
        await _cancel(list(self.children.values()))

    async def _work(self, child: Child) -> None:
        try:
            await child.agent.ctx.slot.take()
            outcome = await child.agent.run()
        except RowFailed as failure:
            if failure.kind is ErrorKind.APPROVAL_REQUIRED:
                return self._abort(failure)
            outcome = Failed(failure.kind, failure.message)
        except Exception as error:  # The job is stopping, or this is a bug: either way it is the row's.
            return self._abort(error)
        finally:
            child.agent.ctx.slot.leave()
        said = outcome.result if isinstance(outcome, Completed) else f"I failed ({outcome.kind}): {outcome.message}"
        return self._agent.ctx.inbox.post(child.name, said)

    def _abort(self, error: Exception) -> None:
        return self._parent._abort(error) if self._parent else self._agent.ctx.inbox.abort(error)

    def _child(self, name: str) -> Child:
        if name not in self.children:
            raise ToolError(f"You have no agent {name!r}. Yours are: {', '.join(self.children) or 'none'}.")
        return self.children[name]

    def _free_name(self, asked: str | None, role: Role) -> str:
        taken = {PARENT, USER, *self.children}
        names = [re.sub(r"[^\w -]", "_", asked)[:40]] if asked else [*role.definition.nicknames, role.name]
        numbered = (f"{names[-1]}-{number}" for number in range(2, len(taken) + 3))
        return next(name for name in (*names, *numbered) if name not in taken)


async def _cancel(children: list[Child]) -> None:
    if cancelled := [child.work for child in children if child.work and child.work.cancel()]:
        await asyncio.wait(cancelled)
