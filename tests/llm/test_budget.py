import asyncio

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot
from hypothesis import given, settings
from hypothesis import strategies as st

from batch.core.errors import Refused
from batch.core.messages import Usage
from batch.llm.cost import Prices
from batch.llm.endpoint import OPENAI_URL, Endpoint
from tests.support.scripted import Turn, call, echo

OPENAI = Endpoint(OPENAI_URL, "responses")  # Only looked up in the price table.
A_DOLLAR_A_REQUEST = (9_000, 10_000)  # The scripted server reports 100 tokens in and 10 out.
BUDGETS = [{"max_tokens": 5 * 110}, {"max_cost": 5, "price": A_DOLLAR_A_REQUEST}]


def without_usage(request):
    return Turn(echo(request).calls, usage=None)


@pytest.mark.parametrize("budget", BUDGETS)
def test_a_spent_budget_stops_the_job_and_the_next_run_has_its_own(job, server, budget):
    job.input(8)
    summary = job.run(**budget, max_concurrency=1)
    assert (summary.exit_code, summary.completed_items, summary.pending_items) == (4, 5, 3)
    assert "is used up" in summary.job_error
    summary = job.run(**budget, max_concurrency=1)
    assert (summary.exit_code, summary.completed_items, summary.input_tokens) == (0, 8, 300)
    assert len(server.requests) == 8


@pytest.mark.parametrize("budget", BUDGETS)
def test_a_budget_stops_a_row_between_its_turns(job, server, budget):
    server.script = lambda _: call("no_such_tool")
    summary = job.run(**budget, retries=3)
    assert (summary.exit_code, summary.pending_items, len(server.requests)) == (4, 1, 5)


def test_requests_under_way_count_against_the_budget_and_their_results_are_kept(job, server):
    async def script(request):
        await asyncio.sleep(0.02)
        return echo(request)

    server.script = script
    job.input(100)
    summary = job.run(max_cost=39.5, price=A_DOLLAR_A_REQUEST, max_concurrency=16)
    assert (summary.completed_items, summary.cost_usd, len(server.requests)) == (40, 40, 40)


def test_requests_that_queue_for_a_rate_limit_do_not_start_once_the_budget_is_spent(job, server):
    job.input(1000)
    summary = job.run(max_tokens=1, requests_per_minute=1, max_concurrency=1000)
    assert (summary.exit_code, summary.completed_items, len(server.requests)) == (4, 1, 1)


def test_a_budget_spent_by_the_last_request_is_no_failure(job):
    assert job.run(max_tokens=1).exit_code == 0


def test_max_cost_is_refused_for_a_model_with_no_known_price(job, server):
    with pytest.raises(Refused, match=r"price of my-model is not known.*--price"):
        job.run(model="my-model", max_cost=1)
    assert server.requests == []


def test_an_unknown_price_is_not_free(job):
    summary = job.run(model="my-model")
    assert (summary.input_tokens, summary.cost_usd, job.column("cost_usd")) == (100, None, [""])


def test_one_reply_without_usage_makes_the_totals_unknown(job, server, wire):
    server.script = lambda request: without_usage(request) if request.row["n"] == "2" else echo(request)
    job.input(3)
    summary = job.run(wire_api=wire)
    assert (summary.exit_code, summary.input_tokens, summary.output_tokens, summary.cost_usd) == (0, None, None, None)


@pytest.mark.parametrize("budget", BUDGETS)
def test_a_budget_stops_the_job_when_the_server_reports_no_usage(job, server, budget):
    server.script = without_usage
    job.input(3)
    summary = job.run(**budget, max_concurrency=1)
    assert (summary.exit_code, summary.completed_items, summary.pending_items) == (4, 1, 2)
    assert "reports no usage" in summary.job_error


def chat_models():
    provider = next(each for each in get_snapshot().providers if each.id == "openai")
    return [model.id for model in provider.models if model.id.startswith(("gpt-", "o")) and model.is_match(model.id)]


@settings(max_examples=300)
@given(
    st.deferred(lambda: st.sampled_from(chat_models())),
    st.lists(st.integers(0, 400_000) | st.sampled_from([0, 272_000]), min_size=4, max_size=4),
    st.sampled_from([None, "default", "priority"]),
)
def test_prices_agree_with_the_price_table(model, tokens, tier):
    plain, read, written, output = tokens
    total = plain + read + written
    usage = genai_prices.Usage(
        input_tokens=total, cache_read_tokens=read, cache_write_tokens=written, output_tokens=output
    )
    context = {"service_tier": tier} if tier else None
    expected = genai_prices.calc_price(usage, model, provider_id="openai", price_context=context).total_price
    assert Prices(model, OPENAI, None).cost(Usage(total, output, read, written), tier) == pytest.approx(float(expected))


@pytest.mark.parametrize("model", ["gpt-6.2-sol", "gpt-6.1-terra"])
def test_flex_costs_half(model):
    prices, usage = Prices(model, OPENAI, None), Usage(1000, 100)
    assert prices.cost(usage, "flex") == pytest.approx(prices.cost(usage, None) / 2)
