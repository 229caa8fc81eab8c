"""How fast the HTML report opens in Chromium, and the memory that writing it takes: `python -m benchmarks.report`."""

import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from tests.conftest import COMMAND, ROOT, write
from tests.support.browser import chromium
from tests.support.scripted import Server, call, report, say, steps

ROWS, TARGET = 10_000, 2
FIELDS = ["--field", "risk:low|medium|high", "--field", "findings:list(file,line:int,text)"]
FILES = sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("batch/**/*.py"))
# Through a small process, because a child's peak memory starts at its parent's size.
PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def verdict(request):
    n = int(request.row["n"])
    text = f"The value read at line {n % 300} is used before it is checked, so a bad request can reach the database."
    findings = [{"file": FILES[(n + k) % len(FILES)], "line": n % 300, "text": text} for k in range(n % 4)]
    return report(risk=["low", "medium", "high"][n % 3], findings=findings)


def read(request):
    path = FILES[(int(request.row["n"]) * 7 + request.turn) % len(FILES)]
    return say(f"I will read {path} to see how it handles its input.") + call("read_file", path=path)


def run(folder, name, script):
    with Server(script, keep=False) as server:
        command = [*COMMAND, "run", "../in.csv", "-o", f"../{name}.csv", "-i", "Audit {title}.", "--tools", "files"]
        subprocess.run([*command, *FIELDS, "-q", "--base-url", server.url], cwd=folder / "code", check=True)
    return folder / f"{name}.csv"


def multiply(output, rows):
    """More rows, which share the results and transcripts of those that ran."""
    query = """INSERT INTO rows SELECT idx + :n, 'row-' || (idx + :n + 1), source_id, cells, digest, brief, selected,
               copy, status, attempt FROM rows WHERE idx + :n < :rows"""
    with closing(sqlite3.connect(f"{output}.journal")) as db, db:
        while (n := db.execute("SELECT count(*) FROM rows").fetchone()[0]) < rows:
            db.execute(query, {"n": n, "rows": rows})


def browse(browser, path):
    """Seconds until the list is painted, and then until a transcript is."""
    page = browser.new_page()
    start = time.monotonic()
    page.goto(path.as_uri())
    page.wait_for_function("() => document.querySelector('#table td')")
    page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
    painted = time.monotonic()
    page.click("#table .open")
    page.wait_for_function("() => document.querySelector('.attempt')")
    took = painted - start, time.monotonic() - painted
    notice = " ".join(page.locator("#left-out p").all_inner_texts())
    page.close()
    return *took, notice


def measure(browser, name, output):
    path, start = output.with_suffix(".html"), time.monotonic()
    peak = subprocess.check_output([sys.executable, "-c", PEAK, *COMMAND, "export", output, path])
    written, memory = time.monotonic() - start, int(peak) / (1e6 if sys.platform == "darwin" else 1e3)
    pages, rows, notices = zip(*(browse(browser, path) for _ in range(3)), strict=True)
    print(
        f"{name}: {path.stat().st_size / 1e6:.0f} MB, written in {written:.1f} s with {memory:.0f} MB of memory; opens "
        f"in {statistics.median(pages):.2f} s (target {TARGET}), a row in {statistics.median(rows):.2f} s. {notices[0]}"
    )
    return statistics.median(pages)


def main():
    with tempfile.TemporaryDirectory() as scratch, chromium() as browser:
        folder = Path(scratch)
        shutil.copytree(ROOT / "batch", folder / "code/batch")
        write(folder / "in.csv", "n,title\n" + "".join(f"{n},Change number {n} to the shop\n" for n in range(ROWS)))
        light = run(folder, "light", verdict)
        times = [measure(browser, f"{ROWS:,} rows of one turn", light)]
        heavy = run(folder, "heavy", steps(read, read, read, verdict))
        times.append(measure(browser, f"{ROWS:,} rows that read three files", heavy))
        for rows in (100_000, 500_000):
            multiply(light, rows)
            times.append(measure(browser, f"{rows:,} rows of one turn", light))
    sys.exit(max(times) > TARGET)


if __name__ == "__main__":
    main()
