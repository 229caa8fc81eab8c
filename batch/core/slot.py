"""What a working agent holds: one of the job's slots, and its row's deadline."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager


class Slots:
    def __init__(self, size: int) -> None:
        self.working = asyncio.BoundedSemaphore(size)
        # Bounded too, or an outage would turn every row of the input into a waiting task.
        self.aside = asyncio.BoundedSemaphore(size)


class Deadline:
    """A deadline that can be paused."""

    def __init__(self) -> None:
        self._timeout: asyncio.Timeout | None = None
        self._pauses = 0
        self._left = 0.0
        self.was_cut = False

    @asynccontextmanager
    async def limit(self, seconds: float) -> AsyncIterator[asyncio.Timeout]:
        try:
            async with asyncio.timeout(seconds) as self._timeout:
                yield self._timeout
        finally:
            self._timeout = None

    @contextmanager
    def paused(self) -> Iterator[None]:
        now = asyncio.get_running_loop().time
        if not self._pauses and self._timeout:
            self._left = (self._timeout.when() or 0) - now()
            self._move(None)
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            if not self._pauses:
                self._move(now() + self._left)

    def refund(self, seconds: float) -> None:
        with self.paused():
            self._left += seconds

    def cut(self) -> bool:
        """Ends the time now, paused or not. False if it is not running."""
        if self._timeout:
            self._move(0)
            self.was_cut = True
        return self.was_cut

    def _move(self, when: float | None) -> None:
        if self._timeout and not self._timeout.expired() and not self.was_cut:
            self._timeout.reschedule(when)


class Slot:
    def __init__(self, slots: Slots, rank: int, deadline: Deadline | None = None) -> None:
        self.slots = slots
        self.rank = rank  # Under a rate limit the lowest goes first, so rows in progress finish before new ones.
        self.deadline = deadline or Deadline()
        self._taken = False

    async def take(self) -> None:
        if not self._taken:
            await self.slots.working.acquire()
            self._taken = True

    def leave(self) -> None:
        if self._taken:
            self._taken = False
            self.slots.working.release()

    @asynccontextmanager
    async def aside(self) -> AsyncIterator[None]:
        """Wait for a person or a server, off the deadline, and let another row work meanwhile if there is room."""
        with self.deadline.paused():
            if self.slots.aside.locked():
                yield
                return
            async with self.slots.aside:
                self.leave()
                yield
                await self.take()
