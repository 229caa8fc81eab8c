"""A row whose edits are in the files is kept, and one whose edits are gone runs again."""

import json
import os
from pathlib import Path

import pytest

from batch import Refused
from tests.conftest import cli, git, repository, write
from tests.support.scripted import report, run, steps

WORKER = {"agent": "worker", "tools": "all"}
TEXT = "def total(items):\n    return sum(items)\n\n\nprint(total([1, 2]))\n"
MARK = "# checked by a worker\n"
APPEND = steps(lambda request: run(f"echo '{MARK[:-1]}' >> {request.row['path']}"), report(done=True))


@pytest.fixture
def edited(job, server):
    """Two rows have each appended a line to their file."""
    repository({"a.py": TEXT, "b.py": TEXT})
    job.input([{"path": "a.py", "note": "one"}, {"path": "b.py", "note": "two"}])
    server.script = APPEND
    job.run(**WORKER)
    server.requests.clear()
    return job


def marks():
    return [Path(name).read_text().count(MARK.strip("# \n")) for name in ("a.py", "b.py")]


CHANGES = {
    "model": lambda job: {"model": "other"},
    "effort": lambda job: {"model_reasoning_effort": "high"},
    "role": lambda job: (
        write(".codex/agents/worker.toml", 'sandbox_mode = "workspace-write"\ndescription = "x"') and {}
    ),
    "AGENTS.md": lambda job: write("AGENTS.md", "Be brief.") and {},
    "skill": lambda job: write(".agents/skills/s/SKILL.md", "---\nname: s\n---\nText.") and {},
    "empty column": lambda job: write("in.csv", "path,note,more\na.py,one,\nb.py,two,\n") and {},
    "order of columns": lambda job: write("in.csv", "note,path\none,a.py\ntwo,b.py\n") and {},
    "setup": lambda job: {"setup": "cat {path}"},
    "network": lambda job: {"network_access": True},
    "max_age": lambda job: {"max_age": 0},
    "no_apply": lambda job: {"apply": False},
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_that_leaves_the_task_as_it_was_keeps_the_row(edited, server, change):
    assert edited.run(**WORKER | CHANGES[change](edited)).reused_items == 2
    assert (marks(), server.requests) == ([1, 1], [])


def test_rows_that_edit_their_own_instructions_are_kept(job, server):
    write("AGENTS.md", "Be brief.\n")
    job.input([{"path": "AGENTS.md"}])
    server.script = APPEND
    assert [job.run(**WORKER).reused_items for _ in range(2)] == [0, 1]


def test_a_workspace_that_was_moved_keeps_its_edits(job, server):
    write("old/a.py", TEXT)
    job.input([{"path": "a.py"}])
    server.script = APPEND
    job.run(workspace="old", **WORKER)
    os.rename("old", "new")
    write("new/a.py", "import os\n" + TEXT + MARK)
    assert job.run(workspace="new", **WORKER).reused_items == 1


@pytest.mark.parametrize("change", [{"instruction": "Other."}, {"fields": ["done:bool"]}, {"check": "true"}])
def test_a_changed_task_is_refused_with_the_ways_on(edited, server, change):
    table = Path("out.csv").read_text()
    with pytest.raises(Refused, match=r"edits of 2 rows.*spawn-agents undo .*--keep-stale.*--fresh"):
        edited.run(**WORKER | change)
    assert (marks(), server.requests, Path("out.csv").read_text()) == ([1, 1], [], table)
    assert (edited.run(keep_stale=True, **WORKER | change).reused_items, marks()) == (2, [1, 1])
    assert (edited.run(fresh=True, **WORKER | change).exit_code, marks()) == (0, [2, 2])
    assert (edited.run(**WORKER | change).reused_items, marks()) == (2, [2, 2])
    assert (cli("undo", "out.csv").returncode, marks()) == (0, [0, 0])


def test_after_undo_a_changed_task_runs(edited):
    cli("undo", "out.csv", "row-1")
    assert edited.run(instruction="Other.", only="row-1", **WORKER).exit_code == 0
    assert (marks(), edited.column("status")) == ([1, 1], ["completed", "stale"])


def test_a_fresh_run_that_finds_nothing_to_edit_settles_the_new_task(edited, server):
    server.script = steps(report(done=False))
    edited.run(instruction="Other.", fresh=True, **WORKER)
    assert (edited.run(instruction="Other.", **WORKER).reused_items, edited.results()) == (2, [{"done": False}] * 2)


def test_a_job_that_only_reads_may_follow_one_that_edited(edited, server):
    server.script = steps(report(fine=True))
    assert edited.run(instruction="Review.").completed_items == 2
    assert (edited.run(**WORKER).reused_items, edited.results()) == (2, [{"done": True}] * 2)


@pytest.mark.parametrize("options", [{}, {"id_column": "path"}])
@pytest.mark.parametrize("way_on", ["undo", "fresh", "keep_stale"])
def test_a_changed_cell_holds_its_row_until_the_user_chooses(edited, server, options, way_on):
    write("c.py", "")
    write("in.csv", "path,note\nc.py,new\nb.py,changed\na.py,one\n")
    item_id = "b.py" if options else "row-2"
    for _ in range(2):
        assert edited.run(**WORKER | options).exit_code == 1
        assert (edited.column("error_kind"), marks()) == (["", "conflict", ""], [1, 1])
    assert f"out.csv {item_id}`" in edited.column("last_error")[1] and len(server.requests) == 2
    if way_on == "undo":
        assert (cli("undo", "out.csv", item_id).returncode, marks()) == (0, [1, 0])
    more = {"fresh": {"fresh": True, "only": item_id}, "keep_stale": {"keep_stale": True}}.get(way_on, {})
    assert edited.run(**WORKER | options | more).exit_code == 0
    assert marks() == [1, 2 if way_on == "fresh" else 1]
    if way_on != "keep_stale":
        assert edited.run(**WORKER | options).reused_items == 3
        assert (cli("undo", "out.csv", item_id).returncode, marks()) == (0, [1, 0])


def test_a_cell_that_names_no_file_is_followed_by_its_position(job, server):
    job.input([{"text": "aple"}, {"text": "berry"}])
    server.script = steps(lambda request: run(f"echo {request.row['text']} >> list"), report())
    job.run(max_concurrency=1, **WORKER)
    job.input([{"text": "apple"}, {"text": "berry"}])
    job.run(**WORKER)
    assert job.column("error_kind") == ["conflict", ""]


@pytest.mark.parametrize("options", [{}, {"id_column": "id"}])
def test_new_rows_in_the_place_of_old_ones_are_not_held(job, server, options):
    server.script = APPEND
    for night in ("ab", "cd"):
        job.input([{"id": f"ticket {name}", "team": "web", "path": f"{name}.py"} for name in night])
        assert job.run(**WORKER | options).completed_items == 2


@pytest.mark.parametrize("pulled", ["import os\n" + TEXT, TEXT + "print('the end')\n", TEXT.replace("sum", "max")])
def test_an_edit_that_a_reset_removed_is_made_again_whatever_came_after(edited, pulled):
    git("checkout", ".")
    write("a.py", pulled)
    assert edited.run(**WORKER).reused_items == 0
    assert (Path("a.py").read_text(), marks()) == (pulled + MARK, [1, 1])


@pytest.mark.parametrize(
    "now",
    [
        (TEXT + MARK).replace("\n", "\r\n"),
        TEXT + "print(3)\n" + MARK + "print(4)\n",
        MARK + TEXT,
        TEXT + "#checked   by a\n#  worker\n",
        TEXT + "# checked by a worker, and by me\n",
    ],
)
def test_reformatting_or_editing_near_an_edit_keeps_the_row(edited, server, now):
    write("a.py", now)
    done = cli(*edited.command("--agent", "worker", "--tools", "all"))
    assert server.requests == [] and "1 row kept for edits in files that have changed since" in done.stderr
    assert "undo out.csv ITEM_ID" in done.stderr


def test_edits_that_come_back_are_not_made_again(edited):
    git("stash")
    edited.run(only="row-1", **WORKER)
    assert edited.column("status") == ["completed", "pending"]
    git("checkout", "stash", "--", "b.py")
    assert (edited.run(**WORKER).reused_items, marks()) == (2, [1, 1])


def test_a_row_that_lost_one_of_its_edits_does_not_double_the_others(job, server):
    repository({"a.py": TEXT, "b.py": TEXT})
    server.script = steps(run(f"echo '{MARK[:-1]}' | tee -a a.py b.py"), report())
    job.run(**WORKER)
    git("checkout", "a.py")
    write("b.py", "import os\n" + TEXT + MARK)
    assert (job.run(**WORKER).reused_items, marks()) == (0, [1, 1])
    git("checkout", "a.py")
    write("b.py", TEXT + "    " + MARK)
    job.run(**WORKER)
    assert (job.column("error_kind"), marks()) == (["conflict"], [0, 1])


def test_a_row_that_saw_another_rows_edit_runs_again_when_that_is_undone(job, server):
    write("a.txt", "old\n")
    job.input(2)
    look = steps(run("cat a.txt"), lambda request: report(saw=request.outputs[0]))
    change = steps(run("echo new > a.txt"), report())
    server.script = lambda request: (change if request.row["n"] == "1" else look)(request)
    job.run(max_concurrency=1, **WORKER)
    cli("undo", "out.csv")
    job.run(only="row-2", **WORKER)
    assert json.loads(job.column("result_json")[1]) == {"saw": "Exit code 0\nold"}
