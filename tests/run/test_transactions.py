"""A row's edits reach the real tree once, when it succeeds, whatever other rows, the user or a kill do."""

import json
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.conftest import KEY, cli, git, repository, write
from tests.support.scripted import call, edit, report, report_output, run, steps, together

WORKER = {"agent": "worker", "tools": "all"}
INCREMENT = run("echo $(( $(cat counter) + 1 )) > counter")
GIVE_UP = call("report_agent_job_failure", reason="no")


def first_turns(server):
    return sum(not request.turn for request in server.requests)


def test_rows_that_edit_their_own_lines_of_one_file_all_land_first_time(job, server):
    job.input(50)
    write("list.txt", "".join(f"item {n};\n" for n in range(1, 51)))
    server.script = steps(
        lambda request: edit("list.txt", f"item {request.row['n']};", f"done {request.row['n']};"),
        together(16, report()),
    )
    assert job.run(max_concurrency=16, **WORKER).exit_code == 0
    assert Path("list.txt").read_text() == "".join(f"done {n};\n" for n in range(1, 51))
    assert (first_turns(server), set(job.column("changed_files"))) == (50, {'["list.txt"]'})


def test_rows_that_make_the_same_edit_lose_no_update(job, server):
    job.input(4)
    write("counter", "0\n")
    bump = lambda request: edit("counter", request.outputs[0], f"{int(request.outputs[0]) + 1}\n")  # noqa: E731
    server.script = steps(call("read_file", path="counter"), together(4, bump), report())
    assert job.run(**WORKER).exit_code == 0
    assert (Path("counter").read_text(), sorted(job.column("attempt_count"))) == ("4\n", ["1", "2", "2", "2"])


@pytest.mark.parametrize("kills", [0, 8])
def test_fifty_commands_that_increment_one_counter_leave_it_at_fifty(job, server, kills):
    job.input(50)
    write("counter", "0\n")
    server.script = steps(INCREMENT, report())
    dice = random.Random(1)
    for _ in range(kills):
        process = job.start("--agent", "worker", "--tools", "all", "-j", "16", "--events", "-")
        next((line for line in process.stdout if "row_finished" in line), None)
        time.sleep(dice.random() * 0.1)
        process.kill()
        process.wait()
    assert job.run(max_concurrency=16, **WORKER).completed_items == 50
    assert Path("counter").read_text() == "50\n"
    assert job.run(**WORKER).reused_items == 50


def killed_while_applying(job, server, after_renames):
    """The real command, which kills itself once that many of the row's three files are in place."""
    for name in "abc":
        write(name, "old\n")
    server.script = steps(run("echo new | tee -a a b c"), report())
    program = f"""if True:
        import os, batch.cli.app
        replace, done = os.replace, []
        def dying(source, target):
            if len(done) < {after_renames}: done.append(replace(source, target))
            if len(done) == {after_renames}: os.kill(os.getpid(), 9)
        os.replace = dying
        batch.cli.app.main()"""
    flags = job.command("--agent", "worker", "--tools", "all")
    assert subprocess.run([sys.executable, "-c", program, *flags], capture_output=True).returncode == -9
    server.requests.clear()


@pytest.mark.parametrize("after_renames", [0, 1, 3])
def test_a_kill_while_edits_land_is_made_good(job, server, after_renames):
    killed_while_applying(job, server, after_renames)
    assert job.run(**WORKER).exit_code == 0
    assert ([Path(name).read_text() for name in "abc"], server.requests) == (["old\nnew\n"] * 3, [])
    assert sorted(os.listdir()) == ["a", "b", "c", "in.csv", "out.csv", "out.csv.journal"]


def test_a_file_edited_after_such_a_kill_keeps_the_edit_and_gets_the_rows_once(job, server):
    killed_while_applying(job, server, 1)
    write("c", "mine\n")
    assert job.run(**WORKER).exit_code == 0
    assert [Path(name).read_text() for name in "abc"] == ["old\nnew\n", "old\nnew\n", "mine\nnew\n"]


def test_a_file_that_the_user_keeps_changing_is_a_conflict(job, server):
    write("counter", "0\n")
    server.script = steps(
        INCREMENT, lambda request: write(job.folder / "counter", f"{len(server.requests)}0\n") and report()
    )
    job.run(**WORKER)
    assert (job.column("error_kind"), job.column("attempt_count")) == (["conflict"], ["2"])
    assert Path("counter").read_text() == "40\n"


def test_a_failed_row_leaves_nothing_for_the_user_or_the_next_row(job, server):
    job.input(2)
    write("a.txt", "old")
    first = steps(edit("a.txt", "old", "new") + run("touch made; mkdir locked; chmod 0 locked"), GIVE_UP)
    server.script = lambda request: (first if request.row["n"] == "1" else steps(run("ls; cat a.txt"), report_output))(
        request
    )
    job.run(max_concurrency=1, **WORKER)
    assert job.results()[1]["output"] == "Exit code 0\na.txt\nin.csv\nold"
    assert Path("a.txt").read_text() == "old" and not Path("made").exists()


def test_commands_and_file_tools_see_one_private_state(job, server):
    repository({"a.txt": "one\n", ".gitignore": "ignored\n.env\nnode_modules\n"})
    for name in ("untracked", "ignored", "node_modules/x/index.js", ".env"):
        write(name, f"{name}\n")
    server.script = steps(
        edit("a.txt", "one", "two"),
        run("cat a.txt untracked ignored node_modules/x/index.js; ls .env; echo three >> a.txt; git diff --name-only"),
        call("read_file", path=str(job.folder / "a.txt")) + call("read_file", path="node_modules/x/index.js"),
        call("search_files", pattern="three"),
        lambda request: report(outputs=request.outputs[1:], real=(job.folder / "a.txt").read_text()),
    )
    job.run(**WORKER)
    ran, *rest = job.results()[0]["outputs"]
    assert ran.startswith("Exit code 0\ntwo\nuntracked\nignored\nnode_modules/x/index.js\nls: ")
    assert ran.endswith("\na.txt\n[Hidden from workers, as they may hold secrets: .env.]")
    assert rest == ["two\nthree\n", "node_modules/x/index.js\n", "a.txt:2:three"]
    assert (job.results()[0]["real"], Path("a.txt").read_text()) == ("one\n", "two\nthree\n")


EVERY_KIND = "rm gone/old; chmod +x tool; mkdir -p new; printf 'a\\0b' > 'new/b in'; "
EVERY_KIND += "ln -s tool link; rm was; mkdir was; touch was/x"


def every_kind_of_change(job, server):
    repository({"gone/old": "x\n", "tool": "y", "was": "a file"})
    server.script = steps(run(EVERY_KIND), report())


def assert_every_kind_landed():
    assert not Path("gone").exists() and os.access("tool", os.X_OK) and Path("was/x").is_file()
    assert (Path("new/b in").read_bytes(), os.readlink("link")) == (b"a\0b", "tool")


def test_every_kind_of_change_is_applied(job, server):
    every_kind_of_change(job, server)
    job.run(**WORKER)
    assert_every_kind_landed()
    assert json.loads(job.column("changed_files")[0]) == ["gone/old", "link", "new/b in", "tool", "was", "was/x"]
    assert "deleted file mode" in cli("show", "out.csv", "row-1").stdout


def test_no_apply_keeps_a_patch_that_git_applies(job, server):
    job.input([{"id": "../x"}])
    every_kind_of_change(job, server)
    job.run(apply=False, id_column="id", **WORKER)
    assert git("status", "--porcelain", "--untracked-files=no") == ""
    (patch,) = Path("out.csv.patches").iterdir()
    patch.unlink()
    assert job.run(apply=False, id_column="id", **WORKER).reused_items == 1
    git("apply", str(patch))
    assert_every_kind_landed()
    server.script = steps(report())
    job.run(apply=False, id_column="id", **WORKER)
    assert not patch.exists()


def test_links_out_hooks_and_the_jobs_own_files_are_never_applied(job, server):
    write("keep/a", "x")
    outside = job.folder.parent / "outside"
    outside.mkdir(exist_ok=True)
    command = f"ln -s {outside} out; mkdir -p .git/hooks .codex; touch .git/hooks/pre-commit .codex/config.toml fine"
    server.script = steps(
        run(command + "; echo x | tee out.csv out.csv.journal in.csv; ln -s .git/hooks sly"), report()
    )
    assert job.run(**WORKER).exit_code == 0
    assert job.column("changed_files") == ['["fine"]'] and Path("in.csv").read_text() == "n\n1\n"
    assert sorted(os.listdir()) == ["fine", "in.csv", "keep", "out.csv", "out.csv.journal"]


def test_an_edit_is_not_written_through_a_link_that_appeared_meanwhile(job, server):
    outside = job.folder.parent / "elsewhere"
    outside.mkdir()

    def link_it(request):
        os.path.lexists(job.folder / "docs") or os.symlink(outside, job.folder / "docs")
        return report()

    server.script = steps(call("write_file", path="docs/a", content="x"), link_it)
    job.run(**WORKER)
    assert (job.column("error_kind"), list(outside.iterdir())) == (["conflict"], [])


@pytest.mark.parametrize("with_git", [True, False])
def test_by_products_are_not_edits(job, server, with_git):
    files = {"a.py": "x = 1\n", ".gitignore": "build/\n"}
    repository(files) if with_git else [write(name, text) for name, text in files.items()]
    server.script = steps(run("echo y = 2 >> a.py; python3 -m py_compile a.py; mkdir build; touch build/o"), report())
    job.run(check="sh -c 'touch report.txt; echo z >> a.py'", **WORKER)
    assert (job.column("changed_files"), Path("a.py").read_text()) == (['["a.py"]'], "x = 1\ny = 2\n")
    assert not any(Path(name).exists() for name in ("build", "__pycache__", "report.txt"))


def test_a_failing_check_goes_back_to_the_worker_and_its_writes_are_undone(job, server):
    write("a.txt", "one\n")
    write("b.txt", "other\n")
    check = (
        """sh -c 'cat; echo " row $ROW_N"; grep -q three a.txt; s=$?; echo junk | tee -a a.txt b.txt log; exit $s'"""
    )
    server.script = steps(edit("a.txt", "one", "two"), report(go=1), edit("a.txt", "two", "three"), report(go=2))
    job.run(check=check, agent="worker")
    assert '{"go":1} row 1' in server.requests[2].outputs[-1]
    assert (job.column("changed_files"), Path("a.txt").read_text()) == (['["a.txt"]'], "three\n")


def test_the_third_failed_check_fails_the_row(job, server):
    write("a.txt", "one")
    server.script = steps(edit("a.txt", "one", "two"), *[report()] * 3)
    job.run(check="sh -c 'echo not good; exit 1'", agent="worker")
    assert job.column("error_kind") == ["check_failed"] and "not good" in job.column("last_error")[0]
    assert Path("a.txt").read_text() == "one"


def test_prepare_readies_the_copy_and_is_no_edit(job, server):
    write("node_modules/old", "x")
    server.script = steps(run("ls node_modules"), report_output)
    options = {"prepare": "sh -c 'rm -r node_modules; mkdir node_modules; touch node_modules/new lock; echo ready'"}
    for agent in ("worker", "explorer"):
        job.run(agent=agent, tools="all", **options)
        assert "Exit code 0\nready" in server.requests[-1].task
        assert (job.results(), job.column("changed_files")) == ([{"output": "Exit code 0\nnew"}], [""])
    assert os.listdir("node_modules") == ["old"]


def test_applied_rows_stand_until_they_are_reverted(job, server):
    job.input(3)
    write("counter", "0\n")
    server.script = steps(INCREMENT, report())
    options = {"max_concurrency": 1, **WORKER}
    job.run(**options)
    write("unrelated", "x")
    assert job.run(**options).reused_items == 3
    write("counter", "1\n")
    assert (job.run(**options).reused_items, Path("counter").read_text()) == (1, "3\n")
    write("counter", "0\n")
    assert (job.run(limit=1, **options).completed_items, job.run(**options).reused_items) == (1, 1)


def test_the_jobs_own_edits_make_no_other_row_stale(job, server):
    job.input(2)
    write("a.txt", "old")
    look = call("read_file", path="a.txt") + call("search_files", pattern="old") + run("true")
    change = edit("a.txt", "old", "new") + call("write_file", path="b.txt", content="old")
    server.script = steps(lambda request: look if request.row["n"] == "1" else change, report())
    job.run(max_concurrency=1, **WORKER)
    assert job.run(**WORKER).reused_items == 2
    write("c.txt", "anything")
    assert job.run(**WORKER).reused_items == 1


def test_with_no_sandbox_edits_are_made_in_place(job, server):
    write("a.txt", "old")
    server.script = steps(edit("a.txt", "old", "new"), run("cp a.txt ../copied; env"), report_output)
    job.run(yolo=True, tools="all")
    assert (job.folder.parent / "copied").read_text() == Path("a.txt").read_text() == "new"
    assert job.column("changed_files") == ['["a.txt"]'] and "OPENAI_API_KEY" not in job.results()[0]["output"]


def test_applied_edits_do_not_count_for_another_workspace(job, server):
    for folder, text in (("one", "0\n"), ("two", "10\n")):
        write(f"{folder}/counter", text)
    server.script = steps(INCREMENT, report())
    assert [job.run(workspace=folder, **WORKER).reused_items for folder in ("one", "two")] == [0, 0]
    assert Path("two/counter").read_text() == "11\n"


def test_a_key_in_an_edited_file_is_in_no_transcript_or_report(job, server):
    write("settings.py", f"KEY = '{KEY}'\nDEBUG = True\n")
    server.script = steps(edit("settings.py", "True", "False"), report())
    job.run(**WORKER)
    shown = cli("show", "out.csv", "row-1").stdout
    assert "+DEBUG = False" in shown and KEY not in shown and KEY in Path("settings.py").read_text()
