import json
import subprocess
import sys
import threading
from functools import reduce
from itertools import permutations

import openpyxl
import polars as pl
import pytest

from batch.core.errors import Refused
from batch.table.write import FORMATS, Column, check_format, frame, merge, value_kind, write_table
from tests.table.test_read import load


def kind_of(values):
    return reduce(merge, map(value_kind, values), None)


@pytest.fixture
def write(tmp_path):
    def write(format, table, escape_formulas=True):
        columns = [Column(name, kind_of(values) or "text") for name, values in table.items()]
        write_table(tmp_path / "out.tmp", format, columns, [list(table.values())], escape_formulas=escape_formulas)
        return (tmp_path / "out.tmp").rename(tmp_path / f"out{format}")

    return write


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([None], None),
        (["a", None], "text"),
        ([True, False], "bool"),
        ([1, 2**53], "int"),
        ([1, 1.5, None], "float"),
        ([1, 2**53 + 1, -(2**63)], "bigint"),
        ([1, 2**53 + 1, 1.5], "json"),
        ([2**63], "json"),
        ([1, True], "json"),
        ([1, "1"], "json"),
        ([[1]], "json"),
        ([1.5, float("nan")], "json"),
    ],
)
def test_a_kind_holds_all_its_values_in_any_order(values, kind):
    assert {kind_of(order) for order in permutations(values)} == {kind}


def test_csv_is_plain_utf8(write):
    table = {"t": ["", None, 'é,"'], "f": [0.000012, 1, None], "b": [True, False, None], "j": [{"é": [1]}, "s", 10**30]}
    assert write(".csv", table).read_bytes().decode() == (
        f't,f,b,j\n,0.000012,true,"{{""é"":[1]}}"\n,1,false,s\n"é,""",,,{10**30}\n'
    )


@pytest.mark.parametrize("format", [".csv", ".tsv"])
def test_formulas_are_escaped_and_plain_numbers_are_not(write, format):
    formulas = ["=1+1", "+a", "-1+2", "@SUM(A1)", "\tx", "\rx", "-", "-1\n", "-inf"]
    plain = ["-1", "+1.5", "-1e-5", "-.5", "a=b"]
    table = {"=name": formulas + plain, "mixed": ["=x"] + [-1] * 13}
    rows, _ = load(write(format, table))
    assert [row[0] for row in rows] == ["'" + text for text in ["=name", *formulas]] + plain
    assert [row[1] for row in rows[1:3]] == ["'=x", "-1"]
    assert [row[0] for row in load(write(format, table, escape_formulas=False))[0]] == ["=name", *formulas, *plain]


def test_json_lines_holds_exact_nested_values(write):
    values = [{"a": [1, None]}, "=s", 10**30, 1.5, None, "\ud83d"]
    lines = write(".jsonl", {"j": values}).read_bytes().decode().splitlines()
    assert [json.loads(line)["j"] for line in lines] == values


@pytest.mark.parametrize("format", FORMATS)
def test_odd_values_are_spelled_out_and_never_lost(write, format):
    rows, _ = load(write(format, {"k\ud83d": ["a\ud83d"], "huge": [10**30], "nan": [[float("nan")]]}))
    assert rows == [["k\\ud83d", "huge", "nan"], ["a\\ud83d", str(10**30), '["NaN"]']]


def test_parquet_is_typed(write):
    table = {"t": ["007", ""], "i": [2**62, None], "f": [1, 0.5], "b": [True, None], "j": ["1", 1]}
    written = pl.read_parquet(write(".parquet", table))
    assert written.dtypes == [pl.String, pl.Int64, pl.Float64, pl.Boolean, pl.String]
    assert written.to_dict(as_series=False) == table | {"j": ['"1"', "1"]}


def test_xlsx_is_typed_and_text_stays_text(write):
    texts = ["=1+1", "{=1+1}", "https://example.com", "007", "<r>&</r>", "#N/A"]
    values = [*texts, 12, 0.5, True, 10**15 + 1, 0.1 + 0.2]
    cells = [row[0] for row in openpyxl.load_workbook(write(".xlsx", {"v": values})).active][1:]
    assert [cell.value for cell in cells] == [*texts, 12, 0.5, True, "1000000000000001", "0.30000000000000004"]
    assert "".join(cell.data_type for cell in cells) == "ssssssnnbss"
    assert not any(cell.hyperlink for cell in cells)


@pytest.mark.parametrize("text", ["x" * 32_768, "😀" * 16_384], ids=["letters", "emoji"])
def test_xlsx_refuses_a_cell_that_excel_would_cut(write, text):
    assert load(write(".xlsx", {"a": [text[1:]]}))[0][1] == [text[1:]]
    with pytest.raises(Refused, match=r"Cell B2 \(column 'b'\) has 32,768 characters.*\.csv"):
        write(".xlsx", {"a": [1], "b": [text]})


def test_xlsx_refuses_more_rows_or_columns_than_excel_holds(write):
    with pytest.raises(Refused, match=r"16,385 columns.*\.csv"):
        write(".xlsx", {str(at): [] for at in range(16_385)})
    with pytest.raises(Refused, match=r"1,048,575 rows.*\.csv"):
        write(".xlsx", {"a": [None] * 1_048_576})


@pytest.mark.parametrize("format", FORMATS)
def test_column_names_are_literal(write, format):
    names = ["*", "^a.*$", "a", "A", 'say "hi", twice']
    assert load(write(format, {name: [at] for at, name in enumerate(names)}))[0] == [names, list("01234")]


@pytest.mark.parametrize("format", [".csv", ".tsv", ".parquet", ".xlsx"])
def test_a_table_without_rows_has_its_header(tmp_path, format):
    write_table(tmp_path / "out", format, [Column("a", "int"), Column("b", "json")], [], escape_formulas=True)
    assert load(tmp_path / "out")[0] == [["a", "b"]]


@pytest.mark.parametrize("format", FORMATS)
def test_batches_are_pulled_on_the_calling_thread_and_stay_in_order(tmp_path, format):
    threads = set()

    def batches():
        for at in range(30):
            threads.add(threading.current_thread())
            yield [(at,)]

    write_table(tmp_path / "out", format, [Column("n", "int")], batches(), escape_formulas=True)
    assert load(tmp_path / "out")[0][1:] == [[str(at)] for at in range(30)]
    assert threads == {threading.current_thread()}


def test_a_write_that_the_system_refuses_is_an_os_error(tmp_path):
    script = """
import os, pathlib, resource, sys
from batch.table.write import FORMATS, Column, write_table
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
for format in FORMATS:
    for size, count in (5000, 1), (100, 50):
        batches = [[[os.urandom(16).hex() for _ in range(size)]] for _ in range(count)]
        try:
            write_table(pathlib.Path(sys.argv[1]), format, [Column("a", "text")], batches, escape_formulas=True)
        except OSError:
            print(format)
"""
    output = subprocess.check_output([sys.executable, "-B", "-c", script, tmp_path / "out"], text=True)
    assert output.split() == [format for format in FORMATS for _ in range(2)]


def test_an_unknown_format_or_a_missing_extra_is_refused(monkeypatch):
    with pytest.raises(Refused, match=r"Did you mean '\.jsonl'"):
        check_format(".json")
    monkeypatch.setitem(sys.modules, "xlsxwriter", None)
    with pytest.raises(Refused, match=r"pip install '\.\[xlsx\]'"):
        check_format(".xlsx")


def test_a_frame_is_typed_with_or_without_rows():
    columns = [Column("*", "float"), Column("j", "json"), Column("n", "int")]
    typed = frame(columns, [[1, 1.5], ["high", [1]], [None, None]])
    assert typed.rows() == [(1.0, "high", None), (1.5, "[1]", None)]
    assert typed.schema == frame(columns, []).schema == {"*": pl.Float64, "j": pl.String, "n": pl.Int64}
