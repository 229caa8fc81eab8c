"""What a request costs, what this run has spent, and whether it may start another request."""

import asyncio
from dataclasses import dataclass
from typing import Any

from batch.core.errors import JobStopped
from batch.core.messages import Totals, Usage
from batch.core.slot import Slot
from batch.core.text import dollars
from batch.llm.endpoint import Endpoint
from batch.llm.local import is_local

# Dollars a million tokens, each from some size of request upwards.
Rate = list[tuple[int, float]]


@dataclass(frozen=True)
class Rates:
    input: Rate
    cache_read: Rate
    cache_write: Rate
    output: Rate

    def cost(self, usage: Usage) -> float:
        plain = max(0, usage.input - usage.cache_read - usage.cache_write)
        total = 0.0
        for rate, tokens in (
            (self.input, plain),
            (self.cache_read, usage.cache_read),
            (self.cache_write, usage.cache_write),
            (self.output, usage.output),
        ):
            if tokens:
                total += tokens * [price for start, price in rate if usage.input > start or not start][-1]
        return total / 1e6


class Prices:
    """A model's rates, looked up once for each service tier: the table's own arithmetic is slow for every request."""

    def __init__(self, model: str, endpoint: Endpoint, given: tuple[float, float] | None) -> None:
        self._model, self._url = model, endpoint.url
        self._given = given or ((0.0, 0.0) if is_local(model) else None)
        self._by_tier: dict[str | None, tuple[Rates | None, float]] = {}

    @property
    def known(self) -> bool:
        return self.cost(Usage(1, 1), None) is not None

    def cost(self, usage: Usage | None, tier: str | None) -> float | None:
        if tier not in self._by_tier:
            rates = self._rates(tier)
            # The table lacks flex rates for some models, and then gives the standard ones.
            halved = tier == "flex" and not self._given and rates == self._rates(None)
            self._by_tier[tier] = (rates, 0.5 if halved else 1.0)
        rates, share = self._by_tier[tier]
        return rates.cost(usage) * share if rates and usage else None

    def _rates(self, tier: str | None) -> Rates | None:
        if self._given:
            tokens_in, tokens_out = ([(0, price)] for price in self._given)
            return Rates(tokens_in, tokens_in, tokens_in, tokens_out)
        import genai_prices

        context: Any = {"service_tier": tier} if tier else None
        # An unknown host that serves an OpenAI model is a gateway. Any other model there may be self-hosted.
        providers: list[Any] = [{"provider_api_url": self._url}, {"provider_id": "openai"}]
        for provider in providers:
            try:
                found = genai_prices.calc_price(genai_prices.Usage(), self._model, price_context=context, **provider)
            except LookupError:
                continue
            price = found.model_price
            return Rates(
                input=_rate(price.input_mtok),
                cache_read=_rate(price.input_mtok if price.cache_read_mtok is None else price.cache_read_mtok),
                cache_write=_rate(price.input_mtok if price.cache_write_mtok is None else price.cache_write_mtok),
                output=_rate(price.output_mtok),
            )
        return None


def _rate(price: Any) -> Rate:
    tiers = sorted((tier.start, float(tier.price)) for tier in getattr(price, "tiers", ()))
    return [(0, float(getattr(price, "base", price) or 0)), *tiers]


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
