"""The quickstart on a real model, served by us and by llama.cpp's own server."""

import shutil
import socket
import subprocess
import sys
import urllib.request

import pytest

from batch.llm.local import model_file
from tests.conftest import ROOT, cli, until

pytestmark = pytest.mark.timeout(900)
QUICKSTART = ROOT / "sample_jobs/quickstart"


def run_quickstart(output, *flags):
    done = cli("run", QUICKSTART / "job.toml", "-o", output, *flags)
    score = subprocess.run([sys.executable, QUICKSTART / "score.py", output], capture_output=True, text=True)
    assert score.returncode == 0, done.stderr + score.stdout + score.stderr


def test_the_embedded_model_gets_the_quickstart_right(tmp_path, wire):
    run_quickstart(tmp_path / "out.csv", "--model", "local", "--wire-api", wire)


@pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama-server, from conda-forge's llama.cpp")
def test_llama_server_gets_the_quickstart_right(tmp_path):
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
            run_quickstart(tmp_path / "out.csv", "--model", "granite", "--base-url", f"http://127.0.0.1:{port}/v1")
        finally:
            server.kill()
