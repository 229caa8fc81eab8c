"""Jobs that the first release left, from tests/fixtures/format1."""

import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.conftest import ROOT, cli, git, read_csv, write
from tests.support.scripted import echo, report, run, steps

FIXTURES = {path.name.partition(".")[0]: path for path in sorted(ROOT.glob("tests/fixtures/format1/*.tar.xz"))}
FINISHED = [name for name in FIXTURES if name != "killed_while_applying"]
OUR_WORDS = (
    "You do one task|Read the files that|Commands run in a sandbox|Read a text file|Run a shell command|"
    "Make the change|Look for what would hurt|Instructions from AGENTS|When one fits the task|The skill |"
    "Start a subagent|A general worker|Pick the role|Run one worker for each|Say that the task|Yours if left out"
)


@pytest.fixture
def unpack(server, tmp_path, monkeypatch):
    def unpack(name):
        with tarfile.open(FIXTURES[name]) as archive:
            archive.extractall(tmp_path, filter="data")
        monkeypatch.setenv("HOME", str(tmp_path / "home"))
        monkeypatch.delenv("CODEX_HOME")
        monkeypatch.chdir(tmp_path / "work")
        return json.loads((tmp_path / "arguments.json").read_text())

    return unpack


@pytest.fixture(scope="module")
def reworded(tmp_path_factory):
    """The environment of a copy of this program in which every prompt has another word."""
    folder, changed = tmp_path_factory.mktemp("reworded"), set()
    shutil.copytree(ROOT / "batch", folder / "batch", ignore=shutil.ignore_patterns("__pycache__"))
    for path in folder.rglob("*.py"):
        if path.name != "format1.py":
            changed.update(re.findall(OUR_WORDS, text := path.read_text()))
            path.write_text(re.sub(OUR_WORDS, r"Kindly \g<0>", text))
    assert changed == set(OUR_WORDS.split("|"))
    return {"PYTHONPATH": str(folder)}


def tree():
    return {
        str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file() and ".journal" not in path.name
    }


def version():
    with closing(sqlite3.connect("out.csv.journal")) as db:
        return db.execute("PRAGMA user_version").fetchone()[0]


@pytest.mark.parametrize("name", FINISHED)
@pytest.mark.parametrize("first", ["as it is", "reworded"])
def test_a_finished_job_runs_again_with_no_request_and_no_change(unpack, server, reworded, name, first):
    arguments, before = unpack(name), tree()
    if name == "earlier_input":
        before["out.csv"] = Path("../table.csv").read_bytes()
    for more in (reworded, {}) if first == "reworded" else ({}, reworded):
        assert cli(*arguments, env=os.environ | more).returncode == 0
        assert (server.requests, tree(), version()) == ([], before, 2)


def test_a_job_of_today_is_not_paid_for_again_when_prompts_are_reworded(job, server, reworded):
    write("AGENTS.md", "Be brief.")
    flags = job.command("--agent", "reviewer")
    cli(*flags)
    assert "1 reused" in cli(*flags, env=os.environ | reworded).stderr
    cli(*flags, "--fresh", env=os.environ | reworded)
    assert ["Kindly" in request.system for request in server.requests] == [False, True]


def test_edits_that_a_kill_interrupted_are_finished(unpack, server):
    assert cli(*unpack("killed_while_applying")).returncode == 0
    assert [Path(name).read_text() for name in ("a.txt", "b.txt")] == ["apple\nchecked\n", "berry\nchecked\n"]
    assert (server.requests, read_csv("out.csv")[0]["status"]) == ([], "completed")


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("plain", lambda: ["--model", "other"]),
        ("agents_md", lambda: write("AGENTS.md", "Be long.") and []),
        ("auto", lambda: write(".codex/agents/auditor.toml", 'description = "Other."') and []),
        ("subagents", lambda: write(".codex/agents/auditor.toml", 'description = "Other."') and []),
        ("search", lambda: write("c.txt", "berry") and []),
    ],
)
def test_what_the_user_changes_still_runs_rows_again(unpack, server, name, change):
    arguments = unpack(name)
    cli(*arguments, *change(), "--limit", "1")
    assert server.requests


def test_a_migrated_row_adopts_the_next_runs_settings_and_surroundings(unpack, server):
    arguments = unpack("commands")
    cli(*arguments)
    git("tag", "v1")
    assert "3 the workspace changed" in cli(*arguments, "--dry-run").stderr
    assert "3 prepare changed" in cli(*arguments, "--prepare", "true", "--dry-run").stderr


def test_of_old_edits_only_deletions_can_be_undone(unpack, server):
    arguments = unpack("applied_edits")
    assert "The instruction changed" in cli(*[each.replace("Look", "Stare") for each in arguments]).stderr
    done = cli("undo", "out.csv")
    assert done.returncode == 1 and "edited a.txt did not keep its earlier bytes" in done.stderr
    assert [Path(name).read_text() for name in ("a.txt", "b.txt")] == ["apple\nchecked\n", "berry\n"]
    git("checkout", "a.txt")
    server.script = steps(run("true"), report())
    cli(*arguments)
    assert {"a.txt", "b.txt"} <= {request.row["path"] for request in server.requests}


def test_reading_a_dry_run_and_a_refusal_leave_the_journal_as_it_is(unpack):
    arguments = unpack("built_in_role")
    assert "3 completed" in cli("status", "out.csv").stdout
    assert "Look for what would hurt" in cli("show", "out.csv", "row-1").stdout
    assert "3 reused" in cli(*arguments, "--dry-run").stderr
    assert cli("export", "out.csv", "report.html").returncode == 0
    assert (cli(*arguments, "--where", "typo = 1").returncode, version()) == (2, 1)
    assert (cli(*arguments, "--export", "report.html").returncode, version()) == (0, 2)


def test_a_kill_during_the_migration_loses_nothing(unpack, server):
    arguments, before = unpack("applied_edits"), tree()
    dying = "import os, batch.journal.migration as m; m.adopt_old_attempts = lambda _: os.kill(os.getpid(), 9)"
    program = f"{dying}; import batch.cli.app; batch.cli.app.main()"
    assert subprocess.run([sys.executable, "-c", program, *arguments]).returncode == -9
    assert (version(), cli(*arguments).returncode, server.requests, tree()) == (1, 0, [], before)


def test_a_migrated_journal_has_the_schema_of_a_new_one(unpack, server):
    def schema(path):
        with closing(sqlite3.connect(path)) as db:
            return sorted(db.execute("SELECT type, name, sql FROM sqlite_schema"), key=str)

    arguments = unpack("patches")
    cli(*arguments)
    server.script = echo
    cli(*arguments, "-o", "new.csv")
    assert schema("out.csv.journal") == schema("new.csv.journal")
