import io
import subprocess
import sys
import tracemalloc

import pytest

from batch.core.errors import Refused
from batch.table.read import open_table

CLEAN = "id,name,note\n007,José Müller,café crème\n2,Zoë,1.10\n"
TABLE = [["id", "name", "note"], ["007", "José Müller", "café crème"], ["2", "Zoë", "1.10"]]


def load(path, **options):
    with open_table(path, **options) as table:
        return [table.columns, *table.rows], table.notes


@pytest.fixture
def read(tmp_path):
    def read(content, name="in.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load(path, **options)

    return read


@pytest.mark.parametrize(
    ("content", "notes"),
    [
        (CLEAN, []),
        (CLEAN.rstrip(), []),
        (CLEAN.encode("utf-8-sig"), []),
        (CLEAN.encode("utf-16"), ["encoding utf-16"]),
        (CLEAN.encode("utf-16-le"), ["encoding utf-16-le"]),
        (CLEAN.replace(",", ";"), ["separator ';'"]),
        (CLEAN.replace(",", "\t"), ["separator tab"]),
        (CLEAN.replace(",", "|"), ["separator '|'"]),
        ("sep=;\r\n" + CLEAN.replace(",", ";"), ["separator ';'"]),
        (CLEAN.replace("\n", "\r\n"), []),
        (CLEAN.replace("\n", "\r"), []),
        (CLEAN.replace("\n", "\r\r\n"), []),
        ("\n" + CLEAN.replace("\n", "\n\n,,\n  \n"), []),
        (CLEAN.replace("note\n", "note\n\n"), []),
        (CLEAN.replace("\n", ",\n"), []),
        (CLEAN.replace("\n", ",\n", 1), []),
        (CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1), []),
        ("," + CLEAN.replace("\n", "\n,"), []),
        (CLEAN.replace("id,name,note", " id , name,note\xa0"), []),
        (CLEAN.replace(",", ", "), ["skipped the spaces that follow separators"]),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_rows_and_names_what_differs(read, content, notes):
    assert read(content) == (TABLE, notes)


@pytest.mark.parametrize(
    ("encoding", "text"),
    [("cp1252", "“Crème brûlée” à 5 €"), ("gb18030", "把注释翻译成英文"), ("cp1251", "Привет мир")],
)
def test_a_legacy_encoding_is_read_and_named_as_a_guess(read, encoding, text):
    assert read(f"id,note\n1,{text}\n".encode(encoding)) == (
        [["id", "note"], ["1", text]],
        [f"encoding {encoding} (a guess: if letters look wrong, pass --encoding)"],
    )


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize(
    "title", ["Report\n", "Report~~\n", "Report~~\n~~\n", "~Report~\n", "Report, Q1\n\n", "Report\nBy:~Ann\n\n"]
)
def test_a_title_is_skipped_and_named(read, title, separator):
    rows, notes = read(title.replace("~", separator) + CLEAN.replace(",", separator))
    assert rows == TABLE
    assert "skipped the title 'Report" in notes[-1]


@pytest.mark.parametrize(
    ("content", "skip", "expected"),
    [
        ("Owners\npath,owner\na.py,ann\n", 1, [["path", "owner"], ["a.py", "ann"]]),
        ("Owners,\npath,owner\na.py,ann\n", 1, [["path", "owner"], ["a.py", "ann"]]),
        ("File owners\npath;owner\na.py;ann\n", 1, [["path", "owner"], ["a.py", "ann"]]),
        ("Yearly sales\nname;2024\nann;3\n", 1, [["name", "2024"], ["ann", "3"]]),
        ("Report, Q1\n\nid,name\n1,ann\n", 2, [["id", "name"], ["1", "ann"]]),
        ("Files to audit\n\npath\na.py\n", 2, [["path"], ["a.py"]]),
        ("# Exported today\n# By a script\npath\na.py\n", 2, [["path"], ["a.py"]]),
        ("Who,,Cost\nid,name,usd\n1,ann,3\n", 1, [["id", "name", "usd"], ["1", "ann", "3"]]),
    ],
)
def test_a_doubtful_title_is_refused_with_a_flag_that_works(read, content, skip, expected):
    with pytest.raises(Refused, match=f"--skip-rows {skip}"):
        read(content)
    assert read(content, skip_rows=skip)[0] == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\n3,4,5\n", "Line 3 has 3 cells, but the header on line 1 has 2. Put quotes"),
        ("a,b\nx,y,z\np,q\n", "Line 2 has 3 cells"),
        ("a,b\n1,2\nhello, world,\n", "Line 3 has 3 cells"),
        ('a,b\n"1\n1",2\n3\n', "Line 4 has 1 cell, .* Add the missing"),
        ("a\nfine\nhello, world\n", "Line 3 has 2 cells.*--delimiter tab"),
        ("a,b,\n1,2,3\n", "Line 2 has '3' in column 3"),
        ('a,b\n1,"open\n2,x\n', "Line 2 opens a quote"),
        ('a,b\n1,"open\n2,"x"\n', "Line 2 opens a quote"),
        ('a,b\n1,"so" true\n', "Line 2 has text after a closing quote"),
        ("a,b, a\n1,2,3\n", "line 1 has more than one column named 'a'"),
        ("a,b\n1,2\n\ufeffa,b\n3,4\n", "Line 3 repeats the header"),
        ("name;price, EUR\ntea;1,5\n", "could be the separator.*--delimiter"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(256)), "binary data"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "old .xls"),
    ],
)
def test_a_broken_table_is_refused_with_its_line(read, content, message):
    with pytest.raises(Refused, match=f"in.csv: .*{message}"):
        read(content)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('part,size\nx,5" pipe\n', [["part", "size"], ["x", '5" pipe']]),
        ("tags\nred;blue\ngreen;black\n", [["tags"], ["red;blue"], ["green;black"]]),
        ("shell command\ncd a; ls\ncd b; ls\n", [["shell command"], ["cd a; ls"], ["cd b; ls"]]),
        ("cmd\nls | wc\npwd\n", [["cmd"], ["ls | wc"], ["pwd"]]),
        ("id,tags\n1,a;b;c\n2,d;e;f\n", [["id", "tags"], ["1", "a;b;c"], ["2", "d;e;f"]]),
        ("name;price\ntea;1,5\n", [["name", "price"], ["tea", "1,5"]]),
        ('a,b\n"x\r\n\r\ny", NA \n', [["a", "b"], ["x\r\n\r\ny", " NA "]]),
        (",text\n0,x\n", [["column_1", "text"], ["0", "x"]]),
        ("a,A\n\x1b[31m\x07,+AGE-\n", [["a", "A"], ["\x1b[31m\x07", "+AGE-"]]),
        ("[id],x\n1,2\n", [["[id]", "x"], ["1", "2"]]),
        ("Full name\nAnn Lee\nCher\nBo Li\n", [["Full name"], ["Ann Lee"], ["Cher"], ["Bo Li"]]),
    ],
)
def test_cells_are_read_as_typed(read, content, expected):
    assert read(content)[0] == expected


def test_a_200_kb_cell_is_whole(read):
    assert read("a,b\n1," + "x" * 200_000)[0][1] == ["1", "x" * 200_000]


def test_a_file_name_is_not_a_pattern(read):
    read("a\nwrong\n", "d1.csv")
    assert read("a\nright\n", "d[1].csv")[0] == [["a"], ["right"]]


@pytest.mark.parametrize(
    ("encoding", "text"),
    [("utf-8", "café"), ("cp1252", "café crème"), ("utf-16-le", "café"), ("gbk", "把这个文件的注释翻译成英文")],
)
def test_text_that_is_ascii_until_its_end_is_decoded(read, encoding, text):
    content = "a,b\n" + "1,plain text\n" * 50_000 + f"2,{text}\n"
    assert read(content.encode(encoding))[0][-1] == ["2", text]


def test_a_late_byte_of_another_encoding_is_refused_with_its_line(read):
    with pytest.raises(Refused, match=r"Line 50002 is not valid utf-8.*--encoding"):
        read(("a,b\n" + "1,café\n" * 50_000).encode() + b"2,caf\xe9\n")


@pytest.mark.parametrize(("given", "separator"), [("\\t", "\t"), ("tab", "\t"), ("\t", "\t"), (":", ":")])
def test_a_given_delimiter_is_used(read, given, separator):
    assert read(f"a,b{separator}c\n1,2{separator}3\n", delimiter=given)[0] == [["a,b", "c"], ["1,2", "3"]]


@pytest.mark.parametrize(
    ("saved", "given"), [("koi8-r", "KOI8-R"), ("utf-8-sig", "utf8"), ("utf-16", f"utf-16-{sys.byteorder[0]}e")]
)
def test_a_given_encoding_is_used(read, saved, given):
    assert read("a,b\nя,2\n".encode(saved), encoding=given)[0] == [["a", "b"], ["я", "2"]]


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("encoding", "utf-9"),
        ("encoding", "base64"),
        ("encoding", "unicode_escape"),
        ("encoding", "utf-16"),
        ("encoding", "ascii"),
        ("delimiter", "::"),
        ("delimiter", '"'),
        ("skip_rows", -1),
    ],
)
def test_a_bad_option_is_refused_by_its_flag(read, option, value):
    with pytest.raises(Refused, match="--" + option.replace("_", "-")):
        read(CLEAN, **{option: value})


def test_a_missing_file_and_a_folder_are_refused_with_the_fix(tmp_path):
    (tmp_path / "rows.csv").touch()
    with pytest.raises(Refused, match=r"no such file.*Did you mean 'rows.csv'"):
        load(tmp_path / "row.csv")
    with pytest.raises(Refused, match=r"folder.*--glob"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("", []),
        ("\n \n", []),
        ("[]", []),
        ("[\n]\n", []),
        ("a,b\n", ["a", "b"]),
        ("a;b", ["a", "b"]),
        ("\ufeff", []),
    ],
)
def test_an_input_without_rows_is_a_table_without_rows(read, content, columns):
    assert read(content)[0] == [columns]


@pytest.mark.parametrize(
    "content",
    [
        "n,t\n1.10,é\n2,\n",
        '[{"n":1.10,"t":"é"},{"n":2,"t":null}]',
        '[{"n":1.10,"t":"\\u00e9"}]\n[{"n":2}]',
        '\ufeff{"n":1.10," t ":"é"}\r\n\r\n{"t":"","n":2}',
        '{\n  "n": 1.10,\n  "t": "é"\n}\n{\n  "n": 2\n}\n',
    ],
)
def test_the_format_of_stdin_is_told_by_its_content(monkeypatch, content):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content.encode())))
    assert load(None) == ([["n", "t"], ["1.10", "é"], ["2", ""]], [])


def test_json_values_keep_their_spelling(read):
    huge = "9" * 5000
    rows, _ = read(f'[{{"a": {{"x": [1.10, "é", null, true]}}, "b": 1E5}}, {{"b": {huge}, "c": "\\ud83d"}}]', "in.json")
    assert rows == [["a", "b", "c"], ['{"x":[1.10,"é",null,true]}', "1E5", ""], ["", huge, "\\ud83d"]]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("in.jsonl", '{"a":1}\n{"a":\n', "Line 2 is not valid JSON"),
        ("in.json", '[\n{"a":1},\n{"a"', "Line 3 is not valid JSON"),
        ("in.jsonl", '{"a":1}\n7\n', "Line 2 is not a JSON object"),
        ("in.json", '[{"a":1},"x"]', "Item 2 .* is not a JSON object"),
        ("in.jsonl", '{"a":1,"a":2}', "key 'a' twice"),
        ("in.jsonl", '{"a":1,"a ":2}', "more than one column named 'a'"),
        ("in.json", '{"items":[{"a":1}]}', "one JSON object.*jq"),
    ],
)
def test_json_that_is_no_table_is_refused_with_its_line(read, name, content, message):
    with pytest.raises(Refused, match=message):
        read(content, name)


@pytest.mark.parametrize("template", ["a\n%s\n", '{"a":"%s"}'])
def test_a_cell_may_hold_16_mb_and_no_more(read, template):
    assert len(read(template % ("x" * 2**24))[0][1][0]) == 2**24
    with pytest.raises(Refused, match="16 MB"):
        read(template % ("x" * (2**24 + 1)))


@pytest.mark.parametrize(("around", "each"), [("%s", "c%d"), ("{%s}", '"c%d":1')])
def test_a_table_may_have_10_000_columns_and_no_more(read, around, each):
    names = [each % at for at in range(10_001)]
    assert len(read(around % ",".join(names[1:]))[0][0]) == 10_000
    with pytest.raises(Refused, match="limit of 10,000 columns"):
        read(around % ",".join(names))


@pytest.mark.parametrize("depth", [101, 100_000])
def test_a_value_may_nest_100_deep_and_no_more(read, depth):
    assert read('{"a":' + "[" * 100 + "]" * 100 + "}")[0][1] == ["[" * 100 + "]" * 100]
    with pytest.raises(Refused, match="nesting limit of 100"):
        read('{"a":' + "[" * depth + "]" * depth + "}")


@pytest.mark.parametrize(("header", "row"), [("a,b\n", "1,%s\n"), ("", '{"a":"%s"}\n')])
def test_memory_does_not_follow_the_number_of_rows(tmp_path, header, row):
    path = tmp_path / "in"
    path.write_bytes((header + row % ("café crème " * 100) * 10_000).encode("cp1252"))
    with open_table(path) as table:
        tracemalloc.start()
        count = sum(1 for _ in table.rows)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert count == 10_000
    assert peak < 1_000_000


def test_a_pipe_given_as_a_path_is_read_without_polars():
    script = """
import pathlib, sys
from batch.table.read import open_table
with open_table(pathlib.Path("/dev/stdin")) as table:
    print(list(table.rows), "polars" in sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", script], input="a,b\n1,2\n", text=True)
    assert output == "[['1', '2']] False\n"
