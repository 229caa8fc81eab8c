import os
import re

import pytest

from batch.config.options import Options, flag_of
from tests.conftest import cli


@pytest.mark.parametrize("columns", [52, 80])
def test_help_is_grouped_fits_the_terminal_and_names_every_flag(columns):
    whole = cli("run", "--help", env=os.environ | {"COLUMNS": str(columns)}).stdout
    text = re.sub(r"Examples:\n(?:  .*\n|\n)+", "", whole)  # They are never wrapped.
    assert max(map(len, text.splitlines())) <= columns and "\x1b" not in text
    assert all(f"\n{flag_of(key).group}:\n" in text for key in Options.model_fields)
    flags = {key: flag_of(key).names[-1][2:] for key in Options.model_fields if key != "csv_path"}
    assert [key for key, flag in flags.items() if f"-{flag}" not in text] == []


def test_help_opens_with_the_few_common_options_and_the_examples():
    opening, _, rest = cli("run", "--help", env=os.environ | {"COLUMNS": "80"}).stdout.partition("\nTask:\n")
    options, _, examples = opening.partition("Examples:")
    assert re.findall(r"^  (?:-\w, )?--([\w-]+)", options, re.MULTILINE) == [
        *("instruction", "field", "output", "model", "agent"),
        *("max-concurrency", "max-cost", "limit", "dry-run"),
    ]
    assert "spawn-agents run" in examples
    assert "Examples:" not in rest and "--max-cost USD" not in rest


def test_a_command_with_few_options_ends_with_its_example():
    assert cli("status", "--help").stdout.endswith("Examples:\n  spawn-agents status audit.csv\n")


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("sta", "status"), ("run --sand", "--sandbox"), ("run --sandbox w", "workspace-write"), ("show out.csv a", "a1")],
)
def test_the_shell_completes(job, typed, offered):
    job.input([{"id": "a1"}, {"id": "a$(x)"}, {"id": "b"}])
    job.run(id_column="id")
    asked = {"COMP_WORDS": f"spawn-agents {typed}", "COMP_CWORD": str(len(typed.split()))}
    assert cli(env=os.environ | asked | {"_SPAWN_AGENTS_COMPLETE": "complete_bash"}).stdout.split() == [offered]
