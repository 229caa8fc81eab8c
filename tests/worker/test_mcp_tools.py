"""Workers that use the tools of a real MCP server."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import tomlkit

from batch import Refused
from tests.conftest import KEY, ROOT, cli, until, write
from tests.support.scripted import call, report, report_output, steps

NOTES = str(ROOT / "tests/support/mcp_notes.py")
STDIO = {"command": sys.executable, "args": [NOTES]}


def configure(settings):
    write(Path.home() / ".codex/config.toml", tomlkit.dumps({"mcp_servers": {"notes": settings}}))


@pytest.fixture
def http(job):
    with subprocess.Popen([sys.executable, NOTES, "http"], stdout=subprocess.PIPE, text=True) as process:
        yield {"url": process.stdout.readline().strip()}
        process.kill()


@pytest.fixture(params=["stdio", "http"])
def notes(request):
    return STDIO if request.param == "stdio" else request.getfixturevalue("http")


def use(tool, **arguments):
    return call(f"mcp__notes__{tool}", **arguments)


def outputs_of(job, server, *calls, **options):
    """What one worker is told for each call."""
    server.script = steps(*calls, lambda request: report(outputs=request.outputs))
    job.run(mcp=["notes"], **options)
    return job.results()[0]["outputs"]


def is_alive(pid):
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return False
    return True


def test_one_server_answers_every_row_and_role(job, server, notes, wire):
    configure(notes)
    job.input([{"n": n, "role": role} for n, role in enumerate(["default", "reviewer"] * 3)])
    server.script = steps(lambda request: use("look_up", key=request.row["n"], times=None), report_output)
    job.run(mcp=["notes"], agent="{role}", wire_api=wire)
    assert job.results() == [{"output": f"<{n}>"} for n in range(6)]
    assert len(Path("starts.txt").read_text().split()) == 1
    spec = server.requests[0].specs["mcp__notes__look_up"]
    assert (spec["description"], spec["parameters"]["required"]) == ("The note under a key.", ["key"])


def test_errors_timeouts_and_long_output_reach_the_worker(job, server, notes):
    configure(notes | {"tool_timeout_sec": 2})
    calls = [use("look_up", key="missing"), use("look_up"), use("stall"), use("look_up", key="ab", times=10**5)]
    missing, wrong, late, long = outputs_of(job, server, *calls)
    assert missing.startswith("Error:") and missing.endswith("There is no such note.")
    assert wrong.startswith("Error:") and "key" in wrong
    assert "no answer in 2 s" in late
    assert long.startswith("<abab") and long.endswith("abab>") and "left out" in long and len(long) < 17_000


def test_a_server_that_dies_fails_calls_and_not_the_job(job, server, notes):
    configure(notes)
    outputs = outputs_of(job, server, use("crash"), use("look_up", key="a"))
    assert [text.startswith("Error: The MCP server 'notes' has stopped") for text in outputs] == [True, True]


def test_odd_names_become_valid_and_distinct(job, server):
    configure(STDIO | {"disabled_tools": ["look_up", "save", "surroundings", "stall", "crash", "start_helper"]})

    def call_all(request):
        first, *others = [call(name) for name in request.specs if name.startswith("mcp__")]
        return sum(others, first)

    assert outputs_of(job, server, call_all) == ["notes.find", "notes_find", "x" * 70 + "a", "x" * 70 + "b"]


def test_only_enabled_tools_are_offered_and_stderr_stays_off_the_terminal(job, server):
    configure(STDIO | {"enabled_tools": ["save", "look_up", "crash", "typo"], "disabled_tools": ["crash"]})
    done = cli(*job.command("--mcp", "notes"))
    offered = [name for name in server.requests[0].specs if name.startswith("mcp__")]
    assert offered == ["mcp__notes__look_up", "mcp__notes__save"]
    assert "no tool 'typo'" in done.stderr
    assert "notes is starting" not in done.stderr


@pytest.mark.parametrize(
    ("settings", "turn", "kind"),
    [
        ({}, use("save", text="a"), "approval_required"),
        ({"default_tools_approval_mode": "prompt"}, use("look_up", key="a"), "approval_required"),
        ({"default_tools_approval_mode": "approve"}, use("save", text="a"), ""),
        ({"tools": {"save": {"approval_mode": "approve"}}}, use("save", text="a"), ""),
    ],
)
def test_a_tool_that_may_write_needs_an_approval(job, server, settings, turn, kind):
    configure(STDIO | settings)
    server.script = steps(turn, report_output)
    job.run(mcp=["notes"])
    assert job.column("error_kind") == [kind]
    assert Path("saved.txt").exists() == (not kind)


def test_a_row_that_called_a_tool_runs_again(job, server):
    configure(STDIO)
    outputs_of(job, server, use("look_up", key="a"))
    assert job.run(mcp=["notes"]).reused_items == 0


def test_a_program_gets_only_the_variables_that_its_configuration_names(job, server, monkeypatch):
    monkeypatch.setenv("NAMED", "passed")
    monkeypatch.setenv("OTHER", "private")
    Path("inner").mkdir()
    configure(STDIO | {"env": {"SET": "1"}, "env_vars": ["NAMED"], "cwd": "inner"})
    seen = json.loads(*outputs_of(job, server, use("surroundings")))
    assert [seen["env"].get(name) for name in ("SET", "NAMED", "OTHER", "OPENAI_API_KEY")] == [
        "1",
        "passed",
        None,
        None,
    ]
    assert seen["cwd"] == str(job.folder / "inner")


def test_an_address_gets_its_own_token_and_headers(job, server, http, monkeypatch):
    configure(http | {"bearer_token_env_var": "TOKEN", "http_headers": {"X-A": "1"}, "env_http_headers": {"X-B": "B"}})
    with pytest.raises(Refused, match="TOKEN, which should hold its token, is not set"):
        job.run(mcp=["notes"])
    monkeypatch.setenv("TOKEN", "abc")
    monkeypatch.setenv("B", "2")
    headers = json.loads(*outputs_of(job, server, use("surroundings")))["headers"]
    assert [headers[name] for name in ("authorization", "x-a", "x-b")] == ["Bearer abc", "1", "2"]


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"command": "no-such-program"}, "there is no program 'no-such-program'"),
        ({"command": "sh", "cwd": "absent"}, "there is no folder .*absent"),
        ({"command": "sh", "args": ["-c", "echo stray; echo no database >&2"]}, "it last printed: no database"),
        ({"command": "sleep", "args": ["600"], "startup_timeout_sec": 0.2}, "no answer in 0.2 s"),
        ({"command": "sh", "args": ["-c", "echo $OPENAI_API_KEY >&2"], "env_vars": ["OPENAI_API_KEY"]}, "key hidden"),
    ],
)
def test_a_server_that_cannot_start_refuses_the_job(job, server, settings, reason):
    configure(settings)
    with pytest.raises(Refused, match=f"'notes' did not start: .*{reason}") as refusal:
        job.run(mcp=["notes"])
    assert KEY not in str(refusal.value)
    assert server.requests == []


def test_an_address_that_serves_no_mcp_refuses_the_job(job, http):
    configure({"url": http["url"] + "/absent"})
    with pytest.raises(Refused, match=r"'notes' did not start: .*Not Found"):
        job.run(mcp=["notes"])


def test_a_server_that_is_not_required_is_only_a_notice(job):
    configure({"command": "false", "required": False})
    done = cli(*job.command("--mcp", "notes"))
    assert (done.returncode, done.stderr.count("Workers go on without its tools")) == (0, 1)


def test_a_server_with_no_handshake_is_spoken_to_in_the_newest_protocol(job, server):
    configure(STDIO | {"args": [NOTES, "newest"]})
    assert outputs_of(job, server, use("look_up", key="a")) == ["<a>"]


def test_nothing_of_a_server_outlives_the_job(job, server):
    configure(STDIO)
    pids = [*outputs_of(job, server, use("start_helper")), Path("starts.txt").read_text()]
    until(lambda: not any(map(is_alive, pids)))


def test_nothing_of_a_server_outlives_a_killed_runner(job, server):
    configure(STDIO)
    server.script = steps(use("start_helper"), use("stall"))
    process = job.start("--mcp", "notes")
    until(lambda: len(server.requests) == 2)
    pids = [*server.requests[1].outputs, Path("starts.txt").read_text()]
    assert all(map(is_alive, pids))
    process.kill()
    until(lambda: not any(map(is_alive, pids)))
