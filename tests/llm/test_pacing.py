"""The pacer in simulated time, where minutes cost nothing and every run is the same, and then in a real job."""

import asyncio
import random
import selectors

import pytest

from batch.core.errors import JobStopped
from batch.core.slot import Slot, Slots
from batch.llm.pacing import Pacer, duration, retry_after
from batch.llm.wires import WIRES
from tests.support.limiters import LIMITERS, TELLS, TokenBucket
from tests.support.scripted import Turn, call, echo, error, steps


class SimulatedLoop(asyncio.SelectorEventLoop):
    """Jumps to the next timer where it would have slept."""

    def __init__(self):
        self.now = 0.0
        selector = selectors.SelectSelector()
        selector.select = self._jump
        super().__init__(selector)

    def time(self):
        return self.now

    def _jump(self, seconds):
        self.now += seconds
        return []


def simulated(main):
    with asyncio.Runner(loop_factory=SimulatedLoop) as runner:
        return runner.run(main(runner.get_loop().time))


def simulate(ask, rows=600, slots=64, reply=0.2, tokens=(100, 100), turns=1, ceilings=(None, None), seed=0):
    """When each request was served, and for which row. `tokens` is a request's estimate and its real size."""
    served, waiting, chance = [], iter(range(rows)), random.Random(seed)

    async def request(pacer, slot, now):
        while True:
            ticket = await pacer.admit(tokens[0], slot)
            await asyncio.sleep(chance.uniform(0.002, 0.01))
            allowed, headers = ask(now())
            if allowed:
                served.append((now(), slot.rank))
            await asyncio.sleep(reply if allowed else chance.uniform(0.002, 0.01))
            pacer.heard(ticket, WIRES["chat"].limits(headers))
            if allowed:
                return pacer.used(ticket, tokens[1])
            await pacer.refused(ticket, retry_after(headers), slot)

    async def slot(pacer, now):
        for row in waiting:
            for _ in range(turns):
                await request(pacer, Slot(Slots(1), row), now)

    async def main(now):
        await asyncio.sleep(chance.random())
        pacer = Pacer(*ceilings, now)
        await asyncio.gather(*(slot(pacer, now) for _ in range(slots)))

    simulated(main)
    return served


def span(served):
    return served[-1][0] - served[0][0]


def unlimited(now):
    return True, {}


@pytest.mark.parametrize("tells", TELLS)
@pytest.mark.parametrize("kind", LIMITERS)
def test_an_unstated_limit_is_found_and_used_with_few_refusals(kind, tells):
    limiter = kind(50, tells=tells)
    assert span(simulate(limiter.ask)) < 11 * 1.2
    assert limiter.refused < 0.1 * (limiter.refused + limiter.served)


@pytest.mark.parametrize("tells", TELLS)
@pytest.mark.parametrize("kind", LIMITERS)
def test_a_limit_by_the_minute_is_found_too(kind, tells):
    limiter = kind(200, 60, tells)
    assert span(simulate(limiter.ask, rows=2000, reply=3)) < 540 * 1.3
    assert limiter.refused < 300


def test_a_token_limit_is_learned_from_headers_before_any_refusal():
    limiter = TokenBucket(60_000, 60, unit="tokens")
    served = simulate(lambda now: limiter.ask(now, 1000), rows=300, slots=16, tokens=(1000, 1000))
    assert limiter.refused <= 3
    assert span(served) == pytest.approx(240, rel=0.05)


@pytest.mark.parametrize("headers", [{}, {"retry-after": "1"}])
def test_refusals_at_random_do_not_spiral_the_rate_down(headers):
    chance = random.Random(1)
    served = simulate(lambda now: (False, headers) if chance.random() < 0.03 else (True, {}), rows=10_000)
    assert span(served) < 1.3 * 10_000 / 64 * 0.2


def test_the_job_speeds_up_again_when_the_limit_is_lifted():
    limiter = TokenBucket(5, tells="nothing")
    served = simulate(lambda now: limiter.ask(now) if now < 60 else (True, {}), rows=3000)
    assert span(served[-1000:]) < 1.1 * 1000 / 64 * 0.2
    assert span(served) < 60 + 40


@pytest.mark.parametrize("start", [0, 4])
def test_a_burst_of_refusals_is_probed_and_then_forgotten(start):
    refused = []

    def ask(now):
        if start <= now < start + 4:
            refused.append(now)
        return not start <= now < start + 4, {}

    assert simulate(ask, rows=3000)[-1][0] < 3000 / 64 * 0.2 + 4 + 10
    assert len(refused) < 64 + 20


def test_a_long_retry_after_holds_the_whole_job():
    asked = []

    def ask(now):
        asked.append(now)
        return (False, {"retry-after": "30"}) if 2 < now < 32 else (True, {})

    simulate(ask, rows=2000)
    assert not [now for now in asked if 4 < now < 32]


def test_requests_per_minute_is_a_ceiling():
    assert span(simulate(unlimited, rows=121, ceilings=(30, None))) == pytest.approx(240, abs=0.5)


def test_tokens_per_minute_is_a_ceiling_on_the_tokens_really_used():
    served = simulate(unlimited, rows=101, tokens=(100, 1000), ceilings=(None, 10_000))
    assert span(served) == pytest.approx(600, rel=0.02)


def test_a_request_larger_than_the_ceiling_still_goes():
    served = simulate(unlimited, rows=3, tokens=(5000, 5000), ceilings=(None, 1000))
    assert span(served) == pytest.approx(600, abs=0.5)


def test_rows_in_progress_go_before_new_rows():
    served = simulate(unlimited, rows=8, turns=3, ceilings=(60, None))
    assert [row for _, row in served] == sorted(list(range(8)) * 3)


def test_time_held_by_the_pacer_is_not_on_the_rows_clock():
    async def main(now):
        pacer, slot = Pacer(1, None, now), Slot(Slots(1), 0)
        with pytest.raises(TimeoutError):
            async with slot.deadline.limit(5):
                await pacer.refused(await pacer.admit(1, slot), 100, slot)
                await pacer.admit(1, slot)
                await pacer.admit(1, slot)
                await asyncio.sleep(1000)
        return now()

    assert simulated(main) == pytest.approx(100 + 60 + 5, abs=0.1)


def test_dismissed_requests_do_not_wait_for_their_turn():
    async def main(now):
        pacer = Pacer(1, None, now)
        waiting = asyncio.gather(*(pacer.admit(1, Slot(Slots(1), n)) for n in range(3)), return_exceptions=True)
        await asyncio.sleep(1)
        pacer.dismiss(JobStopped())
        return [isinstance(each, JobStopped) for each in await waiting], now()

    assert simulated(main) == ([False, True, True], 1)


@pytest.mark.parametrize(
    ("text", "seconds"), [("12ms", 0.012), ("6m0s", 360), ("1m20.5s", 80.5), ("3", 3), ("-1", None), ("soon", None)]
)
def test_durations_are_read_as_servers_write_them(text, seconds):
    assert duration(text) == seconds


def test_retry_after_is_milliseconds_seconds_or_a_date():
    assert retry_after({"retry-after-ms": "250", "retry-after": "1"}) == 0.25
    assert retry_after({"retry-after": "2"}) == 2
    assert retry_after({"retry-after": "Fri, 01 Jan 2100 00:00:00 GMT"}) > 86400
    assert retry_after({"retry-after": "later"}) is None


@pytest.mark.parametrize("ceiling", [{"requests_per_minute": 600}, {"tokens_per_minute": 6_000_000}])
def test_a_job_keeps_under_the_users_ceiling(job, server, ceiling):
    server.script = lambda request: Turn(echo(request).calls, usage=(10_000, 0, 0))
    job.input(11)
    assert job.run(**ceiling, max_concurrency=1).completed_items == 11
    assert server.requests[-1].at - server.requests[1].at > 0.5


def test_a_job_finishes_its_rows_in_progress_first_and_none_times_out_in_the_queue(job, server):
    server.script = steps(call("no_such_tool"), echo)
    job.input(8)
    assert job.run(requests_per_minute=300, max_concurrency=8, max_runtime_seconds=2).completed_items == 8
    order = [request.row["n"] for request in server.requests]
    assert order[: order.index("8")].count("1") == 2


def test_a_job_learns_a_token_limit_from_headers(job, server):
    limiter = TokenBucket(4000, 0.5, unit="tokens")

    def script(request):
        allowed, headers = limiter.ask(request.at, request.size // 4)
        return Turn(echo(request).calls, headers=headers) if allowed else error(429, headers=headers)

    server.script = script
    job.input(30)
    assert job.run(max_concurrency=1).completed_items == 30
    assert sum(request.size // 4 for request in server.requests) > 2 * limiter.limit
    assert limiter.refused <= 3
