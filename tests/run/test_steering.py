"""Steering a job from another process."""

import asyncio
import json
import os
import stat
import subprocess
from pathlib import Path

import pytest

from batch import Refused
from batch.journal.journal import open_journal
from tests.conftest import COMMAND, cli, until, write
from tests.support.scripted import call, echo, report, run

ALL = ("--tools", "all")


def told(request):
    return any("Message from the user:\nlook at b" in text for text in request.said)


def held_until(condition, turn):
    async def script(request):
        while not condition():
            await asyncio.sleep(0.01)
        return turn(request) if callable(turn) else turn

    return script


@pytest.mark.parametrize("meanwhile", [call("search_files"), report(heeded=False)], ids=["a tool call", "a report"])
def test_a_message_is_in_the_next_request(job, server, meanwhile, wire):
    sent = []
    server.script = lambda request: (
        report(heeded=told(request)) if request.turn else held_until(lambda: sent, meanwhile)(request)
    )
    process = job.start("--wire-api", wire)
    until(lambda: server.requests)
    sent.append(cli("send", "out.csv", "row-1", "look at b"))
    assert (sent[0].returncode, process.wait(), len(server.requests)) == (0, 0, 2)
    assert job.results() == [{"heeded": True}]


@pytest.mark.parametrize("stuck_in", ["a request", "a command"])
def test_an_interrupt_cuts_the_step_short(job, server, stuck_in):
    stuck = (
        (lambda: asyncio.sleep(600)) if stuck_in == "a request" else (lambda: run("touch made; sleep 600") + run("ls"))
    )
    server.script = lambda request: report(outputs=request.outputs) if told(request) else stuck()
    process = job.start(*ALL, "--agent", "worker")
    until(lambda: server.requests)
    until(lambda: stuck_in == "a request" or "sleep 600" in cli("status", "out.csv").stdout)
    cli("send", "out.csv", "row-1", "look at b", "--interrupt")
    assert process.wait() == 0
    assert ["interrupted" in text for text in job.results()[0]["outputs"]] == [True] * 2 * (stuck_in == "a command")


def test_stopping_a_row_leaves_the_others_running(job, server):
    job.input(4)
    go = []
    server.script = held_until(lambda: go, echo)
    process = job.start("-j", "2", "--retries", "1")
    until(lambda: len(server.requests) == 2)
    assert [cli("stop", "out.csv", row).returncode for row in ("row-4", "row-1", "row-1", "row-9")] == [0, 0, 2, 2]
    assert "is not running" in cli("send", "out.csv", "row-1", "hello").stderr
    go.append(True)
    assert process.wait() == 1
    assert job.column("error_kind") == ["stopped", "", "", "stopped"] and len(server.requests) == 3


def test_stopping_the_job_leaves_rows_pending_and_opens_no_port(job, server):
    job.input(3)
    server.script = lambda request: echo(request) if request.row["n"] == "1" else asyncio.sleep(600)
    process = job.start("-j", "1", "--json")
    until(lambda: len(server.requests) == 2)
    if Path("/proc/net/tcp").exists():
        tables = [line.split() for name in ("tcp", "tcp6") for line in Path("/proc/net", name).read_text().splitlines()]
        listening = {f"socket:[{fields[9]}]" for fields in tables if fields[3] == "0A"}
        assert not listening & {os.readlink(each) for each in Path(f"/proc/{process.pid}/fd").iterdir()}
    cli("stop", "out.csv")
    assert process.wait() == 4 and json.loads(process.stdout.read())["status"] == "cancelled"
    assert job.column("status") == ["completed", "pending", "pending"]
    assert "not running" in cli("stop", "out.csv").stderr


def test_only_the_owner_can_steer(job, server, monkeypatch):
    server.script = lambda request: asyncio.sleep(600)
    job.start()
    until(lambda: server.requests)
    assert {stat.S_IMODE(path.stat().st_mode) for path in job.folder.glob("out.csv.journal*")} == {0o600}
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with open_journal(Path("out.csv")) as journal, pytest.raises(Refused, match="another user"):
        journal.steering.stop(None)


def test_follow_prints_turns_as_they_come_and_ends_with_the_row(job, server):
    write("a.txt", "alpha")
    go = []
    server.script = lambda request: (
        held_until(lambda: go, echo)(request) if request.turn else call("read_file", path="a.txt")
    )
    job.start()
    until(lambda: server.requests)
    with subprocess.Popen(
        [*COMMAND, "show", "out.csv", "row-1", "--follow"], stdout=subprocess.PIPE, text=True
    ) as show:
        assert any(line == "  alpha\n" for line in show.stdout)
        go.append(True)
        rest = show.stdout.read()
    assert show.returncode == 0 and "alpha" not in rest and rest.count("[completed after") == 1
