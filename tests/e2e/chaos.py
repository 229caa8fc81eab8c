"""A job under every kind of server and reply fault at once, killed again and again.

`python -m tests.e2e.chaos ROWS KILLS` runs it at any size.
"""

import asyncio
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from batch.llm.wires import WIRES
from tests.conftest import COMMAND, KEY, read_csv
from tests.support.scripted import DROP, Raw, Server, Turn, call, error, reply_body, report, say

REPORT = "report_agent_job_result"


def without_ids(request, turn):
    text = json.dumps(reply_body(turn, request))
    return Raw(200, text.replace('"call_id": "', '"was": "').replace('"id": "call_', '"was": "call_'))


FAULTS = {
    "429": lambda request, good: error(429, "slow down", {"retry-after-ms": "20"}),
    "bare 429": lambda request, good: Raw(429, "quota, for the moment"),
    "500": lambda request, good: error(500),
    "dropped": lambda request, good: DROP,
    "HTML": lambda request, good: Raw(200, "<html>Gateway</html>"),
    "error in a 200": lambda request, good: error(200, "overloaded", code=503),
    "400": lambda request, good: error(400, "filtered", code="content_filter"),
    "prose": lambda request, good: say("Sure!"),
    "cut off": lambda request, good: Turn([(REPORT, '{"result": {"n": "')], cut_off=True),
    "wrong schema": lambda request, good: report(n=None),
    "result as text": lambda request, good: call(REPORT, result=json.dumps({"n": request.row["n"]})),
    "unknown tool": lambda request, good: call("teleport"),
    "early report": lambda request, good: call("search_files") + report(n="invented"),
    "two reports": lambda request, good: good + report(n="second"),
    "no ids": lambda request, good: without_ids(request, call("search_files")),
    "no usage": lambda request, good: Turn(good.calls, usage=None),
}


class Chaos:
    def __init__(self, folder, rows, seed):
        self.folder, self.rows, self.random = folder, rows, random.Random(seed)
        self.progress = Counter()
        self.tries = Counter()
        self.counted = set()
        self.seed, self.down_until, self.out_of_quota = seed, 0, False

    async def script(self, request):
        n = request.row["n"]
        assert n not in self.counted, f"row {n} was asked again after it was counted"
        self.tries[n] += 1
        # Seeded by row and try, so the faults do not depend on the order in which requests arrive.
        dice = random.Random(f"{self.seed} {n} {self.tries[n]}")
        await asyncio.sleep(dice.random() * 0.03)
        if self.out_of_quota:
            return error(429, f"no credit for {KEY}", type="insufficient_quota")
        if time.monotonic() < self.down_until:
            return error(503)
        fault = dice.choice(list(FAULTS)) if dice.random() < 0.2 else "good"
        self.progress[fault] += 1
        return FAULTS.get(fault, lambda request, good: good)(request, report(n=n))

    def run(self, url, after=None, then="kill"):
        """One run. Once it has counted `after` rows, it is killed, or the server changes for the worse."""
        command = [*COMMAND, "run", "in.csv", "-o", "out.csv", "-i", "Echo {n}.", "--field", "n", "--tools", "files"]
        command += ["-j", "32", "--base-url", url, "--wire-api", self.random.choice(list(WIRES))]
        env = os.environ | {"OPENAI_API_KEY": KEY}
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen([*command, "--events", "-"], cwd=self.folder, env=env, **streams) as process:
            seen = 0
            for line in process.stdout:
                assert KEY.encode() not in line
                if line.endswith(b"\n") and (event := json.loads(line)).get("status") == "completed":
                    self.counted.add(event["result"]["n"])
                    if (seen := seen + 1) == after:
                        self._strike(process, then)
        self.out_of_quota = False
        self.progress[f"exit {process.returncode}"] += 1
        if process.returncode >= 0:
            self._check_table(process.returncode)
        return process.returncode

    def _strike(self, process, then):
        if then == "kill":
            time.sleep(self.random.random() * 0.02)
            process.kill()
        self.out_of_quota = then == "quota"
        self.down_until = time.monotonic() + (then == "outage")

    def _check_table(self, code):
        table = read_csv(self.folder / "out.csv")
        assert [row["n"] for row in table] == [str(n) for n in range(self.rows)]
        assert all(row["result.n"] == (row["n"] if row["status"] == "completed" else "") for row in table)
        assert self.counted <= {row["n"] for row in table if row["status"] == "completed"}
        assert (code == 0) == all(row["status"] == "completed" for row in table)


def run_chaos(folder, rows, kills, seed=1):
    (folder / "in.csv").write_text("n\n" + "".join(f"{n}\n" for n in range(rows)))
    chaos = Chaos(folder, rows, seed)
    with Server(chaos.script, keep=False) as server:
        for then in ["kill"] * kills + ["quota"]:
            chaos.run(server.url, chaos.random.randint(1, rows // (kills + 2)), then)
        code = chaos.run(server.url, 1, "outage")
        for _ in range(5):
            code = code and chaos.run(server.url)
    assert (code, server.complaints) == (0, [])
    assert KEY.encode() not in b"".join(path.read_bytes() for path in folder.iterdir())
    return chaos.progress


if __name__ == "__main__":
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        print(dict(run_chaos(Path(scratch), *map(int, sys.argv[1:]))), f"{time.monotonic() - began:.0f} s")
