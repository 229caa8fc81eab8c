"""A model with its shared prefix: a conversation goes in, and one priced reply comes out."""

from collections.abc import Sequence

from batch.core.errors import ErrorKind, RowFailed
from batch.core.messages import Reply, Totals, Turn
from batch.core.slot import Slot
from batch.llm.faults import Fault, Remedy
from batch.llm.prices import Prices
from batch.llm.request import Encoder, Prefix
from batch.llm.server import Server


class ContextFull(RowFailed):
    """Fails the row, unless the conversation can be shortened."""


class Model:
    def __init__(self, server: Server, prefix: Prefix, prices: Prices, lanes: int) -> None:
        self._server, self._prices, self.budget = server, prices, server.budget
        self._encoder = Encoder(prefix, server.endpoint)
        self._flex = prefix.service_tier == "flex"
        self._lanes = lanes  # One cache key serves about 15 requests a minute, so rows are spread over several.

    async def reply(self, history: Sequence[Turn], slot: Slot, spend: Totals) -> Reply:
        budget = self.budget
        await budget.reserve(slot)
        try:
            reply = await self._ask(history, slot)
            cost = self._prices.cost(reply.usage, reply.service_tier)
            budget.spent.add(reply.usage, cost)
            spend.add(reply.usage, cost)
            return reply
        finally:
            budget.release()

    async def _ask(self, history: Sequence[Turn], slot: Slot) -> Reply:
        first = encoder = self._encoder
        while True:
            try:
                reply = await self._server.ask(encoder.encode(history, slot.rank % self._lanes), slot, flex=self._flex)
            except Fault as fault:
                if fault.remedy is Remedy.SHORTEN:
                    raise ContextFull(ErrorKind.API_ERROR, fault.message) from None
                leaner = encoder.without_fields_named_in(fault.message, history) if fault.status in (400, 422) else None
                if leaner is None:
                    raise RowFailed(ErrorKind.API_ERROR, fault.message) from None
                encoder = leaner
            else:
                # Only what proved to help is kept: a 400 may also name a field because it is missing.
                if encoder is not first:
                    self._encoder = encoder
                return reply
