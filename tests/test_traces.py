"""Which edits of one file are still in it."""

from itertools import pairwise

import pytest

from batch.sandbox.changes import File
from batch.sandbox.lines import Overlap, taken_back
from batch.sandbox.traces import Edit, Version, standing

BASE = "import os\n\ndef f(x):\n    return x + 1\n"
PULL = "VERSION = 2\n"
NOTES = [f"# this file was reviewed and found fine by row {n}\n" for n in (1, 2, 3)]


def file(text):
    return None if text is None else File.of(text.encode())


def left(history, now):
    """Each step from one text of the history to the next is an edit. Gives the numbers of those that stand."""
    files = list(map(file, history))
    edits = [Edit(n, n, ".", Version.of(old), Version.of(new)) for n, (old, new) in enumerate(pairwise(files), 1)]
    return sorted(standing(edits, ".", file(now), {each.digest: each for each in files if each}.get))


@pytest.mark.parametrize(
    "after",
    [
        BASE + "# done\n",
        BASE.replace("x + 1", "x - 1"),
        BASE.replace("x + 1", "x + 1  # checked"),
        BASE.replace("import os\n", ""),
        BASE.replace("import os", "import os, sys"),
        BASE.replace("    ", "\t"),
        BASE + "# 已检查\n",
    ],
)
def test_an_edit_stands_through_a_pull_and_goes_with_a_reset(after):
    assert left([BASE, after], PULL + after) == [1]
    assert left([BASE, after], PULL + BASE) == []


def test_a_translation_stands_when_the_user_improves_it():
    history = ["# Summe der Werte\nx = 1\n", "# Sum of the values\nx = 1\n"]
    assert left(history, "# The total\nx = 1\n") == [1]


def test_only_the_row_whose_line_was_removed_is_gone():
    history = [BASE + "".join(NOTES[:n]) for n in range(4)]
    assert left(history, BASE + NOTES[0] + NOTES[2]) == [1, 3]
    assert left(history, PULL + BASE) == []


def test_removing_a_line_of_the_users_that_resembles_an_edit_changes_nothing():
    mine = NOTES[0].replace("1", "me")
    assert left([mine, mine + NOTES[0]], NOTES[0]) == [1]


def test_a_short_remark_is_gone_when_another_like_it_takes_its_place_and_a_long_one_was_only_corrected():
    assert left([BASE, BASE + "# checked by job one\n"], BASE + "# checked by job two\n") == []
    assert left([BASE, BASE + "# checked by job one\n"], BASE + "# Checked with care by job one.\n") == [1]
    assert left([BASE, BASE + NOTES[0]], BASE + NOTES[0].replace("fine", "sound")) == [1]


def test_identical_edits_go_one_for_each_line_that_is_removed():
    assert len(left([BASE + "done\n" * n for n in range(4)], PULL + BASE + "done\n")) == 1


def test_edits_that_rewrote_one_line_go_together():
    history = [f"NAMES = [{', '.join('abc'[:n])}]\n" for n in range(4)]
    assert left(history, PULL + history[0]) == []
    assert left(history, PULL + history[3]) == [1, 2, 3]
    assert left(["0\n", "1\n", "2\n"], "7\n") == [1, 2]


def test_files_that_are_made_or_deleted_are_judged_by_being_there():
    assert (left([None, "new\n"], "rewritten whole\n"), left([None, "new\n"], None)) == ([1], [])
    assert (left([BASE, None], None), left([BASE, None], PULL + BASE)) == ([1], [])
    assert left([BASE, BASE + "# done\n"], None) == [1]  # It may have been moved.


@pytest.mark.parametrize(
    ("before", "after", "now", "back"),
    [
        ("a\n", "a\nb\n", "a\nb\nc\n", "a\nc\n"),
        ("a\nb\nc\n", "a\nB\nc\n", "A\nB\nC\n", "A\nb\nC\n"),
        ("a\nb\nc\n", "a\nc\n", "x\na\nc\n", "x\na\nb\nc\n"),
        ("a\nb\nc\n", "a\nb\nc\nnew\n", "new\na\nb\nc\n", "a\nb\nc\n"),
        (None, "a\n", "a\nb\n", "b\n"),
        ("a", "a\nb\n", "a\nb\nc\n", "a\nc\n"),
    ],
)
def test_a_change_is_taken_out_from_among_later_ones(before, after, now, back):
    assert taken_back(file(before), file(after), file(now)).data.decode() == back


@pytest.mark.parametrize(
    ("after", "now"), [("a\nb\n", "a\nB\n"), ("a\nb\n", None), ("a\nb\n", " b\na\n"), ("a\nb\0\n", "a\nb\0\nc\n")]
)
def test_a_change_whose_lines_have_changed_is_not(after, now):
    with pytest.raises(Overlap):
        taken_back(file("a\n"), file(after), file(now))


def test_an_edit_comes_back_reformatted_in_the_place_of_a_line_much_like_it():
    start, edited = file(BASE + NOTES[0]), file(BASE + NOTES[0] + NOTES[1])
    versions = Version.of(start), Version.of(edited)
    edits = [Edit(1, 1, ".", *versions), Edit(2, 1, ".", *reversed(versions), undoes=[1])]
    stored = {each.digest: each for each in (start, edited)}.get
    assert standing(edits, ".", file(BASE + "  " + NOTES[1]), stored) == {1}
    assert standing(edits, ".", file(BASE + "  " + NOTES[2]), stored) == set()
