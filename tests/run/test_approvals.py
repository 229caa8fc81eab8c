import asyncio
import json
import os
import pty
import shlex
import sys
from pathlib import Path

import pytest

from batch.job.command import plain_words
from tests.conftest import cli, until, write
from tests.support.scripted import echo, report, report_output, run, steps

ALL = ("--tools", "all")


def escalated(command):
    return run(command, sandbox_permissions="require_escalated", justification="it is in the home folder")


@pytest.fixture
def secret(home, server):
    """Every row asks to read a file that the sandbox hides."""
    path = write(home / "secret", "hunter2")
    server.script = steps(escalated(f"cat {path}"), report_output)
    return path


def waiting():
    done = cli("status", "out.csv", "--json")
    return [each["item_id"] for each in json.loads(done.stdout)["approvals"]] if done.stdout else []


def test_with_nobody_to_ask_the_row_fails_and_others_go_on(job, server, secret):
    job.input(3)
    asking = server.script
    server.script = lambda request: asking(request) if request.row["n"] == "1" else echo(request)
    assert job.run(tools="all", max_concurrency=1, retries=2).exit_code == 3
    assert job.column("error_kind") == ["approval_required", "", ""]
    assert f"cat {secret}" in job.column("last_error")[0] and len(server.requests) == 3
    assert job.run(tools="all", allow="cat").reused_items == 2
    assert job.results()[0] == {"output": "Exit code 0\nhunter2"}


def test_abort_stops_the_job_with_rows_in_flight(job, server, secret):
    job.input(20)
    asking = server.script
    server.script = lambda r: (
        asking(r) if r.row["n"] == "6" else run("sleep 600") if r.row["n"] < "3" else asyncio.sleep(600)
    )
    assert cli(*job.command(*ALL, "--on-approval", "abort")).returncode == 3
    assert job.column("status") == ["pending"] * 5 + ["failed"] + ["pending"] * 14


def test_deny_tells_the_worker_and_is_counted(job, secret):
    summary = job.run(tools="all", on_approval="deny")
    assert (summary.exit_code, summary.denied_actions) == (0, 1)
    assert job.results()[0]["output"].startswith("Error: Denied")


@pytest.mark.parametrize(
    "command",
    [
        *("gh pr view 1; rm x", "gh pr view 1 && x", "gh pr view $(x)", 'gh pr view "`x`"', "gh pr view 1 > f"),
        *(
            "gh pr view 1\nrm x",
            "gh pr view <(x)",
            "gh pr viewer",
            "X=1 gh pr view",
            "gh pr view ~/.ssh/*",
            "gh pr view '",
        ),
        """gh pr view "'"; x "'" """,
    ],
)
def test_allow_matches_whole_words_of_one_plain_command(command):
    assert (plain_words(command) or [])[:3] != ["gh", "pr", "view"]
    assert plain_words("gh  'pr' view 1 --jq '.a | $b'") == ["gh", "pr", "view", "1", "--jq", ".a | $b"]


def test_a_waiting_row_gives_up_its_slot_and_clock_until_another_process_answers(job, server, secret):
    job.input(2)
    process = job.start(*ALL, "--on-approval", "ask", "-j", "1", "--max-runtime-seconds", "3")
    until(lambda: waiting() == ["row-1", "row-2"])
    assert f"row-1 asks to run outside the sandbox: cat {secret}" in cli("status", "out.csv").stdout
    until(lambda: min(row["seconds"] for row in json.loads(cli("status", "out.csv", "--json").stdout)["running"]) > 3)
    assert cli("approve", "out.csv", "row-1").returncode == cli("deny", "out.csv", "row-2").returncode == 0
    assert process.wait() == 0
    assert [text[:13] for text in job.column("result.output")] == ["Exit code 0\nh", "Error: Denied"]
    assert cli("approve", "out.csv", "row-1").returncode == 2


def test_an_unanswered_question_fails_the_row(job, secret):
    assert job.run(tools="all", on_approval="ask", approval_timeout=0.2).exit_code == 3
    assert job.column("last_error")[0].startswith("nobody came within 0.2 s")


@pytest.mark.parametrize("agent", ["default", "worker"])
def test_a_sandboxed_worker_cannot_approve_another(job, server, secret, agent):
    job.input(2)
    asking = server.script
    approve = "import sqlite3; db = sqlite3.connect('out.csv.journal', isolation_level=None); "
    approve += "db.execute('UPDATE approvals SET answer = ?', ['yes'])"

    async def script(request):
        if request.row["n"] == "1":
            return asking(request)
        await asyncio.to_thread(until, waiting)
        return steps(run(shlex.join([sys.executable, "-c", approve])), report_output)(request)

    server.script = script
    process = job.start(*ALL, "--on-approval", "ask", "--agent", agent, "--events", "-")
    finished = json.loads(next(line for line in process.stdout if "row_finished" in line))
    assert "sqlite3.OperationalError" in finished["result"]["output"]
    assert waiting() == ["row-1"]


def test_the_terminal_prompt_takes_no_open_and_always(job, server, secret):
    job.input(3)
    ours, theirs = pty.openpty()
    process = job.start(*ALL, "-j", "1", stdin=theirs, stderr=theirs)

    def answer(keys):
        screen = ""
        while "[o]pen the transcript: " not in screen:
            screen += os.read(ours, 65536).decode(errors="replace")
        os.write(ours, keys.encode() + b"\n")
        return screen

    assert "row-1 asks to run outside the sandbox: cat" in (screen := answer("o")) and "in the home folder" in screen
    assert "[prompt]" in answer("n")
    assert "row-2 asks" in answer("a")
    assert process.wait() == 0
    assert [text[:5] for text in job.column("result.output")] == ["Error", "Exit ", "Exit "]


@pytest.mark.parametrize(("files", "code"), [(20, 0), (21, 3)])
def test_deleting_over_twenty_files_needs_an_approval(job, server, files, code):
    for n in range(files):
        write(f"old/{n}", "x")
    server.script = steps(run("rm -r old"), report())
    assert job.run(tools="all", agent="worker").exit_code == code
    assert Path("old").exists() == bool(code)
