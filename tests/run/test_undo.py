import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import cli, git, repository, write
from tests.run.test_transactions import WORKER, every_kind_of_change, killed_while_applying
from tests.support.scripted import edit, report, run, steps

KILL_AFTER_ONE_FILE = """if True:
    import os, batch.cli.app
    replace = os.replace
    os.replace = lambda source, target: (replace(source, target), os.kill(os.getpid(), 9))
    batch.cli.app.main()"""


@pytest.fixture
def listed(job, server):
    """Three rows have each marked their own line of one file."""
    job.input(3)
    write("list.txt", "item 1\nitem 2\nitem 3\n")
    mark = lambda request: edit("list.txt", f"item {request.row['n']}", f"done {request.row['n']}")  # noqa: E731
    server.script = steps(mark, lambda request: report(odd=request.row["n"] != "2"))
    job.run(**WORKER)
    return job


def test_uncommitted_work_that_a_row_overwrote_comes_back(job, server):
    repository({"a.txt": "committed\n"})
    write("a.txt", b"my only copy \xff\n")
    server.script = steps(run("echo theirs > a.txt"), report())
    job.run(**WORKER)
    assert cli("undo", "out.csv").returncode == 0
    assert (Path("a.txt").read_bytes(), job.column("status")) == (b"my only copy \xff\n", ["pending"])
    assert "nothing to take back" in cli("undo", "out.csv").stderr
    assert (job.run(**WORKER).reused_items, Path("a.txt").read_text()) == (0, "theirs\n")


def test_every_kind_of_change_is_taken_back(job, server):
    every_kind_of_change(job, server)
    job.run(**WORKER)
    cli("undo", "out.csv")
    assert git("status", "--porcelain").split() == ["??", "in.csv", "??", "out.csv", "??", "out.csv.journal"]


def test_later_changes_by_the_user_and_by_other_rows_stay(listed):
    write("list.txt", "mine\n" + Path("list.txt").read_text())
    assert cli("undo", "out.csv", "row-2").returncode == 0
    assert Path("list.txt").read_text() == "mine\ndone 1\nitem 2\ndone 3\n"
    assert listed.column("status") == ["completed", "pending", "completed"]
    assert listed.run(**WORKER).reused_items == 2


def test_where_picks_rows_by_the_outputs_columns(listed):
    assert cli("undo", "out.csv", "--where", '"result.odd"', "--where", "n <> '3'").returncode == 0
    assert Path("list.txt").read_text() == "item 1\ndone 2\ndone 3\n"


def test_a_row_whose_lines_have_changed_is_left_whole_and_named(job, server):
    job.input(2)
    server.script = steps(lambda request: run(f"echo new line | tee a{request.row['n']} b{request.row['n']}"), report())
    job.run(**WORKER)
    write("b1", "my new line\n")
    done = cli("undo", "out.csv")
    assert done.returncode == 1 and "row-1, because its lines in b1 have changed" in done.stderr
    assert (sorted(Path().glob("[ab]?")), job.column("status")) == ([Path("a1"), Path("b1")], ["completed", "pending"])


def test_a_row_that_has_left_the_input_is_still_taken_back(listed):
    listed.input(1)
    listed.run(**WORKER)
    assert cli("undo", "out.csv", "row-3").returncode == 0
    assert Path("list.txt").read_text() == "done 1\ndone 2\nitem 3\n"


@pytest.mark.parametrize("arguments", [["row-1", "row-9"], ["--where", "nonsense = 1"], ["--where", ""]])
def test_bad_input_changes_nothing(listed, arguments):
    assert cli("undo", "out.csv", *arguments).returncode == 2
    assert Path("list.txt").read_text() == "done 1\ndone 2\ndone 3\n"


def test_a_table_that_was_edited_is_not_replaced_unasked(listed):
    write("out.csv", "my notes")
    assert (cli("undo", "out.csv").returncode, Path("list.txt").read_text()[:4]) == (2, "done")
    assert (cli("undo", "out.csv", "--force").returncode, listed.column("status")) == (0, ["pending"] * 3)


@pytest.mark.parametrize("then", ["undo", "run"])
def test_a_kill_half_way_through_is_made_good(job, server, then):
    for name in "abc":
        write(name, "old\n")
    server.script = steps(run("echo new | tee -a a b c"), report())
    job.run(**WORKER)
    assert subprocess.run([sys.executable, "-c", KILL_AFTER_ONE_FILE, "undo", "out.csv"]).returncode == -9
    assert json.loads(cli("status", "out.csv", "--json").stdout)["half_applied"] == ["row-1"]
    cli("undo", "out.csv") if then == "undo" else job.run(**WORKER)
    assert [Path(name).read_text() for name in "abc"] == ["old\n" if then == "undo" else "old\nnew\n"] * 3
    assert sorted(os.listdir()) == ["a", "b", "c", "in.csv", "out.csv", "out.csv.journal"]


def test_edits_that_a_kill_left_half_applied_are_taken_back(job, server):
    killed_while_applying(job, server, 1)
    assert cli("undo", "out.csv").returncode == 0
    assert [Path(name).read_text() for name in "abc"] == ["old\n"] * 3
