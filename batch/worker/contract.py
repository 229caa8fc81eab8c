"""What a worker is: something that turns a task into an outcome, with what its row gives it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from batch.core.events import ApprovalRequest
from batch.core.messages import Message, Totals, Wording
from batch.core.rows import Outcome
from batch.core.slot import Slot
from batch.job.job import Role
from batch.job.schema import Schema
from batch.llm.cost import Budget
from batch.workspace.row import RowWorkspace

if TYPE_CHECKING:
    from batch.worker.tools.base import Tool

USER = "user"


@dataclass(frozen=True, slots=True)
class Task:
    prompt: str
    role: Role
    schema: Schema | None  # None: it ends with a message, and not with a report.
    shared: int = 0  # The length of the prompt's start that is the same for every row.
    depth: int = 1  # In the tree of agents: a row's worker is at 1.
    opening: str = ""  # What it is here to do, if that is not a row of the job.
    tools: tuple["Tool", ...] | None = ()  # Beside its role's. None: it has no tools at all.
    attachments: Mapping[str, bytes] = field(default_factory=dict)  # Texts that it can read as files.

    def with_prompt(self, prompt: str, attachments: Mapping[str, bytes]) -> "Task":
        """Many times quicker than `dataclasses.replace`, and every row needs it."""
        return Task(prompt, self.role, self.schema, self.shared, self.depth, self.opening, self.tools, attachments)


class Worker(Protocol):
    async def start(self, task: Task) -> Wording:
        """Readies what tasks like this one need, or raises Refused. Gives what it tells a model beside the prompt."""

    async def run(self, task: Task, ctx: "RowContext") -> Outcome:
        """Completed only with a result that meets the schema and that `ctx.check` has accepted.

        It lets faults pass: RowFailed fails the row, JobStopped leaves it pending, and cancellation ends the work.
        """


class Transcript(Protocol):
    def append(self, message: Message) -> None: ...

    def step(self, text: str) -> None:
        """What it is doing now, for those who watch."""

    def child(self, name: str) -> "Transcript": ...


@dataclass(frozen=True, slots=True)
class RowContext:
    """A subagent has its own transcript, slot and inbox, and shares the rest."""

    workspace: RowWorkspace
    transcript: Transcript
    slot: Slot
    inbox: "Inbox"
    budget: Budget  # The run's.
    totals: Totals  # The row's, to which each request is added.
    secrets: list[str]  # To be masked in all that the model is told.
    approver: Callable[["RowContext", ApprovalRequest], Awaitable[bool]]
    checker: Callable[["RowContext", str], Awaitable[str | None]] | None = None

    async def approve(self, request: ApprovalRequest) -> bool:
        """False if it is denied. If nobody can be asked, the row fails."""
        return await self.approver(self, request)

    async def check(self, result: str) -> str | None:
        """Why the result is not accepted, in words for the model."""
        return await self.checker(self, result) if self.checker else None


class Inbox:
    """Messages for one agent, and the step that a message may cut short."""

    def __init__(self) -> None:
        self.messages: list[tuple[str, str]] = []  # Each with its sender.
        self._woken: asyncio.Event | None = None
        self._step: asyncio.Timeout | None = None
        self._fatal: Exception | None = None

    def post(self, sender: str, text: str, *, interrupt: bool = False) -> None:
        self.messages.append((sender, text))
        if self._woken:
            self._woken.set()
        elif interrupt:
            self._interrupt()

    def take(self) -> str:
        messages, self.messages = self.messages, []
        return "\n\n".join(f"Message from {'the user' if who == USER else who}:\n{text}" for who, text in messages)

    def senders(self) -> Sequence[str]:
        return [sender for sender, _ in self.messages]

    async def wait(self, slot: Slot, seconds: float | None = None) -> None:
        """Until a message comes. The slot is given up meanwhile, or subagents could never get one."""
        if not self.messages:
            slot.leave()
            self._woken = asyncio.Event()
            try:
                with suppress(TimeoutError):
                    async with asyncio.timeout(seconds):
                        await self._woken.wait()
            finally:
                self._woken = None
            await slot.take()

    @asynccontextmanager
    async def step(self) -> AsyncIterator[None]:
        """Ends early, without an error, if it is interrupted."""
        try:
            async with asyncio.timeout(None) as step:
                self._step = step
                yield
        except TimeoutError:
            if not step.expired():
                raise
        finally:
            self._step = None
        self.raise_if_aborted()

    def abort(self, error: Exception) -> None:
        """Ends its agent's work with a fault that a subagent met."""
        self._fatal = self._fatal or error
        self._interrupt()

    def raise_if_aborted(self) -> None:
        if self._fatal:
            raise self._fatal

    def _interrupt(self) -> None:
        if self._step and not self._step.expired():
            self._step.reschedule(0)
