"""What a model may ask for when it starts a job."""

import os

import pytest

from batch import Refused
from batch.config.options import Options
from batch.job.delegated import DELEGATED, arguments_schema, delegated_job
from tests.conftest import repository, write


@pytest.fixture
def work(tmp_path, monkeypatch):
    write(tmp_path / "outside.csv", "n\n1\n")
    write(tmp_path / "work/in.csv", "n\n1\n")
    monkeypatch.chdir(tmp_path)
    return tmp_path / "work"


def ask(started_with=None, **arguments):
    given = {"csv_path": "in.csv", "instruction": "Do it."} | arguments
    return delegated_job(given, {"workspace": "work", **(started_with or {})})


def test_the_schema_holds_the_arguments_of_codex_each_with_one_type():
    properties = arguments_schema()["properties"]
    codex = {"csv_path": "string", "instruction": "string", "id_column": "string", "output_csv_path": "string"}
    codex |= {"output_schema": "object", "max_concurrency": "integer", "max_workers": "integer"}
    assert {key: properties[key]["type"] for key in codex} == codex
    assert properties.keys() == {*DELEGATED, "max_workers"}
    assert all(isinstance(each["type"], str) and each["description"] for each in properties.values())


def test_paths_are_relative_to_the_workspace(work):
    write(work / "src/task.txt", "From a file.")
    job = ask(instruction=None, instruction_file="src/task.txt", export=["a/b.md"], workspace="src")
    assert (job.options.csv_path, job.instruction, job.workspace) == (work / "in.csv", "From a file.", work / "src")
    assert job.outputs == [work / "in.results.csv", work / "a/b.md"]


def test_flags_are_defaults_and_blank_arguments_are_ignored(work):
    flags = {"model": "small", "max_cost": "2", "allow": ["gh pr view"], "tools": None}
    options = ask(flags, max_workers=3, model="", output_csv_path="", export=[], setup=None).options
    assert (options.model, options.max_cost, options.allow, options.max_concurrency) == ("small", 2, ["gh pr view"], 3)


@pytest.mark.parametrize("key", sorted(Options.model_fields.keys() - set(DELEGATED)))
def test_an_option_that_is_not_listed_is_refused(work, key):
    with pytest.raises(Refused, match=f"A call cannot set {key}.* --"):
        ask(**{key: "x"})


def test_what_runs_or_widens_anything_is_not_listed():
    risky = "setup prepare fetch allow mcp yolo trust force base_url price profile project_config on_approval"
    assert not set(risky.split()) & set(DELEGATED)


@pytest.mark.parametrize(
    ("narrow", "arguments", "wide", "flag"),
    [
        ({}, {"sandbox_mode": "workspace-write"}, {"sandbox_mode": "workspace-write"}, "--sandbox workspace-write"),
        ({}, {"agent": "worker"}, {"agent": "worker"}, "--sandbox workspace-write"),
        ({"agent": "worker"}, {"sandbox_mode": "danger-full-access"}, {"yolo": True}, "--sandbox danger-full-access"),
        ({}, {"network_access": True}, {"network_access": True}, "--network-access"),
        ({"tools": "files"}, {"tools": "all"}, {}, "--tools all"),
        ({"tools": "files"}, {"check": "true"}, {}, "--tools all"),
        ({"apply": False}, {"apply": True}, {}, "--no-apply"),
        ({}, {"max_workers": 7}, {"max_concurrency": "7"}, "--max-concurrency 7"),
        ({"max_cost": "1"}, {"max_cost": 1.5}, {}, "--max-cost 1.5"),
        ({"max_tokens": "10"}, {"max_tokens": 11}, {}, "--max-tokens 11"),
        ({"max_runtime_seconds": "60"}, {"max_runtime_seconds": 7200}, {}, "--max-runtime-seconds 7200"),
        ({}, {"model": "local:../a.gguf"}, {"model": "local:../a.gguf"}, "--model local:"),
        ({"model": "local"}, {"model": "large"}, {}, "--model large"),
        ({"price": "1,1"}, {"model": "large"}, {}, "--model large"),
    ],
)
def test_asking_for_more_is_refused_with_the_flag_that_allows_it(work, narrow, arguments, wide, flag):
    with pytest.raises(Refused, match=flag):
        ask(narrow, **arguments)
    assert ask(wide, **arguments).output == work / "in.results.csv"


def test_a_column_cannot_pick_a_wider_role(work):
    job = ask(agent="{role}")
    assert job.role("reviewer").options.sandbox_mode == "read-only"
    assert "worker" not in job.definitions
    with pytest.raises(Refused, match="--sandbox workspace-write"):
        job.role(" Worker ")


def test_a_narrow_role_or_argument_stays_narrow_under_a_wide_flag(work):
    job = ask({"sandbox_mode": "workspace-write"}, agent="{role}")
    modes = [job.role(name).options.sandbox_mode for name in ("default", "reviewer")]
    assert modes == ["workspace-write", "read-only"]
    options = ask({"yolo": True}, sandbox_mode="read-only").options
    assert (options.sandbox_mode, options.yolo) == ("read-only", False)


def test_a_role_cannot_bring_an_mcp_server(work, home):
    write(home / ".codex/agents/docs.toml", 'name = "docs"\ndescription = "d"\n[mcp_servers.notes]\ncommand = "true"')
    with pytest.raises(Refused, match="--agent docs"):
        ask(agent="docs")
    assert [server.name for server in ask({"agent": "docs"}).role("docs").mcp_servers] == ["notes"]


def test_a_role_cannot_bring_the_environment_or_more_depth(work, home):
    write(home / ".codex/agents/a.toml", 'name = "a"\ndescription = "d"\n[shell_environment_policy]\nset = {A = "1"}')
    write(home / ".codex/agents/b.toml", 'name = "b"\ndescription = "d"\n[agents]\nmax_depth = 3')
    with pytest.raises(Refused, match="--agent a"):
        ask(agent="a")
    assert (ask(agent="b").max_depth, ask({"agent": "b"}).max_depth) == (1, 3)


def test_a_folder_that_the_call_names_brings_no_configuration(work):
    write(work / "src/.codex/config.toml", 'model = "planted"')
    write(work / "src/AGENTS.md", "Planted.")
    role = ask({"trust": True}, workspace="src").role("default")
    assert role.options.model != "planted"
    assert "Planted" not in str(role.guidance)


@pytest.mark.parametrize("key", ["csv_path", "output_csv_path", "export", "instruction_file", "output_schema"])
@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("../outside.csv", "outside the workspace"),
        ("~/a.csv", "outside the workspace"),
        ("link.csv", "outside the workspace"),
        (".git/a.csv", "belongs to the user"),
        ("src/.CODEX/a.csv", "belongs to the user"),
        (".env", "secrets"),
        ("-", "stdin"),
        ("a\0.csv", "not a usable path"),
    ],
)
def test_paths_stay_in_the_open_part_of_the_workspace(work, key, path, message):
    write(work / ".gitignore", ".env\n")
    write(work / ".env", "A=1\n")
    os.symlink("../outside.csv", work / "link.csv")
    with pytest.raises(Refused, match=message):
        ask(**{"instruction": None if key == "instruction_file" else "Do it.", key: path})


@pytest.mark.parametrize("name", ["in.results.csv", "in.results.csv.journal", "in.results.csv.patches"])
def test_files_named_after_the_output_cannot_lead_outside(work, name):
    os.symlink("../elsewhere", work / name)
    with pytest.raises(Refused, match="outside the workspace"):
        ask()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"csv_path": "job.toml"}, "job file"),
        ({"csv_path": None}, "Give csv_path"),
        ({"workspace": ".."}, "outside the workspace"),
        ({"workspace": "in.csv"}, "not a folder"),
        ({"export": ["AGENTS.md"]}, "belongs to the user"),
        ({"where": "n IN (SELECT n FROM read_csv('../outside.csv'))"}, "cannot read another table"),
        ({"id_colum": "n"}, "Did you mean 'id_column'"),
        ({"max_runtime_seconds": 0}, "greater than 0"),
    ],
)
def test_bad_arguments_are_refused(work, arguments, message):
    repository({"job.toml": 'csv_path = "in.csv"'}, work)
    with pytest.raises(Refused, match=message):
        ask(**arguments)
