"""The job's files and its process, when things go wrong around them."""

import asyncio
import json
import os
import resource
import signal
import sqlite3
import subprocess
from pathlib import Path

import pytest

from batch import Refused, aspawn_agents_on_csv
from tests.conftest import COMMAND, cli, until, write
from tests.support.scripted import call, echo, report, steps


@pytest.fixture
def gate(job, server):
    """Ten rows, of which the first two finish at once and the rest when `gate.open` is set."""

    class Gate:
        open = False

    async def script(request):
        while int(request.row["n"]) > 2 and not Gate.open:
            await asyncio.sleep(0.01)
        return echo(request)

    job.input(10)
    server.script = script
    return Gate


def started(job, server, *flags, **popen):
    process = job.start("-j", "2", *flags, **popen)
    until(lambda: len(server.requests) == 4)
    return process


def test_columns_that_share_our_names_survive(job, server):
    job.input([{"status": "open", "input.status": "x", "result_json": "theirs", "result.title": "t", "title": "a"}])
    server.script = steps(report(title="b", status="c"))
    job.run()
    row = job.rows()[0]
    wanted = {"input.input.status": "open", "input.status": "x", "input.result_json": "theirs", "title": "a"}
    wanted |= {"input.result.title": "t", "status": "completed", "result.title": "b", "result.status": "c"}
    assert {name: row[name] for name in wanted} == wanted


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output_csv_path": "in.csv", "force": True}, "is an input"),
        ({"output_csv_path": "link.csv", "force": True}, "is an input"),
        ({"export": ["in.csv"]}, "is an input"),
        ({"output_csv_path": "theirs.csv"}, "did not write it"),
        ({"export": ["theirs.csv"]}, "did not write it"),
        ({"output_csv_path": "folder.csv"}, "not a file"),
        ({"output_csv_path": "theirs.csv/out.csv"}, "Cannot write in"),
        ({"export": ["theirs.csv/out.csv"]}, "cannot be written"),
        ({"output_csv_path": "taken.csv"}, "Cannot open the journal"),
    ],
)
def test_an_output_that_is_not_ours_to_write_is_refused(job, server, options, message):
    os.symlink("in.csv", "link.csv")
    os.mkdir("folder.csv")
    write("theirs.csv", "mine")
    write("taken.csv.journal", "dear diary, " * 100)
    before = {path: path.read_bytes() for path in job.folder.iterdir() if path.is_file()}
    with pytest.raises(Refused, match=message):
        job.run(**options)
    assert server.requests == []
    assert {path: path.read_bytes() for path in job.folder.iterdir() if path.is_file()} == before


def test_events_are_never_written_into_another_file(job):
    assert cli(*job.command("--events", "in.csv")).returncode == 2
    assert Path("in.csv").read_text() == "n\n1\n"


def test_an_output_edited_during_the_run_is_kept(job, server):
    server.script = lambda request: write(job.folder / "out.csv", "my notes") and echo(request)
    summary = job.run()
    assert (summary.exit_code, Path("out.csv").read_text()) == (4, "my notes")
    assert "safe in the journal" in summary.job_error


@pytest.mark.parametrize("piped", ["", "n\n", "[]"])
def test_an_empty_pipe_leaves_the_old_table_and_results(job, piped):
    job.run()
    table = Path("out.csv").read_bytes()
    assert cli("run", "-", "-o", "out.csv", "-i", "Do it.", input=piped).returncode == 2
    cli("export", "out.csv", "copy.csv")
    assert Path("out.csv").read_bytes() == Path("copy.csv").read_bytes() == table


def test_a_second_run_is_refused(job, server, gate):
    first = started(job, server)
    second = cli(*job.command())
    assert second.returncode == 2 and "Another run holds" in second.stderr
    gate.open = True
    assert first.wait() == 0


def test_one_interrupt_lets_running_rows_finish(job, server, gate):
    process = started(job, server)
    process.send_signal(signal.SIGINT)
    assert any("Ctrl-C again" in line for line in iter(process.stderr.readline, ""))
    gate.open = True
    assert process.wait() == 130
    assert job.column("status") == ["completed"] * 4 + ["pending"] * 6


@pytest.mark.parametrize(("signals", "code"), [("INT INT", 130), ("TERM", 143), ("HUP", 129)])
def test_a_hard_signal_cuts_rows_off_and_writes_the_table(job, server, gate, signals, code):
    process = started(job, server, "--json")
    *gentle, last = (signal.Signals[f"SIG{name}"] for name in signals.split())
    for number in gentle:
        process.send_signal(number)
        assert any("Ctrl-C again" in line for line in iter(process.stderr.readline, ""))
    process.send_signal(last)
    assert process.wait() == code
    assert json.loads(process.stdout.read())["status"] == "cancelled"
    assert job.column("status") == ["completed"] * 2 + ["pending"] * 8


def test_cancelling_the_python_call_writes_the_table(job, server, gate):
    async def cancelled():
        task = asyncio.create_task(aspawn_agents_on_csv("in.csv", instruction="x", output_csv_path="out.csv"))
        while len(server.requests) < 8:
            await asyncio.sleep(0.01)
        task.cancel()
        await task

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(cancelled())
    assert job.column("status") == ["completed"] * 2 + ["pending"] * 8


def test_closed_pipes_and_a_silent_stdin_do_not_disturb_the_job(job, server, gate):
    process = started(job, server, "--events", "-", "--json", stdin=subprocess.PIPE)
    process.stdout.close()
    process.stderr.close()
    gate.open = True
    assert process.wait() == 0
    assert job.column("status") == ["completed"] * 10
    job.started.clear()


def test_a_full_disk_loses_no_counted_row_and_leaves_the_old_table(job, server):
    job.input(40)
    job.run(limit=1)
    server.script = lambda request: report(n=request.row["n"], filler="x" * 20_000)

    def no_more_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))

    done = cli(*job.command("--events", "-", "-j", "1"), preexec_fn=no_more_room)
    counted = [event["item_id"] for event in map(json.loads, done.stdout.splitlines()) if "result" in event]
    assert done.returncode == 4 and "journal cannot be written" in done.stderr and counted
    assert len(job.rows()) == 40
    assert sqlite3.connect("out.csv.journal").execute("PRAGMA integrity_check").fetchone() == ("ok",)
    server.requests.clear()
    assert job.run().completed_items == 40
    assert not {f"row-{request.row['n']}" for request in server.requests} & set(counted)

    whole = Path("out.csv").read_bytes()
    done = subprocess.run([*COMMAND, "export", "out.csv", "out.csv"], preexec_fn=no_more_room, capture_output=True)
    assert (done.returncode, Path("out.csv").read_bytes()) == (2, whole)
    assert not list(job.folder.glob(".*.tmp"))


def test_hostile_text_stays_text_in_the_terminal(job, server):
    hostile = "\x1b]0;title\x07\n::error::boom\r##[error]boom"
    job.input([{"id": "a" + hostile}])
    server.script = steps(call("report_agent_job_failure", reason=hostile))
    runs = [cli(*job.command("--id-column", "id", "-i", "{id}", *flags)) for flags in (["--dry-run"], ["--json"])]
    for done in [*runs, cli("status", "out.csv"), cli("show", "out.csv", "a" + hostile)]:
        text = done.stdout + done.stderr
        assert "boom" in text and "\x1b" not in text and "##[" not in text
        assert not any(line.lstrip().startswith("::") for line in text.splitlines())


def test_a_bug_fails_one_row_and_not_the_job(job, monkeypatch):
    from batch.job.spec import TaskSpec

    job.input(2)
    task = TaskSpec.prompt
    monkeypatch.setattr(TaskSpec, "prompt", lambda spec, cells: 1 / 0 if cells == ["1"] else task(spec, cells))
    job.run()
    assert job.column("error_kind") == ["internal_error", ""]
    assert "ZeroDivisionError" in cli("show", "out.csv", "row-1").stdout


def test_a_terminal_that_cannot_show_a_letter_gets_its_escape(job):
    job.input([{"name": "Zoë"}])
    assert "Zo\\xeb" in cli(*job.command("--dry-run"), env=os.environ | {"PYTHONIOENCODING": "ascii"}).stdout


def test_an_export_named_like_the_table_does_not_replace_writing_it(job):
    assert job.run(export="backup/out.csv").exit_code == 0
    assert Path("backup/out.csv").exists() and Path("out.csv").exists()


def test_two_exports_of_one_name_are_both_written(job):
    job.run(export=["a/junit.xml", "b/junit.xml"])
    assert Path("a/junit.xml").exists() and Path("b/junit.xml").exists()


def test_the_default_output_is_beside_a_linked_input(job):
    write("archive/jan.csv", "n\n1\n")
    os.symlink("archive/jan.csv", "latest.csv")
    cli("run", "latest.csv", "-i", "x", "--tools", "none")
    assert Path("latest.results.csv").exists()


def test_no_fresh_attempt_starts_after_ctrl_c(job, server):
    async def script(r):
        await asyncio.sleep(0.5)
        return call("report_agent_job_failure", reason="x")

    server.script = script
    process = job.start("--retries", "3")
    until(lambda: server.requests)
    process.send_signal(signal.SIGINT)
    assert process.wait(20) == 130
    assert len(server.requests) == 1
