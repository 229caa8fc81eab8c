"""Which key goes to which server."""

import pytest

from batch import Refused
from tests.conftest import cli, write
from tests.mcp.test_service import connected, spawn
from tests.support.configured import resolved, role
from tests.support.scripted import Server, error, report_output, run, say, steps

OPENAI = "sk-proj-made-up-0123456789"
OTHER = "other-made-up-0123456789"


@pytest.fixture(autouse=True)
def keys(job, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL")
    monkeypatch.setenv("OPENAI_API_KEY", OPENAI)
    monkeypatch.setenv("OPENAI_ADMIN_KEY", OPENAI)  # The SDK reads this one by itself.
    monkeypatch.setenv("OTHER_KEY", OTHER)


def sent(server):
    assert server.requests
    headers = " ".join(value for request in server.requests for value in request.headers.values())
    return [key for key in (OPENAI, OTHER) if key in headers]


def test_openais_key_is_not_sent_to_another_server_by_rows_or_the_summary(job, server):
    rows = server.script
    server.script = lambda request: rows(request) if request.specs else say("Fine.")
    assert job.run(base_url=server.url, summarize="Sum up.").exit_code == 0
    assert len(server.requests) == 2 and sent(server) == []


@pytest.mark.parametrize(
    ("key", "url", "goes"),
    [
        (OPENAI, "https://api.openai.com/v1", True),
        (OPENAI, "https://eu.api.openai.com/v1", True),
        (OPENAI, "https://api.openai.com.example.invalid/v1", False),
        (OPENAI, "https://shop.openai.azure.com/openai/v1", False),
        ("sk-svcacct-made-up", "https://example.invalid", False),
        ("sk-admin-made-up", "https://example.invalid", False),
        ("sk-madeupT3BlbkFJmadeup", "https://example.invalid", False),
        ("sk-or-v1-made-up", "https://example.invalid", True),
    ],
)
def test_a_key_is_withheld_by_its_form_and_the_host(monkeypatch, key, url, goes):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    endpoint = role(base_url=url).endpoint
    endpoint.require_key()
    assert endpoint.key == (key if goes else "")


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ('openai_base_url = "URL/"', [OPENAI]),
        ('[model_providers.gw]\nbase_url = "URL"\nrequires_openai_auth = true', [OPENAI]),
        ('model_provider = "gw"\n[model_providers.gw]\nbase_url = "URL"\nenv_key = "OPENAI_API_KEY"', [OPENAI]),
        ('[model_providers.gw]\nbase_url = "URL"\nenv_key = "OTHER_KEY"', []),
        (
            'model_provider = "gw"\n[model_providers.gw]\nbase_url = "http://127.0.0.1:1"\nenv_key = "OPENAI_API_KEY"',
            [],
        ),
    ],
)
def test_the_users_own_files_can_name_the_server_for_it(job, server, codex, config, expected):
    write(codex / "config.toml", config.replace("URL", server.url))
    job.run(base_url=server.url)
    assert sent(server) == expected


def test_openai_base_url_counts_only_if_it_names_the_same_server(job, server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    with Server() as other:
        job.run(base_url=other.url)
    job.run(base_url=server.url + "/", fresh=True)
    assert (sent(other), sent(server)) == ([], [OPENAI])


@pytest.mark.parametrize("file", [".codex/config.toml", "HOME/config.toml", "HOME/agents/default.toml"])
def test_api_key_env_in_codexs_files_is_ignored_and_named(job, server, codex, file):
    write(file.replace("HOME", str(codex)), 'api_key_env = "OPENAI_API_KEY"')
    done = cli(*job.command("--base-url", server.url, "--trust"))
    assert "Ignored api_key_env" in done.stderr and sent(server) == []


@pytest.mark.parametrize("way", ["run", "doctor", "ask", "mcp"])
@pytest.mark.parametrize(("name", "key"), [("OTHER_KEY", OTHER), ("OPENAI_API_KEY", OPENAI)])
def test_api_key_env_chooses_the_key(job, server, way, name, key):
    server.script = lambda request: error(401)
    flags = ["--base-url", server.url, "--api-key-env", name]
    if way == "mcp":
        connected(spawn, *flags)
    else:
        cli(*{"run": job.command(), "doctor": ["doctor"], "ask": ["ask", "Why?", "--tools", "none"]}[way], *flags)
    assert sent(server) == [key]


def test_a_call_cannot_choose_the_key(server):
    reply = connected(lambda client: spawn(client, api_key_env="OTHER_KEY"), "--base-url", server.url)
    assert reply.is_error and "cannot set api_key_env" in reply.content[0].text and server.requests == []


def test_api_key_env_is_not_for_a_server_that_another_role_chooses(codex):
    write(codex / "agents/far.toml", 'model_provider = "ollama"')
    job = resolved(agent="{kind}", api_key_env="OTHER_KEY")
    assert (job.role("explorer").endpoint.key, job.role("far").endpoint.key) == (OTHER, "")
    assert role("far", api_key_env="OTHER_KEY").endpoint.key == OTHER


@pytest.mark.parametrize(
    ("name", "cause"), [("UNSET_KEY", "UNSET_KEY is not set"), (OTHER, "not the key"), ("", "empty")]
)
def test_a_variable_that_holds_no_key_is_refused(job, server, name, cause):
    with pytest.raises(Refused, match=cause) as refusal:
        job.run(base_url=server.url, api_key_env=name)
    assert OTHER not in str(refusal.value)


@pytest.mark.parametrize("way", ["run", "doctor"])
def test_a_401_says_why_no_key_was_sent(job, server, way):
    server.script = lambda request: error(401)
    done = cli(*(job.command() if way == "run" else ["doctor"]), "--base-url", server.url)
    said = done.stdout + done.stderr
    assert "no key was sent, because OPENAI_API_KEY holds one of OpenAI's own" in said
    assert "--api-key-env OPENAI_API_KEY" in said and OPENAI not in said


def test_keys_that_are_not_sent_are_masked_and_kept_from_approved_commands(job, server, codex):
    provider = 'model_provider = "far"\n[model_providers.far]\nbase_url = "URL"\nenv_key = "OTHER_KEY"'
    write(codex / "agents/far.toml", provider.replace("URL", server.url))
    write("notes.txt", f"{OPENAI} {OTHER}")
    server.script = steps(run("printenv") + run("cat notes.txt"), report_output)
    job.run(base_url=server.url, tools="all", allow=["printenv"])
    variables, notes = server.requests[-1].outputs
    assert "CODEX_HOME=" in variables and "OPENAI_API_KEY" not in variables and "OTHER_KEY" not in variables
    assert notes.endswith("[key hidden] [key hidden]")
