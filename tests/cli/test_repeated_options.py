"""How an option that is given twice combines, by every way in."""

import json

import jsonschema_rs
import pytest

from batch import Refused
from batch.config.options import Options
from batch.job.delegated import arguments_schema
from tests.conftest import cli, read_csv, write
from tests.mcp.test_service import connected, spawn


@pytest.fixture(params=["flags", "job file", "Python", "MCP"])
def run_with(request, job):
    """Runs a job with lists as options, and gives its exit code."""

    def run(**lists):
        table = None if "glob" in lists else "in.csv"
        options = {"csv_path": table, "instruction": "Do it.", "output_csv_path": "out.csv", **lists}
        if request.param == "flags":
            flags = [word for key, values in lists.items() for each in values for word in (as_flag(key), each)]
            return cli(
                "run", *filter(None, [table]), "-i", "Do it.", "-o", "out.csv", "--tools", tools(lists), *flags
            ).returncode
        if request.param == "job file":
            lines = [f"{key} = {json.dumps(value)}" for key, value in options.items() if value]
            return cli("run", write("job.toml", "\n".join(lines)), "--tools", tools(lists)).returncode
        if request.param == "Python":
            return job.run(**options, tools=tools(lists)).exit_code
        reply = connected(lambda client: spawn(client, **options), "--tools", tools(lists))
        return reply.structured_content["exit_code"]

    return run


def as_flag(key):
    return "--" + key.replace("_", "-")


def tools(lists):
    return "all" if "check" in lists else "files"


def test_filters_all_apply_and_any_condition_fails_the_gate(job, run_with):
    job.input(4)
    gates = ["n = '2' -- the worst", "n = '7'"]
    assert run_with(where=["n <> '1'", "n = '1' OR n <> '4'"], fail_if=gates) == 1
    assert job.column("status") == ["pending", "completed", "completed", "pending"]


def test_globs_add_up_and_a_file_is_one_row(job, run_with):
    for name in ("a.py", "b.md", "c.txt"):
        write(name, "")
    assert run_with(glob=["*.py", "*.md", "a.*"]) == 0
    assert job.column("path") == ["a.py", "b.md"]


def test_every_check_must_pass(job, run_with):
    job.input(3)
    assert run_with(check=["test {n} != 1", "test {n} != 3"]) == 1
    assert job.column("error_kind") == ["check_failed", "", "check_failed"]


@pytest.mark.parametrize("flag", ["-i", "--instruction-file", "--summarize", "--setup", "--prepare"])
def test_a_second_text_or_command_is_refused(job, server, flag):
    done = cli(*job.command(flag, "true", flag, "false"))
    assert done.returncode == 2 and "is given 2 times" in done.stderr and server.requests == []


@pytest.mark.parametrize("key", ["where", "fail_if", "check"])
def test_an_empty_value_among_several_is_refused(job, key):
    with pytest.raises(Refused, match="is empty"):
        job.run(**{key: ["n = '1'", ""]})


@pytest.mark.parametrize("key", ["glob", "where", "fail_if", "check"])
def test_a_job_file_may_give_one_value_and_a_model_is_offered_a_list(key):
    assert jsonschema_rs.is_valid(Options.model_json_schema(), {key: "one"})
    assert arguments_schema()["properties"][key]["type"] == "array"


def test_flags_replace_the_list_of_a_job_file(job):
    job.input(2)
    write("job.toml", 'csv_path = "in.csv"\ninstruction = "Do it."\ntools = "files"\nwhere = "n = \'1\'"')
    assert cli("run", "job.toml", "--where", "n = '2'").returncode == 0
    assert [row["status"] for row in read_csv("in.results.csv")] == ["pending", "completed"]
