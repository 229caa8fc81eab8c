import asyncio
import json
import re
import uuid
from pathlib import Path

import polars as pl
import pydantic
import pytest

from batch import aspawn_agents_on_csv
from tests.conftest import KEY, cli, git, write
from tests.support.scripted import Turn, call, echo, report, say, steps

CODEX_COLUMNS = (
    "job_id item_id row_index source_id status attempt_count last_error result_json reported_at completed_at"
)


def test_a_table_goes_in_and_a_table_comes_out(job, server, wire):
    job.input([{"code": "007", "name": "Zoë"}, {"code": "", "name": "b"}, {"code": "007", "name": "c"}])
    server.script = lambda request: report(size=len(request.row["name"]), name=request.row["name"])
    done = cli(
        *("run", "in.csv", "-i", "Measure {Name}.", "--id-column", "code", "--wire-api", wire, "--json"),
        *("--field", "size:int", "--field", "name"),
    )
    rows = job.rows("in.results.csv")
    assert list(rows[0]) == [
        *("code", "name", *CODEX_COLUMNS.split(), "error_kind", "result.size", "result.name"),
        *("changed_files", "input_tokens", "output_tokens", "cost_usd", "duration_seconds"),
    ]
    assert [(row["item_id"], row["source_id"], row["row_index"]) for row in rows] == [
        ("007", "007", "0"),
        ("row-2", "", "1"),
        ("007-2", "007", "2"),
    ]
    assert rows[0]["result_json"] == '{"size":3,"name":"Zoë"}'
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\+00:00", rows[0]["reported_at"])
    assert json.loads(done.stdout) == {
        "job_id": str(uuid.UUID(rows[0]["job_id"])),
        "status": "completed",
        "output_csv_path": str(job.folder / "in.results.csv"),
        "total_items": 3,
        "completed_items": 3,
        "failed_items": 0,
        "job_error": None,
        "failed_item_errors": None,
        "pending_items": 0,
        "reused_items": 0,
        "denied_actions": 0,
        "input_tokens": 300,
        "output_tokens": 30,
        "cost_usd": 0.0009,
        "exit_code": 0,
    }
    assert done.returncode == 0
    assert sorted(request.task.partition("\n")[0] for request in server.requests)[0] == "Measure Zoë."
    assert {request.headers["Authorization"] for request in server.requests} == {f"Bearer {KEY}"}
    assert sorted(path.name for path in job.folder.iterdir()) == ["in.csv", "in.results.csv", "in.results.csv.journal"]


def test_a_row_that_needs_no_tool_costs_one_small_request(job, server, wire):
    job.input(3)
    job.run(tools="none", wire_api=wire)
    assert len(server.requests) == 3
    assert max(request.size for request in server.requests) < 2048
    assert list(server.requests[0].specs) == ["report_agent_job_result", "report_agent_job_failure"]


def test_a_row_with_no_report_fails_the_job(job, server):
    job.input(2)
    server.script = lambda request: say("All done!") if request.row["n"] == "2" else echo(request)
    done = cli(*job.command())
    failed = job.rows()[1]
    assert (done.returncode, done.stdout) == (1, "")
    assert (failed["status"], failed["error_kind"], failed["result_json"]) == ("failed", "no_report", "")
    assert failed["last_error"].startswith("worker finished without calling report_agent_job_result")
    assert failed["completed_at"] and not failed["reported_at"]
    assert len(server.requests) == 1 + 3
    assert "1 no_report: row-2" in done.stderr and "spawn-agents show out.csv row-2" in done.stderr


def test_slots_are_bounded_and_refilled_while_one_row_is_slow(job, server):
    job.input(30)
    at_once, most, others = 0, 0, 0

    async def script(request):
        nonlocal at_once, most, others
        at_once += 1
        most = max(most, at_once)
        while most < 6 or (request.row["n"] == "1" and others < 29):
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.01)
        at_once, others = at_once - 1, others + 1
        return echo(request)

    server.script = script
    assert job.run(max_runtime_seconds=30).completed_items == 30
    assert most == 6
    assert job.column("result.n") == [str(n) for n in range(1, 31)]


def test_each_row_has_its_own_deadline(job, server):
    job.input(2)
    server.script = lambda request: asyncio.sleep(60) if request.row["n"] == "1" else echo(request)
    assert job.run(max_runtime_seconds=1, max_workers=1).exit_code == 1
    assert job.column("error_kind") == ["timeout", ""]
    assert job.column("last_error")[0].startswith("worker exceeded max runtime of")


def test_a_worker_can_stop_the_job(job, server):
    job.input(3)
    server.script = steps(call("report_agent_job_result", result={"found": True}, stop=True, job_id="x", item_id="y"))
    summary = job.run(max_concurrency=1)
    assert (summary.status, summary.job_error, summary.exit_code) == ("cancelled", "cancelled by worker request", 4)
    assert job.column("status") == ["completed", "pending", "pending"]
    assert job.column("attempt_count") == ["1", "0", "0"]


@pytest.mark.parametrize(
    ("selection", "selected"),
    [
        ({"limit": 2}, ["1", "2"]),
        ({"only": ["row-4,row-1"]}, ["1", "4"]),
        ({"where": "CAST(N AS INT) > 2", "limit": 1}, ["3"]),
    ],
)
def test_rows_that_are_not_selected_stay_pending(job, selection, selected):
    job.input(4)
    summary = job.run(**selection)
    assert [row["n"] for row in job.rows() if row["status"] == "completed"] == selected
    assert (summary.exit_code, summary.pending_items) == (0, 4 - len(selected))


def test_a_glob_gives_a_row_for_each_file_that_git_does_not_ignore(job):
    for name in ("src/a.py", "src/deep/b.py", "src/c.txt", "src/built.py", "src/kept.py", "top.py"):
        write(name, "x")
    write(".gitignore", "built.py\nkept.py\n")
    git("init")
    git("add", "--force", "src/kept.py")
    job.run(csv_path=None, glob="src/**/*.py")
    assert job.column("item_id") == job.column("path") == ["src/a.py", "src/deep/b.py", "src/kept.py"]


def test_a_job_file_finds_its_files_from_its_own_folder_and_flags_outrank_it(job, server):
    write("jobs/rows.csv", "path\nnote.txt\n")
    write("jobs/note.txt", "in the job's folder")
    write("jobs/task.md", "Read {path}.")
    write("jobs/job.toml", 'csv_path = "rows.csv"\ninstruction_file = "task.md"\nmodel = "a"\nfields = ["a:int"]\n')
    server.script = steps(call("read_file", path="note.txt"), lambda request: report(text=request.outputs[0]))
    assert cli("run", "jobs/job.toml", "-m", "b", "-s", '{"required": ["text"]}').returncode == 0
    assert job.rows("jobs/rows.results.csv")[0]["result.text"] == "in the job's folder"
    assert server.requests[0].body["model"] == "b"


def test_json_from_a_pipe_is_an_input(job):
    done = cli("run", "-", "-o", "new/out.csv", "-i", "PR {number}", "-q", input='[{"number": 7, "title": "x"}]')
    assert (done.returncode, done.stderr) == (0, "")
    assert job.rows("new/out.csv")[0]["result.number"] == "7"


def test_no_rows_is_success_only_when_allowed(job):
    assert cli("run", "-", "-o", "out.csv", "-i", "PR {number}", "--allow-empty", input="[]").returncode == 0
    assert job.rows() == []


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("out.parquet", pl.read_parquet),
        ("out.jsonl", pl.read_ndjson),
        ("out.xlsx", lambda p: pl.read_excel(p, engine="openpyxl")),
    ],
)
def test_results_keep_their_types(job, server, name, read):
    server.script = steps(report(size=3, ok=True, share=0.5, formula="=1+1"))
    job.run(output_csv_path=name, export=["copy.tsv"])
    row = read(name).row(0, named=True)
    assert [row[f"result.{key}"] for key in ("size", "ok", "share", "formula")] == [3, True, 0.5, "=1+1"]
    assert "\t'=1+1\t" in Path("copy.tsv").read_text()


def test_formula_escaping_can_be_turned_off(job, server):
    server.script = steps(report(formula="=1+1"))
    cli(*job.command("--no-escape-formulas"))
    assert job.column("result.formula") == ["=1+1"]


@pytest.mark.parametrize(
    ("options", "usage", "cost"),
    [
        ({}, (10_000, 1000, 0), "0.03"),
        ({}, (10_000, 1000, 8000), "0.0148"),
        ({"service_tier": "flex"}, (10_000, 1000, 0), "0.015"),
        ({"service_tier": "flex", "model": "gpt-6.1-terra"}, (10_000, 1000, 0), "0.0075"),
        ({}, (1_000_000, 0, 0), "4"),
        ({"model": "mine", "price": "1,2"}, (10_000, 1000, 0), "0.012"),
        ({"model": "mine"}, (10_000, 1000, 0), ""),
    ],
)
def test_each_request_is_priced(job, server, wire, options, usage, cost):
    server.script = steps(Turn(report().calls, usage=usage))
    summary = job.run(wire_api=wire, **options)
    assert job.column("cost_usd") == [cost]
    assert summary.cost_usd == (float(cost) if cost else None)


def test_effort_and_tier_are_sent_only_when_set(job, server, wire):
    job.run(wire_api=wire)
    job.run(wire_api=wire, model_reasoning_effort="low", service_tier="flex")
    plain, chosen = (request.body for request in server.requests)
    added = {key: chosen[key] for key in chosen.keys() - plain.keys()}
    effort = {"reasoning_effort": "low"} if wire == "chat" else {"reasoning": {"effort": "low"}}
    assert added == effort | {"service_tier": "flex"}


def test_a_dry_run_shows_prompts_and_a_cost_and_touches_nothing(job, server):
    job.input(5)
    done = cli(*job.command("-i", "Count to {n}.", "--dry-run", "--events", "events.jsonl"))
    assert done.returncode == 0
    assert "Count to 1." in done.stdout and re.search(r"Estimate for 5 rows.*\$0\.0\d", done.stdout)
    assert server.requests == []
    assert [path.name for path in job.folder.iterdir()] == ["in.csv"]


def test_events_tell_what_happened(job):
    events = [json.loads(line) for line in cli(*job.command("--events", "-")).stdout.splitlines()]
    assert [event["type"] for event in events] == ["job_started", "row_started", "row_finished", "job_finished"]
    assert events[2]["result"] == {"n": "1"}


def test_python_takes_a_pydantic_class_and_works_inside_an_event_loop(job, server):
    class Finding(pydantic.BaseModel):
        line: int

    class Audit(pydantic.BaseModel):
        score: int
        findings: list[Finding]

    server.script = steps(report(score=2, findings=[{"line": "x"}]), report(score=2, findings=[{"line": 4}]))

    async def notebook():
        first = job.run(output_schema=Audit)
        return first, await aspawn_agents_on_csv("in.csv", instruction="Audit.", output_schema=Audit)

    for summary in asyncio.run(notebook()):
        assert summary.table().select("result.score", "result.findings").row(0) == (2, '[{"line":4}]')
    assert "$defs" in server.requests[0].specs["report_agent_job_result"]["parameters"]


def test_status_show_and_export_read_the_journal(job, server):
    job.input(2)
    write("a.txt", "alpha")
    server.script = steps(
        call("read_file", path="a.txt"),
        lambda request: echo(request) if request.row["n"] == "1" else call("report_agent_job_failure", reason="no way"),
    )
    job.run()
    status = json.loads(cli("status", "out.csv", "--json").stdout)
    assert (status["state"], status["completed_items"], status["input_tokens"]) == ("finished", 1, 400)
    assert "1 worker_failed: row-2" in cli("status", "out.csv").stdout
    shown = cli("show", "out.csv", "row-2").stdout
    assert all(text in shown for text in ("Do it.", 'read_file {"path": "a.txt"}', "alpha", "no way"))
    kinds = [
        item["kind"] for item in json.loads(cli("show", "out.csv", "row-1", "--json").stdout)["attempts"][0]["items"]
    ]
    assert kinds == ["prompt", "reply", "tool", "reply"]
    assert cli("export", "out.csv", "copy.csv").returncode == 0
    assert Path("copy.csv").read_bytes() == Path("out.csv").read_bytes()
    assert cli("export", "out.csv", "in.csv").returncode == cli("show", "out.csv", "nope").returncode == 2
