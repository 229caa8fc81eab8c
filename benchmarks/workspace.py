"""What a sandboxed command, an edit and a private copy add to a row: `python -m benchmarks.workspace`."""

import itertools
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.conftest import COMMAND, git, read_csv, write
from tests.support.scripted import Server, call, edit, report, run, steps

ROWS, FILES = 30, 20_000


def own_file(request):
    return f"src/{request.row['n']}/0.txt"


def row_ms(folder, name, script, *flags):
    """The median time from one row's first request to the next row's, at -j 1. That leaves the first copy out."""
    with Server(script) as server:
        command = [*COMMAND, "run", "../in.csv", "-o", f"../{name}.csv", "-i", "Go.", "-j", "1", "-q", *flags]
        subprocess.run([*command, "--base-url", server.url], cwd=folder, check=True)
    assert all(("--agent" in flags) == bool(row["changed_files"]) for row in read_csv(folder / f"../{name}.csv"))
    assert not any(output.startswith(("Error", "Exit code 1")) for each in server.requests for output in each.outputs)
    starts = [request.at for request in server.requests if not request.turn]
    return statistics.median(later - earlier for earlier, later in itertools.pairwise(starts)) * 1000


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "workspace")
        write(Path(scratch, "in.csv"), "n\n" + "".join(f"{n}\n" for n in range(ROWS)))
        for n in range(FILES):
            write(folder / f"src/{n // 40}/{n % 40}.txt", f"file {n}\n" + "some text\n" * 200)
        git("init", cwd=folder)
        git("add", ".", cwd=folder)
        read = lambda request: call("read_file", path=own_file(request))  # noqa: E731
        change = lambda request: edit(own_file(request), "file", "edited")  # noqa: E731
        append = lambda request: run(f"echo more >> {own_file(request)}")  # noqa: E731
        plain = row_ms(folder, "plain", steps(report()))
        cases = [
            ("a sandboxed command", 25, row_ms(folder, "command", steps(run("true"), report()))),
            (
                "reading and editing a file",
                10,
                row_ms(folder, "edit", steps(read, change, report()), "--agent", "worker"),
            ),
            ("a command that writes", 300, row_ms(folder, "write", steps(append, report()), "--agent", "worker")),
        ]
    print(f"In a workspace of {FILES:,} files, a row that only reports takes {plain:.1f} ms.")
    for name, target, took in cases:
        print(f"{name} adds {took - plain:.1f} ms, its requests included (target {target} ms)")
    sys.exit(any(took - plain > target for _, target, took in cases))


if __name__ == "__main__":
    main()
