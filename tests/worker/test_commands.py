"""Commands around and inside a row: exec_command, setup, checkouts, roles and the gate."""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import pydantic
import pytest

from batch import Refused
from tests.conftest import KEY, cli, git, need_bubblewrap, repository, until, write
from tests.support.scripted import call, echo, edit, report, report_output, run, steps, together


def output_of(job, server, turn, **options):
    server.script = steps(turn, report_output)
    job.run(tools="all", fresh=True, **options)
    return job.results()[0]["output"]


@pytest.mark.parametrize("command", ["false", "grep nothing in.csv", "echo permission denied; exit 1"])
def test_a_failing_command_is_an_ordinary_result(job, server, command):
    assert output_of(job, server, run(command)).startswith("Exit code 1")


def test_a_read_only_worker_changes_nothing_and_sees_no_secret(job, server, home):
    repository({"a.txt": "old", ".gitignore": ".env\n"})
    write(".env", "hunter2")
    write(home / "diary", "hunter2")
    command = f"echo new > a.txt; git branch x; cat .env {home}/diary out.csv.journal; env; echo kept > $TMPDIR/t"
    output = output_of(job, server, run(command) + run("cat $TMPDIR/t"))
    assert output == "Exit code 0\nkept"
    assert not any(secret in server.requests[-1].outputs[0] for secret in ("hunter2", "SQLite", KEY, "key hidden"))
    assert (Path("a.txt").read_text(), git("branch")) == ("old", "* main")


def test_workdir_and_timeout_are_obeyed(job, server):
    write("sub/a", "")
    assert output_of(job, server, run("ls; sleep 60", workdir="sub", timeout_ms=1000)).startswith("Stopped")
    assert job.results()[0]["output"].endswith("\na")
    assert "outside the workspace" in output_of(job, server, run("ls", workdir=".."))


def test_the_worker_is_told_that_the_network_is_off_and_how_to_ask(job, server):
    job.run(tools="all")
    assert "network is off" in server.requests[0].system and "require_escalated" in server.requests[0].system


def test_a_row_with_the_network_is_reused_only_to_finish_the_job(job, server):
    job.input(2)
    port = server.url.split(":")[2].removesuffix("/v1")
    connect = run(f"exec 3<>/dev/tcp/127.0.0.1/{port} && echo connected")
    failing = lambda request: call("report_agent_job_failure") if request.row["n"] == "2" else report_output(request)  # noqa: E731
    server.script = steps(connect, failing)
    job.run(tools="all", network_access=True)
    assert job.results()[0]["output"] == "Exit code 0\nconnected"
    server.script = steps(connect, report())
    assert [job.run(tools="all", network_access=True).reused_items for _ in range(2)] == [1, 0]


def test_setup_output_goes_to_the_worker_and_decides_reuse(job, server, home, monkeypatch):
    job.input([{"File Name": "a"}, {"File Name": "b"}])
    monkeypatch.setenv("MINE", "from the user")
    write(home / "a", "alpha")
    write(home / "b", "beta")
    setup = """sh -c 'cat ~/"$1"; echo " $MINE $ROW_FILE_NAME"' sh {file name}"""
    job.run(setup=setup, max_concurrency=1)
    assert server.requests[0].task.endswith("alpha from the user a\n")
    write(home / "b", "changed")
    job.run(setup=setup, only="row-1")
    assert (job.column("status"), len(server.requests)) == (["completed", "stale"], 2)
    assert (job.run(setup=setup).reused_items, len(server.requests)) == (1, 3)


def test_long_setup_output_is_a_file_to_read(job, server):
    server.script = steps(call("read_file", path="<setup output>", offset=19_990), report_output)
    job.run(setup="seq 20000")
    assert server.requests[0].size < 4000 and job.results()[0]["output"].endswith("19999\n20000\n")


@pytest.mark.parametrize("cell", ["$(touch pwned)", "; touch pwned", "a' \"b", "{x}\n*"])
def test_a_cell_stays_one_argument(job, server, cell):
    job.input([{"x": cell}])
    job.run(setup="printf [%s] {x}")
    assert server.requests[0].task.endswith(f"[{cell}]") and not Path("pwned").exists()


@pytest.mark.parametrize(
    ("cell", "options", "message"),
    [
        ("a", {"setup": "sh -c 'echo broke >&2; exit 3'"}, "exited with 3: broke"),
        ("a", {"setup": "no-such-program-{x}"}, "no-such-program"),
        ("--output=pwned", {"setup": "git diff {x}"}, "taken for an option"),
        ("--help", {"check": "cat {x}"}, "taken for an option"),
        ("$(touch pwned)", {"setup": "sh -c 'echo {x}'"}, "ROW_NAME"),
        ("gone", {"checkout": "{x}"}, "cannot check out 'gone'"),
        ("--upload-pack=touch pwned", {"checkout": "{x}", "fetch": "./"}, "not a revision"),
    ],
)
def test_a_row_that_cannot_be_set_up_fails_with_no_model_call(job, server, cell, options, message):
    repository({"a": ""})
    job.input([{"x": cell}])
    assert job.run(**options).exit_code == 1
    assert job.column("error_kind") == ["setup_failed"] and message in job.column("last_error")[0]
    assert server.requests == [] and not Path("pwned").exists()


def branches(count, folder="."):
    for n in range(1, count + 1):
        git("checkout", "-b", f"pr{n}", "main", cwd=folder)
        write(Path(folder, "pkg/__init__.py"), f"NUMBER = {n}\n")
        git("commit", "-am", f"PR {n}", cwd=folder)
    git("checkout", "main", cwd=folder)


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_sixteen_rows_check_out_together_and_leave_no_trace(job, server, tmp_path_factory, monkeypatch):
    temporary, remote = tmp_path_factory.mktemp("temporary"), tmp_path_factory.mktemp("remote")
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    repository({"pkg/__init__.py": "NUMBER = 0\n"}, remote)
    git("clone", str(remote), "repo")
    branches(16, remote)
    job.input(16)
    before = snapshot("repo")
    command = "cat pkg/__init__.py; touch new; git add new; git status --short; git diff --name-only origin/main...HEAD"
    server.script = steps(together(16, run(command)), report_output)
    options = {"workspace": "repo", "checkout": "pr{n}", "fetch": "origin", "tools": "all", "max_concurrency": 16}
    job.run(**options)
    assert job.column("result.output") == [f"Exit code 0\nNUMBER = {n}\nA  new\npkg/__init__.py" for n in range(1, 17)]
    assert snapshot("repo") == before
    git("branch", "--force", "pr3", "pr4", cwd=remote)
    assert job.run(**options).reused_items == 15
    until(lambda: not list(temporary.iterdir()))


@pytest.mark.parametrize("workspace", [".", "pkg"])
def test_edits_on_a_checkout_are_patches(job, server, workspace):
    if workspace != ".":
        need_bubblewrap()
    repository({"pkg/__init__.py": "NUMBER = 0\n"})
    branches(1)
    path = os.path.relpath("pkg/__init__.py", workspace)
    server.script = steps(edit(path, "1", "100"), run("git commit -qam x --dry-run --short"), report_output)
    job.run(checkout="pr{n}", agent="worker", tools="all", workspace=workspace)
    assert job.results()[0]["output"] == f"Exit code 0\nM  {path}"
    assert Path("pkg/__init__.py").read_text() == "NUMBER = 0\n"
    assert "-NUMBER = 1\n+NUMBER = 100\n" in Path("out.csv.patches/row-1.patch").read_text()


@pytest.mark.parametrize("agent", ["reviewer", "worker"])
def test_an_editable_install_runs_the_rows_code(job, server, agent):
    repository({"pkg/__init__.py": "NUMBER = 0\n", ".gitignore": ".venv\n"})
    branches(1)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    write(next(Path(".venv").glob("lib/*/site-packages")) / "pkg.pth", str(job.folder))
    command = run(".venv/bin/python -I -c 'import pkg; print(pkg.NUMBER)'")
    assert output_of(job, server, command, checkout="pr1", agent=agent) == "Exit code 0\n1"
    assert job.column("changed_files") == [""]


def test_a_killed_job_leaves_no_copies(job, server, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(temporary := tmp_path_factory.mktemp("temporary")))
    server.script = steps(run("true"), lambda request: asyncio.sleep(60))
    process = job.start("--agent", "worker", "--tools", "all")
    until(lambda: len(server.requests) == 2)
    assert list(temporary.iterdir())
    process.kill()
    until(lambda: not list(temporary.iterdir()))


def test_a_column_picks_each_rows_role_and_a_flag_outranks_it(job, server):
    job.input([{"role": role, "n": 1} for role in ("worker", "Reviewer", "")])
    job.run(agent="{role}", max_concurrency=1)
    assert ["edit_file" in request.specs for request in server.requests] == [True, False, False]
    assert "security holes" in server.requests[1].system
    job.run(agent="worker", sandbox_mode="read-only")
    assert "edit_file" not in server.requests[-1].specs


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"agent": "reviwer"}, "Did you mean 'reviewer'"),
        ({"agent": "{n}"}, "no role '1'"),
        ({"checkout": "main"}, "needs a git repository"),
        ({"fetch": "origin"}, "Add --checkout"),
        ({"apply": False}, "--agent worker"),
        ({"setup": "cat a | wc"}, "no shell"),
        ({"check": "echo 'a"}, "quotes"),
        ({"check": "cat {m}"}, "not a column"),
        ({"allow": ["gh; rm"], "tools": "all"}, "first words"),
        ({"yolo": True, "sandbox_mode": "read-only"}, "Give one"),
        ({"fail_if": "'result.risk' = 'high'", "fields": ["risk"]}, "names no column"),
        ({"fail_if": "\"result.rsik\" = 'high'", "fields": ["risk"]}, "Did you mean 'result.risk'"),
        ({"fail_if": "result.risk = 'high'", "fields": ["risk"]}, "double quotes"),
        ({"fail_if": '"result.risk" > 7', "fields": ["risk"]}, "cannot be worked out"),
        ({"output_csv_path": "out.md"}, "not a table format"),
    ],
)
def test_bad_options_are_refused(job, server, options, message):
    with pytest.raises(Refused, match=message):
        job.run(**options)
    assert (server.requests, os.listdir()) == ([], ["in.csv"])


def test_fail_if_fails_the_job_on_true_or_null_and_reports_stay_text(job, server):
    job.input(5)
    hostile = "a|b\n<script>[x](y) \x1b\ufffe]]> @someone"
    scores = {"1": {"score": 7}, "2": {"score": 10, "note": hostile}, "3": {}}
    server.script = lambda r: report(**scores[r.row["n"]]) if r.row["n"] in scores else call("report_agent_job_failure")
    schema = json.dumps({"properties": {"score": {"type": "integer"}}})
    flags = ("-s", schema, "--fail-if", '"result.score" > 7', "--export", "j.xml", "--export", "r.md", "-q")
    assert cli(*job.command(*flags, "--limit", "1")).returncode == 0
    done = cli(*job.command(*flags, "--limit", "3"))
    assert done.returncode == 1 and "2 rows met --fail-if" in done.stderr
    cli(*job.command(*flags, "--limit", "4"))
    suite = ElementTree.parse("j.xml").find("testsuite")
    assert [(case[0].tag, case[0].get("type")) for case in suite] == [
        *[("system-out", None), ("failure", "fail_if"), ("failure", "fail_if")],
        *[("failure", "worker_failed"), ("skipped", None)],
    ]
    assert (suite.get("tests"), suite.get("failures"), suite.get("skipped")) == ("5", "3", "1")
    table = [line for line in Path("r.md").read_text().splitlines() if line.startswith("|")]
    assert [line.count("|") for line in table] == [6] * 7
    assert not any(text in "".join(table) for text in ("<script", "[x]", "\x1b", "@someone"))


def test_a_dry_run_runs_no_command(job, server):
    server.script = echo
    assert job.run(setup="touch ran", dry_run=True).exit_code == 0
    assert os.listdir() == ["in.csv"]


def test_a_gate_on_a_nullable_number_passes_when_all_are_null(job, server):
    class Scored(pydantic.BaseModel):
        score: int | None

    server.script = lambda r: report(score=None)
    gate = '"result.score" IS NOT NULL AND "result.score" > 7'
    assert job.run(output_schema=Scored, fail_if=gate).exit_code == 0


def test_a_gate_on_a_list_function_is_refused_with_the_form_that_works(job, server):
    server.script = lambda r: report(findings=[])
    gate = 'ARRAY_LENGTH("result.findings") > 0'
    done = cli(*job.command("--field", "findings:list(file,line:int)", "--fail-if", gate, "--export", "j.xml"))
    assert (done.returncode, len(server.requests)) == (2, 0) and "<> '[]'" in done.stderr
    assert job.run(fields=["findings:list"], fail_if="\"result.findings\" <> '[]'").exit_code == 0


def test_a_dry_run_refuses_a_checkout_outside_a_repository(job):
    assert cli(*job.command("--checkout", "main")).returncode == 2
    assert cli(*job.command("--checkout", "main", "--dry-run")).returncode == 2
