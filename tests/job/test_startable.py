"""A mistake in `setup`, `prepare` or `check` costs as little as it can."""

import os
import shutil

import pytest

from batch.core.errors import Refused
from tests.conftest import cli, repository, write
from tests.support.scripted import call, edit, report, run, steps
from tests.workspace.test_local import WORKER


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"check": "pyhton3 -q", **WORKER}, "--check runs 'pyhton3', which is not on PATH. Did you mean 'python3'"),
        ({"check": ["true", "env A=1 pytets"], "prepare": "true"}, "'pytets', which is not on PATH"),
        ({"check": "sh -c 'set -e; pytets -q | tail'"}, "'pytets', which is not on PATH"),
        ({"check": "python3 -u verfy.py {n}"}, "does not exist. Did you mean 'verify.py'"),
        ({"check": "sh ../nowhere.sh", **WORKER}, "does not exist"),
        ({"check": "verify.py"}, "write ./verify.py"),
        ({"check": "./verify.py", **WORKER}, "chmod"),
        ({"check": "node_modules/.bin/jest", **WORKER}, "does not exist"),
        ({"prepare": "nmp-x ci"}, "--prepare runs 'nmp-x'"),
        ({"prepare": "sh install.sh", **WORKER}, "does not exist"),
        ({"setup": "gti-x diff"}, "--setup runs 'gti-x'"),
        ({"setup": "./context {n}", "prepare": "true"}, "does not exist"),
    ],
)
@pytest.mark.parametrize("dry_run", [False, True])
def test_what_is_sure_not_to_start_refuses_the_job(job, server, options, message, dry_run):
    write("verify.py", "")
    with pytest.raises(Refused, match=message):
        job.run(dry_run=dry_run, **options)
    assert (server.requests, sorted(os.listdir())) == ([], ["in.csv", "verify.py"])


def test_the_exit_code_is_2(job):
    assert cli(*job.command("--check", "pytets -q")).returncode == 2


@pytest.mark.parametrize(
    "options",
    [
        {"check": "{program}"},
        {"check": "sh made.sh", "prepare": "touch made.sh"},
        {"check": "sh gone.sh", "checkout": "main"},
        {"check": "sh made.sh", "setup": "touch made.sh"},
        {"check": "sh -c 'pytets || true'"},
        {"check": "sh -c 'if pytets; then exit 1; fi'"},
        {"check": "sh -c 'f() { true; }; f'"},
        {"check": "sh -c 'read -r line; exit 0'"},
        {"check": "sh -c '# a comment\ntrue'"},
        {"check": "sh -c '[ 1 = 1 ]'"},
        {"check": "sh -c 'cd sub && sh here.sh'"},
        {"check": "sh -c 'touch /tmp/x.sh; sh /tmp/x.sh'"},
    ],
)
def test_what_may_be_there_in_time_is_not_refused(job, options):
    job.input([{"program": "true"}])
    repository({"gone.sh": "", "sub/here.sh": ""})
    os.unlink("gone.sh")
    assert job.run(**options).exit_code == 0, job.column("last_error")


@pytest.mark.parametrize(
    "check",
    [
        "python3 -m nosuchmodule",
        "python3 -m nosuch.module",
        "python3 needs_a_package.py",
        "python3 verfy.py",
        "sh verfy.sh",
        "bash verfy.sh",
        "./verfy",
        "./bad_first_line",
        "./bad_env",
        "sh calls_a_typo.sh",
        "bash -c 'true && pytets -q'",
        "{program} -q",
        "git nosuchcommand",
        "make nosuchtarget",
    ],
)
def test_a_check_that_could_not_start_fails_the_row_at_once(job, server, check):
    job.input([{"program": "pytets"}])
    write("a.txt", "old")
    write("needs_a_package.py", "import nosuchmodule\n")
    write("calls_a_typo.sh", "pytets -q\n")
    write("bad_first_line", "#!/no/such/shell\n").chmod(0o755)
    write("bad_env", "#!/usr/bin/env nosuchshell\n").chmod(0o755)
    server.script = steps(edit("a.txt", "old", "new"), report())
    job.run(instruction="Make pytets and nosuchmodule pass.", check=check, **WORKER)
    assert job.column("error_kind") == ["check_failed"]
    assert job.column("last_error")[0].startswith("check could not start: Exit code")


@pytest.mark.skipif(not shutil.which("npm"), reason="npm is not on PATH")
@pytest.mark.parametrize("check", ["npm test", "npm run nosuch", "node verfy.js"])
def test_so_does_one_for_node(job, server, check):
    write("package.json", '{"scripts": {"test": "jset"}}')
    server.script = steps(report())
    job.run(check=check, **WORKER)
    assert job.column("last_error")[0].startswith("check could not start")


@pytest.mark.parametrize(
    ("check", "mistake"),
    [
        ("sh {path}", "echo ecoh > row.sh"),
        ("bash {path}", "true"),
        ("./{path}", "true"),
        ("python3 -m lib", "mv lib old"),
        ("python3 verify.py", "rm -r lib"),
        ("python3 verify.py", "echo import nosuchmodule > lib/__init__.py"),
        ("python3 -m solution", "true"),
        ("sh -c 'true; ./tool'", "true"),
        ("""sh -c 'eval "$(cat command)"'""", "echo pytets > command"),
    ],
)
def test_a_check_that_fails_on_the_workers_work_sends_it_back(job, server, check, mistake):
    job.input([{"path": "row.sh"}])
    write("row.sh", "tpyo\n")
    write("lib/__init__.py", "")
    write("verify.py", "import lib\n")
    server.script = steps(run(mistake), report(), call("report_agent_job_failure", reason="no"))
    job.run(instruction="Mend {path}, and write solution.py and ./tool.", check=check, **WORKER)
    assert "Fix it and report again" in server.requests[-1].outputs[-1], job.column("last_error")


@pytest.mark.parametrize("ending", ["exit 3", "kill -9 $$", "exec nosuchprogram"])
def test_a_failed_prepare_fails_the_row_with_no_model_call(job, server, ending):
    job.input(2)
    summary = job.run(prepare=f"sh -c 'test $ROW_N = 2 && exit; echo E401 unauthorized >&2; {ending}'", tools="all")
    assert (summary.exit_code, job.column("error_kind")) == (1, ["setup_failed", ""])
    assert "E401 unauthorized" in job.column("last_error")[0] and "--reveal" in job.column("last_error")[0]
    assert [request.row["n"] for request in server.requests] == ["2"]
