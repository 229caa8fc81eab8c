"""The examples of the tutorial and the how-to pages. Each page runs in one shell, at the top of a new clone.

- A `sh` or `python` block runs, and every command in it must succeed.
- A `toml` block is saved under the name in its first line.
- A `text` block straight after one that ran holds lines of its output, in order. `...` stands for anything.
- Above a block, `<!-- exit N -->` says that one command ends with N, and `<!-- not run: REASON -->` leaves it out.
"""

import asyncio
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tomllib
from contextlib import suppress
from dataclasses import dataclass

import pytest
from mcp import Client, StdioServerParameters

from tests.conftest import COMMAND, KEY, ROOT, read_csv, write
from tests.support.sample_workers import auditor, gatekeeper, translator
from tests.support.scripted import call, report, run, say, steps

PAGES = [ROOT / "docs/tutorial.md", *sorted(ROOT.glob("docs/how-to/*.md"))]
BLOCK = re.compile(r"(?:<!-- ([^\n]*) -->\n)?```(\w+)\n(.*?)```\n(?:\n```text\n(.*?)```\n)?", re.DOTALL)
URGENT = ("down", "twice")


@dataclass
class Block:
    mark: str
    language: str
    code: str
    output: str

    @property
    def failures(self):
        return re.findall(r"^exit (\d+)$", self.mark)

    def as_shell(self):
        if self.language == "sh":
            return self.code
        if self.language == "python":
            return f"{shlex.quote(sys.executable)} - <<'END'\n{self.code}END\n"
        assert self.language == "toml" and tomllib.loads(self.code)
        name = re.match(r"# (\S+)\n", self.code)[1]
        return f"mkdir -p $(dirname {name})\ncat > {name} <<'END'\n{self.code}END\n"


def blocks_of(page):
    blocks = [Block(*found) for found in BLOCK.findall(page.read_text())]
    assert all(re.fullmatch(r"|exit \d+|not run: .+", block.mark) for block in blocks)
    return [block for block in blocks if block.language != "text" and not block.mark.startswith("not run")]


def shows(output, expected):
    lines = iter(output.splitlines())
    patterns = [".*".join(map(re.escape, line.split("..."))) for line in expected.splitlines() if line != "..."]
    return all(any(re.fullmatch(pattern, line) for line in lines) for pattern in patterns)


def sorter(request):
    if not request.specs:
        return say("[T-1] comes first.")
    urgent = any(word in request.row["text"] for word in URGENT)
    known = {"urgent": urgent, "urgency": "high" if urgent else "low", "reason": "It says so."}
    wanted = request.specs["report_agent_job_result"]["parameters"]["properties"]["result"]["properties"]
    return report(**{name: known[name] for name in wanted})


def clerk(request):
    if request.turn == 0:
        return call("read_file", path=request.row["path"])
    answers = {row["id"]: row for row in read_csv(ROOT / "sample_jobs/quickstart/expected.csv")}[request.row["id"]]
    due = re.search(r"\d{4}-\d\d-\d\d", request.outputs[0])[0]
    return report(vendor=answers["vendor"], total=int(answers["total"]), due_date=due)


def doctor_or_clerk(request):
    return call("read_file", path="word.txt") if "word.txt" in request.task else clerk(request)


def hold(home, *names):
    """Gives no reply, and leaves a file to say so."""
    for name in names:
        write(home / name, "")
    return asyncio.Event().wait()


def models(home):
    """The script for each page that needs another than `sorter`."""

    def slow_clerk(request):
        first_time = request.row["id"] == "inv-05" and not (home / "inv-05").exists()
        return hold(home, "inv-05") if first_time else clerk(request)

    def dawdler(request):
        return sorter(request) if "report now" in request.said[-1] else hold(home, request.row["id"])

    escalate = run("uname -n", sandbox_permissions="require_escalated", justification="The task says so.")
    return {
        "tutorial": slow_clerk,
        "audit-pull-requests": auditor,
        "gate-ci": gatekeeper,
        "handle-approvals": steps(escalate, lambda request: report(name=request.outputs[0])),
        "reveal-a-file": steps(lambda r: call("read_file", path=re.search(r"Read (\S+)\. ", r.task)[1]), sorter),
        "review-or-undo-edits": translator,
        "translate-comments": translator,
        "use-another-server": doctor_or_clerk,
        "watch-a-job": dawdler,
    }


# A page sleeps to let a job get somewhere. Here `sleep` lasts until it has.
AWAITED = {
    "tutorial": "test -e ~/inv-05",
    "handle-approvals": "grep -q 'asks to' ~/log",
    "watch-a-job": "test -e ~/T-1 -a -e ~/T-2 && spawn-agents status slow.csv | grep '2 running' > /dev/null",
}


@pytest.fixture
def clone(tmp_path, home, server, monkeypatch):
    shutil.copytree(ROOT / "sample_jobs", tmp_path / "clone/sample_jobs", ignore=made_by_runs)
    write(home / "bin/spawn-agents", f'#!/bin/sh\nexec {shlex.join(COMMAND)} "$@"\n').chmod(0o755)
    write(home / ".gitconfig", "[user]\nname = Reader\nemail = reader@example.invalid\n")
    monkeypatch.setenv("PATH", f"{home / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # Or every command compiles the package anew.
    for name, value in {"SERVER": server.url, "MODEL": "my-model", "SERVER_KEY": KEY}.items():
        monkeypatch.setenv(name, value)
    return tmp_path / "clone"


def made_by_runs(folder, names):
    if folder.endswith("tickets"):
        return set(names) - {"tickets.csv", ".gitignore"}
    return [name for name in names if name == "work" or ".results." in name]


def run_in_one_shell(blocks, folder, log, awaited):
    """Gives each block's output, with that of jobs in the background, and the exit codes that were not 0."""
    script = f"""
        set -o pipefail
        trap 'echo "@failed $?"' ERR
        sleep() {{ until {awaited}; do kill -0 $! || return; command sleep 0.3; done; }}
    """
    script += "".join(f"\necho @block\n{block.as_shell()}" for block in blocks)
    with log.open("a") as file:
        streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
        shell = subprocess.Popen(["bash", "-c", script], cwd=folder, start_new_session=True, **streams)
    try:
        shell.wait()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    return [(output, re.findall(r"@failed (\d+)", output)) for output in log.read_text().split("@block\n")[1:]]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page_does_what_it_shows(page, clone, server, home):
    blocks, server.script = blocks_of(page), models(home).get(page.stem, sorter)
    ran = run_in_one_shell(blocks, clone, home / "log", AWAITED.get(page.stem, "true"))
    assert blocks
    for block, (output, failures) in zip(blocks, ran, strict=True):
        assert failures == block.failures, f"{block.code}\ngave:\n{output}"
        assert shows(output, block.output), f"{block.code}\ngave:\n{output}\nand not:\n{block.output}"


def test_a_client_that_is_set_up_as_shown_can_run_a_job(clone, server):
    (block,), server.script = blocks_of(ROOT / "docs/how-to/use-over-mcp.md"), sorter
    entry = tomllib.loads(block.code)["mcp_servers"]["spawn_agents"]
    start = StdioServerParameters(command=entry["command"], args=entry["args"], env=dict(os.environ), cwd=clone)
    job = {"csv_path": "sample_jobs/tickets/tickets.csv", "instruction": "Rate {text}", "fields": ["urgency"]}

    async def ask():
        async with Client(start, mode="legacy") as client:
            return await client.call_tool("spawn_agents_on_csv", job | {"tools": "none"})

    assert re.search(r'"completed_items": ?6', asyncio.run(ask()).content[0].text)
