import datetime as dt
import sys
from decimal import Decimal

import openpyxl
import polars as pl
import pytest
import xlsxwriter

from batch.core.errors import Refused
from tests.table.test_read import load


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    del book["Sheet"]
    book.save(path)
    return path


def test_xlsx_cells_are_read_as_typed(tmp_path):
    cases = [
        ("007", "@", "007"),
        (7, "000", "007"),
        (21341234, "00000\\-0000", "02134-1234"),
        (12, "General", "12"),
        (1.1, "0.00", "1.10"),
        (-1234.567, "#,##0.00", "-1234.567"),
        (0.1234567890123, "General", "0.1234567890123"),
        (0.000012, "General", "0.000012"),
        (0.07, "0%", "7%"),
        (1, "0%", "100%"),
        (True, "General", "TRUE"),
        (dt.date(2024, 1, 2), "dd/mm/yyyy", "2024-01-02"),
        (dt.datetime(2024, 1, 2, 3, 4), "yyyy-mm-dd hh:mm", "2024-01-02 03:04:00"),
        (dt.timedelta(hours=30), "[h]:mm", "30:00:00"),
        ("a\r\nb", "General", "a\r\nb"),
    ]
    with xlsxwriter.Workbook(tmp_path / "in.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write(0, 0, "value")
        for at, (value, style, _) in enumerate(cases, 1):
            sheet.write(at, 0, value, book.add_format({"num_format": style}))
        sheet.write_formula(len(cases) + 1, 0, "=1+1", None, 2)
    assert load(tmp_path / "in.xlsx") == ([["value"], *([text] for *_, text in cases), ["2"]], [])


def test_a_table_is_found_behind_a_cover_sheet_a_title_and_a_margin(tmp_path):
    rows = [[None, "Report"], [], [None, "id", "name"], [None, 1, "ann"], [], [None, 2]]
    table, notes = load(workbook(tmp_path / "in.xlsx", About=[["Exported on Monday"]], Empty=[], Data=rows))
    assert table == [["id", "name"], ["1", "ann"], ["2", ""]]
    assert notes == ["sheet 'Data', of 3 in the workbook", "skipped the title 'Report': the header is line 3"]


def test_a_first_sheet_of_one_column_is_the_table(tmp_path):
    path = workbook(tmp_path / "in.xlsx", Tasks=[["task"], ["do it"]], Other=[["a", "b"], [1, 2]])
    assert load(path)[0] == [["task"], ["do it"]]


def test_a_formula_without_a_value_is_refused(tmp_path):
    with pytest.raises(Refused, match="Cell B2 holds a formula"):
        load(workbook(tmp_path / "in.xlsx", Data=[["a", "b"], [1, "=A2*2"]]))


def test_reading_xlsx_without_the_extra_names_it(tmp_path, monkeypatch):
    path = workbook(tmp_path / "in.xlsx", Data=[["a"]])
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(Refused, match=r"pip install '\.\[xlsx\]'"):
        load(path)


def test_a_flag_that_would_do_nothing_is_refused(tmp_path):
    with pytest.raises(Refused, match="--delimiter does not apply to xlsx"):
        load(workbook(tmp_path / "in.xlsx", Data=[["a"]]), delimiter=";")


def test_parquet_values_become_text(tmp_path):
    columns = {
        "*": ["007", None],
        " n ": pl.Series([0.1, None], dtype=pl.Float32),
        "price": [Decimal("1.10"), None],
        "day": [dt.date(2024, 1, 2), None],
        "nested": [{"x": [1, None], "y": "é"}, None],
    }
    with (tmp_path / "d[1].parquet").open("wb") as file:
        pl.DataFrame(columns).write_parquet(file)
    assert load(tmp_path / "d[1].parquet")[0] == [
        ["*", "n", "price", "day", "nested"],
        ["007", "0.1", "1.10", "2024-01-02", '{"x":[1,null],"y":"é"}'],
        [""] * 5,
    ]


def test_a_binary_parquet_column_is_refused_by_name(tmp_path):
    pl.DataFrame({"image": [b"\xff\xd8"]}).write_parquet(tmp_path / "in.parquet")
    with pytest.raises(Refused, match="'image' holds binary data"):
        load(tmp_path / "in.parquet")


@pytest.mark.parametrize(("name", "content"), [("in.xlsx", b"PK\x03\x04cut"), ("in.parquet", b"PAR1\x15cut short")])
def test_a_damaged_file_is_refused(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(Refused, match="not a readable"):
        load(tmp_path / name)
