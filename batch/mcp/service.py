"""Serves `spawn_agents_on_csv` to an MCP client over stdio."""

import asyncio
import os
import signal
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from mcp import MCPError, stdio_server, types
from mcp.server import Server, ServerRequestContext

from batch.core.errors import Refused
from batch.core.text import compact_json
from batch.job.delegated import TOOL, arguments_schema
from batch.mcp.jobs import Jobs

_DESCRIPTION = (
    "Run one isolated worker agent for each row of a table, and write a table with each row's result. Give csv_path "
    "and instruction, and output_schema or fields to shape the results. Returns a summary when the job ends; the "
    "results are in the file at its output_csv_path. If the call times out, call again at once with the same "
    "arguments: it joins the job, and finished rows are kept. Paths are relative to {workspace} and stay inside it."
)


async def serve(flags: Mapping[str, Any], linger: float) -> None:
    jobs = Jobs(flags, linger)
    signals: asyncio.Queue[int] = asyncio.Queue()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, number)
    serving, signalled = asyncio.create_task(_speak(_server(jobs))), asyncio.create_task(signals.get())
    await asyncio.wait([serving, signalled], return_when=asyncio.FIRST_COMPLETED)
    await jobs.close()
    if signalled.done():
        os._exit(128 + signalled.result())  # An orderly exit would wait for the SDK's thread, which is reading stdin.
    serving.result()


async def _speak(server: Server[Any]) -> None:
    try:
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())
    except* BrokenPipeError:
        pass


def _server(jobs: Jobs) -> Server[Any]:
    async def list_tools(context: ServerRequestContext[Any], parameters: object) -> types.ListToolsResult:
        description = _DESCRIPTION.format(workspace=jobs.workspace)
        return types.ListToolsResult(
            tools=[types.Tool(name=TOOL, description=description, input_schema=arguments_schema())]
        )

    async def call_tool(context: ServerRequestContext[Any], call: types.CallToolRequestParams) -> types.CallToolResult:
        if call.name != TOOL:
            raise MCPError(types.INVALID_PARAMS, f"There is no tool {call.name!r}. The only one is {TOOL}.")
        try:
            summary, preview = await jobs.call(call.arguments or {}, context.session.report_progress)
        except (Refused, OSError) as error:
            return types.CallToolResult(content=[_text(str(error))], is_error=True)
        data = summary.model_dump(mode="json") | ({"preview": preview} if preview else {})
        return types.CallToolResult(content=[_text(compact_json(data))], structured_content=data)

    release = version("spawn-agents-on-csv")
    return Server("spawn-agents", version=release, on_list_tools=list_tools, on_call_tool=call_tool)


def _text(text: str) -> types.TextContent:
    return types.TextContent(text=text.encode(errors="replace").decode())
