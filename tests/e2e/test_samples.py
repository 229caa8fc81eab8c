"""The sample jobs, through the real command, with real git and the real sandbox."""

import csv
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from xml.etree import ElementTree

import pytest

from tests.conftest import ROOT, cli, git, read_csv, repository, write
from tests.support.launcher import launcher
from tests.support.sample_workers import RISKS, SOURCES, auditor, gatekeeper, make_sample, translated, translator
from tests.support.scripted import edit, report, run, steps

WORKFLOW = ROOT / "sample_jobs/ci_gate/workflow.yml"
AUDIT = r"""
gh pr list --limit 1000 --json number,title | spawn-agents run - -o audit.csv --id-column number --agent reviewer \
  --fetch origin --checkout 'pull/{number}/head' --setup 'git diff origin/main...HEAD' -i 'Audit PR {number}: {title}' \
  --field 'risk:low|medium|high' --field 'findings:list(file,line:int,text)' --max-cost 20 --export audit.html
"""
TRANSLATE = r"""
spawn-agents run --glob 'src/**/*.py' -o translated.csv --agent worker \
  -i 'Translate the comments in {path} into English. Change no code.' --check 'python3 -m py_compile {path}'
"""
GATE = r"""
spawn-agents run checks/job.toml --no-project-config --on-approval abort --export junit.xml \
  --fail-if "\"result.risk\" = 'high'"
"""


@pytest.fixture(autouse=True)
def _python(monkeypatch):
    """Each row starts python3, and a version manager's shim takes ten times as long as Python itself."""
    if "/shims/" in (shutil.which("python3") or ""):
        monkeypatch.setenv("PATH", f"{os.path.dirname(os.path.realpath(sys.executable))}:{os.environ['PATH']}")


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """A folder on PATH that holds `spawn-agents`."""
    write(tmp_path / "bin/spawn-agents", f'#!/bin/sh\nexec {shlex.join(launcher())} "$@"\n').chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    return tmp_path / "bin"


def shell(script, folder, code=0, **variables):
    command, env = ["bash", "-e", "-c", script], os.environ | variables
    done = subprocess.run(command, cwd=folder, env=env, input="", capture_output=True, text=True)
    assert done.returncode == code, done.stderr


def run_sample(sample, *flags, code=0):
    done = cli("run", sample / "job.toml", *flags)
    assert done.returncode == code, done.stderr


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def column(table, name):
    return {row["item_id"]: row[name] for row in read_csv(table)}


def asked(server, name):
    """The rows that reached the model since the last call."""
    rows = {request.row[name] for request in server.requests}
    server.requests.clear()
    return rows


def failures(junit):
    cases = ElementTree.parse(junit).iter("testcase")
    return {case.get("name"): failure.get("type") for case in cases for failure in case.iter("failure")}


def test_the_audit_sees_each_pr_and_leaves_the_repository_untouched(server, tmp_path):
    sample, server.script = make_sample("pr_audit", tmp_path), auditor
    write(sample / "work/shop/orders.py", "Work that is not committed.\n")
    before = contents(sample / "work/shop"), contents(sample / "work/remote.git")
    run_sample(sample)
    assert column(sample / "work/audit.csv", "result.risk") == RISKS
    findings = json.loads(column(sample / "work/audit.csv", "result.findings")["1"])
    assert findings == [{"file": "orders.py", "line": 7, "text": "SQL injection"}]
    assert "SQL injection" in (sample / "work/audit.md").read_text()
    assert (contents(sample / "work/shop"), contents(sample / "work/remote.git")) == before


def test_a_second_audit_takes_only_the_pr_that_moved(server, tmp_path):
    sample, server.script = make_sample("pr_audit", tmp_path), auditor
    run_sample(sample)
    assert asked(server, "number") == set(RISKS)
    author = tmp_path / "author"
    git("clone", sample / "work/remote.git", author)
    git("pull", "origin", "pull/4/head", cwd=author)
    git("revert", "--no-edit", "HEAD", cwd=author)
    git("push", "origin", "HEAD:refs/pull/4/head", cwd=author)
    run_sample(sample)
    assert asked(server, "number") == {"4"}
    assert column(sample / "work/audit.csv", "result.risk") == RISKS | {"4": "low"}


def test_when_main_moves_no_unchanged_pr_is_audited_again(server, tmp_path):
    sample = make_sample("pr_audit", tmp_path)
    looks = [run("python3 -m unittest tests"), run("git diff --stat origin/main...HEAD")]
    server.script = steps(*looks, report(risk="low", findings=[]))
    run_sample(sample)
    assert "Ran 2 tests" in server.requests[-1].outputs[0] and asked(server, "number") == set(RISKS)
    git("clone", sample / "work/remote.git", author := tmp_path / "author")
    write(author / "payments.py", "# Money.\n" + (author / "payments.py").read_text())
    git("commit", "-am", "Move main", cwd=author)
    git("push", cwd=author)
    run_sample(sample)
    assert asked(server, "number") == set()


def test_translation_changes_comments_and_no_other_byte(server, tmp_path):
    sample, server.script = make_sample("translate_comments", tmp_path), translator
    project = sample / "work/project"
    before = contents(project)
    run_sample(sample)
    assert contents(project) == before | {path: translated(path, before[path]) for path in SOURCES}
    assert column(sample / "work/translated.csv", "result.comments_translated") == dict.fromkeys(SOURCES, "2")
    assert asked(server, "path") == set(SOURCES)
    run_sample(sample)
    assert asked(server, "path") == set()


@pytest.mark.parametrize(
    ("mistake", "reason"),
    [
        (edit("src/receipt.c", "料金表", "Prices"), "src/receipt.c: line 5 changed outside a comment"),
        (edit("src/retry.go", "1 <<", "2 <<"), "src/retry.go: line 7 changed outside a comment"),
        (
            edit("only_comments.py", "    main()", "    pass") + edit("src/retry.go", "1 <<", "2 <<"),
            "src/retry.go: line 7 changed outside a comment",
        ),
    ],
    ids=["its own file", "another file", "the check"],
)
def test_a_translator_that_changes_code_fails_and_leaves_nothing(server, tmp_path, mistake, reason):
    sample = make_sample("translate_comments", tmp_path)
    project, table = sample / "work/project", sample / "work/translated.csv"
    before = contents(project)
    server.script = lambda r: mistake if (r.row["path"], r.turn) == ("src/receipt.c", 2) else translator(r)
    run_sample(sample, "--only", "src/receipt.c,src/Stock.java", code=1)
    assert column(table, "error_kind")["src/receipt.c"] == "check_failed"
    assert reason in column(table, "last_error")["src/receipt.c"]
    assert contents(project) == before | {"src/Stock.java": translated("src/Stock.java", before["src/Stock.java"])}


@pytest.mark.parametrize(
    ("name", "before", "after", "passes"),
    [
        ("a b.py", "x = 1  # eins\r\n", "x = 1  # one\r\n", True),
        ("a.py", "x = 1  # eins\r\n", "x = 1  # one\n", False),
        ("a.py", "x = '# eins'\n", "x = '# one'\n", False),
        ("a.py", "#!/bin/python\n", "#!/bin/sh\n", False),
        ("a.c", "/* eins\n zwei */ int x;\n", "/* one\n two */ int x;\n", True),
        ("a.c", "/* eins */\n", "/* one */ int x; /* */\n", False),
        ("a.c", "// eins\nint x;\n", "// one \\\nint x;\n", False),
        ("a.cs", "\ufeff// eins\n", "// one\n", False),
        ("a.cs", 'var x = """\n// eins\n""";\n', 'var x = """\n// one\n""";\n', False),
        ("a.go", "var x = `\n// eins`\n", "var x = `\n// one`\n", False),
        ("a.go", "//go:build linux\n", "//go:build darwin\n", False),
        ("a.java", "// eins\n", "// \\u000a int x;\n", False),
        ("a.sql", "SELECT '-- eins';\n", "SELECT '-- one';\n", False),
        ("a.rb", "# eins\n", "# one\n", False),
        ("a.c", None, "// one\n", False),
        ("a.c", "// eins\n", None, False),
    ],
)
def test_the_check_tells_comments_from_code(tmp_path, name, before, after, passes):
    repository({"README": ""} | ({name: before} if before else {}), tmp_path)
    write(tmp_path / name, after) if after else (tmp_path / name).unlink()
    check = [sys.executable, ROOT / "sample_jobs/translate_comments/only_comments.py"]
    done = subprocess.run(check, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr.partition(":")[0]) == ((0, "") if passes else (1, name))


def run_workflow(checkout, temporary, code):
    """The workflow's scripts, as a new runner that has only the cached journal would run them. Gives the summary."""
    for path in temporary.rglob("*"):
        if path.is_file() and not path.match("gate/gate.csv.journal*"):
            path.unlink()
    check, publish = map(textwrap.dedent, re.findall(r"run: \|\n((?: {10}.*\n)+)", WORKFLOW.read_text()))
    variables = {"RUNNER_TEMP": str(temporary), "GITHUB_STEP_SUMMARY": str(temporary / "step.md")}
    shell(check, checkout, code, **variables)
    shell(publish, checkout, **variables)
    return (temporary / "step.md").read_text()


def test_the_gate_fails_until_the_rule_is_kept_and_rechecks_only_what_changed(server, tmp_path, programs):
    work, temporary, server.script = make_sample("ci_gate", tmp_path) / "work", tmp_path / "temp", gatekeeper
    assert "| tls | **met fail_if** | high |" in run_workflow(work, temporary, 1)
    assert failures(temporary / "gate/junit.xml") == {"tls": "fail_if"}
    assert asked(server, "id") == {"tls", "timeout", "secrets", "root"}
    assert git("status", "--porcelain", cwd=work) == ""

    assert "| tls | **met fail_if** | high |" in run_workflow(work, temporary, 1)
    assert asked(server, "id") == set()

    client = work / "service/client.py"
    client.write_text(client.read_text().replace("_create_unverified_context", "create_default_context"))
    assert "| tls | completed | low |" in run_workflow(work, temporary, 0)
    assert failures(temporary / "gate/junit.xml") == {}
    assert asked(server, "id") == {"tls", "timeout"}


def test_the_gate_stops_with_a_summary_when_a_worker_needs_an_approval(server, tmp_path, programs):
    work, temporary = make_sample("ci_gate", tmp_path) / "work", tmp_path / "temp"
    escalate = run("touch built", sandbox_permissions="require_escalated", justification="To build the image.")
    server.script = lambda request: escalate if request.row["id"] == "root" else gatekeeper(request)
    assert "touch built" in run_workflow(work, temporary, 3)
    assert failures(temporary / "gate/junit.xml")["root"] == "approval_required"
    assert git("status", "--porcelain", cwd=work) == ""


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not on PATH")
def test_the_workflow_passes_actionlint():
    done = subprocess.run(["actionlint", WORKFLOW], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def test_the_three_headline_commands_work_from_a_shell(server, tmp_path, programs):
    work, server.script = make_sample("pr_audit", tmp_path) / "work", auditor
    with open(work / "prs.csv", newline="") as file:
        prs = [row | {"number": int(row["number"])} for row in csv.DictReader(file)]
    write(programs / "gh", f"#!/bin/sh\necho {shlex.quote(json.dumps(prs))}\n").chmod(0o755)
    for expected in (set(RISKS), set()):
        shell(AUDIT, work / "shop")
        assert asked(server, "number") == expected
        assert column(work / "shop/audit.csv", "result.risk") == RISKS
        assert "SQL injection" in (work / "shop/audit.html").read_text()

    project, server.script = make_sample("translate_comments", tmp_path) / "work/project", translator
    before = contents(project / "src")
    shell(TRANSLATE, project)
    assert contents(project / "src") == before | {"shipping.py": translated("src/shipping.py", before["shipping.py"])}

    work, server.script = make_sample("ci_gate", tmp_path) / "work", gatekeeper
    shell(GATE, work, 1)
    assert failures(work / "junit.xml") == {"tls": "fail_if"}
