"""What every Worker must do, seen through real jobs. Each file in workers/ gives one, with `make(factory)`."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from threading import Event

import pytest

from batch.core.messages import Reply, ToolResult, UserMessage
from batch.core.rows import Completed
from batch.journal.journal import open_journal
from batch.worker.factory import WorkerFactory
from tests.conftest import KEY, write
from tests.support.scripted import call, echo, edit, report, report_output, run, say, steps

WORKERS = sorted(path.stem for path in Path(__file__).with_name("workers").glob("[!_]*.py"))
EDITS = {"agent": "worker", "tools": "files"}


@pytest.fixture(params=WORKERS)
def worker(request, monkeypatch):
    monkeypatch.setattr(WorkerFactory, "worker", import_module(f"tests.contracts.workers.{request.param}").make)


def test_a_report_is_the_rows_result_and_its_tokens_are_counted(worker, job, server):
    job.input(3)
    server.script = echo
    summary = job.run()
    assert job.results() == [{"n": "1"}, {"n": "2"}, {"n": "3"}]
    assert summary.input_tokens == sum(map(int, job.column("input_tokens"))) > 0


@pytest.mark.parametrize(
    ("turn", "kinds"),
    [
        (say("All done."), {"no_report"}),
        (report(score="high"), {"invalid_result", "max_turns"}),
        (call("report_agent_job_failure", reason="no file"), {"worker_failed"}),
        (call("read_file", path="in.csv"), {"max_turns"}),
    ],
)
def test_a_row_with_no_valid_report_is_failed(worker, job, server, turn, kinds):
    server.script = lambda request: turn
    job.run(fields=["score:int"], max_turns=4)
    assert (job.column("status"), job.column("result_json")) == (["failed"], [""])
    assert job.column("error_kind")[0] in kinds


def test_the_check_is_given_the_result_and_its_objection_goes_back_to_the_model(worker, job, server):
    server.script = steps(report(word="wrong"), report(word="right"))
    job.run(check="grep right")
    assert job.results() == [{"word": "right"}]
    assert "check failed" in server.requests[-1].outputs[-1]


@pytest.mark.parametrize(("ending", "text"), [(report(), "new\n"), (say("No."), "old\n")])
def test_edits_land_only_with_a_result(worker, job, server, ending, text):
    write("a.txt", "old\n")
    server.script = lambda request: ending if request.outputs else edit("a.txt", "old", "new")
    job.run(**EDITS)
    assert Path("a.txt").read_text() == text


def test_what_it_reads_decides_whether_the_row_is_reused(worker, job, server):
    write("a.txt", "one\n")
    server.script = steps(call("read_file", path="a.txt"), report_output)
    assert [job.run().reused_items, job.run().reused_items] == [0, 1]
    write("a.txt", "two\n")
    assert job.run().reused_items == 0
    assert "two" in job.results()[0]["output"]


def test_the_model_is_never_told_the_key(worker, job, server):
    write("notes.txt", f"my key is {KEY}\n")
    server.script = steps(call("read_file", path="notes.txt"), report_output)
    job.run()
    assert "my key is" in server.requests[-1].outputs[0]
    assert KEY not in server.requests[-1].outputs[0]


def test_an_approval_that_nobody_can_give_fails_the_row(worker, job, server):
    server.script = steps(run("touch made", sandbox_permissions="require_escalated", justification="x"), report())
    assert job.run(tools="all").exit_code == 3
    assert (job.column("error_kind"), Path("made").exists()) == (["approval_required"], False)


def test_the_deadline_ends_it(worker, job, server):
    async def never(request):
        await asyncio.sleep(30)

    server.script = never
    job.run(max_runtime_seconds=0.3)
    assert job.column("error_kind") == ["timeout"]


def test_the_budget_stops_it_and_leaves_its_row_pending(worker, job, server):
    server.script = lambda request: call("read_file", path="in.csv")
    assert job.run(max_tokens=1).exit_code == 4
    assert (job.column("status"), len(server.requests)) == (["pending"], 1)


def test_a_message_from_the_user_reaches_the_model(worker, job, server):
    asked, sent = Event(), Event()

    async def script(request):
        asked.set()
        await asyncio.to_thread(sent.wait, 30)
        return report() if "use metric" in json.dumps(request.body) else call("read_file", path="in.csv")

    server.script = script
    with ThreadPoolExecutor() as pool:
        running = pool.submit(job.run, max_turns=3)
        asked.wait(30)
        with open_journal(Path("out.csv")) as journal:
            journal.steering.send("row-1", "use metric", interrupt=False)
        sent.set()
    assert running.result().completed_items == 1


def test_a_task_with_no_schema_ends_with_a_message(worker, job, server):
    server.script = lambda request: report() if request.body.get("tools") else say("All is well.")
    job.run(summarize="Sum it up.")
    assert "All is well." in Path("out.csv.summary.md").read_text()


def test_its_transcript_holds_the_whole_conversation(worker, job, server):
    server.script = steps(call("read_file", path="in.csv"), report())
    job.run()
    with open_journal(Path("out.csv")) as journal:
        prompt, reply, result, _ = messages = journal.transcripts.messages(1)
    assert list(map(type, messages)) == [UserMessage, Reply, ToolResult, Reply]
    assert (prompt.text[:6], reply.calls[0].id, reply.calls[0].arguments) == (
        "Do it.",
        result.call_id,
        {"path": "in.csv"},
    )


def test_a_worker_that_skips_the_check_cannot_complete_a_row(job, monkeypatch):
    class Careless(import_module("tests.contracts.workers.tiny").TinyWorker):
        async def run(self, task, ctx):
            return Completed("{}")

    monkeypatch.setattr(WorkerFactory, "worker", lambda factory: Careless(factory.connect))
    job.run(check="false")
    assert job.column("error_kind") == ["internal_error"]
