"""Random histories of one repository, its user and three jobs, judged by a simple oracle.

    python -m tests.e2e.histories STEPS SEED

Each row of the two editing jobs adds one line of its own to its files. The third job reports what it reads.
"""

import csv
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from batch import Refused, spawn_agents_on_csv
from tests.conftest import COMMAND, git, read_csv, repository, write
from tests.support.launcher import launcher
from tests.support.scripted import Server, call, edit, report, report_output, run, steps

FILES = ["a.txt", "b.txt", "c.txt"]
ROWS = {
    "one": [("ant", "a.txt"), ("bee", "a.txt"), ("cat", "b.txt"), ("dog", "b.txt c.txt")],
    "two": [("elk", "a.txt"), ("fox", "c.txt")],
}
LOOKS = ["cat a.txt", "wc -l b.txt", "git log -1 --format=%s", "cat ignored.cfg", "git status --short c.txt", "c.txt"]
OPTIONS = [{}, {}, {"model": "other"}, {"model_reasoning_effort": "high"}, {"limit": 2}, {"max_concurrency": 1}]
KILLED_IN_A_WRITE = """if True:
    import os, sys, batch.cli.app
    replace, left = os.replace, [int(sys.argv.pop(1))]
    def dying(source, target):
        replace(source, target)
        left[0] -= 1
        left[0] or os.kill(os.getpid(), 9)
    os.replace = dying
    batch.cli.app.main()"""


def model(request):
    row = request.row
    if "look" in row:
        first = run(row["look"]) if " " in row["look"] else call("read_file", path=row["look"])
        return steps(first, report_output)(request)
    line = mark(row["name"])
    if row["name"] in ("bee", "fox"):
        return steps(edit(row["files"], f"place of {row['name']}", f"place of {row['name']}\n{line}"), report())(
            request
        )
    return steps(run(f"echo '{line}' | tee -a {row['files']}"), report())(request)


def mark(name):
    return f"this file was checked by the {name}"


def lines(name):
    return [line.strip() for line in Path(name).read_text().splitlines()]


def marks():
    return Counter((name, line) for name in FILES for line in lines(name) if "checked by" in line)


def users_lines():
    return {name: [line for line in lines(name) if "checked by" not in line] for name in FILES}


def marks_of(job, name):
    return {(file, mark(name)) for file in dict(ROWS[job])[name].split()}


class History:
    def __init__(self, server, seed):
        self.server, self.dice, self.seen = server, random.Random(seed), Counter()
        self.instruction, self.notes, self.count = "Mark it.", {}, 0
        start = "first line\nplace of bee\nmiddle line\nplace of fox\nlast line\n"
        repository({**dict.fromkeys(FILES, start), ".gitignore": "*.cfg\n*.csv*\n"})
        write("ignored.cfg", "0\n")
        write("look.csv", "look\n" + "\n".join(LOOKS))
        self.write_inputs()

    def step(self):
        weights = {self.run: 6, self.look: 4, self.kill: 2, self.both: 1, self.undo: 2, self.change_task: 1}
        weights |= {self.type: 4, self.reset: 2, self.commit: 2, self.reformat: 1, self.remove_mark: 1, self.stash: 1}
        (action,) = self.dice.choices(list(weights), list(weights.values()))
        self.count += 1
        self.seen[action.__name__] += 1
        action()
        assert max(marks().values(), default=1) == 1, f"step {self.count}, {action.__name__}: an edit was made twice"

    # What the jobs do.

    def run(self):
        job, options = self.dice.choice(["one", "one", "two"]), self.dice.choice(OPTIONS)
        before, mine = marks(), users_lines()
        try:
            summary = spawn_agents_on_csv(f"{job}.csv", **self.settings(), **options)
        except Refused as refusal:
            assert "instruction changed" in str(refusal) and (marks(), users_lines()) == (before, mine)
            self.seen["refused"] += 1
            return self.way_on(job)
        self.judge(job, before, mine)
        if summary.failed_items:
            self.seen["held"] += 1
            return self.way_on(job)
        self.server.requests.clear()
        spawn_agents_on_csv(f"{job}.csv", **self.settings(), **options)
        assert not self.server.requests, f"step {self.count}: a finished job was paid for again"
        return None

    def both(self):
        before, mine = marks(), users_lines()
        started = {
            job: subprocess.Popen([*launcher(), *self.arguments(job)], stderr=subprocess.DEVNULL) for job in ROWS
        }
        for job in [job for job, process in started.items() if process.wait() != 2]:
            self.judge(job, before, mine)

    def kill(self):
        arguments, mine = self.arguments(self.dice.choice(list(ROWS))), users_lines()
        if self.dice.random() < 0.3:
            self.server.requests.clear()
            process = subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.DEVNULL)
            while not self.server.requests and process.poll() is None:
                time.sleep(0.01)
            time.sleep(self.dice.random() * 0.3)
            process.kill()
        else:
            arguments = (
                ["undo", arguments[1].replace(".csv", ".results.csv")] if self.dice.random() < 0.3 else arguments
            )
            dying = [sys.executable, "-c", KILLED_IN_A_WRITE, str(self.dice.randint(1, 3))]
            process = subprocess.Popen([*dying, *arguments], stderr=subprocess.DEVNULL)
        self.seen["killed"] += process.wait() == -9
        assert users_lines() == mine

    def undo(self, job=None, names=None):
        job = job or self.dice.choice(list(ROWS))
        names = names or self.dice.sample(list(dict(ROWS[job])), 2)
        others = set().union(*(marks_of(each, name) for each in ROWS for name, _ in ROWS[each] if name not in names))
        before, mine = marks(), users_lines()
        interrupted = "half applied" in self.command("status", f"{job}.results.csv").stdout
        done = self.command("undo", f"{job}.results.csv", *names)
        assert users_lines() == mine and (interrupted or marks().keys() & others == before.keys() & others)
        for name in names if done.returncode != 2 else ():
            if f"Left whole: {name}," not in done.stderr:
                assert not marks_of(job, name) & marks().keys(), f"step {self.count}: undo left the edit of {name}"
            elif not interrupted:
                assert marks_of(job, name) & marks().keys() == marks_of(job, name) & before.keys()
        return done.returncode

    def look(self):
        spawn_agents_on_csv("look.csv", instruction="Look.", **self.dice.choice(OPTIONS))
        for row in read_csv("look.results.csv"):
            if row["status"] == "completed":
                now = subprocess.getoutput(row["look"] if " " in row["look"] else f"cat {row['look']}")
                said = json.loads(row["result_json"])["output"].removeprefix("Exit code 0").strip()
                assert said == now.strip(), f"step {self.count}: {row['look']} has an answer that is out of date"

    def judge(self, job, before, mine):
        assert users_lines() == mine, f"step {self.count}: the user's lines changed"
        for row in read_csv(f"{job}.results.csv"):
            wanted = marks_of(job, row["name"])
            if row["status"] == "completed":
                assert wanted <= marks().keys(), f"step {self.count}: {row['name']} is completed without its edit"
            else:
                assert row["error_kind"] in ("", "conflict"), row["last_error"]

    def way_on(self, job):
        """What cannot be taken back, the user removes by hand."""
        if self.undo(job, list(dict(ROWS[job]))):
            for name in FILES:
                ours = {mark(each) for each, _ in ROWS[job]}
                write(
                    name, "".join(line for line in Path(name).read_text().splitlines(True) if line.strip() not in ours)
                )

    # What the user does.

    def change_task(self):
        if self.dice.random() < 0.5:
            self.instruction = f"Mark it, way {self.dice.randint(1, 3)}."
        else:
            self.notes[self.dice.choice(["ant", "dog", "fox"])] = self.dice.choice(["", "soon", "late"])
            self.write_inputs()

    def type(self):
        name = self.dice.choice([*FILES, "ignored.cfg", "AGENTS.md"])
        now = Path(name).read_text().splitlines(True) if Path(name).exists() else []
        now.insert(self.dice.randint(0, len(now)), f"my note number {self.count}\n")
        write(name, "".join(now))

    def reformat(self):
        name, indent = self.dice.choice(FILES), self.dice.choice(["", "  ", "\t"])
        write(name, "".join(f"{indent}{line}\n" for line in lines(name)))

    def remove_mark(self):
        if found := sorted(marks()):
            name, line = self.dice.choice(found)
            write(name, "".join(each for each in Path(name).read_text().splitlines(True) if each.strip() != line))

    def reset(self):
        git("checkout", "--", *self.dice.sample(FILES, self.dice.randint(1, 3)))

    def commit(self):
        git("commit", "--allow-empty", "-am", f"Commit {self.count}")

    def stash(self):
        """Away, and sometimes back."""
        git("stash")
        if git("stash", "list") and self.dice.random() < 0.5:
            git("checkout", self.dice.choice(git("stash", "list", "--format=%H").split()), "--", *FILES)
            git("reset")

    def write_inputs(self):
        for job, rows in ROWS.items():
            with open(f"{job}.csv", "w", newline="") as file:
                noted = [(name, files, self.notes.get(name, "")) for name, files in rows]
                csv.writer(file).writerows([("name", "files", "note"), *noted])

    def settings(self):
        return {"instruction": self.instruction, "id_column": "name", "agent": "worker"}

    def arguments(self, job):
        return ["run", f"{job}.csv", "-i", self.instruction, "--id-column", "name", "--agent", "worker"]

    def command(self, *arguments):
        done = subprocess.run([*launcher(), *arguments], capture_output=True, text=True)
        assert "Traceback" not in done.stderr, done.stderr
        return done


def live(server, count, seed):
    """In the current folder. Gives how often each thing happened."""
    server.script = model
    history = History(server, seed)
    for _ in range(count):
        history.step()
    return history.seen


if __name__ == "__main__":
    with Server() as server:
        os.chdir(work := tempfile.mkdtemp(prefix="history-"))
        print("In", work)
        os.environ |= {"HOME": tempfile.mkdtemp(), "OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "none"}
        os.environ.pop("CODEX_HOME", None)
        print(dict(live(server, int(sys.argv[1]), int(sys.argv[2]))))
    assert not server.complaints, server.complaints
