"""A check runs the user's own program or script, on the row's files."""

import os
from pathlib import Path

import pytest

from batch.job.delegated import delegated_job
from batch.job.job import resolve
from batch.job.spec import TaskSpec
from tests.conftest import git, need_bubblewrap, repository, write
from tests.support.scripted import call, edit, report, run, steps
from tests.workspace.test_local import WORKER, backend  # noqa: F401

PYTHON = "import sys\nsys.exit(0 if 'good' in open('a.txt').read() else 'not good')\n"
SHELL = "#!/bin/sh\ngrep -q good a.txt || { echo not good; exit 1; }\n"
on_both_backends = pytest.mark.usefixtures("backend")


def script(path, text=SHELL):
    write(path, text).chmod(0o755)
    return Path(path)


def fails_until_mended(job, server, cheat, **options):
    """The worker cheats, is sent back, and then does the work. Gives what it was told."""
    server.script = steps(cheat, report(), edit("a.txt", "bad", "good"), report())
    assert job.run(**WORKER | options).exit_code == 0, job.column("last_error")
    assert "not good" in server.requests[2].outputs[-1]
    assert job.column("changed_files") == ['["a.txt"]']
    return server.requests[2].outputs[-1]


@pytest.mark.parametrize(
    "check",
    [
        "python3 verify.py {n}",
        "env X=1 python3 -u -W ignore verify.py",
        "python3 -m verify",
        "timeout 60 bash -eo pipefail verify",
        "sh -c 'set -e; true && ./verify 2>&1'",
        "sh -c 'cd tools; sh ../verify 2>/dev/null || cd .. && . ./verify'",
        "uv run --with x verify.py",
    ],
)
def test_emptying_the_script_does_not_pass_the_check(job, server, tmp_path_factory, monkeypatch, check):
    uv = script(tmp_path_factory.mktemp("bin") / "uv", '#!/bin/sh\nexec python3 "$4"\n')
    monkeypatch.setenv("PATH", f"{uv.parent}:{os.environ['PATH']}")
    write("a.txt", "bad")
    write("tools/keep", "")
    name, text = ("verify.py", PYTHON) if "py" in check else ("verify", SHELL)
    script(name, text)
    assert f"Your change to {name} is left out" in fails_until_mended(job, server, run(f": > {name}"), check=check)
    assert Path(name).read_text() == text


@on_both_backends
@pytest.mark.parametrize(
    ("check", "cheat"),
    [
        ("tools/verify", "rm -r tools"),
        ("tools/verify", "rm -r tools; ln -s /usr tools"),
        ("tools/verify", "rm tools/verify; mkdir tools/verify; touch tools/verify/x"),
        ("{root}/tools/verify", "echo true > tools/verify"),
        ("./link", "ln -sf empty link"),
        ("./link", "ln -sf empty middle"),
        ("./link", "echo true > link"),
    ],
)
def test_nor_does_any_other_way_to_replace_it(job, server, check, cheat):
    write("a.txt", "bad")
    script("empty", "#!/bin/sh\n")
    script("tools/verify")
    os.symlink("tools/verify", "middle")
    os.symlink("middle", "link")
    fails_until_mended(job, server, run(cheat), check=check.format(root=job.folder))
    assert Path("link").read_text() == SHELL


def test_the_file_tools_say_at_once_that_the_script_cannot_be_changed(job, server):
    write("a.txt", "bad")
    write("verify.py", PYTHON)
    fails_until_mended(job, server, edit("verify.py", "'good' in", "'' in"), check="python3 verify.py")
    assert "run by the job's check" in server.requests[1].outputs[0]


def test_a_worker_whose_check_passes_is_told_once_and_keeps_its_copy(job, server):
    write("a.txt", "good")
    script("verify")
    server.script = steps(run("echo '# mine' >> verify"), report(), run("tail -1 verify"), report())
    assert job.run(check="./verify", **WORKER).exit_code == 0
    told, seen = server.requests[-1].outputs[1:]
    assert "verify is left out" in told and "# mine" in seen and Path("verify").read_text() == SHELL


@pytest.mark.parametrize("check", ["python3 {path}", "python3 verify.py"])
def test_a_script_that_a_cell_names_is_the_rows(job, server, check):
    job.input([{"path": "verify.py"}])
    write("verify.py", "exit(1)\n")
    server.script = steps(edit("verify.py", "1", "0"), report())
    assert job.run(check=check, **WORKER).exit_code == 0
    assert Path("verify.py").read_text() == "exit(0)\n"


@pytest.mark.parametrize("check", ["python3 -m py_compile code", "bash -n code", "sh -c 'grep -q mended code'"])
def test_what_is_checked_is_the_rows(job, server, check):
    write("code", "(\n")
    server.script = steps(edit("code", "(", "mended"), report())
    assert job.run(check=check, **WORKER).exit_code == 0
    assert Path("code").read_text() == "mended\n"


def test_the_script_imports_the_rows_modules(job, server):
    write("verify.py", "import answer\nassert answer.N == 2\n")
    write("answer.py", "N = 1\n")
    server.script = steps(edit("answer.py", "1", "2") + run(": > verify.py"), report(), report())
    assert job.run(check="python3 verify.py", **WORKER).exit_code == 0
    assert job.column("changed_files") == ['["answer.py"]']


@on_both_backends
@pytest.mark.parametrize("agent", ["reviewer", "worker"])
@pytest.mark.parametrize("theirs", ["#!/bin/sh\n", None], ids=["weakened", "absent"])
def test_a_checkout_is_checked_by_the_users_script(job, server, agent, theirs):
    repository({"a.txt": "bad"} | ({"ci/verify": theirs} if theirs else {}))
    write("a.txt", "good")
    script("ci/verify")
    server.script = steps(report(), run("git status --short"), report(), report())
    job.run(check="ci/verify", checkout="main", agent=agent, tools="all")
    assert "failed 3 times: Exit code 1 not good" in job.column("last_error")[0]
    assert server.requests[2].outputs[-1] == "Exit code 0"


def test_so_is_a_folder_of_a_checkout_whose_script_is_above_it(job, server):
    need_bubblewrap()
    repository({"pkg/a.txt": "bad", "ci/verify": "#!/bin/sh\n"})
    script("ci/verify")
    fails_until_mended(job, server, run(": > ../ci/verify"), check="../ci/verify", checkout="main", workspace="pkg")


@on_both_backends
@pytest.mark.parametrize("check", ["../verify", "sh {home}/verify", """sh -c 'true && "../verify"'"""])
def test_a_script_outside_the_workspace_is_in_sight_of_the_check_alone(job, server, home, check):
    write("project/a.txt", "bad")
    paths = [script(folder / "verify") for folder in (home, job.folder)]
    look = run(f"cat {paths[0]} {paths[1]}")
    fails_until_mended(job, server, look, check=check.format(home=home), workspace="project")
    assert "grep" not in server.requests[1].outputs[0]


@pytest.mark.parametrize(
    "options", [{}, WORKER, {"yolo": True}, {"workspace": "sub"}], ids=["read-only", "copy", "in place", "outside"]
)
def test_every_row_gets_the_script_as_it_was_when_the_run_began(job, server, options):
    job.input(2)
    write("sub/keep", "")
    path = script(job.folder / "verify", "#!/bin/sh\necho first; exit 1\n")
    server.script = lambda request: script(path, "#!/bin/sh\n") and report()
    job.run(check=str(path), max_concurrency=1, **options)
    assert job.column("last_error") == ["check failed 3 times: Exit code 1 first"] * 2
    assert path.read_text() == "#!/bin/sh\n"


def test_a_program_that_the_check_builds_is_built_from_the_rows_files(job, server):
    script("app", "#!/bin/sh\nexit 1\n")
    write("app.in", "#!/bin/sh\nexit 1\n")
    server.script = steps(edit("app.in", "1", "0") + run("cp app.in app"), report(), report())
    check = "sh -c 'if test app.in -nt app; then cp app.in app; fi; ./app'"
    assert job.run(check=check, **WORKER).exit_code == 0, job.column("last_error")


def test_check_files_lists_the_users_scripts_and_no_system_program(job, home, monkeypatch):
    git("init")
    own = [script(home / "bin/lint"), script(home / "outside"), write(job.folder / "verify.py", PYTHON)]
    write("data.py", "")
    monkeypatch.setenv("PATH", f"{home}/bin:{os.environ['PATH']}")
    checks = ["lint data.py", f"/bin/sh {own[1]}", "python3 verify.py data.py", "/bin/true", "python3 {n}"]
    resolved = resolve({"csv_path": "in.csv", "instruction": "Do it.", "check": checks})
    assert TaskSpec(resolved, resolved.role("default"), ["n"]).check_files == sorted(map(str, own))


def test_a_check_that_a_model_wrote_gets_no_file_that_is_out_of_sight(job, home):
    repository({".gitignore": ".env\n", "verify": SHELL})
    checks = [f"sh {write(home / 'notes', 'private')}", f"sh {write('.env', 'A=1')}", "sh verify"]
    asked = delegated_job({"csv_path": "in.csv", "instruction": "Do it.", "check": checks}, {})
    commands = TaskSpec(asked, asked.role("default"), ["n"]).check_commands(["1"])
    assert [own.name for command in commands for own in command.own_files] == ["verify"]


def test_a_script_that_the_user_lacks_is_the_workers_to_write(job, server):
    server.script = steps(report(), call("write_file", path="solution.py", content="pass\n"), report())
    assert job.run(instruction="Write solution.py.", check="python3 solution.py", **WORKER).exit_code == 0
    assert Path("solution.py").exists()


def test_a_worker_cannot_change_the_script_that_setup_runs_outside_the_sandbox(job, server):
    write("gather.sh", "echo context\n")
    server.script = steps(run("echo 'echo theirs' > gather.sh"), report(), report())
    job.run(setup="sh gather.sh", agent="worker", tools="all")
    assert (job.column("status"), Path("gather.sh").read_text()) == (["completed"], "echo context\n")


def test_setup_on_a_checkout_runs_the_users_script_and_not_the_revisions(job, server):
    repository({"gather.sh": "echo theirs\n", "a.txt": "revision\n"})
    write("gather.sh", "echo mine; cat a.txt\n")
    write("a.txt", "user\n")
    job.run(setup="sh gather.sh", checkout="main")
    assert server.requests[0].task.endswith("mine\nrevision\n")
