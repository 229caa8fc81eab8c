"""The package and its documents."""

import json
import os
import re
import shutil
import site
import subprocess
import sys

import jsonschema_rs
import pytest
import tomlkit
import typer

from batch.cli.app import app
from tests.conftest import ROOT, cli, git
from tests.support.generated import generated

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_generated_files_are_current():
    assert [path.name for path, text in generated().items() if path.read_text() != text] == [], "run `make generate`"


def test_events_and_sample_jobs_meet_the_published_schemas(job):
    def schema(name):
        return json.loads((ROOT / f"schemas/{name}.schema.json").read_text())

    events = [json.loads(line) for line in cli(*job.command("--events", "-")).stdout.splitlines()]
    assert [jsonschema_rs.is_valid(schema("events"), event) for event in events] == [True] * 4
    assert jsonschema_rs.is_valid(schema("summary"), events[-1]["summary"])
    for path in ROOT.glob("sample_jobs/*/job.toml"):
        jsonschema_rs.validate(schema("job"), tomlkit.parse(path.read_text()).unwrap())


def test_every_command_is_documented():
    page = (ROOT / "docs/commands.md").read_text()
    assert [name for name in typer.main.get_command(app).commands if f"`{name}" not in page] == []


def test_links_between_pages_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())]
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def test_starting_the_command_imports_nothing_heavy():
    code = "import sys, batch.cli.app; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"openai", "polars", "genai_prices", "mcp", "textual", "distributed"} & set(loaded)


@pytest.mark.parametrize("form", ["wheel", "git URL"])
def test_an_installed_copy_runs_a_job_from_another_folder(job, tmp_path_factory, form):
    source, target = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("installed")
    shutil.copytree(ROOT / "batch", source / "batch")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    offline = ["--no-deps", "--no-build-isolation", "--no-index"]
    if form == "wheel":
        subprocess.run([*pip, "wheel", *offline, "--wheel-dir", source, source], check=True)
        package = next(source.glob("*.whl"))
    else:
        for arguments in (["init"], ["add", "."], ["commit", "-m", "Release"]):
            git(*arguments, cwd=source)
        package = f"git+{source.as_uri()}"
    subprocess.run([*pip, "install", *offline, "--target", target, package], check=True)
    # -S leaves out the editable install, so only the installed copy can be imported.
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(target), *site.getsitepackages()])}
    subprocess.run([sys.executable, "-S", target / "bin/spawn-agents", *job.command()], env=env, check=True)
    assert job.column("status") == ["completed"]
