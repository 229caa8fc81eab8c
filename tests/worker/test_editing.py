"""Edits leave every byte that they do not touch."""

import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from batch.core.errors import ToolError
from batch.workspace.edits.document import Document
from tests.conftest import KEY, write
from tests.support.scripted import call, edit, report_output, steps

CHINESE = "# 计算所有订单的总金额\nx = 1\n# 然后返回计算出来的结果\n"


def outcome(job, server, *turns):
    server.script = steps(*turns, report_output)
    job.run(agent="worker")
    return job.results()[0]["output"]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("mark", "encoding"), [(b"", "utf-8"), (b"\xef\xbb\xbf", "utf-8"), (b"", "gbk"), (b"\xfe\xff", "utf-16-be")]
)
def test_an_edit_keeps_the_encoding_line_ends_and_mode(job, server, mark, encoding, line_end):
    path = write("a.py", mark + CHINESE.replace("\n", line_end).encode(encoding))
    path.chmod(0o751)
    outcome(job, server, edit("a.py", "计算所有订单的总金额\nx", "Total\n# 金额\nx"))
    wanted = "# Total\n# 金额\nx = 1\n# 然后返回计算出来的结果\n".replace("\n", line_end)
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (mark + wanted.encode(encoding), 0o751)


@given(st.lists(st.tuples(st.text("aé中 ", max_size=3), st.sampled_from(["\n", "\r\n"])), min_size=1), st.data())
def test_only_the_edited_bytes_change_whatever_the_line_ends(lines, data):
    parts = [f"<{at}>{text}{end}".encode() for at, (text, end) in enumerate(lines)]
    at = data.draw(st.integers(0, len(parts) - 1))
    edited, _ = Document.of(b"\xff" + b"".join(parts), "utf-8").replace(f"<{at}>", "one\ntwo")
    parts[at] = parts[at].replace(b"<%d>" % at, f"one{lines[at][1]}two".encode())
    assert edited.data == b"\xff" + b"".join(parts)


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("aa", "b", "more than once"),
        ("z", "b", "not in"),
        ("", "b", "not in"),
        ("é", "→", "has no"),
        ("é", "\ufffd", "FFFD"),
    ],
)
def test_an_edit_that_could_do_harm_is_refused(old, new, problem):
    with pytest.raises(ToolError, match=problem):
        Document.of("aaa é".encode("cp1252"), "cp1252").replace(old, new)


def test_edits_in_one_call_all_happen_or_none_does(job, server):
    write("a.txt", "one two")
    edits = [{"old": "one", "new": "1"}, {"old": "three", "new": "3"}]
    assert "Edit 2" in outcome(job, server, call("edit_file", path="a.txt", edits=edits))
    assert Path("a.txt").read_text() == "one two"


def test_a_long_file_is_edited_in_many_places_in_one_turn(job, server):
    lines = [f"line {n};\n" for n in range(8000)]
    write("a.txt", "".join(lines))
    edits = [{"old": f"line {n};", "new": f"row {n};"} for n in range(0, 8000, 40)]
    outcome(job, server, call("edit_file", path="a.txt", edits=edits))
    assert Path("a.txt").read_text().splitlines(True) == [
        line if n % 40 else line.replace("line", "row") for n, line in enumerate(lines)
    ]


@pytest.mark.parametrize(("offsets", "written"), [([], False), ([1], False), ([2001], False), ([2001, 1], True)])
def test_only_a_file_that_was_read_whole_can_be_replaced(job, server, offsets, written):
    write("a.txt", "x\r\n" * 3000)
    reads = [call("read_file", path="a.txt", offset=offset) for offset in offsets]
    outcome(job, server, *reads, call("write_file", path="a.txt", content="new\n"))
    assert Path("a.txt").read_bytes() == (b"new\r\n" if written else b"x\r\n" * 3000)


def test_a_masked_key_is_never_written_back(job, server):
    write("a.txt", f"key = {KEY}")
    rewrite = lambda request: call("write_file", path="a.txt", content=request.outputs[0] + "\n")  # noqa: E731
    assert "would destroy" in outcome(job, server, call("read_file", path="a.txt"), rewrite)
    assert Path("a.txt").read_text() == f"key = {KEY}"


@pytest.mark.parametrize(
    "path", ["../new", "up/new", ".git/hooks/pre-commit", ".codex/config.toml", "out.csv", "in.csv/x"]
)
def test_file_tools_write_nowhere_but_the_workspace(job, server, path):
    os.symlink("..", "up")
    assert outcome(job, server, call("write_file", path=path, content="x")).startswith("Error")
    assert job.column("changed_files") == [""] and not Path("../new").exists()


def test_a_read_only_worker_has_no_tool_that_writes(job, server):
    server.script = steps(call("write_file", path="new", content="x"), report_output)
    job.run(agent="reviewer")
    assert "There is no tool" in job.results()[0]["output"] and not Path("new").exists()
