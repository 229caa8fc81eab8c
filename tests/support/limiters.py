"""The three ways in which servers count a rate limit, and the three amounts that they tell about it."""

import math
from collections import deque

TELLS = ("headers", "retry-after", "nothing")


class Limiter:
    """Allows `limit` requests or tokens in `period` seconds."""

    def __init__(self, limit, period=1.0, tells="headers", unit="requests"):
        self.limit, self.period, self.tells, self.unit = limit, period, tells, unit
        self.served = self.refused = 0

    def ask(self, now, amount=1):
        """Whether it is allowed, and the reply's headers."""
        allowed = self._left(now) >= amount
        if allowed:
            self._take(now, amount)
        self.served += allowed
        self.refused += not allowed
        if self.tells == "headers":
            return allowed, {
                f"x-ratelimit-limit-{self.unit}": str(self.limit),
                f"x-ratelimit-remaining-{self.unit}": str(int(self._left(now))),
                f"x-ratelimit-reset-{self.unit}": f"{math.ceil(self._until_full(now) * 1000)}ms",
            }
        told = self.tells == "retry-after" and not allowed
        return allowed, {"retry-after": str(math.ceil(self.period))} if told else {}


class TokenBucket(Limiter):
    _full_at = -math.inf

    def _until_full(self, now):
        return max(0, self._full_at - now)

    def _left(self, now):
        return self.limit * (1 - self._until_full(now) / self.period) + 1e-6

    def _take(self, now, amount):
        self._full_at = max(self._full_at, now) + amount * self.period / self.limit


class FixedWindow(Limiter):
    _window, _used = None, 0

    def _until_full(self, now):
        return self.period - now % self.period

    def _left(self, now):
        if self._window != now // self.period:
            self._window, self._used = now // self.period, 0
        return self.limit - self._used

    def _take(self, now, amount):
        self._used += amount


class SlidingWindow(Limiter):
    def __init__(self, *arguments, **more):
        super().__init__(*arguments, **more)
        self._log = deque()

    def _until_full(self, now):
        return self._log[-1][0] + self.period - now if self._log else 0

    def _left(self, now):
        while self._log and self._log[0][0] <= now - self.period:
            self._log.popleft()
        return self.limit - sum(amount for _, amount in self._log)

    def _take(self, now, amount):
        self._log.append((now, amount))


LIMITERS = (TokenBucket, FixedWindow, SlidingWindow)
