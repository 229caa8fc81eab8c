"""What this run has spent, and whether it may start another request."""

import asyncio

from batch.core.errors import JobStopped
from batch.core.messages import Totals
from batch.core.slot import Slot
from batch.core.text import dollars


class BudgetSpent(JobStopped):
    """Replies that are under way have been paid for, so the job waits for them."""


class Budget:
    def __init__(self, max_cost: float | None, max_tokens: int | None) -> None:
        self.spent = Totals()
        self.max_cost, self._max_tokens = max_cost, max_tokens
        self._under_way = 0
        self._settled = asyncio.Event()
        self._closed = ""

    def close(self, reason: str) -> None:
        """No further request starts."""
        self._closed = self._closed or reason

    async def reserve(self, slot: Slot) -> None:
        """Waits while the requests under way are likely to use up what is left."""
        self.check()
        while self._share_used() * (1 + self._under_way / (self.spent.requests or 1)) >= 1:
            self._settled.clear()
            with slot.deadline.paused():
                await self._settled.wait()
            self.check()
        self._under_way += 1

    def release(self) -> None:
        self._under_way -= 1
        self._settled.set()

    def left(self) -> dict[str, float]:
        """As options, for a job that is run within this budget."""
        used = (self.spent.cost_usd or 0, (self.spent.input_tokens or 0) + (self.spent.output_tokens or 0))
        limits = {"max_cost": self.max_cost, "max_tokens": self._max_tokens}
        return {key: limit - spent for (key, limit), spent in zip(limits.items(), used, strict=True) if limit}

    def check(self) -> None:
        if self._closed:
            raise JobStopped(self._closed)
        if self._share_used() < 1:
            return
        if self.spent.input_tokens is None:
            raise BudgetSpent("the server reports no usage, so the budget cannot be kept; drop the budget to go on")
        if self.max_cost and self.spent.cost_usd is None:
            raise BudgetSpent("the price of a reply is not known, so the budget cannot be kept; give --price")
        if self.max_cost and (self.spent.cost_usd or 0) >= self.max_cost:
            raise BudgetSpent(f"the budget of ${self.max_cost:g} is used up: {dollars(self.spent.cost_usd)} spent")
        raise BudgetSpent(f"the budget of {self._max_tokens:,} tokens is used up")

    def _share_used(self) -> float:
        if not (self.max_cost or self._max_tokens):
            return 0
        spent = self.spent
        if spent.input_tokens is None or spent.output_tokens is None or (self.max_cost and spent.cost_usd is None):
            return 1
        return max(
            (spent.cost_usd or 0) / self.max_cost if self.max_cost else 0,
            (spent.input_tokens + spent.output_tokens) / self._max_tokens if self._max_tokens else 0,
        )
