"""What arrives in the user's files, and what else may be happening to them at the time."""

import gzip
import itertools
import json
import os
import stat
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from tests.conftest import COMMAND, cli, need_bubblewrap, repository, write
from tests.run.test_transactions import WORKER, killed_while_applying
from tests.support.scripted import call, edit, report, report_output, run, steps

FLAGS = ("--agent", "worker", "--tools", "all")


@pytest.fixture
def ignoring(job):
    repository({".gitignore": "*.gz\n*.tgz\n*.log\nbuild/\n", "data/a.csv": "a,b\n", "data/b.csv": "c,d\n"})
    return job


def files():
    ours = ("in.csv", "out.csv", ".git")
    return sorted(str(path) for path in Path().rglob("*") if path.is_file() and not str(path).startswith(ours))


@pytest.mark.parametrize(
    ("command", "left"),
    [
        ("gzip data/a.csv; mkdir build; touch build/junk.o", ["data/a.csv.gz", "data/b.csv"]),
        ("tar czf all.tgz data && rm -r data", ["all.tgz"]),
        ("mkdir build; gzip -c data/a.csv > build/a.gz; : > data/a.csv", ["build/a.gz", "data/a.csv", "data/b.csv"]),
        ("mkdir .codex; gzip data/a.csv; mv data/a.csv.gz .codex", ["data/a.csv", "data/b.csv"]),
    ],
)
def test_a_deletion_never_arrives_without_what_replaced_it(ignoring, server, command, left):
    server.script = steps(run(command), report())
    assert (ignoring.run(**WORKER).exit_code, files()) == (0, left)
    assert "data/a.csv.gz" not in left or gzip.decompress(Path("data/a.csv.gz").read_bytes()) == b"a,b\n"


@pytest.mark.parametrize(
    "task", ["Write build/{n}.md.", "Write a page into build/ about {n}", "Save `{n}.md` in build"]
)
def test_an_ignored_file_that_the_task_names_arrives(ignoring, server, task):
    server.script = steps(run("mkdir build; echo hello > build/1.md; echo noise > make.log"), report())
    ignoring.run(instruction=task, **WORKER)
    assert (ignoring.column("changed_files"), Path("build/1.md").read_text()) == (['["build/1.md"]'], "hello\n")


def test_the_worker_is_told_of_other_ignored_files_in_time_to_keep_them(ignoring, server):
    make = run("mkdir build; touch build/wanted build/junk; echo 'x = 1' > m.py; python3 -m py_compile m.py")
    server.script = steps(make, run("true", keep=["build/wanted"]), report())
    ignoring.run(**WORKER)
    told = server.requests[1].outputs[0]
    assert "build/junk, build/wanted" in told and "`keep`" in told and "pycache" not in told
    assert json.loads(ignoring.column("changed_files")[0]) == ["build/wanted", "m.py"]


@pytest.mark.parametrize("by", ["edit_file", "command"])
def test_two_jobs_that_edit_one_file_lose_nothing(job, server, by):
    rows = 60 if by == "edit_file" else 12
    write("sub/list.txt", "".join(f"item {n};\n" for n in range(2 * rows)))

    def mark(request):
        n, path = request.row["n"], request.row["path"]
        return (
            edit(path, f"item {n};", f"done {n};")
            if by == "edit_file"
            else run(f"sed -i 's/item {n};/done {n};/' {path}")
        )

    server.script = steps(mark, report())
    started = []
    for half, (workspace, path) in enumerate([(".", "sub/list.txt"), ("sub", "list.txt")]):
        write(f"{half}.csv", "n,path\n" + "".join(f"{n},{path}\n" for n in range(half, 2 * rows, 2)))
        started.append(
            subprocess.Popen([*COMMAND, "run", f"{half}.csv", "-i", "Do it.", "-C", workspace, "-q", *FLAGS])
        )
    assert [process.wait() for process in started] == [0, 0]
    assert Path("sub/list.txt").read_text() == "".join(f"done {n};\n" for n in range(2 * rows))


@pytest.mark.parametrize("held_open", [False, True])
def test_what_the_user_appends_meanwhile_is_not_lost(job, server, held_open):
    job.input(40)
    path = write(job.folder / "list.txt", "".join(f"item {n};\n" for n in range(1, 41)))
    server.script = steps(lambda r: edit("list.txt", f"item {r.row['n']};", f"finished {r.row['n']};"), report())
    process, appended = job.start(*FLAGS), []

    def append():
        with open(path if held_open else os.devnull, "ab", buffering=0) as held:
            for number in itertools.takewhile(lambda _: process.poll() is None, itertools.count()):
                appended.append(f"mine {number}")
                with open(os.dup(held.fileno()) if held_open else path, "ab") as file:
                    file.write(f"mine {number}\n".encode())
                time.sleep(0.001)

    (user := threading.Thread(target=append)).start()
    user.join()
    assert process.wait() == 0
    assert sorted(path.read_text().splitlines()) == sorted([*(f"finished {n};" for n in range(1, 41)), *appended])


@pytest.mark.parametrize("mistake", [["-i", "Do {it}."], ["--where", "m = '1'"], ["-i", "Other."], ["--mcp", "none"]])
def test_a_refused_command_leaves_half_applied_edits_as_they_are(job, server, mistake):
    killed_while_applying(job, server, 1)
    assert cli(*job.command(*FLAGS, *mistake)).returncode == 2
    assert cli(*job.command(*FLAGS, "--dry-run")).returncode == 0
    assert [Path(name).read_text() for name in "abc"] == ["old\nnew\n", "old\n", "old\n"]
    assert "The edits of row-1 are half applied" in cli("status", "out.csv").stdout


def test_a_file_that_had_landed_before_the_kill_and_was_edited_since_gets_the_edit_once(job, server):
    killed_while_applying(job, server, 1)
    write("a", "mine\nold\nnew\n")
    assert job.run(**WORKER).reused_items == 1
    assert [Path(name).read_text() for name in "abc"] == ["mine\nold\nnew\n", "old\nnew\n", "old\nnew\n"]


def with_small_disk(folder, script):
    """Runs a script in which `run` is the job, and the folder holds 1 MB."""
    need_bubblewrap()
    Path(folder).mkdir()
    start = (
        f'mount -t tmpfs -o size=1m none {folder} && run() {{ "$PYTHON" -m batch run in.csv -o out.csv -i x "$@"; }}'
    )
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", f"{start} && {script}"]
    return subprocess.run(command, env=os.environ | {"PYTHON": sys.executable}, capture_output=True, text=True)


@pytest.mark.parametrize("writing", [run("head -c 2000000 /dev/zero > big 2>&-; true"), run("seq 999999 > $TMPDIR/x")])
def test_a_full_temporary_folder_stops_the_job(job, server, writing):
    job.input(20)
    write("work/a", "a")
    server.script = steps(writing, report())
    done = with_small_disk("small", "TMPDIR=$PWD/small run -C work --agent worker -j 1")
    assert done.returncode == 4 and "small is full" in done.stderr
    assert (os.listdir("work"), len(server.requests), set(job.column("status"))) == (["a"], 1, {"pending"})


def test_a_full_workspace_stops_the_job_and_its_result_waits(job, server):
    job.input(5)
    write_two = lambda r: run(f"echo x > a{r.row['n']}; head -c 150000 /dev/zero > b{r.row['n']}")  # noqa: E731
    server.script = steps(write_two, report())
    job_there = "run -C small --agent worker -j 1 -q; echo $? $(ls -A small)"
    done = with_small_disk("small", f"head -c 800000 /dev/zero > small/f; {job_there}; rm small/f; {job_there}")
    assert done.stdout == "4 a1 b1 f\n0 a1 a2 a3 a4 a5 b1 b2 b3 b4 b5\n" and len(server.requests) == 10


@pytest.mark.parametrize(
    "attempt",
    [
        [edit("a.txt", "old", "new")],
        [call("read_file", path="a.txt"), call("write_file", path="a.txt", content="new")],
        [run("sed -i s/old/new/ a.txt")],
    ],
)
def test_the_worker_is_told_that_a_file_is_read_only(job, server, attempt):
    write("a.txt", "old").chmod(0o444)
    server.script = steps(*attempt, report_output)
    job.run(**WORKER)
    assert "read-only" in job.results()[0]["output"] and Path("a.txt").read_text() == "old"


@pytest.mark.parametrize("linked", [False, True])
@pytest.mark.parametrize("change", [edit("a.txt", "old text", "new"), run("sed -i 's/old text/new/' a.txt")])
def test_links_attributes_and_modes_are_kept(job, server, change, linked):
    write("a.txt", "old text\n").chmod(0o2750)
    os.setxattr("a.txt", "user.colour", b"red")
    if linked:
        os.link("a.txt", "b.txt")
    server.script = steps(change, report())
    job.run(**WORKER)
    assert Path("b.txt" if linked else "a.txt").read_text() == "new\n"
    assert (os.getxattr("a.txt", "user.colour"), stat.S_IMODE(os.stat("a.txt").st_mode)) == (b"red", 0o2750)
    cli("undo", "out.csv")
    assert Path("b.txt" if linked else "a.txt").read_text() == "old text\n"


def test_new_files_and_folders_follow_the_umask(job, server):
    server.script = steps(call("write_file", path="new/a", content="x"), run("echo x > b"), report())
    cli(*job.command(*FLAGS), umask=0o077)
    assert [stat.S_IMODE(os.stat(name).st_mode) for name in ("new", "new/a", "b")] == [0o700, 0o600, 0o600]


@pytest.mark.parametrize("more", [[], ["--no-apply"]])
def test_moving_large_files_takes_little_memory(job, server, more):
    def peak_megabytes(command, output):
        server.script = steps(run(command), report())
        process = job.start(*FLAGS, *more, "-o", output)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        return usage.ru_maxrss / 1024

    for name in "abcd":
        write(f"data/{name}", (name * 39 + "\n") * 500_000)
    assert peak_megabytes("mv data moved", "large.csv") - peak_megabytes("touch small", "small.csv") < 3 * 20
    assert more or os.path.getsize("moved/d") == 20_000_000
