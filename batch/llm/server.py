"""Gets one reply from a server, through rate limits, passing faults and outages."""

import asyncio
import json
import random
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeGuard

import tenacity

from batch.core.errors import JobStopped
from batch.core.messages import Reply
from batch.core.slot import Slot
from batch.llm.budget import Budget
from batch.llm.endpoint import Endpoint, masked
from batch.llm.faults import Fault, Remedy, classify, retry_after
from batch.llm.outage import Health, RetryPolicy
from batch.llm.pacing import Pacer, Ticket
from batch.llm.wires import WIRES

_MOST_DOUBLINGS = 5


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
    deadline: float
    tries: list[float] = field(default_factory=list)  # When each failed try was sent.
    failing_since: float = 0  # What was sent up to then, or served before the first failure, proves nothing.
    sat_out: bool = False


class Server:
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
        self._health = Health(str(endpoint), retry_policy, say, lambda: backlog.unfinished)
        self._http = Http(endpoint, self._wire.path)
        self._told_of_limit = False
        self._refused_since: float | None = None

    async def close(self) -> None:
        await self._http.close()

    async def ask(self, body: bytes, slot: Slot, *, flex: bool) -> Reply:
        """Raises a Fault only if it is this request's own."""
        deadline = self.endpoint.timeout or self._retry_policy.request
        request = _Request(body, slot, max(deadline, self._retry_policy.flex_request) if flex else deadline)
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
            self._pacer.heard(ticket, headers)
            return self._read(status, content), None
        except Fault as fault:
            # In an error, unlike in a result, even a short key can be masked without harm.
            secrets = [each for each in (self.endpoint.key, *self.endpoint.private) if len(each) > 3]
            fault.message = masked(fault.message, secrets)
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
            async with asyncio.timeout(request.deadline):
                return await self._http.post(request.body)
        except TimeoutError:
            self._health.reached = True  # A connection that cannot be made fails sooner, and differently.
            raise Fault(Remedy.RETRY, f"no complete reply within {request.deadline:g} s") from None

    def _read(self, status: int, content: bytes) -> Reply:
        body: Any = masked(content.decode(errors="replace"), self._secrets).strip()
        try:
            body = json.loads(body)
            if status < 300 and not body.get("error") and body.get("status") != "failed":
                if (choices := body.get("choices")) and choices[0].get("error"):
                    raise classify(status, choices[0])
                return self._wire.parse(body)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            pass  # Not the shape of a reply.
        raise classify(status, body)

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
