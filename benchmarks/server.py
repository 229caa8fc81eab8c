"""The scripted server that every runner is timed against: `python -m benchmarks.server DELAY TURNS`.

It does as little as it can, since it shares the machine. A row reads TURNS - 1 files, then reports its own number.
"""

import asyncio
import re
import sys
from types import SimpleNamespace

import orjson
import uvloop

from tests.support.scripted import call, reply_body, report

_ROW = re.compile(rb"Label row (\d+)")
_LENGTH = re.compile(rb"(?i)content-length: *(\d+)")
_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"


class Connection(asyncio.Protocol):
    def __init__(self, delay, turns):
        self.delay, self.turns, self.buffer = delay, turns, bytearray()

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.buffer += data
        start = self.buffer.find(b"\r\n\r\n") + 4
        if start < 4 or len(self.buffer) < start + int(_LENGTH.search(self.buffer, 0, start)[1]):
            return
        request, self.buffer = self.buffer, bytearray()
        n, turn = int(_ROW.search(request)[1]), request.count(b'"function_call_output"')
        said = (
            call("read_file", path=f"files/{turn}.txt")
            if turn < self.turns - 1
            else report(n=n, label="even" if n % 2 == 0 else "odd")
        )
        body = orjson.dumps(reply_body(said, SimpleNamespace(wire="responses", body={"model": "gpt-6.2-sol"})))
        if self.delay:
            asyncio.get_running_loop().call_later(self.delay, self.transport.write, _HEAD % len(body) + body)
        else:
            self.transport.write(_HEAD % len(body) + body)


async def serve(delay, turns):
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: Connection(delay, turns), "127.0.0.1", 0, backlog=4096)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1", flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    uvloop.run(serve(float(sys.argv[1]), int(sys.argv[2])))
