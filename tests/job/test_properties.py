"""Seeded properties of the template, ids and resume."""

import itertools
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batch import Refused
from batch.config.options import Options
from batch.job.template import Template
from batch.journal.journal import scratch_journal
from batch.run.load import load
from batch.table.read import Table
from tests.support.scripted import report

COLUMNS = ["title", "Due Date"]
CELLS = st.lists(st.text(st.sampled_from("a{}$") | st.characters()) | st.just("{title}"), min_size=2, max_size=2)
# Each piece with what it becomes; an int stands for that cell.
PIECES = [
    *[("{title}", 0), ("{ TITLE }", 0), ("{due date}", 1), ("{{title}}", "{title}"), ("{{other}}", "{other}")],
    *[(text, text) for text in ('{"a": {"b": 1}}', '{{"a": 1}}', "${HOME}", "${{ github.sha }}", "{}", "x{2,3}", "\n")],
]


@given(st.lists(st.sampled_from(PIECES)), CELLS)
def test_a_template_is_filled_once_and_keeps_everything_else(pieces, cells):
    filled = Template(" ".join(text for text, _ in pieces), COLUMNS).fill(cells)
    assert filled == " ".join(cells[meaning] if isinstance(meaning, int) else meaning for _, meaning in pieces)


def test_a_placeholder_inside_a_json_example_is_filled():
    assert Template('{"a": {"b": {title}}} costs ${title}', COLUMNS).fill(["1", ""]) == '{"a": {"b": 1}} costs $1'


def test_a_name_that_fits_two_columns_is_refused():
    with pytest.raises(Refused, match="'name' or 'Name'"):
        Template("{NAME}", ["name", "Name"])


@given(st.lists(st.sampled_from(["a", "a-2", "a-2-2", " a ", "", " ", "row-1", "row-3", "../x"]), max_size=12))
def test_ids_are_unique_and_the_first_of_each_keeps_its_name(tmp_path, cells):
    with scratch_journal(tmp_path / "out.csv") as journal:
        load(journal, Options(id_column="id"), Table(["id"], ([cell] for cell in cells), []), lambda cells: 1)
        ids = [row.item_id for row in journal.rows.ready()]
    plain = [cell.strip() or f"row-{at + 1}" for at, cell in enumerate(cells)]
    assert len(set(ids)) == len(cells)
    for at, (item_id, name) in enumerate(zip(ids, plain, strict=True)):
        assert item_id == name if plain.index(name) == at else item_id.rpartition("-")[0] == name


RUN = st.tuples(st.lists(st.sampled_from("abcd"), min_size=1, max_size=6), st.sampled_from("XY"), st.integers(1, 6))


@settings(max_examples=15)
@given(st.lists(RUN, min_size=2, max_size=5))
def test_over_any_runs_each_row_is_paid_for_once_and_has_its_own_result(job, server, runs):
    for path in job.folder.glob("out.*"):
        path.unlink()
    serial = itertools.count()
    server.script = lambda request: report(asked=request.task[0] + request.row["n"], serial=next(serial))
    paid = Counter()
    for cells, instruction, limit in runs:
        job.input([{"n": cell} for cell in cells])
        server.requests.clear()
        job.run(instruction=instruction, limit=limit)
        wanted = Counter(instruction + cell for cell in cells[:limit])
        assert Counter(request.task[0] + request.row["n"] for request in server.requests) == wanted - paid
        paid |= wanted
        shown = zip(cells, job.results(), job.column("status"), strict=True)
        done = [(cell, result) for cell, result, status in shown if status == "completed"]
        assert all(result["asked"] == instruction + cell for cell, result in done)
        assert len({result["serial"] for _, result in done}) == len(done) >= len(cells[:limit])
