"""Tells a server that is down from a request that it cannot serve, and holds the job while it is down."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from batch.core.errors import JobStopped


@dataclass(frozen=True)
class RetryPolicy:
    """Seconds."""

    request: float = 600
    flex_request: float = 900
    first_retry: float = 0.65  # Doubled three times, which makes about 10 s.
    unreachable: float = 3
    probe: float = 5
    outage: float = 900
    short_outage: float = 60
    rate_limit: float = 3600  # With no request served at all.


class Health:
    def __init__(
        self, name: str, retry_policy: RetryPolicy, say: Callable[[str], None], rows_left: Callable[[], int]
    ) -> None:
        self.reached = False  # Some HTTP reply has come.
        self.newest_served = 0.0  # When the latest request to succeed was sent.
        self._name, self._retry_policy, self._say, self._rows_left = name, retry_policy, say, rows_left
        self._down_since: float | None = None
        self._cause = ""
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._timer: asyncio.TimerHandle | None = None

    @property
    def is_down(self) -> bool:
        return self._down_since is not None

    def served(self, sent_at: float) -> None:
        self.newest_served = max(self.newest_served, sent_at)
        if self._timer:
            self._timer.cancel()
            self._down_since = self._timer = None
            self._say("The server answers again.")
            while self._wake_one():
                pass

    def went_down(self, cause: str) -> None:
        self._cause = cause
        if not self._timer:
            self._down_since = time.monotonic()
            self._say(f"The server is failing ({cause}). The job waits for it; no row is failed.")
            self._timer = asyncio.get_running_loop().call_later(self._retry_policy.probe / 5, self._probe)

    async def turn(self) -> None:
        """Returns when the server is back, or when this request is the next probe."""
        if self.is_down:
            self._waiting.append(waiter := asyncio.get_running_loop().create_future())
            await waiter

    def _probe(self) -> None:
        # A lone row may itself be what the server chokes on, and a server that never worked is likely the wrong one.
        likely_ours = self._rows_left() <= 1 or not self.newest_served
        limit = self._retry_policy.short_outage if likely_ours else self._retry_policy.outage
        self._timer = asyncio.get_running_loop().call_later(self._retry_policy.probe, self._probe)
        expired = time.monotonic() - (self._down_since or 0) > limit
        self._wake_one(JobStopped(f"{self._name} kept failing for {limit:g} s: {self._cause}") if expired else None)

    def _wake_one(self, error: Exception | None = None) -> bool:
        while self._waiting:
            if not (waiter := self._waiting.popleft()).done():
                waiter.set_exception(error) if error else waiter.set_result(None)
                return True
        return False
