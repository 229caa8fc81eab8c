import asyncio
import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from batch import Refused
from tests.conftest import cli, until, write
from tests.support.scripted import call, echo, error, report, report_output, steps

FAIL = call("report_agent_job_failure", reason="not today")


def asked(server, job, **options):
    """The rows that a run asks the model about."""
    server.requests.clear()
    job.run(**options)
    return sorted(next(iter(request.row.values())) for request in server.requests if not request.turn)


def test_a_killed_job_finishes_without_repeating_a_counted_row(job, server):
    job.input(40)
    server.script = lambda request: echo(request) if int(request.row["n"]) <= 20 else asyncio.sleep(60)
    process = job.start("--events", "-")
    counted = 0
    while counted < 20:
        counted += json.loads(process.stdout.readline())["type"] == "row_finished"
    until(lambda: len(server.requests) == 26)
    assert json.loads(cli("status", "out.csv", "--json").stdout)["state"] == "running"
    process.kill()
    process.wait()
    assert json.loads(cli("status", "out.csv", "--json").stdout)["state"] == "crashed"
    server.script = echo
    assert asked(server, job) == [str(n) for n in range(21, 41)]
    assert job.column("result.n") == [str(n) for n in range(1, 41)]


def test_only_failed_rows_run_again(job, server):
    job.input(3)
    server.script = lambda request: FAIL if request.row["n"] == "2" else echo(request)
    first = job.run()
    server.script = echo
    assert asked(server, job) == ["2"]
    assert job.column("attempt_count") == ["1", "2", "1"]
    again = job.run()
    assert (again.job_id, again.reused_items, again.cost_usd, again.exit_code) == (first.job_id, 3, 0, 0)


def test_rows_are_known_by_content_not_by_position(job, server):
    job.input([{"n": n} for n in "abca"])
    assert asked(server, job) == ["a", "a", "b", "c"]
    job.input([{"n": n} for n in "dcaaa"])
    assert asked(server, job) == ["a", "d"]
    assert job.column("result.n") == list("dcaaa")


@pytest.mark.parametrize(
    "change",
    [
        {"instruction": "Do it well."},
        {"fields": ["n"]},
        {"model": "other"},
        {"model_reasoning_effort": "high"},
        {"tools": "none"},
    ],
)
def test_a_change_runs_rows_again_and_undoing_it_is_free(job, server, change):
    job.run()
    assert asked(server, job, **change) == ["1"]
    assert asked(server, job) == []


def test_settings_that_a_worker_does_not_see_change_nothing(job, server):
    job.run()
    assert asked(server, job, max_concurrency=2, max_turns=5, service_tier="flex", id_column="n") == []


def test_the_header_says_why_rows_run(job):
    job.input(2)
    job.run()
    job.input(3)
    stderr = cli(*job.command("-i", "Other.")).stderr
    assert "0 reused, 3 to run (2 instruction changed, 1 new, changed or not yet run)" in stderr


def test_a_row_runs_again_when_a_file_that_it_read_changes(job, server):
    job.input([{"n": "a"}, {"n": "b"}, {"n": "missing"}])
    write("a.txt", "one")
    write("b.txt", "two")
    server.script = steps(lambda request: call("read_file", path=f"{request.row['n']}.txt"), report_output)
    job.run()
    before = os.stat("a.txt")
    write("a.txt", "uno")
    os.utime("a.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    write("b.txt", "two")
    write("missing.txt", "now here")
    assert asked(server, job) == ["a", "missing"]
    write("a.txt", "one")
    assert asked(server, job) == []
    assert job.column("result.output") == ["one", "two", "now here"]


def test_a_row_runs_again_when_a_file_that_it_names_changes(job, server):
    job.input([{"path": str(write("a.txt", "one"))}])
    job.run()
    write("a.txt", "two")
    assert asked(server, job) == ["a.txt"]


def test_a_row_runs_again_when_its_search_would_find_something_else(job, server):
    write("a.txt", "TODO one")
    server.script = steps(call("search_files", pattern="TODO"), report_output)
    job.run(export=["copy.jsonl"])
    write("b.txt", "nothing to do")
    assert asked(server, job) == []
    write("b.txt", "TODO two")
    assert asked(server, job) == ["1"]


def test_keep_stale_keeps_rows_whatever_changed(job, server):
    job.input([{"id": "a", "text": "x"}, {"id": "b", "text": "y"}])
    job.run(id_column="id")
    job.input([{"id": "c", "text": "z"}, {"id": "a", "text": "changed"}, {"id": "b", "text": "y"}])
    assert asked(server, job, id_column="id", instruction="New.", keep_stale=True) == ["c"]
    assert job.column("result.text") == ["z", "x", "y"]


def test_an_interrupted_fresh_run_continues(job, server):
    job.input(3)
    job.run()
    server.script = steps(call("report_agent_job_result", result={}, stop=True))
    assert asked(server, job, fresh=True, max_concurrency=1) == ["1"]
    server.script = echo
    assert asked(server, job, fresh=True) == ["2", "3"]
    assert asked(server, job, fresh=True) == ["1", "2", "3"]


def test_a_row_that_is_not_selected_shows_whether_its_result_is_still_good(job, server):
    job.input(2)
    job.run()
    job.run(only="row-1", fresh=True)
    assert job.column("status") == ["completed", "completed"]
    job.run(only="row-1", instruction="Other.")
    assert job.column("status") == ["completed", "stale"]


def test_an_edited_output_is_replaced_only_by_force(job, server):
    server.script = steps(report(a=1))
    job.run()
    write("out.csv", "my notes")
    with pytest.raises(Refused, match="was edited since"):
        job.run()
    assert Path("out.csv").read_text() == "my notes"
    assert asked(server, job, force=True) == []
    assert job.results() == [{"a": 1}]


def test_a_journal_from_a_later_release_is_left_alone(job):
    job.run()
    with closing(sqlite3.connect("out.csv.journal")) as db:
        db.execute("PRAGMA user_version = 99")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(Refused, match="newer spawn-agents"):
        job.run()
    assert cli("status", "out.csv").returncode == cli("undo", "out.csv").returncode == 2
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_fresh_keeps_its_rows_when_only_the_summary_failed(job, server):
    job.input(5)
    server.script = lambda r: error(400, "no") if "You report on" in r.system else report(a=1)
    assert job.run(fresh=True, summarize="s").exit_code == 4
    assert job.run(fresh=True, summarize="s").reused_items == 5


def test_fresh_keeps_its_rows_when_the_table_could_not_be_written(job, server):
    job.input(3)
    server.script = lambda r: write("out.csv", "mine") and report(a=1)
    assert "safe in the journal" in job.run(fresh=True).job_error
    os.remove("out.csv")
    server.script = lambda r: report(a=1)
    assert job.run(fresh=True).reused_items == 3


def test_the_advice_after_a_fresh_run_with_a_failed_row_holds(job, server):
    job.input(3)
    server.script = lambda r: call("report_agent_job_failure", reason="x") if r.row["n"] == "3" else report(a=1)
    said = cli(*job.command("--fresh")).stderr
    assert "again without --fresh" in said and job.run().reused_items == 2
