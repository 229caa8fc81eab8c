"""Gives workers the tools of MCP servers, each of which starts once a job."""

import asyncio
import logging
import math
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from batch.config.mcp_server import McpServer
from batch.core.errors import Refused, ToolError
from batch.core.events import ApprovalRequest
from batch.core.messages import Json, ToolSpec
from batch.core.text import ascii_json, compact_json, digest, keep_ends, masked, one_line, printable
from batch.sandbox.process import KEPT_BYTES, Ends
from batch.worker.tools.base import Tool, ToolContext
from batch.worker.tools.mcp_transport import over_http, over_stdio

if TYPE_CHECKING:
    from mcp import Client, types

_LONGEST_NAME = 64
_SHORTEST_SECRET = 12
# Roles that differ only in these share a process.
_PER_ROLE = {"required", "tool_timeout_sec", "enabled_tools", "disabled_tools", "default_tools_approval_mode", "tools"}
_REJECTED_AT_THE_TOP = ("anyOf", "oneOf", "allOf", "not", "enum", "$schema")  # By OpenAI, in a tool's parameters.


class McpPool:
    def __init__(self, workspace: Path, say: Callable[[str], None]) -> None:
        self._workspace, self._say = workspace, say
        self._connections: dict[str, _Connection] = {}
        self._said: set[str] = set()

    async def tools(self, servers: Sequence[McpServer]) -> list[Tool]:
        """Sorted, so that every run sends the same prompt."""
        wanted = sorted((server for server in servers if server.enabled), key=lambda server: server.name)
        connections = [self._connection(server) for server in wanted]
        tools: dict[str, Tool] = {}
        for server, connection in zip(wanted, connections, strict=True):
            await connection.settled.wait()
            for listed in self._offered(server, connection):
                name = _name(server.name, listed.name, tools)
                tools[name] = _tool(name, listed, server, connection)
        return list(tools.values())

    async def close(self) -> None:
        await asyncio.gather(*(connection.close() for connection in self._connections.values()))

    def _connection(self, server: McpServer) -> "_Connection":
        key = server.model_dump_json(exclude=_PER_ROLE)
        if key not in self._connections:
            self._connections[key] = _Connection(server, self._workspace)
        return self._connections[key]

    def _offered(self, server: McpServer, connection: "_Connection") -> list["types.Tool"]:
        if connection.listed is None:
            problem = f"The MCP server {server.name!r} did not start: {connection.failure}."
            if server.required or "required" not in server.model_fields_set:
                raise Refused(f"{problem} Mend [mcp_servers.{server.name}], or give it `required = false`.")
            self._say_once(f"{problem} Workers go on without its tools.")
            return []
        enabled = connection.listed if server.enabled_tools is None else server.enabled_tools
        for name in sorted(set(enabled) - connection.listed.keys()):
            self._say_once(f"The MCP server {server.name!r} has no tool {name!r}, which enabled_tools names.")
        names = connection.listed.keys() & set(enabled) - set(server.disabled_tools)
        return [connection.listed[name] for name in sorted(names)]

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._say(text)


class _Connection:
    """A task of its own holds the client, because the SDK must be entered and left by one task."""

    def __init__(self, server: McpServer, workspace: Path) -> None:
        import anyio

        self.settled = asyncio.Event()
        self.listed: dict[str, types.Tool] | None = None
        self.failure = "the job ended"
        self._server, self._stderr = server, Ends()
        self._client: Client | None = None
        self._scope = anyio.CancelScope()
        self._task = asyncio.create_task(self._hold(workspace))

    async def call(self, name: str, arguments: Json, seconds: float) -> "types.CallToolResult":
        from mcp import MCPError, types

        if self._client is None:
            raise ToolError(f"The MCP server {self._server.name!r} has stopped: {self.failure}.")
        try:
            return await self._client.call_tool(name, arguments, read_timeout_seconds=seconds)
        except Exception as error:
            if isinstance(error, MCPError) and error.code == types.REQUEST_TIMEOUT:
                raise ToolError(f"{name} gave no answer in {seconds:g} s. It may have acted all the same.") from None
            gone = isinstance(error, MCPError) and error.code == types.CONNECTION_CLOSED
            what = "has stopped" if gone else "failed"
            raise ToolError(f"The MCP server {self._server.name!r} {what}: {self._reason(error, gone)}.") from None

    async def close(self) -> None:
        self._scope.cancel()
        await asyncio.wait([self._task])

    async def _hold(self, workspace: Path) -> None:
        import anyio
        from mcp import MCPError, types

        for name in ("mcp", "client"):  # Or the SDK prints a traceback for each stray line of a server.
            if not (logger := logging.getLogger(name)).handlers:
                logger.addHandler(logging.NullHandler())
        seconds = self._server.startup_timeout_sec
        try:
            self._scope.deadline = anyio.current_time() + seconds
            with self._scope:
                # The handshake first: some servers exit on any other opening, and only the newest have none.
                try:
                    await self._connect(workspace, "legacy")
                except* MCPError as errors:
                    if getattr(_first(errors), "code", None) != types.UNSUPPORTED_PROTOCOL_VERSION:
                        raise
                    await self._connect(workspace, "auto")
            if self.listed is None:
                self.failure = self._reason(TimeoutError(f"no answer in {seconds:g} s, its startup_timeout_sec"), True)
        except Exception as error:
            self.failure = self._reason(_first(error), True)
        finally:
            self._client = None
            self.settled.set()

    async def _connect(self, workspace: Path, mode: str) -> None:
        from mcp import Client

        server = self._server
        transport = over_http(server) if server.url else over_stdio(server, workspace, self._stderr)
        async with Client(transport, mode=mode, validate_tool_results=False) as client:
            self.listed, self._client = await _list(client), client
            self._scope.deadline = math.inf
            self.settled.set()
            await asyncio.Event().wait()

    def _reason(self, error: BaseException, with_stderr: bool) -> str:
        server = self._server
        names = [*server.env_vars, *server.env_http_headers.values(), server.bearer_token_env_var or ""]
        values = [*(os.environ.get(name, "") for name in names), *server.env.values(), *server.http_headers.values()]
        secrets = [value.strip() for value in values if len(value.strip()) >= _SHORTEST_SECRET]
        reason = one_line(masked(str(error) or type(error).__name__, secrets), 500).rstrip(".")
        last = " ".join(masked(self._stderr.text(), secrets).split())[-300:] if with_stderr else ""
        return printable(f"{reason}; it last printed: {last.rstrip('.')}" if last else reason)


class _RemoteTool(Tool):
    def checked(self, arguments: Json) -> Json:
        """The server checks them: its schema may be one that cannot be compiled here."""
        required = self.spec.parameters.get("required") or ()
        return {key: value for key, value in arguments.items() if value is not None or key in required}


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


async def _list(client: "Client") -> dict[str, "types.Tool"]:
    listed: dict[str, types.Tool] = {}
    cursor = None
    while client.server_capabilities.tools is not None:
        page = await client.list_tools(cursor=cursor)
        listed |= {tool.name: tool for tool in page.tools}
        if not (cursor := page.next_cursor):
            break
    return listed


def _name(server: str, tool: str, taken: dict[str, Tool]) -> str:
    name = re.sub(r"[^A-Za-z0-9_-]", "_", f"mcp__{server}__{tool}")
    if len(name) <= _LONGEST_NAME and name not in taken:
        return name
    return f"{name[: _LONGEST_NAME - 9]}_{digest(ascii_json([server, tool]).encode())[:8]}"


def _tool(name: str, listed: "types.Tool", server: McpServer, connection: _Connection) -> Tool:
    own = server.tools.get(listed.name)
    mode = (own and own.approval_mode) or server.default_tools_approval_mode
    asks = mode == "prompt" or (mode == "auto" and not (listed.annotations and listed.annotations.read_only_hint))
    reason = "Its approval mode is `prompt`." if mode == "prompt" else "The server does not mark it read-only."

    async def run(arguments: Json, ctx: ToolContext) -> str:
        if asks:
            what = f"call {listed.name} of the MCP server {server.name}"
            action = ApprovalRequest(
                f"{what} with {compact_json(arguments)}", reason, what, 'approval_mode = "approve"'
            )
            await ctx.require_approval(action)
        ctx.row.workspace.reads.outside()
        result = await connection.call(listed.name, arguments, server.tool_timeout_sec)
        # Masked first, or the cut could leave half a key.
        text = keep_ends(masked(_text(result), ctx.row.secrets), KEPT_BYTES)
        if result.is_error:
            raise ToolError(text)
        return text

    parameters = {key: value for key, value in listed.input_schema.items() if key not in _REJECTED_AT_THE_TOP}
    return _RemoteTool(
        ToolSpec(name, listed.description or "", {"properties": {}, **parameters, "type": "object"}), run
    )


def _text(result: "types.CallToolResult") -> str:
    parts = []
    for block in result.content:
        text = getattr(getattr(block, "resource", block), "text", None)
        link = getattr(block, "uri", None)
        parts.append(text if text is not None else f"[link: {link}]" if link else f"[{block.type} left out]")
    if not parts and result.structured_content is not None:
        return compact_json(result.structured_content)
    return "\n".join(parts)
