"""A checkout sees the remote as it is now, and is told when the packages that it borrows are not its own."""

import os
import shutil
from pathlib import Path

import pytest

from batch.core.errors import Refused
from tests.conftest import git, repository, write
from tests.support.scripted import report_output, run, steps
from tests.worker.test_commands import snapshot
from tests.workspace.test_local import backend  # noqa: F401


def commit(folder, files):
    for name, text in files.items():
        write(Path(folder, name), text)
    git("add", "--", *files, cwd=folder)
    git("commit", "-m", "More", cwd=folder)


def behind(remote, *flags):
    """A clone in `repo` that has missed a week. PR 1 left main before the clone's tip, and PR 2 after it."""
    repository({"base": ""}, remote)
    commit(remote, {"older": ""})
    git("branch", "gone", cwd=remote)
    git("clone", *flags, f"file://{remote}", "repo")
    commit(remote, {"week": ""})
    for number, start in ((1, "main~2"), (2, "main")):
        git("switch", "--detach", start, cwd=remote)
        commit(remote, {f"pr{number}": ""})
        git("update-ref", f"refs/pull/{number}/head", "HEAD", cwd=remote)
    git("switch", "main", cwd=remote)
    git("branch", "-D", "gone", cwd=remote)
    git("branch", "release", cwd=remote)


@pytest.fixture
def remote(tmp_path_factory):
    return tmp_path_factory.mktemp("remote")


def audit(job, server, command, **options):
    job.input(2)
    server.script = steps(run(command), report_output)
    summary = job.run(**{"workspace": "repo", "checkout": "pull/{n}/head", "fetch": "origin", "tools": "all"} | options)
    assert summary.exit_code == 0, job.column("last_error")
    return [output.removeprefix("Exit code 0\n") for output in job.column("result.output")]


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("base", ["origin/main", "origin/HEAD", "origin/release"])
def test_a_diff_holds_only_the_pull_request(job, server, remote, base):
    behind(remote)
    before, diff = snapshot("repo"), f"git diff --name-only {base}...HEAD"
    assert audit(job, server, diff, setup=diff) == ["pr1", "pr2"]
    assert all(request.task.endswith(f"as data:\npr{request.row['n']}\n") for request in server.requests)
    assert snapshot("repo") == before


@pytest.mark.parametrize("flags", [["--depth=1"], ["--single-branch"], ["--origin=upstream"]])
@pytest.mark.parametrize("form", ["{}", "file://{}/"])
def test_however_the_clone_was_made_and_the_remote_is_named(job, server, remote, flags, form):
    behind(remote, *flags)
    before, name = snapshot("repo"), git("remote", cwd="repo")
    diff = f"git diff --name-only {name}/release...HEAD"
    assert audit(job, server, diff, fetch=form.format(remote), agent="worker") == ["pr1", "pr2"]
    assert snapshot("repo") == before


def test_a_deleted_branch_is_gone_and_the_users_own_stay(job, server, remote):
    behind(remote)
    listed = audit(job, server, "git for-each-ref --format='%(refname:lstrip=2)'; git log -1 --format=%H main")
    own = git("rev-parse", "main", cwd="repo")
    assert listed[0].split() == ["main", "origin/HEAD", "origin/main", "origin/release", own]


def test_another_repository_does_not_take_the_place_of_origin(job, server, remote, tmp_path_factory):
    behind(remote)
    fork = shutil.copytree(remote, tmp_path_factory.mktemp("fork") / "fork")
    command = "git diff --name-only origin/main fetched/main"
    assert audit(job, server, command, fetch=str(fork)) == ["week"] * 2


def test_a_remote_with_no_head_is_fetched(job, server, remote):
    behind(remote)
    git("symbolic-ref", "HEAD", "refs/heads/unborn", cwd=remote)
    assert audit(job, server, "git diff --name-only origin/main...HEAD") == ["pr1", "pr2"]


def test_branches_are_fetched_once_for_all_rows(job, server, remote):
    behind(remote)
    git("config", "remote.origin.uploadpack", f"echo >> {job.folder}/calls; git-upload-pack", cwd="repo")
    assert audit(job, server, "ls", checkout="origin/release") == ["base\nolder\nweek"] * 2
    assert Path("calls").read_text() == "\n"


def test_a_remote_that_cannot_be_reached_refuses_the_job(job, server, remote):
    behind(remote)
    shutil.rmtree(remote)
    with pytest.raises(Refused, match="Cannot fetch from origin"):
        audit(job, server, "true")


def told(job, server, packages, theirs, **options):
    repository({"a": "", "package-lock.json": "1", "web/yarn.lock": "1", "uv.lock": "1"})
    git("switch", "-c", "pr")
    commit(".", theirs)
    git("switch", "main")
    for name in packages:
        write(name, "")
    assert job.run(**{"checkout": "pr", "tools": "all"} | options).exit_code == 0
    return server.requests[0].task.partition("lock files differ from the user's: ")[2]


@pytest.mark.parametrize(
    ("packages", "theirs", "names"),
    [
        (["node_modules/p"], {"package-lock.json": "2", "uv.lock": "2"}, "package-lock.json."),
        (["web/node_modules/p"], {"package-lock.json": "2", "web/yarn.lock": "2"}, "web/yarn.lock."),
        (["app/node_modules/p"], {"package-lock.json": "2", "app/a": ""}, "package-lock.json."),
        ([".venv/pyvenv.cfg"], {"uv.lock": "2", "requirements-dev.txt": "x"}, "requirements-dev.txt, uv.lock."),
        (["node_modules/p", ".venv/pyvenv.cfg"], {"a": "2"}, ""),
        ([], {"package-lock.json": "2"}, ""),
    ],
)
def test_the_worker_is_told_which_lock_files_differ(job, server, packages, theirs, names):
    assert told(job, server, packages, theirs) == names


@pytest.mark.parametrize("options", [{"tools": "files"}, {"prepare": "true"}])
def test_but_not_if_it_runs_nothing_or_prepare_installs(job, server, options):
    assert told(job, server, ["node_modules/p"], {"package-lock.json": "2"}, **options) == ""
    assert os.listdir("node_modules") == ["p"]
