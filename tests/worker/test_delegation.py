"""Subagents, `ask`, `--agent auto` and `--summarize`."""

import asyncio
import json
import re
from pathlib import Path

import pytest

from tests.conftest import cli, write
from tests.support.scripted import call, echo, edit, error, report, run, say, steps

WAIT = call("wait_agent")


@pytest.fixture
def deep(home):
    write(home / ".codex/config.toml", "[agents]\nmax_threads = 2\nmax_depth = 2\n")


def spawn(message, **more):
    return call("spawn_agent", message=message, **more)


def is_child(request):
    return request.system.startswith("You are a subagent")


def family(parent, child):
    return lambda request: (child if is_child(request) else parent)(request)


def heard(request):
    """Everything that an agent has been told, in messages or by wait_agent."""
    return "\n".join(request.said + request.outputs)


def gather(count, start, then):
    def script(request):
        if not request.turn:
            return start
        return WAIT if heard(request).count("Message from") < count else then(request)

    return script


def test_row_workers_cannot_delegate_by_default(job, server):
    job.run()
    assert "spawn_agent" not in server.requests[0].specs


def test_two_slots_serve_ten_rows_with_three_children_each(job, server, deep, wire):
    job.input(10)
    at_work = most = 0
    parent = lambda request: gather(  # noqa: E731
        3,
        spawn(f"{request.row['n']}a") + spawn(f"{request.row['n']}b") + spawn(f"{request.row['n']}c"),
        lambda request: report(parts=sorted(re.findall(r"did (\w+)", heard(request)))),
    )(request)

    async def script(request):
        nonlocal at_work, most
        most = max(most, at_work := at_work + 1)
        await asyncio.sleep(0.02)
        at_work -= 1
        return say(f"did {request.task}") if is_child(request) else parent(request)

    server.script = script
    summary = job.run(wire_api=wire)
    assert job.results() == [{"parts": [f"{n}{part}" for part in "abc"]} for n in range(1, 11)]
    assert most == 2
    assert sum(map(int, job.column("input_tokens"))) == summary.input_tokens == 100 * len(server.requests)
    assert not any("spawn_agent" in request.specs for request in server.requests if is_child(request))
    assert "[default-2: model]\n  did 1b" in cli("show", "out.csv", "row-1").stdout


@pytest.mark.parametrize(
    ("fork", "sees"),
    [("none", []), (1, ["Do it.", "thinking aloud"]), ("all", ["Do it.", "thinking aloud", "in the file"])],
)
def test_a_child_sees_as_much_as_was_forked(job, server, deep, wire, fork, sees):
    write("a.txt", "in the file")
    look = say("thinking aloud") + call("read_file", path="a.txt")
    server.script = family(steps(look, spawn("go", fork_turns=fork), WAIT, report()), lambda request: say("ok"))
    job.run(wire_api=wire)
    (body,) = [json.dumps(request.items) for request in server.requests if is_child(request)]
    assert [text for text in ("Do it.", "thinking aloud", "in the file") if text in body] == sees


def test_a_child_can_be_interrupted_resumed_listed_and_closed(job, server, deep):
    async def after_the_child_has_asked(request):
        while not any(map(is_child, server.requests)):
            await asyncio.sleep(0.01)
        return call("send_message", to="slow", message="hurry", interrupt=True) + WAIT

    def child(request):
        return (
            say("last: " + request.said[-1].split()[-1])
            if "Message from parent" in heard(request)
            else asyncio.sleep(60)
        )

    again = call("send_message", to="slow", message="more") + WAIT
    ending = call("list_agents") + call("close_agent", name="slow") + call("send_message", to="slow", message="x")
    server.script = family(steps(spawn("wait", name="slow"), after_the_child_has_asked, again, ending, report()), child)
    job.run()
    outputs = server.requests[-1].outputs
    assert "Message from slow:\nlast: hurry" in outputs[2] and "last: more" in outputs[4]
    assert outputs[5:] == ["slow (default): idle", "Closed slow.", "Error: slow is closed. Spawn another agent."]


@pytest.mark.parametrize(
    ("parent", "child", "changed"),
    [("default", "worker", ""), ("worker", "explorer", ""), ("worker", "", '["a.txt", "b.txt"]')],
)
def test_a_child_has_no_more_rights_than_its_parent_or_its_role(job, server, deep, parent, child, changed):
    write("a.txt", "old")
    server.script = family(
        gather(1, spawn("edit", role=child), lambda request: report()),
        steps(edit("a.txt", "old", "new"), run("touch b.txt"), say("tried")),
    )
    assert job.run(agent=parent, tools="all").exit_code == 0
    assert json.loads(job.column("changed_files")[0] or "[]") == json.loads(changed or "[]")
    assert Path("b.txt").exists() == bool(changed)


@pytest.mark.parametrize(
    ("child", "options", "kind"),
    [
        (lambda request: asyncio.sleep(60), {"max_runtime_seconds": 1}, "timeout"),
        (lambda request: call("search_files"), {"max_turns": 6}, "max_turns"),
        (steps(run("true", sandbox_permissions="require_escalated")), {"tools": "all"}, "approval_required"),
        (steps(error(400, "filtered")), {}, ""),
    ],
)
def test_a_childs_limits_and_approvals_are_its_rows(job, server, deep, child, options, kind):
    server.script = family(gather(1, spawn("go"), lambda request: report(heard=heard(request))), child)
    job.run(**options)
    assert job.column("error_kind") == [kind]
    assert kind or "I failed (api_error): HTTP 400: filtered" in job.column("result.heard")[0]


def test_a_report_stops_children_that_are_still_at_work(job, server, deep):
    server.script = family(steps(spawn("go"), report()), lambda request: asyncio.sleep(600))
    assert job.run().exit_code == 0


def test_ask_prints_one_answer_and_leaves_no_file(job, server):
    three = spawn("security", role="reviewer") + spawn("tests") + spawn("upkeep")
    # It tries to answer at once, and is made to hear from its children first.
    parent = lambda r: say(" ".join(sorted(re.findall(r"fine:\w+", heard(r)))) or "early") if r.turn else three  # noqa: E731
    server.script = family(parent, lambda request: say(f"fine:{request.task}"))
    done = cli("ask", "review {this} branch")
    assert (done.returncode, done.stdout) == (0, "fine:security fine:tests fine:upkeep\n")
    assert server.requests[0].task == "review {this} branch"
    assert [path.name for path in job.folder.iterdir()] == ["in.csv"]


def test_ask_runs_jobs_within_its_own_rights_and_budget(job, server):
    inline = call("spawn_agents_on_csv", rows=[{"word": "a"}, {"word": "b"}], instruction="Echo {word}.")
    wider = call("spawn_agents_on_csv", csv_path="in.csv", instruction="x", sandbox_mode="danger-full-access")
    parent = steps(wider, inline, lambda request: say("\n".join(request.outputs)))
    server.script = lambda request: parent(request) if "spawn_agents_on_csv" in request.specs else echo(request)
    done = json.loads(cli("ask", "go", "--json").stdout)
    assert "the limit is read-only" in done["answer"] and '"row-2" completed: {"word":"b"}' in done["answer"]
    assert done["input_tokens"] == 500 and [path.name for path in job.folder.iterdir()] == ["in.csv"]
    server.requests.clear()
    stopped = cli("ask", "go", "--max-tokens", "300", "-j", "1")
    assert (stopped.returncode, stopped.stdout, len(server.requests)) == (4, "", 3)


@pytest.mark.parametrize(("sandbox", "writers"), [(None, [False] * 3), ("workspace-write", [True, False, True])])
def test_the_model_picks_a_role_within_the_sandbox(job, server, sandbox, writers):
    job.input([{"pick": "worker"}, {"pick": "I would say **Reviewer**."}, {"pick": "no idea"}])
    server.script = lambda request: echo(request) if request.specs else say(request.row["pick"])
    job.run(agent="auto", sandbox_mode=sandbox, max_concurrency=1)
    working = [request for request in server.requests if request.specs]
    assert ["edit_file" in request.specs for request in working] == writers
    assert "security holes" in working[1].system and "- explorer: " in server.requests[0].system
    assert job.run(agent="auto", sandbox_mode=sandbox).reused_items == 3


def summarizer(window):
    """Keeps the ids that it is shown, and refuses a request over `window` bytes."""

    def script(request):
        if request.specs:
            return call("report_agent_job_failure", reason="no") if request.row["n"] == "2" else report(text="x" * 300)
        if request.size > window:
            return error(400, "too long", code="context_length_exceeded")
        ids = re.findall(r'(?:item id "|\[)(row-\d+)', request.task)
        return say(" ".join(f"[{each}]" for each in ids) + " <img src=x> FAILED" * ("FAILED" in request.task))

    return script


@pytest.mark.parametrize("window", [10**6, 4000])
def test_the_summary_covers_every_row_whatever_the_window(job, server, window):
    job.input(80)
    server.script = summarizer(window)
    summary = job.run(summarize="Sum up.")
    text = Path("out.csv.summary.md").read_text()
    assert text.startswith("_79 completed, 1 failed, 0 pending rows._") and "FAILED" in text and "<img" not in text
    assert re.findall(r"\[row-(\d+)\]", text) == [str(n) for n in range(1, 81)]
    assert summary.exit_code == 1 and summary.input_tokens > 100 * 80
    server.requests.clear()
    job.run(summarize="Sum up.")
    assert len(server.requests) == 1  # The failed row, which fails as before.


def test_a_summary_that_fails_is_no_success_and_loses_no_row(job, server):
    server.script = lambda request: echo(request) if request.specs else error(400, "filtered")
    summary = job.run(summarize="Sum up.")
    assert (summary.exit_code, job.column("status")) == (4, ["completed"])
    assert summary.job_error == "no summary was written: HTTP 400: filtered"


def test_ask_starts_no_job_beside_edits_of_its_own(job, server):
    write("a.txt", "head\nitem\n")

    def script(r):
        if "report_agent_job_result" in r.specs:
            return steps(call("read_file", path="a.txt"), edit("a.txt", "item", "item!"), report(ok=1))(r)
        return steps(
            call("read_file", path="a.txt"),
            edit("a.txt", "head\nitem", "HEAD\nitem"),
            call("spawn_agents_on_csv", rows=[{"p": "a.txt"}], instruction="Add one mark."),
            lambda r: say(r.outputs[-1]),
        )(r)

    server.script = script
    done = cli("ask", "hi", "--sandbox", "workspace-write", "--tools", "files")
    assert "would not see your own edits" in done.stdout and Path("a.txt").read_text() == "HEAD\nitem\n"


def test_the_commands_of_ask_see_the_edits_of_its_job(job, server):
    write("a.txt", "one\n")

    def script(r):
        if "report_agent_job_result" in r.specs:
            return steps(call("read_file", path="a.txt"), edit("a.txt", "one", "two"), report(ok=1))(r)
        start = call("spawn_agents_on_csv", rows=[{"p": "a.txt"}], instruction="x")
        return steps(run("cat a.txt"), start, run("cat a.txt"), lambda r: say(r.outputs[-1]))(r)

    server.script = script
    assert "two" in cli("ask", "hi", "--sandbox", "workspace-write").stdout


def test_ask_makes_no_patches_that_would_be_thrown_away(job, server):
    write("a.txt", "one\n")

    def script(r):
        if "report_agent_job_result" in r.specs:
            return steps(call("read_file", path="a.txt"), edit("a.txt", "one", "two"), report(ok=1))(r)
        start = call("spawn_agents_on_csv", rows=[{"p": "a.txt"}], instruction="x", apply=False)
        return steps(start, lambda r: say(r.outputs[-1]))(r)

    server.script = script
    done = cli("ask", "hi", "--sandbox", "workspace-write", "--tools", "files")
    assert "Give output_csv_path" in done.stdout


def test_ask_refuses_agent_auto(job):
    assert cli("ask", "hi", "--agent", "auto").returncode == 2


def test_an_empty_selection_does_not_store_an_empty_summary(job, server):
    server.script = lambda r: say("REPORT") if "You report on" in r.system else report(a=1)
    job.run()
    job.run(summarize="s", where="n = '9'", allow_empty=True)
    job.run(summarize="s")
    assert "REPORT" in Path("out.csv.summary.md").read_text()
