"""Lets a command use a proxy that wants a password, without giving it the password."""

import asyncio
import base64
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from urllib.parse import SplitResult, unquote_to_bytes, urlsplit

from batch.sandbox.environment import PROXIES

_USER = b"worker"
_REFUSAL = b"HTTP/1.1 407 Proxy Authentication Required\r\nProxy-Authenticate: Basic\r\nConnection: close\r\n\r\n"
_PORTS = {"http": 80, "https": 443}


@asynccontextmanager
async def relayed(env: Mapping[str, str]) -> AsyncIterator[dict[str, str]]:
    """The variables, with a relay on loopback in place of each such proxy."""
    addresses = {name: env[name] for name in PROXIES.split() if "@" in env.get(name, "")}
    relays = {}
    async with AsyncExitStack() as stack:
        for address in set(addresses.values()):
            try:
                relays[address] = await _Relay(urlsplit(address if "://" in address else f"//{address}")).start(stack)
            except ValueError:  # No program could use it.
                relays[address] = address.rpartition("@")[2]
        yield {**env, **{name: relays[address] for name, address in addresses.items()}}


class _Relay:
    """It has a password of its own, which lasts for one command, so that the machine's other users cannot use it."""

    def __init__(self, proxy: SplitResult) -> None:
        self._proxy, self._socks = proxy, proxy.scheme.startswith("socks")
        self._port = proxy.port or _PORTS.get(proxy.scheme or "http", 1080)
        self._theirs = unquote_to_bytes(proxy.username or ""), unquote_to_bytes(proxy.password or "")
        self._ours = _USER, os.urandom(12).hex().encode()
        self._tasks: set[asyncio.Task[None]] = set()

    async def start(self, stack: AsyncExitStack) -> str:
        server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        stack.callback(server.close)
        stack.callback(lambda: [task.cancel() for task in self._tasks])
        scheme = self._proxy.scheme if self._socks else "http"
        return f"{scheme}://{b':'.join(self._ours).decode()}@127.0.0.1:{server.sockets[0].getsockname()[1]}"

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._tasks.add(task := asyncio.create_task(self._serve(reader, writer)))
        task.add_done_callback(self._tasks.discard)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async with AsyncExitStack() as stack:
            stack.enter_context(suppress(OSError, EOFError, asyncio.LimitOverrunError))
            stack.callback(writer.close)
            if opening := await (self._socks_opening if self._socks else self._http_opening)(reader, writer):
                tls = self._proxy.scheme == "https"
                answers, onward = await asyncio.open_connection(self._proxy.hostname, self._port, ssl=tls or None)
                stack.callback(onward.close)
                if self._socks:
                    onward.write(b"\x05\x01\x02")
                    await answers.readexactly(2)
                onward.write(opening)
                stack.callback(asyncio.create_task(_copy(reader, onward)).cancel)
                await _copy(answers, writer)

    async def _http_opening(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> bytes:
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).split(b"\r\n")[:-2]
        if not any(line.endswith(_basic(self._ours)) for line in lines):
            writer.write(_REFUSAL)
            return b""
        kept = [line for line in lines if not line.lower().startswith((b"proxy-", b"connection:"))]
        # Only a connection's first request is given the password.
        kept += [] if first.startswith(b"CONNECT ") else [b"Connection: close"]
        return b"\r\n".join([first, *kept, b"Proxy-Authorization: Basic " + _basic(self._theirs), b"", b""])

    async def _socks_opening(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> bytes:
        await reader.readexactly((await reader.readexactly(2))[1])
        writer.write(b"\x05\x02")
        expected = _login(self._ours)
        return _login(self._theirs) if await reader.readexactly(len(expected)) == expected else b""


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError, RuntimeError):  # uvloop raises the second for a connection that is closed.
        while data := await reader.read(2**16):
            writer.write(data)
            await writer.drain()
        if writer.can_write_eof():
            writer.write_eof()


def _basic(login: tuple[bytes, bytes]) -> bytes:
    return base64.b64encode(b":".join(login))


def _login(login: tuple[bytes, bytes]) -> bytes:
    return b"\x01" + b"".join(bytes([len(part[:255])]) + part[:255] for part in login)
