import asyncio
import gzip
import itertools
import json
import socket
import sys
import time
from collections import Counter
from dataclasses import replace

import pytest
import uvloop
from aiohttp import web

from batch.core.events import Observer
from batch.core.stop import StopSignal
from batch.job.job import resolve
from batch.llm.endpoint import Endpoint
from batch.llm.http import Http
from batch.llm.model import RetryPolicy
from batch.run.job import Caller, run_job
from tests.conftest import KEY, cli
from tests.support.limiters import TokenBucket
from tests.support.scripted import DROP, Raw, Server, Turn, echo, error, reply_body, report, say

QUICK = RetryPolicy(first_retry=0.01, probe=0.05, outage=30, short_outage=30)
DOWN = error(503, "overloaded")


class Notices(Observer):
    def __init__(self):
        self.said = []

    def say(self, text):
        self.said.append(text)


@pytest.fixture
def run(job, server):
    def run(script, rows=None, retry_policy=QUICK, **options):
        server.script, run.notices = script, Notices()
        if rows:
            job.input(rows)
        given = {"csv_path": "in.csv", "output_csv_path": "out.csv", "instruction": "Do it.", "tools": "files"}
        caller = Caller(run.notices, StopSignal(), {}, retry_policy=retry_policy)
        return uvloop.run(run_job(resolve(given | options, "the test"), caller))

    return run


def for_row(n, answer, others=echo):
    return lambda request: answer if request.row["n"] == str(n) else others(request)


def at_first(times, answer):
    seen = itertools.count()
    return lambda request: answer if next(seen) < times else echo(request)


def spell(seconds, answer, after=0):
    """Gives `answer` to everything for some time, once it has served `after` requests."""
    seen, began = itertools.count(), []

    def script(request):
        if next(seen) == after:
            began.append(request.at)
        return answer if began and request.at < began[0] + seconds else echo(request)

    return script


def slowly(script, seconds):
    async def slow(request):
        if isinstance(answer := script(request), Turn):
            await asyncio.sleep(seconds)
        return answer

    return slow


def asked(server):
    return Counter(int(request.row["n"]) for request in server.requests)


def counts(summary):
    return summary.exit_code, summary.completed_items, summary.failed_items, summary.pending_items


@pytest.mark.parametrize("header", [{"retry-after": "1"}, {"retry-after-ms": "1000"}])
def test_a_refused_request_waits_as_long_as_it_is_told_with_the_rows_deadline_paused(run, server, header):
    assert counts(run(at_first(2, error(429, headers=header)), max_runtime_seconds=1.5)) == (0, 1, 0, 0)
    assert all(after.at - before.at > 0.95 for before, after in itertools.pairwise(server.requests))


@pytest.mark.parametrize("tells", ["headers", "retry-after", "nothing"])
def test_no_row_fails_for_a_rate_limit(run, job, tells):
    limiter = TokenBucket(30, tells=tells)

    def script(request):
        allowed, headers = limiter.ask(request.at)
        return Turn(echo(request).calls, headers=headers) if allowed else error(429, "Slow down", headers)

    assert counts(run(script, 60, max_concurrency=48)) == (0, 60, 0, 0)
    assert job.results() == [{"n": n} for n in job.column("n")]
    assert 0 < limiter.refused < 60
    assert run.notices.said == ["Slowing to the server's rate limit (HTTP 429: Slow down)."]


def test_three_seconds_of_refusals_from_the_start_fail_no_row(run, server):
    assert counts(run(spell(3, error(429)), 20, max_runtime_seconds=2)) == (0, 20, 0, 0)
    assert len(server.requests) < 20 + 30


@pytest.mark.parametrize("headers", [{}, {"retry-after": "86400"}])
def test_a_rate_limit_that_does_not_lift_stops_the_job(run, headers):
    summary = run(lambda _: error(429, "daily limit", headers), 3, replace(QUICK, rate_limit=0.3))
    assert counts(summary) == (4, 0, 0, 3)
    assert "allows no request for over 0.3 s: HTTP 429: daily limit" in summary.job_error


@pytest.mark.parametrize(
    ("answer", "advice"),
    [
        (error(429, "the cause", type="insufficient_quota"), "quota and billing"),
        (error(429, "the cause", code="project_spend_limit_exceeded"), "quota and billing"),
        (error(402, "the cause"), "quota and billing"),
        (error(400, "the cause", code="billing_hard_limit_reached"), "quota and billing"),
        (error(200, "the cause", code="insufficient_quota"), "quota and billing"),
        (error(401, "the cause"), "OPENAI_API_KEY"),
        (error(403, "the cause"), "OPENAI_API_KEY"),
        (Raw(400, [{"error": {"message": "API key not valid: the cause", "code": 400}}]), "OPENAI_API_KEY"),
        (error(404, "the cause", code="model_not_found"), "--model"),
        (error(400, "the cause", code="model_not_found"), "--model"),
        (Raw(308, "the cause", {"location": "/elsewhere"}), "--base-url"),
    ],
)
def test_what_no_row_can_get_past_stops_the_job_and_is_not_retried(run, server, answer, advice):
    summary = run(lambda _: answer, 50, retries=2)
    assert counts(summary) == (4, 0, 0, 50)
    assert all(part in summary.job_error for part in (server.url, "the cause", advice))
    assert len(server.requests) <= 6


def test_a_wrong_path_stops_the_job(run, server):
    summary = run(echo, 3, base_url=server.url.removesuffix("/v1"))
    assert counts(summary) == (4, 0, 0, 3)
    assert "/v1" in summary.job_error


def test_a_quota_that_runs_out_keeps_the_results_and_the_same_job_goes_on(run, server):
    assert counts(run(spell(99, error(429, code="insufficient_quota"), after=5), 30)) == (4, 5, 0, 25)
    server.requests.clear()
    assert counts(run(echo)) == (0, 30, 0, 0)
    assert len(server.requests) == 25


def test_a_429_that_says_quota_only_in_its_text_is_a_rate_limit(run):
    answer = Raw(429, [{"error": {"message": "You exceeded your quota", "code": 429, "status": "RESOURCE_EXHAUSTED"}}])
    assert counts(run(at_first(2, answer))) == (0, 1, 0, 0)


def test_a_key_that_the_server_echoes_is_written_nowhere(job, server):
    text, limited = f"seen {KEY} here", at_first(1, error(429, f"seen {KEY} here"))
    escaped = json.dumps({"error": {"message": text}}).replace("sk-", "\\u0073k-")
    answers = {
        "2": error(400, text),
        "3": Raw(400, escaped),
        "4": report(key=KEY),
        "5": say(text),
        "6": error(401, text),
    }
    server.script = lambda request: answers.get(request.row["n"]) or limited(request)
    job.input(6)
    done = cli(*job.command("-j", "1", "--events", "events.jsonl", "--json"))
    assert done.returncode == 4
    written = {path.name: path.read_bytes() for path in job.folder.iterdir() if path.name != "in.csv"}
    written |= {"stdout": done.stdout.encode(), "stderr": done.stderr.encode()}
    assert [name for name, content in written.items() if KEY.encode() in content] == []
    for name in ("out.csv", "out.csv.journal", "events.jsonl", "stdout", "stderr"):
        assert b"[key hidden]" in written[name]


@pytest.mark.parametrize(
    "answer",
    [
        error(429, "Request too large for gpt on tokens per min (TPM)", code="rate_limit_exceeded"),
        error(400, "filtered", code="content_filter"),
        error(400, "too long", code="context_length_exceeded"),
        error(422, "cannot read 'Review the authentication and use a valid API key'"),
    ],
)
def test_a_request_that_can_never_be_served_fails_its_row_with_no_retry(run, job, server, answer):
    assert counts(run(for_row(2, answer), 3)) == (1, 2, 1, 0)
    assert job.column("error_kind") == ["", "api_error", ""]
    assert job.column("last_error")[1].startswith(f"HTTP {answer.status}: ")
    assert "{" not in job.column("last_error")[1]
    assert asked(server)[2] == 1


@pytest.mark.parametrize(
    "answer",
    [
        DROP,
        error(500),
        Raw(200, {"choices": []}),
        Raw(200, {"choices": [{"error": {"code": 502, "message": "upstream"}}]}),
        Raw(200, {"status": "failed", "output": [], "error": None}),
        Raw(200, b"not gzip", {"content-encoding": "gzip"}),
        error(200, code="rate_limit_exceeded"),
    ],
)
def test_a_passing_fault_is_retried(run, job, server, wire, answer):
    assert counts(run(at_first(4, answer), wire_api=wire)) == (0, 1, 0, 0)
    assert len(server.requests) == 5
    assert job.results() == [{"n": "1"}]


def test_retries_wait_ever_longer_and_the_sdk_adds_none(run, server):
    assert counts(run(at_first(4, error(500)), retry_policy=replace(QUICK, first_retry=0.05))) == (0, 1, 0, 0)
    gaps = [after.at - before.at for before, after in itertools.pairwise(server.requests)]
    assert all(gap > least for gap, least in zip(gaps, (0.035, 0.075, 0.15, 0.3), strict=True))
    assert {request.headers["x-stainless-retry-count"] for request in server.requests} == {"0"}


@pytest.mark.parametrize("answer", [error(500, "choked"), DROP])
def test_a_row_that_the_server_chokes_on_fails_after_four_retries(run, job, server, answer):
    summary = run(slowly(for_row(2, answer), 0.01), 12, replace(QUICK, first_retry=0.1), max_concurrency=2)
    assert counts(summary) == (1, 11, 1, 0)
    assert job.column("error_kind")[1] == "api_error"
    assert asked(server)[2] == 5


@pytest.mark.parametrize("n", [1, 2])
def test_such_a_row_is_told_from_an_outage_with_one_slot(run, job, n):
    assert counts(run(for_row(n, error(500, "choked")), 4, max_concurrency=1)) == (1, 3, 1, 0)
    assert job.column("last_error")[n - 1] == "HTTP 500: choked"


def test_as_the_last_row_it_stays_pending_after_the_short_wait(run, server):
    summary = run(for_row(3, error(500, "choked")), 3, replace(QUICK, short_outage=0.2), max_concurrency=1)
    assert counts(summary) == (4, 2, 0, 1)
    assert summary.job_error == f"{server.url} kept failing for 0.2 s: HTTP 500: choked"


class Trickling(Server):
    """Its first replies begin at once and never end."""

    left = 2

    async def _handle(self, http):
        if not self.left:
            return await super()._handle(http)
        self.left -= 1
        response = web.StreamResponse()
        await response.prepare(http)
        while True:
            await response.write(b" ")
            await asyncio.sleep(0.02)


def test_a_reply_that_trickles_is_cut_off_and_retried(run):
    with Trickling() as server:
        assert counts(run(echo, retry_policy=replace(QUICK, request=0.5), base_url=server.url)) == (0, 1, 0, 0)
    assert server.left == 0


def test_a_reply_that_never_starts_is_retried_and_does_not_use_up_the_rows_time(run, server):
    script = at_first(4, asyncio.Event)

    def silent(request):
        answer = script(request)
        return answer().wait() if answer is asyncio.Event else answer

    assert counts(run(silent, retry_policy=replace(QUICK, request=0.5), max_runtime_seconds=1.5)) == (0, 1, 0, 0)
    assert len(server.requests) >= 5


@pytest.mark.parametrize("slots", [1, 8])
@pytest.mark.parametrize("answer", [DOWN, DROP])
def test_an_outage_pauses_the_job_and_fails_no_row(run, job, server, answer, slots):
    assert counts(run(spell(1.5, answer, after=10), 60, max_concurrency=slots, max_runtime_seconds=1)) == (0, 60, 0, 0)
    assert job.results() == [{"n": n} for n in job.column("n")]
    assert len(server.requests) <= 60 + 5 * slots + 1.5 / QUICK.probe + 2
    assert "The job waits for it" in run.notices.said[0]
    assert run.notices.said[-1] == "The server answers again."


def test_an_outage_that_drops_the_last_long_replies_fails_no_row(run):
    began = []

    async def script(request):
        if not began and request.row["n"] in "12":
            await asyncio.sleep(0.5)
            began.append(time.monotonic())
        return DROP if began and time.monotonic() < began[0] + 0.6 else echo(request)

    assert counts(run(script, 5, max_concurrency=3)) == (0, 5, 0, 0)


def test_an_outage_that_does_not_end_stops_the_job_with_rows_pending(run, server):
    summary = run(spell(99, DOWN, after=10), 100, replace(QUICK, outage=0.4))
    assert counts(summary) == (4, 10, 0, 90)
    assert "kept failing for 0.4 s: HTTP 503: overloaded" in summary.job_error
    assert len(asked(server)) <= 10 + 2 * 6
    assert counts(run(echo)) == (0, 100, 0, 0)


def test_a_server_that_is_unreachable_from_the_start_is_named(run):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/v1"
        summary = run(echo, 20, base_url=url)
    assert counts(summary) == (4, 0, 0, 20)
    assert summary.job_error.startswith(f"cannot reach {url} (connection failed: ")


@pytest.mark.parametrize(
    ("answer", "advice"), [(say("Sure!"), "can call tools"), (error(400, "no such effort"), "no such effort")]
)
def test_a_job_whose_first_ten_rows_fail_alike_stops(run, answer, advice):
    summary = run(lambda _: answer, 100)
    assert summary.exit_code == 4
    assert 10 <= summary.failed_items <= 16
    assert "the first 10 rows all failed the same way" in summary.job_error
    assert advice in summary.job_error
    assert counts(run(lambda _: answer, max_failures="100%")) == (1, 0, 100, 0)


def test_quick_refusals_of_a_few_rows_among_slow_results_do_not_stop_the_job(run):
    script = slowly(lambda request: echo(request) if int(request.row["n"]) % 4 else error(400, "filtered"), 0.3)
    assert counts(run(script, 100, max_concurrency=48)) == (1, 75, 25, 0)


def test_retries_give_a_failed_row_fresh_attempts(run, job, server):
    assert counts(run(at_first(4, say("Sure!")), retries=2)) == (0, 1, 0, 0)
    assert [request.turn for request in server.requests] == [0, 1, 2, 0, 1]
    assert job.column("attempt_count") == ["2"]


def test_a_row_counts_as_one_failure_when_its_retries_are_used_up(run, server):
    assert counts(run(for_row(1, error(400)), 3, retries=2, max_failures=2, max_concurrency=1)) == (1, 2, 1, 0)
    assert asked(server) == {1: 3, 2: 1, 3: 1}


@pytest.mark.parametrize("limit", [3, "3", "15%", "10.1%"])
def test_max_failures_stops_the_job_at_a_count_or_a_share(run, limit):
    summary = run(lambda r: echo(r) if int(r.row["n"]) % 2 else error(400), 20, max_failures=limit, max_concurrency=1)
    assert counts(summary) == (4, 3, 3, 14)
    assert summary.job_error == "3 rows failed, which is the limit set by --max-failures"


@pytest.mark.skipif(sys.platform != "linux", reason="other systems keep certificates elsewhere")
def test_missing_certificates_are_refused(job, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", "missing.pem")
    monkeypatch.delenv("SSL_CERT_DIR", raising=False)
    done = cli(*job.command())
    assert done.returncode == 2
    assert "Check SSL_CERT_FILE" in done.stderr


def test_a_compressed_reply_is_read(run, job):
    def compressed(request):
        body = gzip.compress(json.dumps(reply_body(echo(request), request)).encode())
        return Raw(200, body, {"content-encoding": "gzip"})

    assert counts(run(compressed)) == (0, 1, 0, 0)
    assert job.results() == [{"n": "1"}]


@pytest.mark.parametrize("turns_of_the_loop", range(4))
def test_a_request_can_be_cancelled_when_its_reply_has_just_come(server, turns_of_the_loop):
    server.script = lambda request: say("here")
    body = b'{"model": "m", "messages": [{"role": "system", "content": "s"}, {"role": "user", "content": "u"}]}'

    async def cancelled_late():
        http = Http(Endpoint(server.url, "chat"), "/chat/completions", {})
        await http.post(body)
        asking = asyncio.create_task(http.post(body))
        await asyncio.sleep(0)
        time.sleep(0.2)  # The reply comes while the loop is busy.
        for _ in range(turns_of_the_loop):
            await asyncio.sleep(0)
        in_time = asking.cancel()
        await asyncio.wait([asking])
        await http.close()
        return asking.cancelled() == in_time

    assert asyncio.run(cancelled_late())
