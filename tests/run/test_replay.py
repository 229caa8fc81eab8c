"""A row that ran commands is reused if they would tell the model nothing new."""

import sqlite3
import subprocess
from pathlib import Path

import pytest

from batch import Refused
from batch.workspace.reads.varying import steady_part
from tests.conftest import COMMAND, cli, git, repository, write
from tests.run.test_reuse import FAIL, asked
from tests.support.scripted import call, echo, edit, error, report, report_output, run, steps

ALL = {"tools": "all"}


def commit(name, text):
    write(name, text)
    git("add", name)
    git("commit", "-m", f"Change {name}")


def test_of_forty_rows_only_the_one_whose_file_changed_is_asked_again(job, server):
    repository({f"{n}.txt": f"text {n}\n" for n in range(40)})
    job.input([{"path": f"{n}.txt"} for n in range(40)])
    server.script = steps(lambda request: run(f"cat {request.row['path']}"), report_output)
    job.run(**ALL)
    commit("7.txt", "changed\n")
    server.requests.clear()
    assert "40 to recheck by replaying" in cli(*job.command("--tools", "all")).stderr
    assert {request.row["path"] for request in server.requests} == {"7.txt"}
    assert "this command's output differs: cat 7.txt" in cli("show", "out.csv", "row-8").stdout
    assert "40 reused, 0 to run" in cli(*job.command("--tools", "all")).stderr


@pytest.mark.parametrize(
    ("command", "change"),
    [
        ("git diff --stat main~1...main", lambda: git("branch", "-f", "main", "HEAD~1")),
        ("git tag", lambda: git("tag", "v1")),
        ("git diff --cached --name-only", lambda: git("rm", "--cached", "sub/a.txt")),
        ("cat local.cfg", lambda: write("sub/local.cfg", "two")),
        ("cat ../rules.txt", lambda: write("rules.txt", "two")),
        ("cat node_modules/x/index.js", lambda: write("sub/node_modules/x/index.js", "two")),
        ("cat a.txt", lambda: write("sub/a.txt", "timeout: 60s at 10:00:00\n")),
        ("grep -rn timeout a.txt", lambda: write("sub/a.txt", "timeout: 30s at 11:00:00\n")),
    ],
)
def test_a_row_runs_again_when_what_its_command_read_changes(job, server, command, change):
    repository({"rules.txt": "one", ".gitignore": "*.cfg\nnode_modules\n"})
    commit("sub/b.txt", "")
    commit("sub/a.txt", "timeout: 30s at 10:00:00\n")
    git("checkout", "--detach")
    write("sub/local.cfg", "one")
    write("sub/node_modules/x/index.js", "one")
    server.script = steps(run(command), report_output)
    job.run(workspace="sub", **ALL)
    assert asked(server, job, workspace="sub", **ALL) == []
    change()
    assert asked(server, job, workspace="sub", **ALL) == ["1"]


def test_a_change_that_no_command_shows_costs_nothing(job, server):
    write("a.txt", "one\n")
    noisy = "cat a.txt; date; date +%s.%N; mktemp; echo $TMPDIR; echo 3 passed in 0.${RANDOM}s"
    server.script = steps(run(noisy), report_output)
    job.run(**ALL)
    write("README", "new")
    job.run(output_csv_path="second.csv")
    server.requests.clear()
    subprocess.run(["sh", "-c", '"$@" 2>&1 | tee run.log', "sh", *COMMAND, *job.command("--tools", "all")], check=True)
    assert server.requests == [] and job.column("status") == ["completed"]


def test_a_command_is_not_replayed_when_nothing_that_it_could_see_has_changed(job, server):
    server.script = steps(run("head -c 16 /dev/urandom | base64"), report_output)
    job.run(**ALL)
    assert asked(server, job, **ALL) == []


def test_a_replay_has_the_rows_own_files_and_reads(job, server):
    write("a.txt", "one")
    script = call("write_file", path="try.sh", content="cat a.txt > made.txt")
    work = [script, run("sh try.sh"), call("read_file", path="made.txt"), run("rm try.sh made.txt"), report()]
    server.script = steps(*work)
    job.run(agent="worker", **ALL)
    write("other", "x")
    assert asked(server, job, agent="worker", **ALL) == []
    write("a.txt", "two")
    assert asked(server, job, agent="worker", **ALL) == ["1"]


def test_a_patch_is_made_again_when_its_command_would_edit_otherwise(job, server):
    write("a.txt", "one\n")
    server.script = steps(run("sed -i s/one/two/ a.txt"), report())
    options = {"agent": "worker", "apply": False, **ALL}
    job.run(**options)
    write("other", "x")
    assert asked(server, job, **options) == []
    write("a.txt", "zero\none\n")
    assert asked(server, job, **options) == ["1"]


def test_a_check_is_replayed_and_must_still_pass(job, server):
    write("a.txt", "fine")
    server.script = lambda request: report() if not request.turn else FAIL
    job.run(check="grep -q fine a.txt")
    write("a.txt", "still fine")
    assert asked(server, job, check="grep -q fine a.txt") == []
    write("a.txt", "broken")
    assert job.run(check="grep -q fine a.txt").exit_code == 1


def test_a_row_runs_again_when_a_check_script_outside_the_workspace_gets_stricter(job, server):
    write("work/a.txt", "")
    options = {"workspace": "work", "check": f"sh {write(job.folder / 'verify.sh', 'exit 0')}"}
    server.script = lambda request: report() if not request.turn else FAIL
    assert job.run(**options).exit_code == 0
    write("verify.sh", "exit 1")
    assert job.run(**options).exit_code == 1


def test_an_approved_command_is_never_replayed(job, server, home):
    server.script = steps(run(f"mktemp {home}/ran.XXX"), lambda r: report() if r.row["n"] == "1" else FAIL)
    job.input(2)
    job.run(allow="mktemp", **ALL)
    write("other", "x")
    server.script = lambda request: FAIL
    assert (asked(server, job, allow="mktemp", **ALL), len(list(home.glob("ran.*")))) == (["1", "2"], 2)


def test_on_a_checkout_only_commands_that_name_git_are_replayed(job, server):
    repository({"a.txt": "one\n"})
    git("branch", "topic")
    job.input([{"n": "git diff main...HEAD"}, {"n": "git diff main HEAD"}])
    noise = run("head -c 16 /dev/urandom | base64")
    server.script = steps(noise, lambda request: run(request.row["n"]), report_output)
    job.run(checkout="topic", **ALL)
    commit("a.txt", "two\n")
    assert asked(server, job, checkout="topic", **ALL) == ["git diff main HEAD"]


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("5 passed in 0.12s", "5 passed in 61.5s", True),
        ("Ran 3 tests in 0.001s", "Ran 4 tests in 0.001s", False),
        ("ok  \tshop\t0.004s\nreal\t0m0.01s", "ok  \tshop\t1.2s\nreal\t1m3.50s", True),
        ("Start at  10:01:02\nDuration  312ms", "Start at  23:59:59\nDuration  1.02s", True),
        ("2027-01-05T10:00:00Z # duration_ms 4.5", "2027-01-06T11:00:07Z # duration_ms 41.25", True),
        ("/tmp/tmpab12cd34/x /tmp/pytest-of-me/pytest-3/t0", "/tmp/tmp_z9y8x7w/x /tmp/pytest-of-me/pytest-14/t0", True),
        ("a.py:10:12:30 E501", "a.py:11:12:30 E501", False),
        ("/tmp/my-project/a.py", "/tmp/my-project/b.py", False),
    ],
)
def test_durations_times_and_temporary_paths_are_no_difference(one, other, same):
    assert (steady_part(one, "/tmp/my-project")[0] == steady_part(other, "/tmp/my-project")[0]) == same


@pytest.mark.parametrize(("model", "again"), [("gpt-6.2-sol", []), ("my-own", ["1"])])
def test_another_server_counts_only_under_an_unknown_model_name(job, server, model, again):
    job.run(model=model)
    assert asked(server, job, model=model, base_url=server.url.replace("127.0.0.1", "localhost")) == again


def test_a_loopback_port_never_counts(job, server):
    job.run(model="my-own")
    assert job.run(model="my-own", base_url="http://127.0.0.1:1/v1").reused_items == 1


def test_another_prepare_or_variable_runs_rows_again(job, server, codex):
    job.run(prepare="true")
    assert (asked(server, job, prepare="true"), asked(server, job, prepare="echo")) == ([], ["1"])
    write(codex / "config.toml", '[shell_environment_policy]\nset = { MODE = "strict" }')
    assert asked(server, job, prepare="echo") == ["1"]


@pytest.mark.parametrize("trial", [{"limit": 1}, {"fresh": True, "limit": 1}, {"expired": True}])
def test_results_stay_in_the_table_as_stale_until_they_are_done_again(job, server, trial):
    job.input(3)
    job.run(fields=["n"])
    if expired := trial.pop("expired", False):
        server.script = lambda request: error(401, "expired")
    summary = job.run(instruction="Other.", fields=["n"], fail_if="\"result.n\" = '3'", export="r.html", **trial)
    assert job.column("status") == ["stale" if expired else "completed", "stale", "stale"]
    assert (job.column("result.n"), summary.pending_items) == (["1", "2", "3"], 3 if expired else 2)
    assert summary.exit_code == (4 if expired else 0) and "row-3: stale" in cli("show", "out.csv", "row-3").stdout
    server.script = echo
    assert job.run(instruction="Other.", fields=["n"]).completed_items == 3


def test_the_patch_of_a_stale_row_stays(job, server):
    job.input(2)
    write("a.txt", "old")
    server.script = steps(edit("a.txt", "old", "new"), report())
    job.run(agent="worker", apply=False)
    job.run(agent="worker", apply=False, instruction="Other.", limit=1)
    assert len(list(Path("out.csv.patches").iterdir())) == 2


def grow_older(hours):
    with sqlite3.connect("out.csv.journal") as db:
        db.execute("UPDATE attempts SET started_at = started_at - ?1, ended_at = ended_at - ?1", [hours * 3600])
    db.close()


@pytest.mark.parametrize(
    ("ending", "hours", "options", "kept"),
    [
        ("completed", 0, {}, False),
        ("failed", 11, {}, True),
        ("failed", 23, {}, False),
        ("stopped", 72, {}, True),
        ("stopped", 7 * 24 + 1, {}, False),
        ("completed", 23, {"max_age": "1d"}, True),
        ("stopped", 2, {"max_age": "90m"}, False),
    ],
)
def test_a_row_that_reached_outside_serves_only_to_finish_a_job(job, server, ending, hours, options, kept):
    job.input(2)
    second = {"completed": report(), "failed": FAIL, "stopped": error(401, "expired")}[ending]
    server.script = steps(run("true"), lambda request: report() if request.row["n"] == "1" else second)
    job.run(network_access=True, max_concurrency=1, **ALL)
    grow_older(hours)
    assert ("1" not in asked(server, job, network_access=True, max_concurrency=1, **ALL, **options)) == kept


def test_max_age_bounds_any_row(job, server):
    job.run()
    grow_older(2)
    assert (asked(server, job, max_age="3h"), asked(server, job, max_age="1h")) == ([], ["1"])
    assert asked(server, job, max_age=0) == ["1"]
    with pytest.raises(Refused, match="such as 90m"):
        job.run(max_age=7)


def test_a_summary_keeps_its_own_table(job, server):
    server.script = lambda request: report(task=request.task[:4])
    first, dry = job.run(instruction="One."), job.run(instruction="Dry.", dry_run=True)
    job.input(2)
    second = job.run(instruction="Two.")
    Path("out.csv.journal").unlink()
    assert [each.table()["result.task"].to_list() for each in (first, second)] == [["One."], ["Two."] * 2]
    assert dry.table()["status"].to_list() == ["stale"]
