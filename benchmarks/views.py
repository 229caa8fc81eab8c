"""How soon the views open a large job: python -m benchmarks.views [OUTPUT]

Without OUTPUT, a finished job's output file, it first runs a job of 100,000 rows.
"""

import os
import pty
import statistics
import subprocess
import sys
import tempfile
import termios
import time
from pathlib import Path

from tests.support.scripted import Server, echo, error

ROWS, REPEATS = 100_000, 5
COMMAND = [sys.executable, "-m", "batch"]


def make_job(folder, rows=ROWS):
    """About one row in a thousand fails."""

    def script(request):
        return error(400, "bad row") if int(request.row["n"]) % 997 == 500 else echo(request)

    Path(folder, "in.csv").write_text("n,text\n" + "".join(f"{n},ticket {n} about billing\n" for n in range(rows)))
    with Server(script, keep=False) as server:
        flags = ["-o", "out.csv", "-i", "Do it.", "--tools", "none", "-j", "64", "--base-url", server.url]
        environment = os.environ | {"OPENAI_API_KEY": "", "CODEX_HOME": str(folder)}
        done = subprocess.run([*COMMAND, "run", "in.csv", *flags], cwd=folder, env=environment, capture_output=True)
    assert done.returncode in (0, 1), done.stderr
    return Path(folder, "out.csv")


def status(output):
    began = time.monotonic()
    subprocess.run([*COMMAND, "status", output], check=True, stdout=subprocess.DEVNULL)
    return time.monotonic() - began


def watch(output, *steps):
    """Seconds until the first rows are drawn, or for the last of some (keys, what they make appear)."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (40, 120))
    began = time.monotonic()
    with subprocess.Popen([*COMMAND, "watch", output], stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        read_until(ours, "›")
        for keys, expected in steps:
            began = time.monotonic()
            os.write(ours, keys.encode())
            read_until(ours, expected)
        seconds = time.monotonic() - began
        os.write(ours, b"\x03")
        read_until(ours, "\x1b[?1049l")
    os.close(ours)
    assert process.returncode == 0
    return seconds


def read_until(terminal, text):
    drawn = b""
    while text.encode() not in drawn:
        drawn += os.read(terminal, 65536)


def main():
    with tempfile.TemporaryDirectory() as folder:
        output = sys.argv[1] if sys.argv[1:] else make_job(folder)
        print("| What | Median, s | Slowest, s | Target, s |\n|---|---|---|---|")
        for name, measure, target in (
            ("`status`, whole process", lambda: status(output), 0.5),
            ("`watch`, from its start to its first rows", lambda: watch(output), 2),
            ("`watch`, to the last row", lambda: watch(output, ("G", "›")), ""),
            ("`watch`, a text filter", lambda: watch(output, ("/", "result or error"), ("@", "Rows: ")), ""),
        ):
            times = [measure() for _ in range(REPEATS)]
            print(f"| {name} | {statistics.median(times):.2f} | {max(times):.2f} | {target} |", flush=True)


if __name__ == "__main__":
    main()
