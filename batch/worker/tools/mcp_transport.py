"""Reaches an MCP server: a program that dies with the job, or an address."""

import asyncio
import os
import shutil
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from batch.config.mcp_server import McpServer
from batch.sandbox.backends import keeper
from batch.sandbox.environment import sandbox_env
from batch.sandbox.process import Ends, interpreter_env

_GRACE_SECONDS = 1  # Less than the SDK waits before it kills the keeper, which would leave the server running.


@asynccontextmanager
async def over_stdio(server: McpServer, workspace: Path, stderr: Ends) -> AsyncIterator[Any]:
    from mcp import StdioServerParameters, stdio_client

    env = sandbox_env() | {name: os.environ[name] for name in server.env_vars if name in os.environ} | server.env
    folder = workspace / os.path.expanduser(server.cwd or ".")
    if not folder.is_dir():
        raise OSError(f"there is no folder {folder}")
    command = os.path.expanduser(server.command or "")
    if not (program := shutil.which(folder / command if "/" in command else command, path=env["PATH"])):
        raise OSError(f"there is no program {command!r}")
    # The SDK passes on no descriptor but stderr, so one socket serves as that and as the keeper's line.
    kept = [sys.executable, "-I", "-S", keeper.__file__, "3", str(program), *server.args]
    parameters = StdioServerParameters(
        command="/bin/sh",
        args=["-c", 'exec "$@" 3<&2', "sh", *kept],
        env=interpreter_env() | {keeper.PREFIX + name: value for name, value in env.items()},
        cwd=folder,
    )
    loop = asyncio.get_running_loop()
    line, far = socket.socketpair()

    def read() -> None:
        with suppress(BlockingIOError):
            stderr.add(line.recv(2**18))

    def hang_up() -> None:
        with suppress(OSError):
            line.shutdown(socket.SHUT_WR)

    with line, far, open(far.fileno(), "w", closefd=False) as log:
        line.setblocking(False)
        loop.add_reader(line.fileno(), read)
        try:
            async with stdio_client(parameters, log) as streams:
                try:
                    yield streams
                finally:
                    loop.call_later(_GRACE_SECONDS, hang_up)
        finally:
            loop.remove_reader(line.fileno())
            read()


@asynccontextmanager
async def over_http(server: McpServer) -> AsyncIterator[Any]:
    import httpx2
    from mcp.client.streamable_http import streamable_http_client

    from_env = {header: os.environ[name] for header, name in server.env_http_headers.items() if name in os.environ}
    headers = server.http_headers | from_env
    if name := server.bearer_token_env_var:
        if not (token := os.environ.get(name, "").strip()):
            raise OSError(f"{name}, which should hold its token, is not set")
        headers["Authorization"] = f"Bearer {token}"
    # The server's own timeouts apply, and the number of rows at work bounds the connections.
    async with (
        httpx2.AsyncClient(headers=headers, timeout=None, limits=httpx2.Limits(max_connections=None)) as http,
        streamable_http_client(server.url or "", http_client=http, keep_open_on_network_error=True) as streams,
    ):
        yield streams
