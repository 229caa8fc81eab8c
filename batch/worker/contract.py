"""An agent's place among others: its messages, its children, and the step that a message may cut short."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Self

from batch.core.slot import Slot

USER = "user"


class Member:
    def __init__(self, slot: Slot, name: str, parent: Self | None) -> None:
        self.slot, self.name, self.parent = slot, name, parent
        self.path: str = f"{parent.path}/{name}".lstrip("/") if parent else name
        self.children: dict[str, Self] = {}
        self.inbox: list[tuple[str, str]] = []
        self.task: asyncio.Task[None] | None = None
        self.closed = False
        self._woken: asyncio.Event | None = None
        self._step: asyncio.Timeout | None = None
        self._fatal: Exception | None = None

    @property
    def is_working(self) -> bool:
        return self.task is not None and not self.task.done()

    def post(self, sender: str, text: str, *, interrupt: bool = False) -> None:
        self.inbox.append((sender, text))
        if self._woken:
            self._woken.set()
        elif interrupt:
            self._interrupt()

    def abort(self, error: Exception) -> None:
        """Ends the whole row with what a subagent met."""
        if self.parent:
            return self.parent.abort(error)
        self._fatal = self._fatal or error
        return self._interrupt()

    def take_mail(self) -> str:
        mail, self.inbox = self.inbox, []
        return "\n\n".join(f"Message from {'the user' if who == USER else who}:\n{text}" for who, text in mail)

    async def sleep(self, seconds: float | None = None) -> None:
        """Until a message comes. The slot is given up meanwhile, or the children could never get one."""
        if not self.inbox:
            self.slot.leave()
            self._woken = asyncio.Event()
            try:
                with suppress(TimeoutError):
                    async with asyncio.timeout(seconds):
                        await self._woken.wait()
            finally:
                self._woken = None
            await self.slot.take()

    async def dismiss(self) -> None:
        if self.task and self.task.cancel():
            await asyncio.wait([self.task])

    async def dismiss_children(self) -> None:
        if tasks := [child.task for child in self.children.values() if child.task and child.task.cancel()]:
            await asyncio.wait(tasks)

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

    def raise_if_aborted(self) -> None:
        if self._fatal:
            raise self._fatal

    def _interrupt(self) -> None:
        if self._step and not self._step.expired():
            self._step.reschedule(0)
