import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

import openai
import pytest
from filelock import FileLock

from batch.core.errors import Refused
from batch.llm.local import is_local, model_file, serve
from batch.llm.local.child import CONTEXT_TOKENS
from batch.llm.local.files import FILE_NAME, REPOSITORY

runs_the_model = pytest.mark.xdist_group("model")

READ_FILE = {
    "name": "read_file",
    "description": "Read a text file.",
    "parameters": {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]},
}
FETCH = "from batch.llm.local import model_file; model_file('local', print)"
SERVE = """
import signal, sys
from batch.llm.local import serve
signal.signal(signal.SIGINT, lambda *_: print("interrupted", flush=True))
with serve("local", 1, lambda line: None) as server:
    print(server.base_url, server.api_key, flush=True)
    sys.stdin.read()
"""


def quiet(line):
    pass


def connect(base_url, api_key):
    return openai.OpenAI(base_url=base_url, api_key=api_key, max_retries=0)


def ask(client, text, **options):
    return client.chat.completions.create(model="local", messages=[{"role": "user", "content": text}], **options)


def listens(base_url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(base_url).port)) == 0


def fetch(cache, **variables):
    """The hub reads its settings at import, so each case needs a process of its own."""
    environment = os.environ | {"XDG_CACHE_HOME": str(cache)} | variables
    return subprocess.run([sys.executable, "-c", FETCH], env=environment, capture_output=True, text=True)


@contextmanager
def runner():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", SERVE], text=True, start_new_session=True, **pipes) as process:
        yield process, *process.stdout.readline().split()


@pytest.fixture(scope="module")
def client():
    with serve("local", 1000, quiet) as server, connect(server.base_url, server.api_key) as client:
        yield client


@pytest.fixture
def forbidding_hub():
    class Forbid(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_error(403)

        do_GET = do_HEAD

    with HTTPServer(("127.0.0.1", 0), Forbid) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{hub.server_port}"
        hub.shutdown()


def test_only_local_and_its_path_form_are_local():
    names = ["local", "local:a.gguf", "localai/llama", "gpt-6.2-sol", ""]
    assert [name for name in names if is_local(name)] == ["local", "local:a.gguf"]


def test_importing_loads_no_heavy_library():
    code = "import sys, batch.llm.local; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"gguf", "huggingface_hub", "numpy", "xllamacpp"} & set(loaded)


def test_a_missing_extra_is_refused_with_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    with pytest.raises(Refused, match=r"missing: xllamacpp.*pip install '\.\[local\]'"):
        model_file("local", quiet)


@pytest.mark.parametrize(
    ("name", "cause"), [("absent.gguf", "no model file"), ("", "no model file"), ("page.gguf", "not a GGUF file")]
)
def test_a_path_that_is_no_model_is_refused(tmp_path, name, cause):
    (tmp_path / "page.gguf").write_text("<html>")
    with pytest.raises(Refused, match=cause):
        model_file(f"local:{tmp_path / name}", quiet)


def test_a_cache_that_cannot_be_written_is_refused(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    with pytest.raises(Refused, match=r"Cannot store the local model.*XDG_CACHE_HOME"):
        model_file("local", quiet)


def test_a_first_use_offline_is_refused(tmp_path):
    assert "offline mode is on. Unset HF_HUB_OFFLINE" in fetch(tmp_path, HF_HUB_OFFLINE="1").stderr


def test_a_forbidden_download_is_refused_and_leaves_no_part_of_a_model(tmp_path, forbidding_hub):
    left_by_a_kill = tmp_path / "spawn-agents" / FILE_NAME.replace(".gguf", ".partial")
    left_by_a_kill.mkdir(parents=True)
    stderr = fetch(tmp_path, HF_ENDPOINT=forbidding_hub, HF_HUB_OFFLINE="0").stderr
    assert f"Refused: Cannot download {REPOSITORY}: {forbidding_hub} answered HTTP 403" in stderr
    assert {path.suffix for path in (tmp_path / "spawn-agents").iterdir()} <= {".lock"}


def test_a_second_run_waits_for_the_first_and_uses_its_file(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    path = tmp_path / "spawn-agents" / FILE_NAME
    first = FileLock(path.with_suffix(".lock"))
    first.acquire()

    def finish_first(line):
        assert line.startswith("Waiting")
        path.write_bytes(b"GGUF")
        first.release()

    assert model_file("local", finish_first).read_bytes() == b"GGUF"


def test_a_damaged_file_is_refused_with_the_reason_from_llama_cpp(tmp_path, capfd):
    (tmp_path / "cut.gguf").write_bytes(b"GGUF\x03\0\0\0")
    with (
        pytest.raises(Refused, match=r"could not serve.*failed to read"),
        serve(f"local:{tmp_path}/cut.gguf", 1, quiet),
    ):
        pass
    assert capfd.readouterr() == ("", "")


@runs_the_model
def test_a_cached_model_needs_no_network():
    path = model_file("local", quiet)
    done = fetch(path.parent.parent, HF_HUB_OFFLINE="1")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert not list(path.parent.rglob("*.safetensors"))


@runs_the_model
def test_the_chat_wire_calls_tools(client):
    reply = ask(client, "Read the file notes/a.txt.", tools=[{"type": "function", "function": READ_FILE}])
    [call] = reply.choices[0].message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("read_file", {"path": "notes/a.txt"})


@runs_the_model
def test_the_responses_wire_calls_tools(client):
    tools = [{"type": "function", **READ_FILE}]
    [call] = client.responses.create(model="local", input="Read the file notes/a.txt.", tools=tools).output
    assert (call.name, json.loads(call.arguments)) == ("read_file", {"path": "notes/a.txt"})


@runs_the_model
def test_sampling_is_greedy_and_a_shared_prefix_is_cached(client):
    replies = [ask(client, "Write a poem about anything.", max_tokens=12) for _ in range(4)]
    assert len({reply.choices[0].message.content for reply in replies[1:]}) == 1
    assert replies[-1].usage.prompt_tokens_details.cached_tokens > replies[-1].usage.prompt_tokens / 2


@runs_the_model
def test_a_reply_that_would_never_end_is_cut(monkeypatch):
    monkeypatch.setattr("batch.llm.local.server.REPLY_TOKENS", 32)
    with serve("local", 1, quiet) as server:
        reply = ask(connect(server.base_url, server.api_key), "Count upwards.", extra_body={"ignore_eos": True})
    assert (reply.choices[0].finish_reason, reply.usage.completion_tokens) == ("length", 32)


@runs_the_model
def test_a_prompt_beyond_the_context_is_an_error_that_says_so(client):
    with pytest.raises(openai.BadRequestError, match="exceeds the available context size"):
        ask(client, "word " * CONTEXT_TOKENS)


@runs_the_model
def test_more_callers_than_slots_are_all_answered(client):
    with ThreadPoolExecutor(40) as pool:
        replies = pool.map(lambda _: ask(client, "What is 2+2?", max_tokens=1), range(40))
        assert [reply.usage.completion_tokens for reply in replies] == [1] * 40


@runs_the_model
def test_another_key_is_rejected(client):
    with pytest.raises(openai.AuthenticationError):
        ask(client.with_options(api_key="another"), "Hello")


@runs_the_model
def test_a_named_file_is_served_until_the_block_ends():
    with serve(f"local:{model_file('local', quiet)}", 1, quiet) as server:
        reply = ask(connect(server.base_url, server.api_key), "What is the capital of France?")
        assert "Paris" in reply.choices[0].message.content
    assert not listens(server.base_url)


@runs_the_model
def test_ctrl_c_does_not_reach_the_server_and_it_prints_nothing():
    with runner() as (process, base_url, api_key):
        os.killpg(process.pid, signal.SIGINT)
        assert process.stdout.readline() == "interrupted\n"
        assert ask(connect(base_url, api_key), "Hello", max_tokens=1).usage.completion_tokens == 1
        assert process.communicate() == ("", "")


@runs_the_model
def test_the_server_ends_when_its_runner_is_killed():
    with runner() as (process, base_url, _):
        assert listens(base_url)
        process.kill()
        deadline = time.monotonic() + 60
        while listens(base_url) and time.monotonic() < deadline:
            time.sleep(0.05)
        assert not listens(base_url)
