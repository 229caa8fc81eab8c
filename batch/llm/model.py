"""A conversation goes in and one priced reply comes out, through rate limits, passing faults and outages."""

import asyncio
import random
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeGuard

import tenacity

from batch.core.errors import ErrorKind, JobStopped, RowFailed
from batch.core.messages import Reply, Totals, Turn
from batch.core.slot import Slot
from batch.core.text import masked
from batch.llm.cost import Budget, Prices
from batch.llm.endpoint import Endpoint
from batch.llm.faults import Fault, Remedy
from batch.llm.pacing import Pacer, Ticket, retry_after
from batch.llm.wires import WIRES, Prefix, encoder_for

_MOST_DOUBLINGS = 5


class Model(Protocol):
    budget: Budget

    async def reply(self, history: Sequence[Turn], slot: Slot, totals: Totals) -> Reply:
        """Adds what the reply cost to `totals` and to the budget."""


class ContextFull(RowFailed):
    """Fails the row, unless the conversation can be shortened."""


class ServedModel:
    """A model on a server, with the prefix that all its requests share."""

    def __init__(self, server: "Server", prefix: Prefix, prices: Prices, lanes: int) -> None:
        self._server, self._prices, self.budget = server, prices, server.budget
        self._encoder = encoder_for(prefix, server.endpoint)
        self._flex = prefix.service_tier == "flex"
        self._lanes = lanes  # One cache key serves about 15 requests a minute, so rows are spread over several.

    async def reply(self, history: Sequence[Turn], slot: Slot, totals: Totals) -> Reply:
        budget = self.budget
        await budget.reserve(slot)
        try:
            reply = await self._ask(history, slot)
            cost = self._prices.cost(reply.usage, reply.service_tier)
            budget.spent.add(reply.usage, cost)
            totals.add(reply.usage, cost)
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


class Backlog(Protocol):
    """The rest of the job, which decides how long an outage is worth waiting for."""

    @property
    def unstarted(self) -> int: ...
    @property
    def unfinished(self) -> int: ...


@dataclass(slots=True)
class _Request:
    body: bytes
    slot: Slot
    timeout: float  # For each try.
    tries: list[float] = field(default_factory=list)  # When each failed try was sent.
    failing_since: float = 0  # What was sent up to then, or served before the first failure, proves nothing.
    sat_out: bool = False


class Server:
    """What all the models at one endpoint share: its connections, its pace and its health."""

    def __init__(
        self,
        endpoint: Endpoint,
        pacer: Pacer,
        budget: Budget,
        backlog: Backlog,
        say: Callable[[str], None],
        retry_policy: RetryPolicy,
    ) -> None:
        from batch.llm.http import Http  # The SDK takes half a second to import.

        self.endpoint, self.budget = endpoint, budget
        self._pacer, self._backlog, self._say, self._retry_policy = pacer, backlog, say, retry_policy
        self._wire = WIRES[endpoint.wire]
        self._secrets = endpoint.secrets
        self._health = _Health(str(endpoint), retry_policy, say, lambda: backlog.unfinished)
        self._http = Http(endpoint, self._wire.path, self._wire.auth_headers(endpoint.key))
        self._told_of_limit = False
        self._refused_since: float | None = None

    async def close(self) -> None:
        await self._http.close()

    async def ask(self, body: bytes, slot: Slot, *, flex: bool) -> Reply:
        """Raises a Fault only if it is this request's own."""
        timeout = self.endpoint.timeout or self._retry_policy.request
        request = _Request(body, slot, max(timeout, self._retry_policy.flex_request) if flex else timeout)
        if self._health.is_down:
            with slot.deadline.paused():
                await self._health.turn()
        while True:
            outcome = await self._try(request)
            if _is_passing(outcome) and not self._health.is_down:
                outcome = await self._retry(request, outcome)
            if _is_passing(outcome) and not self._is_at_fault(request):
                if (probed := await self._sit_out(request, outcome)) is None:
                    continue
                outcome = probed
            if isinstance(outcome, Fault):
                raise outcome
            return outcome

    async def _retry(self, request: _Request, first: Fault) -> Reply | Fault:
        """Entered only after a failure, which stands in for the first attempt: tenacity costs as much as a request."""
        began, pending = request.tries[-1], [first]

        async def attempt() -> Reply | Fault:
            return pending.pop() if pending else await self._try(request)

        async def sleep(seconds: float) -> None:
            with request.slot.deadline.paused():
                await asyncio.sleep(seconds)

        def done(state: tenacity.RetryCallState) -> bool:
            waited = time.monotonic() + state.upcoming_sleep - began
            unreachable = not self._health.reached and waited > self._retry_policy.unreachable
            return state.attempt_number > self.endpoint.retries or self._health.is_down or unreachable

        def wait(state: tenacity.RetryCallState) -> float:
            doublings = min(state.attempt_number - 1, _MOST_DOUBLINGS)
            return self._retry_policy.first_retry * 2.0**doublings * random.uniform(0.8, 1.2)

        return await tenacity.AsyncRetrying(
            retry=tenacity.retry_if_result(_is_passing),
            stop=done,
            wait=wait,
            sleep=sleep,
            retry_error_callback=lambda state: state.outcome and state.outcome.result(),
        )(attempt)

    async def _sit_out(self, request: _Request, fault: Fault) -> Reply | Fault | None:
        """Waits for the server, and takes its turns as the probe. None: another request found it to be back."""
        if not self._health.reached:
            raise JobStopped(f"cannot reach {self.endpoint} ({fault.message}); check the address and the server")
        request.sat_out = True
        self._health.went_down(fault.message)
        # The slot goes to a new row, whose request can show that the server is well and this one is not.
        async with request.slot.aside():
            while True:
                await self._health.turn()
                if not self._health.is_down:
                    return None
                if not _is_passing(outcome := await self._try(request)):
                    return outcome

    def _is_at_fault(self, request: _Request) -> bool:
        """Whether the server has shown, by serving a later request, that it is this one that it cannot serve."""
        served = self._health.newest_served
        if self._health.is_down or served <= request.failing_since:
            return False
        # Old evidence may date from before an outage. While other rows remain, they can give better.
        return served > request.tries[-2:][0] or request.sat_out or not self._backlog.unstarted

    async def _try(self, request: _Request) -> Reply | Fault:
        """One try, which waits out any number of rate limit refusals."""
        while True:
            ticket = await self._admit(request)
            outcome, told = await self._exchange(request, ticket)
            if isinstance(outcome, Reply):
                self._health.served(ticket.at)
                self._refused_since = None
                if outcome.usage:
                    self._pacer.used(ticket, outcome.usage.input + outcome.usage.output)
                return outcome
            if outcome.remedy is Remedy.STOP_JOB:
                raise JobStopped(self._why_stopped(outcome))
            if outcome.remedy is Remedy.WAIT or self._health.newest_served < ticket.at:
                request.slot.deadline.refund(time.monotonic() - ticket.at)
            if outcome.remedy is not Remedy.WAIT:
                request.tries.append(ticket.at)
                request.failing_since = request.failing_since or max(ticket.at, self._health.newest_served)
                return outcome
            self._note_refusal(outcome, told or 0)
            await self._pacer.refused(ticket, told, request.slot)

    async def _admit(self, request: _Request) -> Ticket:
        ticket = await self._pacer.admit(len(request.body) // 4, request.slot)
        try:
            self.budget.check()
        except JobStopped as stop:
            self._pacer.dismiss(stop)
            raise
        return ticket

    async def _exchange(self, request: _Request, ticket: Ticket) -> tuple[Reply | Fault, float | None]:
        """The outcome, and the Retry-After of a fault."""
        headers: Mapping[str, str] = {}
        try:
            status, headers, content = await self._post(request)
            self._health.reached = True
            self._pacer.heard(ticket, self._wire.limits(headers))
            return self._wire.read(status, masked(content.decode(errors="replace"), self._secrets)), None
        except Fault as fault:
            fault.message = self.endpoint.without_secrets(fault.message)
            return fault, retry_after(headers)

    def _note_refusal(self, fault: Fault, told: float) -> None:
        self._refused_since = self._refused_since or time.monotonic()
        if time.monotonic() + told - self._refused_since > (most := self._retry_policy.rate_limit):
            raise JobStopped(
                f"the rate limit of {self.endpoint} allows no request for over {most:g} s: {fault.message}"
            )
        if not self._told_of_limit:
            self._told_of_limit = True
            self._say(f"Slowing to the server's rate limit ({fault.message}).")

    async def _post(self, request: _Request) -> tuple[int, Mapping[str, str], bytes]:
        try:
            async with asyncio.timeout(request.timeout):
                return await self._http.post(request.body)
        except TimeoutError:
            self._health.reached = True  # A connection that cannot be made fails sooner, and differently.
            raise Fault(Remedy.RETRY, f"no complete reply within {request.timeout:g} s") from None

    def _why_stopped(self, fault: Fault) -> str:
        if fault.status in (401, 403):
            advice = self.endpoint.key_advice
        elif fault.status == 402:
            advice = "check the account's quota and billing"
        else:
            advice = "check --model, --base-url (it usually ends in /v1) and --wire-api"
        return f"{self.endpoint} answered {fault.message.rstrip('.')}; {advice}"


def _is_passing(outcome: Reply | Fault) -> TypeGuard[Fault]:
    return isinstance(outcome, Fault) and outcome.remedy is Remedy.RETRY


class _Health:
    """Tells a server that is down from a request that it cannot serve, and holds the job while it is down."""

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
