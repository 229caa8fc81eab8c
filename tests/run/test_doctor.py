import asyncio
import json
import socket

import pytest

from batch.core.events import Observer
from batch.run import doctor
from tests.conftest import KEY, cli
from tests.support.scripted import DROP, Turn, call, error, report, say, steps

READ = call("read_file", path="word.txt")


def examine(**flags):
    async def run():
        return {check.name: check async for check in doctor.examine(flags, Observer())}

    return asyncio.run(run())


def failure(**flags):
    (check,) = [check for check in examine(**flags).values() if not check.ok]
    return check


def test_a_working_server_passes_after_one_call_and_its_result(job, server, wire):
    server.script = steps(READ, report(word="walnut"))
    done = cli("doctor", "--wire-api", wire, "--effort", "low", "--service-tier", "flex", "--json")
    checks = {check["name"]: check for check in json.loads(done.stdout)["checks"]}
    assert done.returncode == 0
    assert list(checks) == ["configuration", "key", "endpoint", "tool calling", "usage", "price", "sandbox"]
    assert {(check["ok"], check["fix"]) for check in checks.values()} == {(True, "")}
    assert [(request.wire, request.outputs) for request in server.requests] == [(wire, []), (wire, ["walnut"])]
    assert server.requests[0].body["service_tier"] == "flex" and '"low"' in json.dumps(server.requests[0].body)
    assert [path.name for path in job.folder.iterdir()] == ["in.csv"]


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_rejected_key_is_named_and_never_printed(server, flags):
    server.script = lambda request: error(401, f"Incorrect API key provided: {KEY}", code="invalid_api_key")
    done = cli("doctor", *flags)
    assert (done.returncode, len(server.requests)) == (1, 1)
    assert "Check OPENAI_API_KEY" in done.stdout and KEY not in done.stdout + done.stderr


def test_a_key_that_cannot_be_one_is_not_sent(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY + "…")
    check = failure()
    assert (check.name, check.fix, server.requests) == ("key", "Copy the key again.", [])


def test_a_bad_option_is_a_failed_check(server):
    check = failure(base_url="localhost:8000")
    assert check.name == "options" and "http://" in check.fix


def test_a_closed_port_is_named():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        check = failure(base_url=url)
    assert check.name == "endpoint" and url in check.detail and "address" in check.fix


@pytest.mark.parametrize(
    ("answer", "detail", "fix"),
    [
        (error(404, "The model does not exist", code="model_not_found"), "does not exist", "--model"),
        (error(429, "You exceeded your quota", type="insufficient_quota"), "exceeded your quota", "billing"),
        (error(429, "Rate limit reached", {"retry-after": "600"}), "Rate limit reached", "later"),
        (error(503, "Overloaded"), "Overloaded", "later"),
        (error(400, '"auto" tool choice requires --enable-auto-tool-choice'), "--enable-auto", "servers.md"),
        (DROP, "connection", "address"),
    ],
)
def test_a_failing_server_is_reported_without_waiting_it_out(server, answer, detail, fix):
    server.script = lambda request: answer
    check = failure()
    assert check.name == "endpoint" and detail in check.detail and fix in check.fix


def test_a_silent_server_is_given_up_on(server, monkeypatch):
    monkeypatch.setattr(doctor, "_SECONDS", 0.2)
    server.script = lambda request: asyncio.Event().wait()
    assert "no reply" in failure().detail


@pytest.mark.parametrize(
    ("turns", "detail"),
    [
        ([say("I cannot read files.")], "I cannot read files."),
        ([say('<tool_call>{"name": "read_file"}</tool_call>')], "tool call parser"),
        ([Turn([("read_file", '{"path": ')])], "malformed"),
        ([READ, error(400, "Unknown role: tool")], "Unknown role: tool"),
    ],
)
def test_broken_tool_calling_is_told_from_a_broken_endpoint(server, wire, turns, detail):
    server.script = steps(*turns)
    check = failure(wire_api=wire)
    assert check.name == "tool calling" and detail in check.detail


def test_unknown_usage_and_price_are_notes_since_jobs_run_without_them(server):
    server.script = lambda request: Turn(READ.calls, usage=None)
    done = cli("doctor", "--model", "my-own")
    assert done.returncode == 0
    assert "note usage" in done.stdout and "note price" in done.stdout and "--price" in done.stdout
    assert examine(model="my-own", price="2,10")["price"] == doctor.Diagnosis(
        "price", True, "$2.00 a million input tokens"
    )
