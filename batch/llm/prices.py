"""What one request costs."""

from dataclasses import dataclass
from typing import Any

from batch.core.messages import Usage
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
