"""A job against a rate limit that it is not told: python -m benchmarks.rate_limit"""

import asyncio
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.limiters import LIMITERS, TELLS
from tests.support.scripted import Server, Turn, echo, error

ROWS, SLOTS, REPLY, LIMIT = 600, 64, 0.2, 50
IDEAL = (ROWS - LIMIT) / LIMIT + REPLY


def run(rows, ask):
    """Rows completed, the share of requests refused, and seconds: of the whole process, and at the server."""
    refused, times = [], []

    async def script(request):
        allowed, headers = ask(request.at)
        refused.append(not allowed)
        times.append(request.at)
        if not allowed:
            return error(429, "Rate limit reached", headers, code="rate_limit_exceeded")
        await asyncio.sleep(REPLY)
        return Turn(echo(request).calls, headers=headers)

    with Server(script, keep=False) as server, tempfile.TemporaryDirectory() as folder:
        Path(folder, "in.csv").write_text("n\n" + "".join(f"{n}\n" for n in range(rows)))
        command = [sys.executable, "-m", "batch", "run", "in.csv", "-i", "Do it.", "--tools", "none", "--json"]
        command += ["-j", str(SLOTS), "--base-url", server.url]
        environment = os.environ | {"OPENAI_API_KEY": "", "CODEX_HOME": folder}
        began = time.monotonic()
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        seconds = time.monotonic() - began
    assert done.returncode == 0, done.stderr
    completed = json.loads(done.stdout)["completed_items"]
    return completed, sum(refused) / len(refused), seconds, times[-1] - times[0] + REPLY


def at_random(share, headers):
    chance = random.Random(1)
    return lambda now: (False, headers) if chance.random() < share else (True, {})


def main():
    start_up = sorted(run(1, at_random(0, {}))[2] for _ in range(3))[1] - REPLY
    print(f"Start-up {start_up:.1f} s, ideal {IDEAL:.1f} s, target {1.2 * IDEAL + start_up:.1f} s\n")
    print("| Limiter | It sends | Completed | Refused | Whole process, s | At the server, s |\n" + "|---" * 6 + "|")
    for kind in LIMITERS:
        for tells in TELLS:
            completed, refused, seconds, busy = run(ROWS, kind(LIMIT, tells=tells).ask)
            figures = f"{completed} | {refused:.1%} | {seconds:.1f} | {busy:.1f}"
            print(f"| {kind.__name__} | {tells} | {figures} |", flush=True)
    print("\n| Refused at random | It sends | Completed | Whole process, s |\n|---|---|---|---|")
    for share, headers in (0, {}), (0.03, {}), (0.03, {"retry-after": "1"}):
        completed, _, seconds, _ = run(5 * ROWS, at_random(share, headers))
        print(f"| {share:.0%} | {next(iter(headers), 'nothing')} | {completed} | {seconds:.1f} |", flush=True)


if __name__ == "__main__":
    main()
