"""Spaces the whole job's requests to the user's ceilings, the server's stated limits and its refusals."""

import asyncio
import heapq
import itertools
import math
import re
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime

from batch.core.slot import Slot

REQUESTS, TOKENS = 0, 1
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "": 1}
# A busy server refuses a few requests at any rate. Only refusals beyond this share, and a few to spare, slow the job.
_STRAY_SHARE, _MOST_SLACK = 0.06, 6.0
_MOMENT, _LONGEST_HOLD = 0.05, 10
_UNMEASURED_RATE = 50.0
# After this many requests or seconds without a slow-down, the rate has grown by a factor of e.
_CLIMB_REQUESTS, _CLIMB_SECONDS = 170, 10


@dataclass(slots=True)
class Ticket:
    """One request that was let through."""

    at: float
    tokens: int
    sent: tuple[int, int]  # Requests and tokens let through so far, this one included.


@dataclass(slots=True)
class Limit:
    """One of the server's limits, as a response states it."""

    unit: int  # REQUESTS or TOKENS.
    size: float
    left: float
    until_full: float | None  # Seconds.


@dataclass(slots=True)
class Bucket:
    rate: float
    size: float
    level: float
    at: float

    def wait(self, amount: float, now: float) -> float:
        self.level = min(self.size, self.level + (now - self.at) * self.rate)
        self.at = now
        # A request larger than the bucket goes when it is full, and leaves a debt.
        return (min(amount, self.size) - self.level) / self.rate


class Learned:
    """The rate that the server took between its refusals. From there it climbs, slowly and then ever faster."""

    def __init__(self, now: float) -> None:
        self._bucket: Bucket | None = None
        self._slack = _MOST_SLACK
        self._slowed_at = -math.inf
        self._hold_until, self._told = now, 0.0
        self._dry_since = now  # The first of the slow-downs that had nothing taken between them.
        self._since, self._taken = now, 0  # Sent since the last measurement, and not refused.
        self._served, self._span = 0.0, 0.0  # Earlier measurements, each weighing half as much as the next.
        self._rate = _UNMEASURED_RATE
        self._measured = True

    def sent(self, now: float) -> None:
        if not (self._bucket or self._taken):
            self._since = now  # Start-up is not time in which the server took nothing.
        self._taken += 1
        self._slack = min(_MOST_SLACK, self._slack + _STRAY_SHARE)
        if self._bucket:
            self._bucket.level -= 1

    def refused(self, sent_at: float, told: float | None, now: float) -> None:
        self._taken -= 1
        self._slack -= 1
        if self._slack >= 0:
            return
        self._slack = 0
        if sent_at <= self._slowed_at:  # It was under way at the last slow-down, and tells nothing new.
            return
        self._slowed_at, self._told, self._measured = now, told or 0, False
        # Long enough for the other refusals to come in. At first a whole second, the least that any server counts by.
        self._hold_until = now + (min(max(now - sent_at, _MOMENT), 1) if self._bucket else 1)

    def wait(self, now: float) -> float:
        if now >= self._hold_until and not self._measured:
            self._measure(now)
        if now < self._hold_until:
            return self._hold_until - now
        if self._bucket is None:
            return 0
        progress = max(self._taken / _CLIMB_REQUESTS, (now - self._since) / _CLIMB_SECONDS)
        self._bucket.rate = self._rate * math.exp(min(progress**2, 20))
        self._bucket.size = max(1, self._bucket.rate / 4)
        return self._bucket.wait(1, now)

    def _measure(self, now: float) -> None:
        if self._taken > 0:
            self._served = self._served / 2 + self._taken
            self._span = self._span / 2 + now - self._since
            self._rate = self._served / self._span
            self._dry_since = self._slowed_at
        else:
            dry = self._slowed_at - self._dry_since
            # Retry-After is rounded up to seconds, so it holds every request only once a second has proved too short.
            self._hold_until = self._slowed_at + max(min(dry / 2, _LONGEST_HOLD), self._told if dry > 1 else 0)
        self._since, self._taken, self._measured = max(now, self._hold_until), 0, True
        self._bucket = Bucket(self._rate, 1, 1, self._since)


class Pacer:
    def __init__(
        self,
        requests_per_minute: float | None,
        tokens_per_minute: float | None,
        now: Callable[[], float] = time.monotonic,
    ) -> None:
        self._now = now
        self._learned = Learned(now())
        # Keyed by where the limit came from, and its unit.
        self._buckets = {
            ("user", unit): Bucket(ceiling / 60, ceiling / 6000, ceiling / 6000, now())
            for unit, ceiling in enumerate((requests_per_minute, tokens_per_minute))
            if ceiling
        }
        self._sent = (0, 0)
        self._newest_heard = 0
        self._queue: list[tuple[int, int, int, asyncio.Future[Ticket]]] = []
        self._order = itertools.count()
        self._timer: asyncio.TimerHandle | None = None

    async def admit(self, tokens: int, slot: Slot) -> Ticket:
        if not self._queue and self._wait(tokens) <= 0:
            return self._take(tokens)
        turn: asyncio.Future[Ticket] = asyncio.get_running_loop().create_future()
        heapq.heappush(self._queue, (slot.rank, next(self._order), tokens, turn))
        self._release()
        with slot.deadline.paused():
            return await turn

    def dismiss(self, error: Exception) -> None:
        """Everything that waits for its turn gets `error` instead."""
        while self._queue:
            if not (turn := self._queue.pop()[-1]).cancelled():
                turn.set_exception(error)

    def used(self, ticket: Ticket, tokens: int) -> None:
        """Replace the estimate that a request was admitted on with what it really took."""
        if ceiling := self._buckets.get(("user", TOKENS)):
            ceiling.level -= tokens - ticket.tokens

    async def refused(self, ticket: Ticket, told: float | None, slot: Slot) -> None:
        """Returns when this request may queue again. `told` is the server's Retry-After."""
        self.used(ticket, 0)
        self._learned.refused(ticket.at, told, self._now())
        with slot.deadline.paused():
            await asyncio.sleep(told or _MOMENT)

    def heard(self, ticket: Ticket, limits: Iterable[Limit]) -> None:
        """Mirror the server's buckets: as they stood for this request, less what has been sent since."""
        if ticket.sent[0] < self._newest_heard:
            return
        self._newest_heard = ticket.sent[0]
        for limit in limits:
            rate = max((limit.size - limit.left) / limit.until_full if limit.until_full else 0, limit.size / 60)
            since = self._sent[limit.unit] - ticket.sent[limit.unit]
            # Dated a moment late, because some requests reach the server faster than others.
            self._buckets["server", limit.unit] = Bucket(rate, limit.size, limit.left - since, ticket.at + _MOMENT)
        if self._queue:
            self._release()

    def _wait(self, tokens: int) -> float:
        now = self._now()
        wait = self._learned.wait(now)
        for (_, unit), bucket in self._buckets.items():
            wait = max(wait, bucket.wait(tokens if unit else 1, now))
        return wait

    def _take(self, tokens: int) -> Ticket:
        self._learned.sent(self._now())
        for (_, unit), bucket in self._buckets.items():
            bucket.level -= tokens if unit else 1
        self._sent = (self._sent[0] + 1, self._sent[1] + tokens)
        return Ticket(self._now(), tokens, self._sent)

    def _release(self) -> None:
        if self._timer:
            self._timer.cancel()
        while self._queue:
            _, _, tokens, turn = self._queue[0]
            if not turn.cancelled():
                if (wait := self._wait(tokens)) > 0:
                    # The learned rate climbs meanwhile, so look again soon.
                    self._timer = asyncio.get_running_loop().call_later(min(max(wait, 0.001), 1), self._release)
                    return
                turn.set_result(self._take(tokens))
            heapq.heappop(self._queue)


def duration(text: str | None) -> float | None:
    """Seconds in `12ms`, `1m20.5s` or `3`."""
    if not text or not re.fullmatch(r"(?:\d+(?:\.\d+)?(?:ms|[smhd]))+|\d+(?:\.\d+)?", text):
        return None
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(r"([\d.]+)(ms|[smhd]|)", text))


def retry_after(headers: Mapping[str, str]) -> float | None:
    if (milliseconds := duration(headers.get("retry-after-ms"))) is not None:
        return milliseconds / 1000
    told = headers.get("retry-after", "")
    try:
        return duration(told) or max(0.0, parsedate_to_datetime(told).timestamp() - time.time())
    except ValueError:
        return None
