"""The quickstart on a real model, served by us and by llama.cpp's own server."""

import shutil
import socket
import subprocess
import sys
import urllib.request

import pytest

from batch.llm.local import model_file
from tests.conftest import ROOT, cli, read_csv, until

pytestmark = pytest.mark.timeout(900)
QUICKSTART = ROOT / "sample_jobs/quickstart"
FIELDS = ("vendor", "total", "due_date")


def test_the_embedded_model_gets_the_quickstart_right(tmp_path):
    output = tmp_path / "out.csv"
    done = cli("run", QUICKSTART / "job.toml", "-o", output, "--model", "local")
    score = subprocess.run([sys.executable, QUICKSTART / "score.py", output], capture_output=True, text=True)
    assert score.returncode == 0, done.stderr + score.stdout + score.stderr


def run_first_rows(output, *flags):
    """Each takes ten seconds of a core. A model this small may get one wrong."""
    done = cli("run", QUICKSTART / "job.toml", "-o", output, "--limit", "4", *flags)
    pairs = zip(read_csv(output)[:4], read_csv(QUICKSTART / "expected.csv"), strict=False)
    right = [all(row[f"result.{key}"] == wanted[key] for key in FIELDS) for row, wanted in pairs]
    assert sum(right) >= 3, done.stderr


def test_the_embedded_model_works_on_the_responses_wire(tmp_path):
    run_first_rows(tmp_path / "out.csv", "--model", "local", "--wire-api", "responses")


@pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama-server, from conda-forge's llama.cpp")
def test_llama_server_works(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["llama-server", "-m", model_file("local", print), "--host", "127.0.0.1", "--port", str(port)]
    command += ["--jinja", "--temp", "0", "-c", "8192", "-np", "2", "-n", "512", "-t", "1", "--log-disable"]

    def healthy():
        assert server.poll() is None
        try:
            return urllib.request.urlopen(f"http://127.0.0.1:{port}/health").status == 200
        except OSError:
            return False

    with subprocess.Popen(command) as server:
        try:
            until(healthy)
            run_first_rows(tmp_path / "out.csv", "--model", "granite", "--base-url", f"http://127.0.0.1:{port}/v1")
        finally:
            server.kill()
