"""An MCP server for the tests. It speaks stdio, or HTTP on loopback if it is given `http`."""

import asyncio
import json
import os
import socket
import subprocess
import sys

from mcp import MCPError
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import UNSUPPORTED_PROTOCOL_VERSION, ToolAnnotations

server = MCPServer("notes")
reads = server.tool(annotations=ToolAnnotations(read_only_hint=True))


@reads
def look_up(key: str, times: int = 1) -> str:
    """The note under a key."""
    if key == "missing":
        raise ToolError("There is no such note.")
    return f"<{key * times}>"


@server.tool()
def save(text: str) -> str:
    with open("saved.txt", "a") as file:
        file.write(text)
    return "saved"


@reads
def surroundings(context: Context) -> str:
    request = context.request_context.request
    return json.dumps({"env": dict(os.environ), "cwd": os.getcwd(), "headers": request and dict(request.headers)})


@reads
async def stall() -> str:
    await asyncio.Event().wait()


@reads
def crash() -> str:
    print("the disk is gone", file=sys.stderr, flush=True)
    os._exit(1)


@reads
def start_helper() -> str:
    return str(subprocess.Popen(["sleep", "600"], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL).pid)


def add_odd_names():
    def saying(text):
        return lambda: text

    for name in ["notes.find", "notes_find", "x" * 70 + "a", "x" * 70 + "b"]:
        server.add_tool(saying(name), name, annotations=ToolAnnotations(read_only_hint=True))


def serve_http():
    import uvicorn

    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
    uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="critical")).run([listener])


async def without_handshake(context, call_next):
    if context.method == "initialize":
        versions = {"supported": ["2026-07-28"], "requested": context.params["protocolVersion"]}
        raise MCPError(UNSUPPORTED_PROTOCOL_VERSION, "Unsupported protocol version", versions)
    return await call_next(context)


if __name__ == "__main__":
    with open("starts.txt", "a") as file:
        print(os.getpid(), file=file)
    print("notes is starting", file=sys.stderr, flush=True)
    add_odd_names()
    if "newest" in sys.argv:
        server.middleware.append(without_handshake)
    serve_http() if "http" in sys.argv else server.run()
