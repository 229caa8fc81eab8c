"""Workspaces as they really are: packages, links, outer repositories, odd names, prepared files."""

import itertools
import os
from pathlib import Path

import pytest

from tests.conftest import cli, git, need_bubblewrap, repository, until, write
from tests.support.scripted import call, edit, report, report_output, run, steps

WORKER = {"agent": "worker", "tools": "all"}


@pytest.fixture(params=["bubblewrap", "landlock"])
def backend(request, tmp_path_factory, monkeypatch):
    if request.param == "landlock":
        fake = write(tmp_path_factory.mktemp("bin") / "bwrap", "#!/bin/sh\necho no >&2; exit 1\n")
        fake.chmod(0o755)
        monkeypatch.setenv("PATH", f"{fake.parent}:{os.environ['PATH']}")
    else:
        need_bubblewrap()
    return request.param


def test_an_edit_in_node_modules_before_a_command_never_deletes_the_file(job, server, backend):
    repository({".gitignore": "node_modules/\n"})
    target = write("node_modules/p/index.js", "old\n")
    server.script = steps(edit(str(target), "old", "new"), run(f"cat {target}"), report_output)
    assert job.run(**WORKER).exit_code == 0
    assert (target.read_text(), job.results()) == ("old\n", [{"output": "Exit code 0\nold"}])


def test_a_file_moved_to_an_ignored_place_is_not_destroyed(job, server):
    repository({".gitignore": "archive/\n"})
    write("notes.txt", "only copy\n")
    server.script = steps(run("mkdir archive && mv notes.txt archive/"), report())
    job.run(**WORKER)
    assert Path("archive/notes.txt").read_text() == "only copy\n" and not Path("notes.txt").exists()


def test_a_link_in_a_renamed_folder_is_not_destroyed(job, server):
    write("old/a", "a\n")
    os.symlink("/usr/share", "old/data")
    server.script = steps(run("mv old new"), report())
    job.run(**WORKER)
    assert os.readlink("new/data") == "/usr/share" and not Path("old").exists()


def test_commands_edit_a_workspace_that_an_outer_repository_ignores(job, server):
    repository({".gitignore": "data/\n"})
    write("data/a.txt", "old\n")
    server.script = steps(call("search_files"), run("sed -i s/old/new/ a.txt"), report())
    assert job.run(workspace="data", check="grep -q new a.txt", **WORKER).exit_code == 0
    assert server.requests[1].outputs == ["a.txt"]
    assert Path("data/a.txt").read_text() == "new\n"


def test_removing_a_folder_that_holds_node_modules_does_not_stop_the_job(job, server, backend):
    repository({".gitignore": "node_modules/\n", "web/a.js": "a\n"})
    write("web/node_modules/p/index.js", "x\n")
    server.script = steps(run("mv web frontend"), run("ls"), report())
    summary = job.run(**WORKER)
    assert summary.exit_code == 0, summary.job_error


def test_a_row_that_asks_while_it_holds_a_reservation_gets_a_slot_again(job, server):
    job.input(2)
    write("counter", "0\n")
    tries = []

    def script(request):
        first = request.row["n"] == "1"
        if request.turn == 0:
            tries.append(request.row["n"])
            return run("echo x >> counter")
        if first and len(tries) == 1:
            write("counter", "the user's edit\n")
        elif first and request.turn == 1:
            return run("true", sandbox_permissions="require_escalated", justification="x")
        return report()

    server.script = script
    process = job.start("--agent", "worker", "--tools", "all", "-j", "1", "--on-approval", "ask", "-q")
    until(lambda: sum(r.row["n"] == "2" for r in server.requests) == 2)
    assert cli("approve", "out.csv", "row-1").returncode == 0
    assert process.wait() == 0


@pytest.mark.parametrize(
    "step", [call("read_file", path="build/gen.txt"), call("search_files")], ids=["read", "search"]
)
def test_prepare_does_not_affect_reuse(job, server, step):
    repository({".gitignore": "build/\n"})
    server.script = steps(step, report_output)
    options = {"tools": "all", "prepare": "sh -c 'mkdir build; echo x > build/gen.txt; echo y > package-lock.json'"}
    assert job.run(**options).exit_code == 0
    assert job.run(**options).reused_items == 1


def test_a_file_that_prepare_made_can_be_edited(job, server):
    server.script = steps(edit("gen.txt", "x", "y"), report())
    summary = job.run(prepare="sh -c 'echo x > gen.txt'", **WORKER)
    assert summary.exit_code == 0, job.column("last_error")


def test_a_reverted_chmod_runs_again(job, server):
    repository({"a.sh": "true\n"})
    server.script = steps(run("chmod +x a.sh"), report())
    job.run(**WORKER)
    assert os.stat("a.sh").st_mode & 0o100
    git("checkout", "a.sh")
    assert job.run(**WORKER).reused_items == 0


def test_a_patch_made_in_a_sub_folder_applies(job, server):
    repository({"pkg/a.txt": "old\n"})
    server.script = steps(edit("a.txt", "old", "new"), report())
    job.run(workspace="pkg", apply=False, **WORKER)
    git("apply", "../out.csv.patches/row-1.patch", cwd="pkg")
    assert Path("pkg/a.txt").read_text() == "new\n"


@pytest.mark.parametrize(
    ("backend", "case"),
    [
        *itertools.product(["bubblewrap", "landlock"], ["sub-read", "worktree-sub-read", "worktree-write"]),
        *itertools.product(["bubblewrap"], ["sub-write", "sub-checkout-write"]),
    ],
    indirect=["backend"],
)
def test_git_works_in_folders_and_worktrees(job, server, backend, case):
    repository({"pkg/a.txt": "a\n", "top.txt": "t\n"}, "r")
    git("worktree", "add", "../w", cwd="r")
    options = {
        "sub-read": {"workspace": "r/pkg", "tools": "all"},
        "sub-write": WORKER | {"workspace": "r/pkg"},
        "sub-checkout-write": WORKER | {"workspace": "r/pkg", "checkout": "main"},
        "worktree-sub-read": {"workspace": "w/pkg", "tools": "all"},
        "worktree-write": WORKER | {"workspace": "w"},
    }[case]
    server.script = steps(run("git log --format=%s && git status --short"), report_output)
    job.run(**options)
    assert job.results() == [{"output": "Exit code 0\nStart"}]


def test_search_skips_ignored_files_after_a_command_in_a_sub_folder(job, server):
    repository({".gitignore": "*.log\n", "pkg/a.txt": "a\n"})
    write("pkg/x.log", "x\n")
    server.script = steps(call("search_files"), run("true"), call("search_files"), lambda r: report(o=r.outputs))
    job.run(workspace="pkg", **WORKER)
    assert job.results()[0]["o"][2] == job.results()[0]["o"][0]


def test_what_the_rows_own_gitignore_names_is_no_edit(job, server):
    repository({"a": "a\n"})
    server.script = steps(run("mkdir -p app/target; echo target/ > app/.gitignore; echo x > app/target/o"), report())
    job.run(**WORKER)
    assert job.column("changed_files") == ['["app/.gitignore"]']


def test_files_with_odd_names_are_edited_and_reused(job, server):
    repository({"a": "a\n"})
    write(os.fsdecode(b"caf\xe9.txt"), "old\n")
    write("n\nl [1].txt", "old\n")
    server.script = steps(call("search_files", pattern="old"), run("sed -i s/old/new/ *.txt"), report())
    assert job.run(**WORKER).exit_code == 0, job.rows()
    assert Path(os.fsdecode(b"caf\xe9.txt")).read_text() == "new\n"
    assert job.run(**WORKER).reused_items == 1


def test_a_large_rewrite_gives_a_patch_that_applies(job, server):
    repository({"big.txt": "".join(f"line {n}\n" for n in range(40_000)) + "no line end"})
    server.script = steps(run("sed -i '1~2s/line/LINE/' big.txt"), report())
    job.run(apply=False, **WORKER)
    git("apply", "out.csv.patches/row-1.patch")
    assert Path("big.txt").read_text().count("LINE") == 20_001


def test_the_repository_around_a_workspace_keeps_its_secrets(job, server, backend):
    repository({".gitignore": ".env\n", "pkg/a.txt": "a\n", "top.txt": "visible\n"})
    write(".env", "hunter2")
    server.script = steps(run("cat ../top.txt ../.env"), report_output)
    job.run(workspace="pkg", tools="all")
    assert "visible" in job.results()[0]["output"] and "hunter2" not in job.results()[0]["output"]


def test_a_name_that_is_not_utf8_does_not_break_searches(job, server):
    write(os.fsdecode(b"caf\xe9.txt"), "old\n")
    server.script = steps(call("search_files"), report())
    assert job.run().exit_code == 0, job.column("last_error")
