"""Makes images/watch.png and report.png from one run of the PR audit sample: `python -m docs.pictures`.

The command, git and the sandbox are real. The tests' scripted server stands in for the model.
"""

import asyncio
import json
import os
import re
import subprocess
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from pathlib import Path

from batch.views.watch.app import WatchApp
from tests.conftest import COMMAND, KEY, until
from tests.support.browser import chromium
from tests.support.sample_workers import auditor, make_sample
from tests.support.scripted import Server, say

IMAGES = Path(__file__).resolve().parent / "images"
FLAGS = ["-q", "-j", "2", "--summarize", "What must not be merged?", "--fail-if", "\"result.risk\" = 'high'"]
HELD = {"3", "4"}  # These are still at work when `watch` is pictured.


def summary(request):
    rows = [(key, json.loads(result)) for key, result in re.findall(r'item id "(\d+)".*?\]: (.*)', request.task)]
    found = [
        f"- [{key}] **{each['text']}** in `{each['file']}`, line {each['line']}."
        for key, result in rows
        for each in result["findings"]
    ]
    return say("\n".join([f"{len(found)} of the {len(rows)} pull requests should not be merged as they are.", *found]))


def model(held, go_on):
    async def script(request):
        if not request.specs:
            return summary(request)
        await asyncio.sleep(0.3)
        if request.turn and request.row["number"] in HELD:
            held.add(request.row["number"])
            await asyncio.to_thread(go_on.wait)
        turn = auditor(request)
        turn.usage = (request.size // 4, len(str(turn.calls)) // 4, 0)
        return turn

    return script


async def watch_svg(output):
    app = WatchApp(output)
    async with app.run_test(size=(110, 32)) as pilot:
        await pilot.pause(2)
        await pilot.press("down", "down")
        await pilot.pause(2)
        return app.export_screenshot(title=f"spawn-agents watch {output.name}")


def save_watch(browser, svg):
    local = re.sub(r"@font-face\s*{.*?}", "", svg, flags=re.DOTALL).replace("Fira Code", "DejaVu Sans Mono, Menlo")
    page = browser.new_page(viewport={"width": 1200, "height": 900}, offline=True)
    page.set_content(f'<body style="margin: 0">{local}')
    page.locator("svg").first.screenshot(path=IMAGES / "watch.png", omit_background=True)


def save_report(browser, report):
    page = browser.new_page(viewport={"width": 1200, "height": 600}, offline=True)
    page.goto(report.as_uri())
    page.screenshot(path=IMAGES / "report.png", full_page=True)


def main():
    held, go_on = set(), threading.Event()
    with tempfile.TemporaryDirectory() as scratch, Server(model(held, go_on)) as server, chromium() as browser:
        work = make_sample("pr_audit", Path(scratch).resolve()) / "work"
        env = os.environ | {"CODEX_HOME": scratch, "OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": server.url}
        command = [*COMMAND, "run", "../job.toml", *FLAGS, "--export", "audit.html"]
        with subprocess.Popen(command, cwd=work, env=env, stdin=subprocess.DEVNULL) as job:
            try:
                until(lambda: held == HELD)
                with chdir(work), ThreadPoolExecutor() as thread:  # Playwright has this thread's event loop.
                    svg = thread.submit(asyncio.run, watch_svg(work / "audit.csv")).result()
            finally:
                go_on.set()
        assert (job.returncode, server.complaints) == (1, [])  # Two rows meet --fail-if.
        assert scratch not in svg
        save_watch(browser, svg)
        save_report(browser, work / "audit.html")


if __name__ == "__main__":
    main()
