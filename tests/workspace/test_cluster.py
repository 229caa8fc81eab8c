"""Jobs on a real Dask cluster, whose nodes each have a network namespace and cannot see the workspace."""

import asyncio
import itertools
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from tests.conftest import KEY, ROOT, cli, git, read_csv, repository, until, write
from tests.support.cluster import HUB, PATH, up
from tests.support.launcher import launcher
from tests.support.sample_workers import RISKS, SOURCES, auditor, make_sample, translated, translator
from tests.support.scripted import call, report, report_output, run, steps, together
from tests.workspace.test_checkout import behind

pytestmark = pytest.mark.xdist_group("cluster")


@pytest.fixture(autouse=True)
def _at_hub(network):
    with network.at_hub():
        yield


@pytest.fixture(scope="module")
def bare(network):
    """A scheduler with no nodes."""
    return up(network.scheduler())[0]


@pytest.fixture
def on_cluster(job, cluster):
    return lambda *flags: run_on(job, cluster.address, *flags)


def run_on(job, address, *flags, code=0, **waits):
    """Gives what the command printed. `waits` shortens the waits for a scheduler or a node."""
    shorten = f"from batch.workspace.remote import cluster; vars(cluster).update({waits})"
    command = [sys.executable, "-c", f"{shorten}; from batch.cli.app import main; main()"] if waits else launcher()
    command = [*command, *job.command("--tools", "all", "--cluster", address, *flags)]
    done = subprocess.run(command, input="", capture_output=True, text=True)
    assert done.returncode == code and "Traceback" not in done.stderr, done.stderr
    return done.stderr


def outputs(job):
    return [result["output"].removeprefix("Exit code 0\n") for result in job.results()]


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def results(table):
    return [(row["item_id"], row["status"], row["result_json"], row["changed_files"]) for row in read_csv(table)]


def is_running(mark):
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if path.read_bytes() == f"sleep\0{mark}\0".encode():
                return True
    return False


def killing(node, script, at):
    """Kills the node when the model is asked for the `at`-th time."""
    asked = itertools.count(1)

    def watched(request):
        if next(asked) == at:
            assert node.job_folders()
            node.kill()
        return script(request)

    return watched


@pytest.mark.parametrize(
    ("name", "script", "table", "rows"),
    [("pr_audit", auditor, "audit.csv", RISKS), ("translate_comments", translator, "translated.csv", SOURCES)],
    ids=["audit", "translation"],
)
def test_a_sample_ends_as_on_one_machine_also_when_a_node_is_killed(
    server, tmp_path, network, cluster, name, script, table, rows
):
    here, server.script = make_sample(name, tmp_path / "here"), script
    assert cli("run", here / "job.toml").returncode == 0
    for killed in (False, True):
        there = make_sample(name, tmp_path / f"killed-{killed}")
        before = contents(there / "work")
        server.requests.clear()
        # No row goes on until all have begun, so the node dies with rows on it.
        server.script = together(len(rows), killing(cluster.nodes[0], script, len(rows)) if killed else script)
        done = cli("run", there / "job.toml", "--cluster", cluster.address)
        if killed:
            cluster.nodes[0] = up(network.node(cluster))[0]
        assert done.returncode == 0 and "on 2 nodes, 4 slots" in done.stderr, done.stderr
        assert "suitable IP address" not in done.stderr  # Dask's words when its probe finds no route.
        assert ("is not used any more" in done.stderr) == killed
        assert (sum(request.turn == 0 for request in server.requests) > len(rows)) == killed
        assert results(there / "work" / table) == results(here / "work" / table)
        edited = {f"project/{path}": translated(path, before[f"project/{path}"]) for path in rows if path in SOURCES}
        assert {name: (there / "work" / name).read_bytes() for name in before} == before | edited
        until(lambda: not any(node.job_folders() for node in cluster.nodes))
    server.requests.clear()
    assert cli("run", there / "job.toml", "--cluster", cluster.address).returncode == 0
    assert server.requests == []


def test_a_node_gets_the_files_and_history_and_no_secret(job, server, cluster, on_cluster, home, monkeypatch):
    repository({".gitignore": ".env\nbuilt/\n", "a.txt": "committed", ".codex/notes": "", "in.csv": "n\n1\n"})
    git("remote", "add", "origin", "https://me:SECRET@example.invalid/x.git")
    git("config", "http.extraHeader", "SECRET")
    write(".env", "SECRET")
    git("stash", "--all")
    stashed = git("rev-parse", "stash^3:.env")
    for name, text in {
        ".env": "SECRET",
        "a.txt": "now",
        ".venv/pyvenv.cfg": "SECRET",
        ".codex/auth.json": "SECRET",
    }.items():
        write(name, text)
    write("built/large", os.urandom(9 * 2**20)).chmod(0o755)
    os.symlink("a.txt", "link")
    monkeypatch.setenv("CFLAGS", "SECRET")
    held = []

    def look(request):
        for node in cluster.nodes:
            held.extend(item for folder in node.job_folders() for item in contents(folder).items())
        return call("read_file", path=".env") + call("read_file", path=f"{job.folder}/.venv/pyvenv.cfg")

    script = "git show HEAD:a.txt; cat link; test -x built/large && cksum built/large; "
    script += f"git cat-file -e {stashed} || echo none"
    server.script = steps(run(script) + run("env; git status --short"), look, report())
    on_cluster()
    files, status, secret, package = server.requests[-1].outputs
    cksum = subprocess.run(["cksum", "built/large"], capture_output=True, text=True).stdout
    assert files == f"Exit code 0\ncommittednow{cksum}none"
    assert status.endswith("\n M a.txt\n?? link") and "SECRET" not in status
    assert "may hold secrets" in secret and "SECRET" in package
    assert any(name.endswith("built/large") for name, _ in held)
    assert [name for name, data in held if b"SECRET" in data or KEY.encode() in data or "out.csv" in name] == []


def test_rows_start_from_the_edits_that_others_applied(job, server, on_cluster):
    job.input(6)
    write("count", "0\n")
    write("was_a_file", "")
    first = "rm was_a_file; mkdir was_a_file; touch was_a_file/x"
    server.script = steps(run(f"echo $(($(cat count) + 1)) > count; test -f was_a_file/x || {{ {first}; }}"), report())
    on_cluster("--agent", "worker", "-j", "1")
    assert (Path("count").read_text(), len(server.requests)) == ("6\n", 12)
    assert job.column("changed_files")[1:] == [job.column("changed_files")[1]] * 5


def test_rows_on_two_nodes_lose_no_update(job, server, on_cluster):
    job.input(2)
    write("count", "0\n")
    server.script = steps(run("echo $(($(cat count) + 1)) > count"), together(2, report()))
    on_cluster("--agent", "worker")
    assert Path("count").read_text() == "2\n"


def test_a_file_that_changes_while_a_row_works_is_seen(job, server, on_cluster):
    write("a.txt", "one")
    change = lambda request: write("a.txt", "two") and call("read_file", path="a.txt")  # noqa: E731
    server.script = steps(call("search_files", pattern="one"), change, report_output)
    on_cluster()
    assert server.requests[-1].outputs[0] == "a.txt:1:one" and "two" in outputs(job)[0]


@pytest.mark.parametrize("checkout", [None, "topic"])
def test_a_workspace_inside_a_repository_keeps_its_history_and_ignore_rules(job, server, on_cluster, home, checkout):
    repository({".gitignore": "*.log\n", "part/a.txt": "old\n"})
    git("branch", "topic")
    write(home / ".config/git/ignore", "*.tmp\n")
    server.script = steps(run("git show main:part/a.txt; echo new | tee a.txt x.log > x.tmp"), report_output)
    on_cluster("--agent", "worker", "-C", "part", *(["--checkout", checkout] if checkout else []))
    printed, _, dropped = outputs(job)[0].partition("\n")
    assert (printed, "x." in job.column("changed_files")[0]) == ("old", False)
    assert "x.log" in dropped and "x.tmp" in dropped
    assert Path("part/a.txt").read_text() == ("old\n" if checkout else "new\n")
    assert not checkout or "+new" in next(Path("out.csv.patches").iterdir()).read_text()


def test_commands_wait_for_a_slot_off_the_clock(job, server, on_cluster):
    job.input(16)
    server.script = steps(run("date +%s.%N; sleep 1; date +%s.%N"), report_output)
    on_cluster("-j", "16", "--max-runtime-seconds", "3.5")
    spans = [tuple(map(float, output.split())) for output in outputs(job)]
    assert max(sum(start <= moment < end for start, end in spans) for moment, _ in spans) == 4


def test_an_approved_command_runs_here_unless_the_row_can_edit(job, server, on_cluster, monkeypatch):
    monkeypatch.setenv("TOKEN", "mine")
    server.script = steps(run("printenv TOKEN"), report_output)
    on_cluster("--allow", "printenv")
    assert outputs(job) == ["mine"]
    write(os.environ["CODEX_HOME"] + "/rules/a.rules", 'prefix_rule(pattern=["printenv"], decision="allow")\n')
    on_cluster("--agent", "worker")
    assert "nothing runs outside the sandbox" in outputs(job)[0]


def test_a_command_dies_with_its_row(job, server, cluster):
    job.input(2)
    mark, seen = f"600.{os.getpid()}", []

    async def script(request):
        if request.row["n"] == "2":
            return report(running=is_running(mark))
        seen.append(asyncio.create_task(asyncio.to_thread(until, lambda: is_running(mark), 10)))
        return run(f"sleep {mark}")

    server.script = script
    run_on(job, cluster.address, "-j", "1", "--max-runtime-seconds", "2", code=1)
    assert seen[0].result() and job.column("error_kind") == ["timeout", ""]
    assert job.results()[1] == {"running": False}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_nodes_clean_up_after_a_job_that_is_stopped(job, server, cluster, number):
    server.script = steps(run(f"sleep {(mark := f'700.{os.getpid()}')}"))
    process = job.start("--tools", "all", "--cluster", cluster.address)
    until(lambda: is_running(mark))
    assert all(node.job_folders() for node in cluster.nodes)
    process.send_signal(number)
    until(lambda: not is_running(mark) and not any(node.job_folders() for node in cluster.nodes))


def test_a_late_node_takes_over_and_with_none_left_the_job_stops(job, server, network, bare):
    job.input(2)
    nodes = list(up(network.node(bare)))

    def script(request):
        if request.turn == 0 and (len(nodes) == 1 or request.row["n"] == "2"):
            if request.row["n"] == "1":
                nodes.extend(up(network.node(bare)))
            nodes[int(request.row["n"]) - 1].kill()
        return steps(run("pwd"), report_output)(request)

    server.script = script
    assert "no node is left" in run_on(job, bare.address, "-j", "1", code=4, _NO_NODE_SECONDS=2)
    assert job.column("status") == ["completed", "pending"]
    assert str(nodes[1].folder) in job.results()[0]["output"]
    assert "Start one with `dask worker" in run_on(job, bare.address, code=2, _NO_NODE_SECONDS=0.1)


def test_unfit_nodes_are_named_and_not_used(job, server, network, bare):
    other = shutil.copytree(ROOT / "batch", network.folder / "other/batch")
    write(other / "sandbox/policy.py", (other / "sandbox/policy.py").read_text() + "\n")
    # Each stands in for a machine that lacks something.
    no_package = write(network.folder / "no_package.py", "import sys\nsys.modules['batch'] = None\n")
    no_sandbox = write(
        network.folder / "no_sandbox.py",
        "from batch.sandbox import backends\n"
        "async def fail(*_): raise backends.Unavailable('it confines nothing')\n"
        "backends.prove = fail\n",
    )
    unfit = {
        "another version of spawn-agents": network.node(bare, cwd=other.parent),
        "lacks this version of spawn-agents": network.node(bare, "--preload", no_package),
        "it confines nothing": network.node(bare, "--preload", no_sandbox),
    }
    up(*unfit.values())
    refusal = run_on(job, bare.address, code=2)
    assert "has no node to use" in refusal and server.requests == []
    [fit] = up(network.node(bare))
    server.script = steps(run("pwd"), report_output)
    printed = run_on(job, bare.address)
    assert str(fit.folder) in outputs(job)[0]
    for (reason, node), text in itertools.product(unfit.items(), (refusal, printed)):
        assert re.search(rf"{node.address}:\d+ is not used.*{reason}", text), text
    for node in (fit, *unfit.values()):
        node.kill()


def test_when_the_scheduler_dies_the_job_stops_and_its_commands_die(job, server, network):
    scheduler = network.scheduler()
    _, node = up(scheduler, network.node(scheduler))
    mark = f"800.{os.getpid()}"
    server.script = steps(run(f"sleep {mark}"))
    threading.Thread(target=lambda: until(lambda: is_running(mark)) and scheduler.kill()).start()
    assert "no node is left" in run_on(job, scheduler.address, code=4, _NO_NODE_SECONDS=0.3, _CONNECT_SECONDS=1)
    until(lambda: not is_running(mark) and not node.job_folders())


def test_a_scheduler_that_is_not_there_is_refused(job):
    assert re.search("cannot be reached: .*Check that it", run_on(job, f"{HUB}:1", code=2, _CONNECT_SECONDS=0.3))


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not on PATH")
def test_tls_as_documented_admits_only_holders_of_a_key_which_commands_cannot_read(job, server, network, monkeypatch):
    making, settings = re.findall(
        r"```sh\n((?:openssl|export DASK).*?)```", (ROOT / "docs/how-to/use-a-cluster.md").read_text(), re.S
    )
    keys = network.folder / "keys"
    keys.mkdir()
    subprocess.run(["sh", "-e", "-c", making], cwd=keys, check=True, capture_output=True)
    flags = ["--tls-ca-file", keys / "ca.pem", "--tls-cert", keys / "cert.pem", "--tls-key", keys / "key.pem"]
    scheduler = network.scheduler(*flags, protocol="tls")
    # A folder on PATH is in sight of commands.
    up(scheduler, network.node(scheduler, *flags, "--nanny", PATH=f"{PATH}:{keys}"))
    command = job.command("--tools", "all", "--cluster", scheduler.address, "--prepare", "touch made")
    done = cli(*command)
    assert done.returncode == 2 and "certificates" in done.stderr
    for name, path in re.findall(r"export (\w+)=(\S+)", settings):
        monkeypatch.setenv(name, str(keys / Path(path).name))
    server.script = steps(run(f"ls made; cat {keys}/ca.pem {keys}/key.pem"), report_output)
    done = cli(*command)
    assert done.returncode == 0, done.stderr
    assert "made\n-----BEGIN CERTIFICATE" in outputs(job)[0] and "PRIVATE KEY" not in outputs(job)[0]


@pytest.mark.parametrize("check", ["./verify", "../verify", "sh {}/project/verify"])
def test_a_node_runs_the_users_own_check(job, server, on_cluster, check):
    for name in ("verify", "project/verify"):
        write(name, "#!/bin/sh\ntest -f made || { echo not made; exit 1; }\n").chmod(0o755)
    server.script = steps(run(": > verify"), report(), run("touch made"), report())
    on_cluster("--agent", "worker", "-C", "project", "--check", check.format(job.folder))
    assert "not made" in server.requests[2].outputs[-1] and Path("project/made").exists()


@pytest.mark.parametrize("flags", [[], ["--depth=1"]])
def test_a_node_sees_the_remotes_branches_as_they_are_now(job, server, on_cluster, tmp_path_factory, flags):
    job.input(2)
    behind(tmp_path_factory.mktemp("remote"), *flags)
    server.script = steps(run("git diff --name-only origin/main...HEAD"), report_output)
    on_cluster("-C", "repo", "--fetch", "origin", "--checkout", "pull/{n}/head")
    assert outputs(job) == ["pr1", "pr2"]
