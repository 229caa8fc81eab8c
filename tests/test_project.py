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

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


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
    page = (ROOT / "docs/reference/commands.md").read_text()
    assert [name for name in typer.main.get_command(app).commands if f"`{name}" not in page] == []


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def links(page):
    """Each link within the repository, as a file and an anchor."""
    found = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_to_a_file_and_a_heading():
    broken = [
        f"{page.name}: {target}#{anchor}"
        for page in PAGES
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_index_leads_to_every_page():
    index = ROOT / "docs/index.md"
    assert set(PAGES) - {target for target, _ in links(index)} == {ROOT / "README.md", index}


def test_pages_that_messages_name_exist():
    named = {name for path in ROOT.glob("batch/**/*.py") for name in re.findall(r"docs/[\w/-]+\.md", path.read_text())}
    assert named and [name for name in named if not (ROOT / name).exists()] == []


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
