"""How soon a running job obeys: `python -m benchmarks.control`."""

import asyncio
import signal
import statistics
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from tests.conftest import COMMAND, read_csv, until, write
from tests.support.scripted import Server, run

ROWS, REPEATS = 16, 5


@contextmanager
def busy_job(first_row, *flags):
    """The other rows are in a request or in a sandboxed command, each on its own copy."""

    def script(request):
        n = int(request.row["n"])
        return first_row(request) if n == 0 else run("sleep 600") if n % 2 else asyncio.sleep(600)

    with tempfile.TemporaryDirectory() as folder, Server(script) as server:
        write(Path(folder, "in.csv"), "n\n" + "".join(f"{n}\n" for n in range(100)))
        command = [*COMMAND, "run", "in.csv", "-o", "out.csv", "-i", "Go.", "-j", str(ROWS), "--agent", "worker"]
        quiet = {"stdin": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen([*command, "--base-url", server.url, *flags], cwd=folder, **quiet) as process:
            try:
                until(lambda: len(server.requests) >= ROWS)
                yield process, server, Path(folder, "out.csv")
            finally:
                process.kill()


def abort():
    """From a request for approval to exit code 3 and the table"""
    asked = []

    async def ask(request):
        await asyncio.sleep(0.1)
        asked.append(time.monotonic())
        return run("true", sandbox_permissions="require_escalated")

    with busy_job(ask, "--on-approval", "abort") as (process, _, output):
        assert process.wait(30) == 3
        took = time.monotonic() - asked[0]
        assert len(read_csv(output)) == 100
    return took


def terminate():
    """From SIGTERM to the exit and the table"""
    with busy_job(lambda request: asyncio.sleep(600)) as (process, _, output):
        began = time.monotonic()
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 143 and output.exists()
        return time.monotonic() - began


def interrupt():
    """From starting `send --interrupt` to the worker's next request"""
    with busy_job(lambda request: asyncio.sleep(600)) as (_, server, output):
        time.sleep(1)
        began = time.monotonic()
        subprocess.run([*COMMAND, "send", output, "row-1", "Hurry.", "--interrupt"], check=True, capture_output=True)
        return until(lambda: next((each for each in server.requests if "Hurry." in each.task), None)).at - began


if __name__ == "__main__":
    for case in (abort, terminate, interrupt):
        times = [case() for _ in range(REPEATS)]
        print(f"{case.__doc__}: median {statistics.median(times):.2f} s, worst {max(times):.2f} s")
