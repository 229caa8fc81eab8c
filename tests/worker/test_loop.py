import os
import re

import pytest

from tests.conftest import KEY, write
from tests.support.scripted import call, report, report_output, say, steps


def output_of(job, server, turn):
    server.script = steps(turn, report_output)
    job.run(fresh=True)
    return job.results()[0]["output"]


def test_an_invalid_report_is_sent_back_for_repair(job, server, wire):
    server.script = steps(report(risk="huge"), report(risk="low"))
    job.run(fields=["risk:low|high"], wire_api=wire)
    assert "risk" in server.requests[1].outputs[0] and "huge" in server.requests[1].outputs[0]
    assert job.results() == [{"risk": "low"}]


def test_three_invalid_reports_fail_the_row(job, server):
    server.script = steps(*[report(size="big")] * 3)
    job.run(fields=["size:int"])
    assert (job.column("error_kind"), job.column("result.size")) == (["invalid_result"], [""])


def test_a_reminder_brings_a_report(job, server, wire):
    server.script = steps(say("It is 4."), say("As I said."), report(answer=4))
    job.run(wire_api=wire)
    assert job.results() == [{"answer": 4}]


def test_a_report_made_before_its_evidence_is_erased(job, server, wire):
    write("a.txt", "42")
    server.script = steps(call("read_file", path="a.txt") + report(output="invented"), report_output)
    job.run(wire_api=wire)
    assert job.results() == [{"output": "42"}]
    assert "invented" not in str(server.requests[1].body)


def test_turns_are_limited(job, server):
    server.script = lambda request: call("search_files")
    job.run(max_turns=4)
    assert (job.column("error_kind"), len(server.requests)) == (["max_turns"], 4)


def test_rows_share_a_prefix_and_nothing_else(job, server):
    job.input([{"word": "apple"}, {"word": "pear"}])
    job.run(max_concurrency=1)
    first, second = server.requests
    assert (first.system, first.specs) == (second.system, second.specs)
    assert "apple" not in str(second.body)


@pytest.mark.parametrize(
    "text", ["".join(f"line {n}\n" for n in range(8000)), "x" * 150_000], ids=["lines", "one line"]
)
def test_a_long_file_comes_whole_in_pages(job, server, text):
    write("long.txt", text)

    def script(request):
        more = re.search(r"offset=(\d+)\.\]$", request.outputs[-1]) if request.outputs else [0, 1]
        return call("read_file", path="long.txt", offset=int(more[1])) if more else report()

    server.script = script
    job.run()
    pages = server.requests[-1].outputs
    assert len(pages) > 1
    assert "".join(re.sub(r"\n\[Lines .*\]$", "", page) for page in pages) == text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gbk"])
def test_a_file_is_read_in_its_own_encoding(job, server, encoding):
    text = "# 这个函数计算所有订单的总金额，并且返回结果\n"
    write("a.py", text.replace("\n", "\r\n").encode(encoding))
    assert output_of(job, server, call("read_file", path="a.py")) == text


@pytest.mark.parametrize(
    "path", ["../secret", "link", "up/secret", "{outside}", "out.csv.journal", ".env", ".git/config"]
)
def test_reading_stays_inside_the_workspace_and_away_from_secrets(job, server, path):
    outside = write(job.folder.parent / "secret", "hunter2")
    os.symlink(outside, "link")
    os.symlink("..", "up")
    write(".gitignore", ".env\n")
    write(".env", "hunter2")
    write(".git/config", "hunter2")
    output = output_of(job, server, call("read_file", path=path.format(outside=outside)))
    assert re.match(r"Error: .* (outside the workspace|not open to workers)", output)
    assert output_of(job, server, call("search_files", pattern="hunter2|SQLite")) == "No matches."


def test_the_key_is_masked_in_tool_output(job, server):
    write("settings.py", f"KEY = '{KEY}'")
    assert output_of(job, server, call("read_file", path="settings.py")) == "KEY = '[key hidden]'"


def test_search_finds_lines_and_lists_files(job, server):
    write("src/a.py", "import os\n\ndef main(): main\n")
    write("src/b.txt", "def no\n")
    write("build/c.py", "def ignored(): pass\n")
    write(".gitignore", "build/\n")
    assert (
        output_of(job, server, call("search_files", pattern="^def|main", glob="*.py")) == "src/a.py:3:def main(): main"
    )
    assert output_of(job, server, call("search_files")) == ".gitignore\nsrc/a.py\nsrc/b.txt"
    assert "not a valid regular expression" in output_of(job, server, call("search_files", pattern="("))
