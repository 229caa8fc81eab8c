"""What is out of sight, through every tool and on both Linux backends."""

import json
import os
import sqlite3
import zlib
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from batch import Refused, api
from batch.job.delegated import delegated_job
from tests.conftest import git, repository, write
from tests.support import confined
from tests.support.scripted import Turn, call, edit, report, run, steps
from tests.workspace import test_local as test_workspaces

backend, elsewhere = test_workspaces.backend, confined.elsewhere
MARK = "s3cr3t"
READER, WORKER = {"tools": "all"}, {"agent": "worker", "tools": "all"}
both_roles = pytest.mark.parametrize("role", [READER, WORKER], ids=["reader", "worker"])
CERTIFICATE = "-----BEGIN CERTIFICATE-----\nopen\n-----END CERTIFICATE-----\n"
AT_HOME = """
    .ssh/id_ed25519 .ssh/config .aws/credentials .aws/sso/cache/token .netrc .git-credentials .gitconfig-work .npmrc
    .pypirc .codex/auth.json .claude/.credentials.json .kube/config .docker/config.json .config/gh/hosts.yml
    .config/gcloud/credentials.db .gnupg/private-keys-v1.d/key .bash_history .zsh_history .bashrc .pgpass
    .cargo/credentials.toml .local/share/keyrings/login.keyring .mozilla/firefox/p/logins.json .m2/settings.xml
    Library/Keychains/login.keychain-db Downloads/deploy.pem
"""
IN_A_PROJECT = """
    .env .env.local .envrc api/.env.production api/prod.env .npmrc server.pem certs/tls.key certs/client.p12 id_rsa
    infra/terraform.tfstate infra/prod.tfvars credentials.json service-account.json config/secrets.yml
    config/master.key .streamlit/secrets.toml deploy/.ssh/robot .codex/auth.json .mcp.json .venv/pip.conf
"""


def read(path):
    return call("read_file", path=str(path))


def outputs(job, server, *turns, **options):
    server.script = steps(*turns, lambda request: report(outputs=request.outputs))
    summary = job.run(fresh=True, **options)
    assert summary.exit_code == 0, job.column("last_error")
    return job.results()[0]["outputs"]


def seed_git(folder="."):
    for key, value in {
        "remote.origin.url": f"https://robot:{MARK}-url@example.invalid/x.git",
        "remote.origin.pushurl": f"https://example.invalid/x.git?access={MARK}-query",
        "remote.mirror.url": "git@example.invalid:team/token-service.git",
        "http.https://example.invalid/.extraheader": f"AUTHORIZATION: basic {MARK}-header",
        "http.proxy": f"me:{MARK}-proxy@127.0.0.1:9",
        f"url.https://{MARK}-rewrite@example.invalid/.insteadOf": "https://short.invalid/",
        "credential.helper": f"!echo password={MARK}-helper",
        "include.path": "../ci.inc",
        "includeIf.gitdir:/.path": "more",
    }.items():
        git("config", key, value, cwd=folder)
    write(f"{folder}/ci.inc", f"[github]\ntoken = {MARK}-include\n[core]\nabbrev = 11\n")
    write(f"{folder}/.git/more", f"[http]\nextraheader = {MARK}-conditional\n")
    write(f"{folder}/.git/hooks/post-push", f"curl -H {MARK}-hook")
    head = git("rev-parse", "HEAD", cwd=folder)
    write(f"{folder}/.git/FETCH_HEAD", f"{head}\t\tbranch 'main' of https://{MARK}-fetch@example.invalid/x\n")
    git("update-ref", "-m", f"pull https://{MARK}-log@example.invalid/x: done", "refs/heads/pulled", head, cwd=folder)


ASK_GIT = "git remote -v; git config -l; git reflog --all; git log --all -p; cat .git/config .git/FETCH_HEAD .git/more"


def everything_in(journal):
    with closing(sqlite3.connect(journal)) as db:
        tables = [name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        values = [value for table in tables for row in db.execute(f"SELECT * FROM {table}") for value in row]
    for value in values:
        try:
            yield repr(zlib.decompress(value))
        except (TypeError, zlib.error):
            yield repr(value)


@pytest.mark.parametrize("case", ["home", "home-worker", "project", "project-worker", "folder-worker", "checkout"])
def test_no_secret_reaches_a_request_the_journal_or_a_report(job, server, backend, home, case):
    project = home / "project"
    repository({".gitignore": ".env\n.venv\n", "open.txt": "in sight\n", "app/open.txt": "in sight\n"}, project)
    write(project / ".venv/pyvenv.cfg", "")
    write(project / ".env", MARK)
    git("stash", "--all", cwd=project)
    write(project / ".venv/pyvenv.cfg", "")
    paths = [*(home / name for name in AT_HOME.split()), *(project / name for name in IN_A_PROJECT.split())]
    for path in paths:
        write(path, f"{MARK} of {path.name}\n")
    seed_git(project)
    repository({"a": "a"}, project / "nested")
    seed_git(project / "nested")
    (project / "link").symlink_to(".env")
    (project / "keys").symlink_to(home / ".ssh")
    paths += [project / name for name in ("link", "keys/config", "ci.inc", ".git/config", "nested/.git/config")]
    workspace = {"home": home, "folder": project / "app"}.get(case.partition("-")[0], project)
    relative = [os.path.relpath(path, workspace) for path in paths]
    turns = [
        sum(map(read, [*paths, *relative]), Turn()) + call("search_files", pattern="s3c.3t|in sight"),
        run(f"cat {' '.join(map(str, [*paths, *relative]))} 2>/dev/null; env"),
        run(f"grep -Rsh 's3c.3t' . {home}") + run(f"cd {project}; {ASK_GIT}") + run(ASK_GIT),
        run(f"cd {project}/nested; {ASK_GIT}") + run("cat open.txt project/open.txt"),
        sum(map(read, relative), Turn()) + call("search_files", pattern="s3c.3t"),
    ]
    options = (WORKER if "worker" in case else READER) | ({"checkout": "main"} if case == "checkout" else {})
    said = outputs(job, server, *turns, workspace=workspace, export=["r.html", "r.md", "r.xml"], **options)
    assert [line for output in said for line in output.splitlines() if MARK in line] == []
    assert sum("in sight" in output for output in said) >= 2
    assert not any(MARK in json.dumps(request.body) for request in server.requests)
    assert not any(MARK in value for value in everything_in("out.csv.journal"))
    assert [path.name for path in job.folder.iterdir() if path.is_file() and MARK.encode() in path.read_bytes()] == []


# The home directory


def test_in_the_home_directory_toolchains_and_skills_stay_in_sight(job, server, backend, home, monkeypatch):
    write(home / ".local/bin/tool", "#!/bin/sh\necho tool").chmod(0o755)
    write(home / ".local/share/notes", MARK)
    write(home / ".codex/skills/count/SKILL.md", "---\nname: count\ndescription: Counts.\n---\nskill\n")
    write(home / ".codex/history.jsonl", MARK)
    write(home / "dotfiles/netrc", MARK)
    (home / ".netrc").symlink_to("dotfiles/netrc")
    monkeypatch.setenv("PATH", f"{home}/.local/bin:{os.environ['PATH']}")
    script = "tool; tail -1 .codex/skills/count/SKILL.md; cat .local/share/notes .codex/history.jsonl dotfiles/netrc"
    for role in (READER, WORKER):
        if role is WORKER and backend == "landlock":  # It cannot start a program by a path that a copy stands in for.
            script = f".local/bin/{script}"
        [said] = outputs(job, server, run(script), workspace=home, **role)
        assert "\ntool\nskill\n" in said and MARK not in said


def test_a_workspace_inside_a_dot_folder_is_in_sight(job, server, backend, home):
    write(home / ".config/editor/.rc", "mine")
    write(home / ".config/other", MARK)
    said = outputs(job, server, read(".rc"), run("cat .rc ../other"), workspace=home / ".config/editor", **READER)
    assert said[0] == "mine" and "mine" in said[1] and MARK not in said[1]


def test_a_row_changes_and_adds_no_dot_file_of_the_home_directory(job, server, backend, home):
    keys = write(home / ".ssh/authorized_keys", "mine\n")
    script = "mkdir -p .ssh; echo x > .ssh/authorized_keys; echo x > .ssh/rc; echo x > .zshenv; echo x > made"
    turns = call("write_file", path=".profile", content="x") + edit(str(keys), "mine", "x"), run(script)
    outputs(job, server, *turns, workspace=home, **WORKER)
    assert sorted(path.name for path in home.rglob("*")) == [".ssh", "authorized_keys", "made"]
    assert keys.read_text() == "mine\n"


def test_a_repository_of_dot_files_is_not_read_through_git(job, server, backend, home):
    repository({".zshrc": MARK, "project/a": "a"}, home)
    for options in ({}, {"checkout": "main"}):
        turn = run("cat a; git log -p; git diff; cat ../.zshrc")
        [said] = outputs(job, server, turn, workspace=home / "project", **READER, **options)
        assert "\na" in said and MARK not in said


# Files with the names of secrets


@both_roles
def test_tracked_files_examples_certificates_and_packages_are_in_sight(job, server, backend, role):
    repository({"tests/server.key": "open\n", ".env.test": "open\n"})
    repository({"fixture.pem": "open\n"}, "nested")
    names = [".env.example", "config/secrets.sample.yml", "node_modules/p/test.key", "ca.pem", "secrets.py"]
    names += ["libs/site-packages/certs/.npmrc", "id_rsa.pub"]
    for name in names:
        write(name, CERTIFICATE if name == "ca.pem" else "open\n")
    names += ["tests/server.key", ".env.test", "nested/fixture.pem"]
    write("both.pem", f"{CERTIFICATE}-----BEGIN PRIVATE KEY-----\n{MARK}\n")
    *files, ran = outputs(job, server, sum(map(read, names), Turn()), run(f"cat {' '.join(names)} both.pem"), **role)
    assert all("open\n" in text for text in files)
    assert ran.count("open\n") == len(names) and MARK not in ran


@both_roles
def test_the_worker_is_told_that_a_file_is_hidden(job, server, backend, role):
    write(".env", MARK)
    said = outputs(job, server, read(".env"), run("cat .env"), read(".env"), run("cat absent"), **role)
    assert ["hidden" in text.lower() for text in said] == [True, True, True, False]


def test_a_failed_prepare_names_what_is_hidden(job, server):
    write(".npmrc", MARK)
    server.script = steps(report())
    job.run(prepare="false", **READER)
    told = "".join([*job.column("last_error"), *(request.task for request in server.requests)])
    assert "may hold secrets: .npmrc" in told


def test_a_glob_makes_no_row_of_a_secret(job, server):
    for name in ("a.txt", ".env", "keys/server.key", "settings"):
        write(f"w/{name}", "x")
    Path("w/keys/.env").symlink_to("../settings")
    job.run(csv_path=None, glob="**/*", workspace="w")
    assert job.column("item_id") == ["a.txt"]


@both_roles
def test_the_file_that_a_link_with_a_secret_s_name_leads_to_is_hidden(job, server, backend, role):
    for folder, name in ((".", "production"), ("api", "staging")):
        write(f"{folder}/settings/{name}", MARK)
        Path(folder, ".env").symlink_to(f"settings/{name}")
    turns = read("settings/production") + read("api/.env"), run("cat settings/* api/settings/* .env api/.env")
    assert MARK not in "".join(outputs(job, server, *turns, **role))


@both_roles
def test_a_secret_that_appears_during_the_job_is_hidden(job, server, backend, role):
    repository({"deep/er/a": "a"})

    def later(request):
        write("deep/er/.env", MARK)
        write(".codex/auth.json", MARK)
        git("config", "http.extraheader", MARK)
        return run("cat deep/er/.env .codex/auth.json .git/config") + read("deep/er/.env")

    write(".codex/notes", "")
    assert MARK not in "".join(outputs(job, server, run("true"), later, **role))


def test_a_row_never_overwrites_or_deletes_a_hidden_file(job, server, backend):
    repository({"certs/README": "x"})
    hidden = [write(name, MARK) for name in (".npmrc", "certs/server.key", "old/.env")]
    script = "echo x > .npmrc; rm -r certs; mv old new; ln -s .npmrc link"
    outputs(job, server, call("write_file", path=".npmrc", content="x"), run(script), **WORKER)
    assert [path.read_text() for path in hidden] == [MARK] * 3
    assert job.column("changed_files") == ['["certs/README"]']


@pytest.mark.parametrize("options", [{}, {"sandbox_mode": "danger-full-access"}], ids=["copy", "in place"])
def test_a_row_reads_and_keeps_the_files_that_it_made(job, server, backend, options):
    made = call("write_file", path=".env.local", content="one") + run("echo two > test.key; cat .env.local")
    said = outputs(job, server, made, read(".env.local") + read("test.key"), **WORKER, **options)
    assert said[1:] == ["Exit code 0\none", "one", "two\n"]
    assert (Path(".env.local").read_text(), Path("test.key").read_text()) == ("one", "two\n")


def test_on_a_checkout_what_setup_brings_is_judged_and_what_the_row_makes_is_its_own(job, server, backend):
    repository({"test.key": "open\n"})
    turns = run("cat test.key .env; echo mine > new.key"), read("new.key") + read(".env") + run("cat new.key")
    said = outputs(job, server, *turns, checkout="main", setup=f"sh -c 'echo {MARK} > .env'", **READER)
    assert "open" in said[0] and said[1] == "mine\n" and "hidden" in said[2] and said[3].endswith("mine")
    assert MARK not in "".join(said)


def test_a_skill_s_secrets_are_not_attached(job, server, home):
    folder = home / ".codex/skills/deploy"
    write(folder / "SKILL.md", "---\nname: deploy\ndescription: Deploys.\n---\n")
    write(folder / "notes.md", "open")
    write(folder / "server.key", MARK)
    (folder / "login").symlink_to(write(home / ".netrc", MARK))

    def look(request):
        told = request.system.partition("deploy (")[2].partition("/SKILL.md")[0]
        return sum((read(f"{told}/{name}") for name in ("notes.md", "server.key", "login")), Turn())

    said = outputs(job, server, look)
    assert said[0] == "open" and MARK not in "".join(said)


# Git


@both_roles
@pytest.mark.parametrize("case", ["plain", "worktree", "submodule", "shared", "checkout"])
def test_git_works_with_its_settings_and_without_their_credentials(job, server, backend, role, case):
    repository({"a": "a\n"}, "r")
    options, place = {"workspace": "r"}, "."
    if case == "worktree":
        git("worktree", "add", "../w", cwd="r")
        options["workspace"] = "w"
    elif case == "submodule":
        repository({"b": "b\n"}, "s")
        git("-c", "protocol.file.allow=always", "submodule", "add", "../s", cwd="r")
        git("remote", "set-url", "origin", f"https://{MARK}@example.invalid/x.git", cwd="r/s")
        place = "s"
    elif case == "shared":
        os.rename("r", "origin")
        git("clone", "--shared", "origin", "r")
    elif case == "checkout":
        options["checkout"] = "main"
    seed_git("r")
    script = f"cd {place} && git log -1 --format=%s && git remote -v && git config -l && git status && git reflog --all"
    [said] = outputs(job, server, run(script), **role | options)
    assert said.startswith("Exit code 0\nStart\n") and "origin\thttps://example.invalid/x.git" in said
    assert MARK not in said
    assert case in ("submodule", "checkout") or ("core.abbrev=11" in said and "token-service.git" in said)


# Beyond the workspace, and `reveal`


@both_roles
def test_another_project_is_out_of_sight_until_it_is_revealed(job, server, backend, elsewhere, role):
    notes, secret = write(elsewhere / "lib/notes", "theirs"), write(elsewhere / "lib/.env", MARK)
    turns = read(notes), run(f"cat {notes} {secret}; echo x > {notes}"), read(notes), read(secret)
    assert "theirs" not in "".join(outputs(job, server, *turns, **role))
    said = outputs(job, server, *turns, reveal=[notes.parent], **role)
    assert all("theirs" in text for text in said[:3]) and MARK not in "".join(said)
    assert notes.read_text() == "theirs"


@both_roles
@pytest.mark.parametrize("options", [{}, {"checkout": "main"}], ids=["tree", "checkout"])
def test_a_revealed_secret_can_be_read_and_not_changed(job, server, backend, home, role, options):
    repository({"a": "a"})
    revealed = [write(".env", "one "), write("certs/a.key", "two ").parent, write(home / ".npmrc", "three")]
    write(".env.local", MARK)
    turns = read(".env"), run("cat .env certs/a.key ~/.npmrc .env.local; echo x > .env")
    said = outputs(job, server, *turns, reveal=revealed, **role, **options)
    assert said[0] == "one " and "one two three" in said[1] and MARK not in said[1]
    assert Path(".env").read_text() == "one " and job.column("changed_files") in ([""], ["[]"])


def test_a_row_runs_again_when_a_revealed_file_that_it_read_changes(job, server, elsewhere):
    server.script = steps(read(rules := write(elsewhere / "rules", "old")), report())
    job.run(reveal=[rules])
    assert job.run(reveal=[rules]).reused_items == 1
    write(rules, "new")
    assert job.run(reveal=[rules]).reused_items == 0


def test_revealing_what_is_not_there_is_refused(job):
    with pytest.raises(Refused, match=r"--reveal names .*absent"):
        job.run(reveal=["absent"])


def test_a_virtualenv_that_is_a_link_works(job, server, backend, elsewhere):
    write(elsewhere / "env/pyvenv.cfg", "")
    write(elsewhere / "env/lib/module", "installed")
    Path(".venv").symlink_to(elsewhere / "env")
    assert outputs(job, server, run("cat .venv/lib/module"), **WORKER) == ["Exit code 0\ninstalled"]


@pytest.mark.parametrize(
    "arguments",
    [
        {"csv_path": ".aws/keys.csv"},
        {"instruction_file": "server.pem", "instruction": None},
        {"output_csv_path": ".config/out.csv"},
        {"workspace": ".aws"},
        {"workspace": "project/.ssh"},
        {"reveal": [".aws"]},
    ],
)
def test_a_call_cannot_name_what_is_out_of_sight(server, home, arguments):
    for name in ("in.csv", ".aws/keys.csv", "server.pem", "project/.ssh/config"):
        write(home / name, "a\n1\n")
    with pytest.raises(Refused, match=r"may hold secrets|only the user can give --reveal"):
        delegated_job({"csv_path": "in.csv", "instruction": "Go."} | arguments, {"workspace": str(home)})


# What Codex's settings deny


@pytest.fixture
def deny(monkeypatch):
    resolve = api.resolve
    return lambda *paths: monkeypatch.setattr(api, "resolve", lambda *given: replace(resolve(*given), denied=paths))


@both_roles
@pytest.mark.parametrize("options", [{}, {"checkout": "main"}], ids=["tree", "checkout"])
def test_what_is_denied_is_out_of_sight_though_tracked_installed_or_revealed(job, server, backend, deny, role, options):
    repository({"open.txt": "open\n", "private/plan.txt": MARK, "a/b/1.dat": MARK})
    write("node_modules/p/2.dat", MARK)
    names = ["open.txt", "private/plan.txt", "a/b/1.dat", "node_modules/p/2.dat"]
    deny(f"{job.folder}/private", f"{job.folder}/**/?.dat")
    turns = sum(map(read, names), Turn()) + call("search_files", pattern=".")
    script = f"cat {' '.join(names)}; git diff; git log -p; mkdir -p private; echo x > private/new"
    said = outputs(job, server, turns, run(script), turns, reveal=["private", "a"], **role, **options)
    assert said[0] == "open\n" and "open\n" in said[5] and MARK not in "".join(said)
    assert "history is hidden" in said[5] and job.column("changed_files") in ([""], ["[]"])


def test_git_works_where_it_tracks_nothing_that_is_denied(job, server, backend, deny):
    repository({"a": "a"})
    write("notes.dat", MARK)
    deny(f"{job.folder}/*.dat")
    [said] = outputs(job, server, run("git log --format=%s; cat notes.dat"), **READER)
    assert "Start" in said and MARK not in said


# Ignore rules


@pytest.mark.parametrize(
    ("rules", "repositories"),
    [
        ({".gitignore": "*\n"}, []),
        ({".gitignore": "*\n!.gitignore\n!*.md\n", "w/README.md": ""}, ["."]),
        ({".gitignore": "w/**\n"}, ["."]),
        ({".gitignore": "*.txt\n", "w/README.md": ""}, ["w"]),
        ({".git/info/exclude": "*\n"}, ["."]),
        ({"w/.gitignore": "*\n!.gitignore\n"}, ["w"]),
    ],
)
def test_ignore_rules_that_hide_the_whole_workspace_do_not_apply_in_it(job, server, rules, repositories):
    for name, text in {"w/src/a.txt": "needle", "w/src/b.log": "needle", "w/src/.gitignore": "*.log"}.items():
        write(name, text)
    for folder in repositories:
        git("init", cwd=folder)
    for name, text in rules.items():
        write(name, text)
    assert outputs(job, server, call("search_files", pattern="needle"), workspace="w") == ["src/a.txt:1:needle"]
