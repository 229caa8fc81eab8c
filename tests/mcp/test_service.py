"""`spawn-agents mcp`, called by a real MCP client."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from mcp import Client, MCPError, StdioServerParameters

from tests.conftest import COMMAND, cli, until
from tests.support.scripted import call, echo, report_output, steps
from tests.worker.test_mcp_tools import STDIO, configure, use

TOOL = "spawn_agents_on_csv"
ARGUMENTS = {"csv_path": "in.csv", "instruction": "Do it.", "output_csv_path": "out.csv"}


def connected(scenario, *flags, mode="legacy"):
    async def run():
        arguments = [*COMMAND[1:], "mcp", "--tools", "files", *flags]
        parameters = StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
        async with Client(parameters, mode=mode) as client:
            return await scenario(client)

    return asyncio.run(run())


def spawn(client, progress=None, **arguments):
    return asyncio.create_task(client.call_tool(TOOL, ARGUMENTS | arguments, progress_callback=progress))


async def soon(condition):
    await asyncio.to_thread(until, condition)


async def give_up(pending):
    pending.cancel()
    await asyncio.wait([pending])


def hold(server, quick=()):
    """Rows other than `quick` get no reply until the returned event is set."""
    released = threading.Event()

    async def script(request):
        while request.row["n"] not in quick and not released.is_set():
            await asyncio.sleep(0.01)
        return echo(request)

    server.script = script
    return released


@pytest.mark.parametrize("mode", ["legacy", "auto"])
def test_a_call_writes_the_table_and_returns_the_summary_with_progress(job, server, mode):
    job.input(3)
    released, seen = hold(server, quick=["1"]), []

    async def progress(done, total, message):
        seen.append((done, total, message))
        if done >= 1:
            released.set()

    async def scenario(client):
        assert [tool.name for tool in (await client.list_tools()).tools] == [TOOL]
        return await spawn(client, progress, id_column="n", max_workers=2, output_schema={"required": ["n"]})

    result = connected(scenario, mode=mode)
    summary = json.loads(result.content[0].text)
    assert summary == result.structured_content
    assert (summary["status"], summary["completed_items"]) == ("completed", 3)
    assert summary["output_csv_path"] == str(job.folder / "out.csv")
    assert job.column("result.n") == ["1", "2", "3"]
    assert (1, 3, "1 of 3 rows done, 0 failed.") in seen
    assert [done for done, *_ in seen] == sorted({done for done, *_ in seen})


def test_a_refusal_is_a_tool_error_and_the_server_goes_on(job, server):
    async def scenario(client):
        with pytest.raises(MCPError, match="no tool 'other'"):
            await client.call_tool("other", {})
        calls = [{"agent": "worker"}, {"instruction": "{m}"}, {"dry_run": True}]
        return [await spawn(client, **arguments) for arguments in calls]

    wide, mistyped, dry = connected(scenario)
    assert wide.is_error and "--sandbox workspace-write" in wide.content[0].text
    assert mistyped.is_error and "{m} in the instruction is not a column" in mistyped.content[0].text
    assert "Do it." in dry.structured_content["preview"]
    assert server.requests == []


def test_calls_that_time_out_join_the_job_and_no_row_runs_twice(job, server):
    job.input(4)
    released = hold(server)

    async def scenario(client):
        joined = 0
        while joined < 2:
            joined += bool(server.requests)
            with pytest.raises(MCPError, match=r"(?i)timed out"):
                await client.call_tool(TOOL, ARGUMENTS, read_timeout_seconds=0.3)
        other = await spawn(client, instruction="Do another.")
        following = [asyncio.Queue(), asyncio.Queue()]
        both = asyncio.gather(*(spawn(client, lambda *told, queue=queue: queue.put(told)) for queue in following))
        await asyncio.gather(*(queue.get() for queue in following))
        released.set()
        return other, *await both

    other, first, second = connected(scenario, "-j", "2")
    assert other.is_error and "other arguments" in other.content[0].text
    assert first.structured_content["completed_items"] == second.structured_content["completed_items"] == 4
    assert len(server.requests) == 4


def test_a_summary_that_nobody_waited_for_goes_to_the_next_call(job, server):
    released = hold(server)

    async def scenario(client):
        pending = spawn(client, fresh=True)
        await soon(lambda: server.requests)
        await give_up(pending)
        await client.list_tools()
        released.set()
        await soon(Path("out.csv").exists)
        await spawn(client, fresh=True)
        assert len(server.requests) == 1
        await spawn(client, fresh=True)

    connected(scenario)
    assert len(server.requests) == 2


def test_a_cancelled_job_stops_and_a_later_call_continues_it(job, server):
    job.input(3)
    released = hold(server, quick=["1"])

    async def scenario(client):
        pending = spawn(client)
        await soon(lambda: len(server.requests) == 2)
        await give_up(pending)
        await soon(Path("out.csv").exists)
        assert job.column("status") == ["completed", "pending", "pending"]
        assert len(server.requests) == 2
        released.set()
        return (await spawn(client)).structured_content

    summary = connected(scenario, "-j", "1", "--linger", "0.1")
    assert (summary["completed_items"], summary["reused_items"]) == (3, 1)


def test_the_budget_covers_all_calls_even_at_once(job, server):
    job.input(2)

    async def scenario(client):
        return await asyncio.gather(*(spawn(client, output_csv_path=f"{name}.csv") for name in "abc"))

    results = connected(scenario, "-j", "1", "--max-tokens", "330")
    assert sorted(each.structured_content["completed_items"] for each in results if not each.is_error) == [1, 2]
    assert ["used up its --max-tokens" in each.content[0].text for each in results if each.is_error] == [True]
    assert len(server.requests) == 3


def test_an_approval_is_waited_for_only_if_the_server_was_told_to_ask(job, server):
    configure(STDIO)
    server.script = steps(use("save", text="a"), report_output)

    async def approve(done, total, message):
        if "row-1 waits" in message:
            await asyncio.to_thread(cli, "approve", "out.csv", "row-1")

    async def scenario(client):
        return (await spawn(client, approve)).structured_content["exit_code"]

    assert connected(scenario, "--mcp", "notes") == 3
    assert connected(scenario, "--mcp", "notes", "--on-approval", "ask") == 0
    assert Path("saved.txt").read_text() == "a"


def test_workers_see_the_folder_that_the_call_names(job, server):
    Path("inner").mkdir()
    server.script = steps(call("read_file", path="../in.csv"), report_output)
    connected(lambda client: spawn(client, workspace="inner"))
    assert "outside the workspace" in job.results()[0]["output"]


@pytest.mark.parametrize(("ending", "code"), [("closed", 0), ("terminated", 143)])
def test_when_the_server_ends_its_job_writes_the_table(job, server, ending, code):
    job.input(2)
    hold(server, quick=["1"])
    opening = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    messages = [
        {"id": 1, "method": "initialize", "params": opening},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": TOOL, "arguments": ARGUMENTS}},
    ]
    command = [*COMMAND, "mcp", "--tools", "files", "-j", "1"]
    job.started.append(process := subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
    process.stdin.writelines(json.dumps({"jsonrpc": "2.0", **message}) + "\n" for message in messages)
    process.stdin.flush()
    until(lambda: len(server.requests) == 2)
    if ending == "terminated":
        process.send_signal(signal.SIGTERM)
        process.wait()
    printed, _ = process.communicate()
    job.started.remove(process)
    assert (process.returncode, job.column("status")) == (code, ["completed", "pending"])
    assert {json.loads(line)["jsonrpc"] for line in printed.splitlines()} == {"2.0"}


def test_a_bad_flag_is_refused_at_the_start(job):
    done = cli("mcp", "--sandbox", "open")
    assert (done.returncode, done.stdout) == (2, "")
    assert "--sandbox cannot be 'open'" in done.stderr
