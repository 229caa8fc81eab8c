import pytest

from batch import Refused
from tests.conftest import cli, write

RUN = ["run", "in.csv", "-i", "Do it."]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "inn.csv", "-i", "x"], "Did you mean 'in.csv'?"),
        (["run", "in.csv", "-i", "Read {titel}"], "Did you mean 'title'?"),
        ([*RUN, "--max-concurency", "2"], "--max-concurrency"),
        ([*RUN, "-j", "0"], "--max-concurrency cannot be '0'"),
        ([*RUN, "-s", '{"type": "object", "properties": {"a": {"type": "text"}}}'], "properties/a/type"),
        (["run", "broken.toml"], "line 1"),
        (["run", "mistyped.toml"], "Did you mean 'instruction'?"),
        (["status", "nothing.csv"], "There is no job"),
    ],
)
def test_the_command_refuses_with_one_message_and_leaves_nothing(job, server, arguments, message):
    job.input([{"title": "a"}])
    write("broken.toml", "csv_path = in.csv\n")
    write("mistyped.toml", 'csv_path = "in.csv"\ninstructions = "x"\n')
    before = set(job.folder.iterdir())
    done = cli(*arguments)
    assert (done.returncode, done.stdout, server.requests) == (2, "", [])
    assert message in done.stderr and done.stderr.count("Error") == 1
    assert set(job.folder.iterdir()) == before


def test_a_missing_key_names_both_ways_out(job, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.delenv("OPENAI_BASE_URL")
    done = cli(*RUN)
    assert done.returncode == 2
    assert "OPENAI_API_KEY" in done.stderr and "--model local" in done.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"csv_path": None}, "There is no input"),
        ({"csv_path": "-", "output_csv_path": None}, "-o results.csv"),
        ({"csv_path": None, "glob": "*.rs"}, "No file .* matches"),
        ({"glob": "*"}, "Keep one"),
        ({"instruction": " "}, "no instruction"),
        ({"instruction": None, "instruction_file": "gone.md"}, "Cannot read the instruction file"),
        ({"id_column": "nn"}, "Did you mean 'n'"),
        ({"output_csv_path": "out.cvs"}, "Did you mean '.csv'"),
        ({"output_schema": "{"}, "not valid JSON"),
        ({"output_schema": "gone.json"}, "Cannot read the schema file"),
        ({"output_schema": {"type": "array"}}, "must describe an object"),
        ({"output_schema": {"risk": "low"}}, "looks like an example"),
        ({"output_schema": {"$ref": "other.json"}}, "not valid"),
        ({"fields": ["a:flaot"]}, "Did you mean 'float'"),
        ({"fields": ["a,b"]}, "one field each time"),
        ({"fields": ["a:list(b"]}, "brackets"),
        ({"max_runtime_seconds": 0}, "greater than 0"),
        ({"price": "cheap"}, "such as 2,10"),
        ({"effort": "low"}, "Did you mean 'model_reasoning_effort'"),
        ({"base_url": "localhost:8000"}, "not an HTTP address"),
        ({"workspace": "gone"}, "not a folder"),
        ({"only": "row-9"}, "no row has that id"),
        ({"where": "m = 1"}, "not a column"),
        ({"where": "'n' = '1'"}, "names no column"),
        ({"where": "n > 0"}, "TRY_CAST"),
        ({"where": "n ="}, "not a SQL condition"),
        ({"where": "n = '9'"}, "--allow-empty"),
    ],
)
def test_bad_options_are_refused_before_any_model_call(job, server, options, message):
    with pytest.raises(Refused, match=message):
        job.run(**options)
    assert server.requests == []
    assert [path.name for path in job.folder.iterdir()] == ["in.csv"]


@pytest.mark.parametrize("key", ["where", "fail_if", "check", "checkout"])
def test_an_empty_value_is_refused(job, key):
    with pytest.raises(Refused, match="is empty"):
        job.run(**{key: ""})


@pytest.mark.parametrize(
    ("column", "typed"), [("Price (USD)", "Price (US)"), ("2024 sales", "2024 sale"), ("Why?", "Wy?")]
)
def test_a_mistyped_placeholder_with_punctuation_is_refused(job, column, typed):
    job.input([{column: "3"}])
    with pytest.raises(Refused):
        job.run(instruction="Judge {" + typed + "}.")


def test_two_fields_in_one_flag_are_refused(job):
    with pytest.raises(Refused):
        job.run(fields=["risk:low|high,reason"], dry_run=True)


@pytest.mark.parametrize(
    "arguments", [("status", "."), ("status", ""), ("run", "in.csv", "-i", "x", "--limit", "9" * 20)]
)
def test_bad_arguments_get_no_traceback(job, arguments):
    assert cli(*arguments).returncode == 2
