"""The terminal view, driven against real jobs."""

import asyncio
import functools
import os
import pty
import re
import subprocess
import sys
import time
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from batch.journal.database import journal_files
from batch.views.watch.app import WatchApp
from batch.views.watch.transcript import TranscriptPane
from tests.conftest import COMMAND, cli, until, write
from tests.support.scripted import call, echo, edit, report, report_output, run, say, steps

ASKING = ("--tools", "all", "--on-approval", "ask")
HOSTILE = "[red]x[/nope] \x1b]0;t\x07"
ESCAPED = r"[red]x[/nope] \x1b]0;t\x07"


class View:
    def __init__(self, pilot):
        self.pilot, self.app, self.press = pilot, pilot.app, pilot.press

    def text(self):
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    def style_of(self, text):
        strips = self.app.screen._compositor.render_strips()
        return next(segment.style for strip in strips for segment in strip if segment.text.strip() == text)

    async def until(self, condition):
        deadline = time.monotonic() + 15
        while not condition():
            assert time.monotonic() < deadline, self.text()
            await asyncio.sleep(0.02)

    async def sees(self, *texts, no="\0"):
        await self.until(lambda: all(text in self.text() for text in texts) and no not in self.text())


@asynccontextmanager
async def watching(size=(100, 40)):
    async with WatchApp(Path("out.csv").resolve()).run_test(size=size, notifications=True) as pilot:
        yield View(pilot)


def in_a_loop(test):
    return functools.wraps(test)(lambda **fixtures: asyncio.run(test(**fixtures)))


def started(job, server, *flags, requests=1):
    process = job.start(*flags)
    until(lambda: len(server.requests) >= requests)
    return process


def stuck(request):
    return asyncio.sleep(600)


def escalated(command):
    return run(command, sandbox_permissions="require_escalated", justification="it needs the network")


def failing(*numbers):
    return lambda r: call("report_agent_job_failure", reason="too hard") if int(r.row["n"]) in numbers else echo(r)


@in_a_loop
async def test_a_finished_job_is_browsed_to_its_last_row_and_cannot_be_steered(job, server):
    job.input(120)
    server.script = failing(7, 90)
    job.run()
    async with watching((80, 24)) as view:
        await view.sees("FINISHED", "120 rows  118 completed  2 failed", "›row-1 ", "worker_failed: ")
        await view.press("end")
        await view.sees("›row-120", "─ row-120 ", "completed after", no="row-7 ")
        for row in (7, 90, 7):
            await view.press("n")
            await view.sees(f"›row-{row} ", f"─ row-{row} ", "too hard")
        await view.pilot.click("RowList", offset=(5, 3))
        await view.sees("›row-8 ")
        await view.press("m")
        await view.sees("The job is not running")


@in_a_loop
async def test_rows_are_filtered_by_text_in_any_case_and_by_status(job, server):
    job.input([{"n": n + 1, "text": text} for n, text in enumerate(["École", "écoles", 'a*"b', "aXb"])])
    server.script = failing(2, 4)
    job.run()
    async with watching() as view:
        await view.press("/", *"ÉCOLE", "enter")
        await view.sees("Rows: 2 of 4", "row-1", "row-2", no="row-3")
        await view.press("f", "f", "f")
        await view.sees("Failed rows: 1 of 4", "›row-2", no="row-1")
        await view.press("escape", "/", *'a*"')
        await view.sees("Rows: 1 of 4", "›row-3")
        await view.press("q")
        await view.sees("No rows match", no="row-3")
        await view.press("escape")
        await view.sees("row-1", "row-4", no=" of 4")


@in_a_loop
async def test_an_interrupt_reaches_the_worker_and_a_message_waits_for_its_turn(job, server):
    server.script = lambda request: report(heard=request.said[-1]) if "now" in request.said[-1] else stuck(request)
    process = started(job, server)
    async with watching() as view:
        await view.sees("RUNNING", "● running", "thinking")
        await view.press("m", *"later", "enter")
        await view.sees("Sent to row-1, for its next turn.")
        assert len(server.requests) == 1
        await view.press("i", *"now", "enter")
        await view.sees("FINISHED", "✓ completed", "Message from the user:")
    assert process.wait() == 0
    assert job.results()[0]["heard"].endswith("user:\nlater\n\nMessage from the user:\nnow")


@in_a_loop
async def test_stopping_needs_confirmation_and_the_row_being_read_stays_listed(job, server):
    job.input(3)
    server.script = stuck
    process = started(job, server, requests=3)
    async with watching() as view:
        await view.press("f")
        await view.sees("Running rows: 3 of 3")
        await view.press("x", "enter", "escape", "X", "escape", "down", "x")
        await view.sees("Stop row-2?")
        await view.press("y")
        await view.sees("Running rows: 2 of 3", "›row-2  ✗ failed")
        await view.press("x", "y")
        await view.sees("is not running")
        await view.press("X", "y")
        await view.sees("STOPPED", "stopped by the user")
    assert (process.wait(), job.column("status")) == (4, ["pending", "failed", "pending"])


@pytest.mark.parametrize(
    ("key", "asked", "output"), [("y", 2, "Exit code 0\nhi"), ("A", 1, "Exit code 0\nhi"), ("d", 2, "Error: Denied")]
)
@in_a_loop
async def test_approvals_are_found_read_and_answered(job, server, key, asked, output):
    job.input(2)
    asking = steps(escalated("echo hi"), escalated("echo hi"), report_output)
    server.script = lambda request: echo(request) if request.row["n"] == "1" else asking(request)
    process = started(job, server, *ASKING)
    async with watching((80, 24)) as view:
        await view.sees("1 approval waiting", "! APPROVE?")
        await view.press("n")
        for number in range(1, asked + 1):
            await view.until(lambda n=number: getattr(view.app.screen._request(), "id", None) == n)
            await view.press("a")
            await view.sees("row-2 asks to run outside the sandbox: echo hi", "it needs the network")
            await view.press(key)
        await view.sees("FINISHED")
    assert process.wait() == 0 and job.results()[1]["output"].startswith(output)


@in_a_loop
async def test_a_long_action_is_read_to_its_end_and_a_later_request_is_not_answered_in_its_place(job, server):
    server.script = steps(escalated("echo a" + "\n" * 40 + "touch hidden"), escalated("touch second"), report())
    started(job, server, *ASKING)
    async with watching((80, 24)) as view:
        await view.sees("press a")
        await view.press("a", "y")
        await view.sees("Read to the end")
        assert cli("deny", "out.csv", "row-1").returncode == 0
        await view.until(lambda: "touch second" in cli("status", "out.csv").stdout)
        await view.press("end")
        await view.sees("| touch hidden")
        await view.press("y")
        await view.sees("is not waiting for an approval", "1 approval waiting")
    assert not Path("hidden").exists() and not Path("second").exists()


@in_a_loop
async def test_the_transcript_follows_its_end_unless_the_reader_has_scrolled_away(job, server):
    write("a.txt", "".join(f"line {n}\n" for n in range(500)))
    allowed = [0]

    async def script(request):
        while request.turn > allowed[0]:
            await asyncio.sleep(0.01)
        return say(f"turn {request.turn}") + call("read_file", path="a.txt")

    server.script = script
    started(job, server)
    async with watching((80, 30)) as view:
        pane = view.app.screen.query_one(TranscriptPane)
        await view.sees("line 499", "[... 476 lines left out ...]")
        await view.press("enter", "home")
        await view.sees("attempt 1, default", "n: 1")
        before, allowed[0] = pane.said[0], 1
        await view.until(lambda: sum(line.text == "line 499" for line in pane.said) == 2)
        assert pane.scroll_y == 0 and pane.said[0] is before
        await view.press("end")
        await view.pilot.resize_terminal(40, 45)
        allowed[0] = 2
        await view.sees("turn 2", "line 499")


@in_a_loop
async def test_subagents_are_nested_and_diffs_are_coloured(job, server, home):
    write(home / ".codex/config.toml", "[agents]\nmax_depth = 3\n")
    write("a.txt", "old\n")

    def script(request):
        if request.task == "leaf":
            return say("from the leaf")
        if not request.turn:
            return call("spawn_agent", message="leaf" if request.task == "branch" else "branch")
        if "Message from" not in "".join(request.said + request.outputs):
            return call("wait_agent")
        if request.task == "branch":
            return say("from the branch")
        return report() if "edit_file" in str(request.items[1:]) else edit("a.txt", "old", "new")

    server.script = script
    assert job.run(agent="worker").exit_code == 0
    async with watching((100, 120)) as view:
        await view.sees("│ │ worker/worker: model", "│ │   from the leaf", "│   from the branch", "+new")
        assert (view.style_of("-old").color.number, view.style_of("+new").color.number) == (1, 2)


@in_a_loop
async def test_cells_and_replies_stay_text_everywhere_and_at_any_size(job, server):
    job.input([{"id": HOSTILE}])
    server.script = steps(say(f"said {HOSTILE}") + escalated(f"echo {HOSTILE}"), stuck)
    started(job, server, *ASKING, "--id-column", "id")
    async with watching((120, 50)) as view:
        await view.sees(f"›{ESCAPED}", f"─ {ESCAPED}", f"said {ESCAPED}", "press a")
        for key, words in ("m", "Message to"), ("x", "Stop"), ("a", "sandbox: echo"):
            await view.press("escape", key)
            await view.sees(f"{words} {ESCAPED}")
        await view.press("d")
        await view.sees("Denied: run outside the sandbox: echo [red]x[/nope]")
        assert "\x1b" not in view.text()
        for size in (8, 3), (200, 50), (40, 16):
            await view.pilot.resize_terminal(*size)
        await view.sees("RUNNING", "›[red]x", "q quit")


@in_a_loop
async def test_it_outlives_a_crash_another_input_and_a_deleted_journal(job, server):
    job.input(5)
    server.script = stuck
    process = started(job, server, requests=5)
    async with watching() as view:
        await view.sees("5 running")
        await view.press("down")
        process.kill()
        await view.sees("CRASHED", "5 pending", "n: 2", no="running")
        server.script = echo
        job.input([{"fruit": "apple"}, {"fruit": "pear"}])
        job.start()
        await view.sees("FINISHED", "2 rows", "›row-2", "fruit: pear", no="n: 2")
        for path in journal_files(Path("out.csv")):
            path.unlink(missing_ok=True)
        await view.sees("There is no job")
        job.input([{"tree": "oak"}])
        job.start("--force")
        await view.sees("FINISHED", "1 row", "tree: oak", no="pear")


@pytest.mark.parametrize("colour", [True, False])
def test_on_a_terminal_keys_may_be_typed_ahead_and_quitting_leaves_the_job_running(job, server, monkeypatch, colour):
    monkeypatch.delenv("NO_COLOR", raising=False) if colour else monkeypatch.setenv("NO_COLOR", "1")
    server.script = stuck
    process = started(job, server)
    ours, theirs = pty.openpty()
    with subprocess.Popen([*COMMAND, "watch", "out.csv"], stdin=theirs, stdout=theirs, stderr=theirs) as watch:
        job.started.append(watch)
        os.close(theirs)
        drawn = b""
        for keys, shown in (b"", b"thinking"), (b"iquit Xy\r", b"Sent to"), (b"/quiz\r", b"No rows"), (b"q", b"?1049l"):
            os.write(ours, keys)
            while shown not in drawn:
                drawn += os.read(ours, 65536)
    os.close(ours)
    assert (watch.returncode, process.poll()) == (0, None)
    assert until(lambda: server.requests[1:])[0].said[-1].endswith("quit Xy")
    assert bool(re.search(rb"\x1b\[(\d+;)*[349][0-8][;m]", drawn)) == colour


def test_off_a_terminal_it_points_to_status(job):
    done = cli("watch", "out.csv")
    assert done.returncode == 2 and "spawn-agents status out.csv" in done.stderr


def test_it_imports_nothing_heavy():
    code = "import sys, batch.views.watch.app; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"openai", "polars", "pydantic"} & set(loaded)
