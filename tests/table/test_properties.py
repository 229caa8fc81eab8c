import csv
import io
import json

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batch.core.errors import Refused
from batch.table.write import FORMATS, Column, write_table
from tests.table.test_read import load
from tests.table.test_write import kind_of

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)

texts = st.text(st.sampled_from("ab1 ,;|\t\"'\r\n=\\é中😀"), max_size=8)
numbers = st.integers() | st.floats(allow_nan=False, allow_infinity=False)
values = st.recursive(
    st.none() | st.booleans() | numbers | texts,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2),
    max_leaves=3,
)


@st.composite
def tables(draw):
    names = ["key", *draw(st.lists(st.sampled_from(["name", "Note", "full text", "größe"]), min_size=1, unique=True))]
    keys = st.sampled_from(["007", "2", "ann", "src/a.py"])
    return [names, *draw(st.lists(st.tuples(keys, *[texts] * (len(names) - 1)).map(list), min_size=1, max_size=5))]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("tables") / "table"


@pytest.mark.parametrize("format", FORMATS)
@seeded
@given(table=tables())
def test_text_survives_writing_and_reading(path, format, table):
    columns = [Column(name, "text") for name in table[0]]
    write_table(path, format, columns, [list(zip(*table[1:], strict=True))], escape_formulas=False)
    assert load(path)[0] == table


@pytest.mark.parametrize("format", [".jsonl", ".parquet"])
@seeded
@given(column=st.lists(numbers, min_size=1, max_size=4) | st.lists(values, min_size=1, max_size=4))
def test_typed_values_survive_writing(path, format, column):
    kind = kind_of(column) or "text"
    write_table(path, format, [Column("v", kind)], [[column]], escape_formulas=True)
    if format == ".jsonl":
        assert [json.loads(line)["v"] for line in path.read_bytes().splitlines()] == column
    else:
        cells = pl.read_parquet(path)["v"]
        assert [json.loads(cell) if cell and kind == "json" else cell for cell in cells] == column


@settings(seeded, max_examples=300)
@given(
    table=tables(),
    separator=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    title=st.sampled_from(["", "Open items for March"]),
    padded=st.booleans(),
    blank_at=st.none() | st.integers(0, 6),
    trailing=st.booleans(),
)
def test_a_variant_gives_the_clean_rows_or_asks_for_a_flag(
    path, table, separator, encoding, line_end, quoting, title, padded, blank_at, trailing
):
    padding = [""] * (len(table[0]) - 1 if padded else 0)
    lines = [[title, *padding]] * bool(title) + [row + [""] * trailing for row in table]
    if blank_at is not None:
        lines.insert(blank_at, padding)
    text = ""
    for cells in lines:
        csv.writer(line := io.StringIO(), delimiter=separator, quoting=quoting).writerow(cells)
        text += line.getvalue().removesuffix("\r\n") + line_end
    path.write_bytes(text.encode(encoding))
    try:
        assert load(path)[0] == table
    except Refused as refusal:
        assert "could be the header" in str(refusal)
        skip = next(at for at, cells in enumerate(lines) if cells[:1] == ["key"])
        assert load(path, skip_rows=skip)[0] == table
