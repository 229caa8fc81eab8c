"""What a second node adds when rows wait on commands: `python -m benchmarks.cluster`, as root."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.conftest import COMMAND, read_csv, repository, write
from tests.support.cluster import Network, up, why_not
from tests.support.scripted import Server, report_output, run, steps

ROWS, SLOTS, SECONDS, FILES, TARGET = 96, 4, 3, 200, 1.8


def rate(folder, scheduler, nodes):
    """Rows a second, over the whole process."""
    output, script = folder / f"{nodes}.csv", steps(lambda r: run(f"sleep {SECONDS}; cat {r.row['n']}"), report_output)
    with Server(script) as server:
        command = [*COMMAND, "run", folder / "in.csv", "-o", output, "-i", "Go.", "-j", str(4 * SLOTS), "-q"]
        began = time.perf_counter()
        flags = ["-C", folder / "workspace", "--base-url", server.url, "--cluster", scheduler.address]
        subprocess.run([*command, *flags], check=True)
        took = time.perf_counter() - began
    assert [f"file {n}" in row["result_json"] for n, row in enumerate(read_csv(output))] == [True] * ROWS
    best = nodes * SLOTS / SECONDS
    print(f"{nodes} x {SLOTS} slots: {took:.1f} s, {ROWS / took:.2f} rows a second (at best {best:.2f})")
    return ROWS / took


def main():
    if reason := why_not():
        sys.exit(reason)
    with tempfile.TemporaryDirectory() as scratch, Network(scratch) as network, network.at_hub():
        folder, scheduler, rates = Path(scratch), network.scheduler(), []
        write(folder / "in.csv", "n\n" + "".join(f"{n}\n" for n in range(ROWS)))
        repository({str(n): f"file {n}\n" for n in range(FILES)}, folder / "workspace")
        print(f"{ROWS} rows, each of which waits {SECONDS} s on a command")
        for nodes in (1, 2):
            up(scheduler, network.node(scheduler, slots=SLOTS))
            rates.append(rate(folder, scheduler, nodes))
    print(f"Two nodes give {rates[1] / rates[0]:.2f} times the rate of one (target {TARGET})")
    sys.exit(rates[1] / rates[0] < TARGET)


if __name__ == "__main__":
    main()
