import compileall
import csv
import gc
import json
import os
import subprocess
import time
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from batch import spawn_agents_on_csv
from batch.config import places
from batch.llm.wires import WIRES
from tests.support.launcher import FRESH, launcher
from tests.support.scripted import Server

ROOT = Path(__file__).parent.parent
KEY = "sk-test-0123456789abcdefghij"
COMMAND = FRESH
_LONG = ("test_real_model.py", "for_an_ordinary_user", "e2e/", "test_project.py")
_CACHE = os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


def pytest_configure(config):
    if hasattr(config, "workerinput"):  # The cores are taken, so the model's threads would only wait for each other.
        os.environ.setdefault("OMP_THREAD_LIMIT", "1")
    else:  # Or under PYTHONDONTWRITEBYTECODE each new process compiles it all.
        compileall.compile_dir(ROOT / "batch", quiet=2)


def pytest_collection_modifyitems(items):
    """Long tests start first, so that no core waits for one at the end."""
    items.sort(key=lambda item: [name not in item.nodeid for name in _LONG])
    gc.freeze()  # What has been imported need not be searched for cycles again and again.


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("FAIL_ON_SKIP") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """No test sees the user's configuration, or can reach a real endpoint by default."""
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("CODEX_HOME", str(home / ".codex"))
    monkeypatch.setenv("XDG_CACHE_HOME", _CACHE)  # The embedded model is downloaded once.
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    return home


@pytest.fixture(autouse=True)
def system(home, monkeypatch):
    """Stands in for /etc/codex, in this process."""
    monkeypatch.setattr(places, "SYSTEM", home / "system")
    return places.SYSTEM


@pytest.fixture
def codex(home, job):
    return home / ".codex"


@pytest.fixture
def server(monkeypatch):
    with Server() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        yield server
    assert server.complaints == []


@pytest.fixture(params=WIRES)
def wire(request):
    return request.param


@pytest.fixture
def job(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    job = Job(tmp_path)
    yield job
    for process in job.started:
        process.kill()
        process.communicate()


@pytest.fixture(scope="session")
def network(tmp_path_factory):
    """Tests that use it belong to the xdist group "cluster"."""
    from tests.support.cluster import Network, why_not

    if reason := why_not():
        pytest.skip(reason)
    with Network(tmp_path_factory.getbasetemp()) as network:
        yield network


@pytest.fixture(scope="session")
def cluster(network):
    """Two nodes of two slots. A test that kills one starts another."""
    from tests.support.cluster import up

    scheduler = network.scheduler()
    scheduler.nodes = [network.node(scheduler), network.node(scheduler)]
    up(scheduler, *scheduler.nodes)
    return scheduler


class Job:
    """A job in the current folder: in.csv, with one row until `input` is called, to out.csv."""

    def __init__(self, folder):
        self.folder = folder
        self.started = []
        self.input(1)

    def input(self, rows):
        """A list of dicts, or a number of rows with the column `n`, from 1."""
        rows = [{"n": n + 1} for n in range(rows)] if isinstance(rows, int) else rows
        with open(self.folder / "in.csv", "w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)

    def run(self, **options):
        """Through the Python interface."""
        defaults = {"csv_path": "in.csv", "output_csv_path": "out.csv", "instruction": "Do it.", "tools": "files"}
        return spawn_agents_on_csv(**defaults | options)

    def command(self, *flags):
        """The arguments that run it from the command line."""
        instruction = [] if "-i" in flags else ["-i", "Do it."]
        return ["run", "in.csv", "-o", "out.csv", *instruction, "--tools", "files", *flags]

    def start(self, *flags, **popen):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self.started.append(subprocess.Popen([*COMMAND, *self.command(*flags)], text=True, **streams | popen))
        return self.started[-1]

    def rows(self, name="out.csv"):
        return read_csv(self.folder / name)

    def column(self, name):
        return [row[name] for row in self.rows()]

    def results(self):
        return [json.loads(text or "null") for text in self.column("result_json")]


def read_csv(path):
    csv.field_size_limit(2**30)
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def cli(*arguments, input="", **more):
    command = [*launcher(**more), *map(str, arguments)]
    done = subprocess.run(command, input=input, capture_output=True, text=True, **more)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def write(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def git(*arguments, cwd=None):
    command = [
        "git",
        "-c",
        "user.name=Tests",
        "-c",
        "user.email=tests@example.invalid",
        "-c",
        "init.defaultBranch=main",
    ]
    return subprocess.run([*command, *arguments], cwd=cwd, check=True, capture_output=True, text=True).stdout.strip()


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


def repository(files, folder="."):
    """A git repository whose first commit holds these files."""
    for name, content in files.items():
        write(Path(folder, name), content)
    git("init", cwd=folder)
    git("add", "--", *files, cwd=folder)
    git("commit", "-m", "Start", cwd=folder)


def need_bubblewrap():
    """For what only a backend that can mount gives."""
    trial = "bwrap --unshare-net --unshare-pid --ro-bind / / --proc /proc true"
    if subprocess.run(trial, shell=True, capture_output=True).returncode:
        pytest.skip("needs a bwrap that works")
