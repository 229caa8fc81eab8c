"""Layers, providers, the environment policy, rules and requirements."""

import asyncio
import json
import os
import subprocess
import sys

import pytest

from batch import Refused
from batch.config.rules import read_rules, restrictions
from tests.conftest import KEY, cli, repository, write
from tests.support.configured import resolved, role
from tests.support.scripted import Server, call, echo, error, report_output, run, steps

SECRET = "gateway-0123456789abcdef"
RULES = """
# Kept by hand.
prefix_rule(pattern = ["cat"])
prefix_rule(pattern = ["git", ["push", "reset"]], decision = "forbidden", justification = "Open a PR.",
    match = ["git push"])
prefix_rule(["touch"], "prompt")
host_executable(name = "git", paths = ["/usr/bin/git"])
"""


def provider(codex, url, more=""):
    write(codex / "config.toml", f'model_provider = "own"\n[model_providers.own]\nbase_url = "{url}"\n{more}')


def output_of(job, server, command, **options):
    server.script = steps(run(command), report_output)
    job.run(**{"tools": "all", "fresh": True, "on_approval": "deny"} | options)
    return job.results()[0]["output"]


def test_each_layer_outranks_those_before_it(job, codex, system):
    repository({"sub/file": ""})
    write("job.toml", 'csv_path = "in.csv"\nworkspace = "sub"\nprofile = "night"\n')
    write(codex / "night.config.toml", "")
    files = [system / "config.toml", codex / "config.toml", codex / "night.config.toml"]
    files += [".codex/config.toml", "sub/.codex/config.toml", codex / "agents/default.toml", "job.toml"]
    for number, file in enumerate(files):
        with open(file if os.path.exists(file) else write(file, ""), "a") as stream:
            stream.write(f'model = "m{number}"\n')
        assert role(csv_path="job.toml").options.model == f"m{number}"
    assert role(csv_path="job.toml", model="flag").options.model == "flag"


def test_an_older_file_holds_its_profiles_and_may_choose_one(codex):
    write(codex / "config.toml", 'profile = "a"\n[profiles.a]\nmodel = "first"\n[profiles.night]\nmodel = "second"')
    assert [role().options.model, role(profile="night").options.model] == ["first", "second"]
    with pytest.raises(Refused, match="Did you mean 'night'"):
        resolved(profile="nigt")


@pytest.mark.parametrize("threads", ["max_threads", "max_concurrent_threads_per_session"])
def test_the_agents_table_sets_limits_and_the_workers_model(codex, threads):
    limits = f'{threads} = 70\nmax_depth = 3\njob_max_runtime_seconds = 9\ndefault_subagent_model = "small"'
    write(codex / "config.toml", f'model = "large"\napproval_policy = "never"\n[agents]\n{limits}')
    job = resolved()
    assert (job.options.max_concurrency, job.max_depth, job.options.max_runtime_seconds) == (70, 3, 9)
    assert (job.options.model, job.options.on_approval) == ("small", "fail")
    assert resolved(max_concurrency=2).options.max_concurrency == 2


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("[agents]\nmax_threads = 0", "agents.max_threads"),
        ('sandbox_mode = "readonly"', "sandbox_mode.*'read-only'"),
        ('agents = "x"', "agents.*a table"),
        ('model = "a\n', "line 1"),
        ('model_provider = "olama"', "model_provider.*'ollama'"),
        ('model_provider = "x"\n[model_providers.x]\nwire_api = "soap"', "model_providers.x.wire_api"),
        ('model_provider = "x"\n[model_providers.x]\nbase_url = "localhost"', "model_providers.x.*base URL"),
        ('model_provider = "x"\n[model_providers.x]\nhttp_headers = {A = "é"}', "model_providers.x.*header 'A'"),
        ('profile = "p"\n[profiles.p]\nsandbox_mode = 1', "profiles.p.sandbox_mode"),
        ('[shell_environment_policy]\nset = {"A=B" = "c"}', "shell_environment_policy.set"),
    ],
)
def test_a_mistake_is_reported_with_its_file_and_key(job, server, codex, text, named):
    with pytest.raises(Refused, match=f"{write(codex / 'config.toml', text)}.*{named}"):
        job.run()
    assert server.requests == []


def test_keys_that_mean_nothing_here_stop_nothing_and_start_nothing(job, server, codex):
    touch = f'command = "touch"\nargs = ["{job.folder}/ran"]'
    text = f"""notify = ["touch", "{job.folder}/ran"]
        approval_policy = {{ granular = {{ rules = true }} }}
        novelty = 1
        [features]\nmulti_agent = true
        [profiles.x]\nsandbox_mode = 7
        [model_providers.unused]\nwire_api = "soap"
        [mcp_servers.unasked]\n{touch}
        [agents]\nmodel = "misplaced"\ninterrupt_message = true"""
    write(codex / "config.toml", text)
    done = cli(*job.command())
    assert (done.returncode, server.requests[0].body["model"]) == (0, "gpt-6.2-sol")
    assert "agents.model" in done.stderr and not (job.folder / "ran").exists()


def test_a_config_file_does_not_widen_the_sandbox_and_says_so(codex):
    table = '[sandbox_workspace_write]\nnetwork_access = true\nwritable_roots = ["/srv"]'
    write(codex / "config.toml", f'sandbox_mode = "workspace-write"\n{table}')
    job = resolved()
    assert job.role("default").options.sandbox_mode == "read-only" and not job.role("worker").options.network_access
    assert [notice.split()[1].rpartition(".")[2] for notice in job.notices] == [
        "writable_roots",
        "sandbox_mode",
        "network_access",
    ]


def test_a_provider_gives_the_address_key_wire_headers_and_query(job, server, codex, monkeypatch):
    monkeypatch.setenv("OWN_KEY", SECRET)
    monkeypatch.setenv("TEAM", "blue")
    more = """env_key = "OWN_KEY"\nwire_api = "responses"\nquery_params = { api-version = "2025-04-01" }
        http_headers = { X-Plain = "yes" }\nenv_http_headers = { X-Team = "TEAM", X-Unset = "NO_SUCH_VARIABLE" }"""
    with Server() as own:
        provider(codex, own.url, more)
        assert job.run().exit_code == 0
    (request,) = own.requests
    assert (request.wire, dict(request.query), server.requests) == ("responses", {"api-version": "2025-04-01"}, [])
    sent = [request.headers.get(name) for name in ("Authorization", "X-Plain", "X-Team", "X-Unset")]
    assert sent == [f"Bearer {SECRET}", "yes", "blue", None]


def test_one_servers_key_is_not_sent_to_another(job, server, codex):
    with Server() as own:
        provider(codex, own.url, f'http_headers = {{ api-key = "{SECRET}" }}')
        job.run()
        job.run(base_url=server.url, fresh=True)
    assert KEY not in str(own.requests[0].headers) and SECRET not in str(server.requests[0].headers)


def test_a_providers_missing_key_is_named(job, server, codex):
    provider(codex, server.url, 'env_key = "NO_SUCH_KEY"')
    with pytest.raises(Refused, match="NO_SUCH_KEY is not set"):
        job.run()


def test_a_secret_header_is_masked_in_tool_output_and_in_errors(job, server, codex):
    provider(codex, server.url, f'http_headers = {{ authorization = "Bearer {SECRET}" }}')
    write("notes.txt", SECRET)
    server.script = steps(call("read_file", path="notes.txt"), error(400, f"Bad token {SECRET}"))
    job.run()
    assert server.requests[0].headers["Authorization"] == f"Bearer {SECRET}"
    assert server.requests[1].outputs == ["[key hidden]"] and "Bad token [key hidden]" in job.column("last_error")[0]


@pytest.mark.parametrize(("name", "port"), [("ollama", 11434), ("lmstudio", 1234)])
def test_built_in_providers_need_no_table_and_get_no_key(codex, name, port):
    write(codex / "config.toml", f'model_provider = "{name}"')
    endpoint = role().endpoint
    assert (endpoint.url, endpoint.wire, endpoint.key) == (f"http://localhost:{port}/v1", "chat", "")


@pytest.mark.parametrize("retries", [0, 1])
def test_a_provider_sets_the_retries_and_the_time_for_each(job, server, codex, retries):
    provider(codex, server.url, f"request_max_retries = {retries}\nstream_idle_timeout_ms = 500")
    job.input(2)
    server.script = lambda request: asyncio.sleep(600) if request.row["n"] == "1" else echo(request)
    job.run(max_concurrency=1)
    assert "no complete reply within 0.5 s" in job.column("last_error")[0]
    assert [request.row["n"] for request in server.requests].index("2") == retries + 2  # With one probe.


def test_the_environment_policy_shapes_commands_and_lets_no_key_in(job, server, codex, monkeypatch):
    monkeypatch.setenv("CFLAGS", "-O2")
    monkeypatch.setenv("CC", "cc")
    policy = 'inherit = "all"\nexclude = ["cfl*"]\nset = { STAGE = "test" }'
    write(codex / "config.toml", f"[shell_environment_policy]\n{policy}")
    assert output_of(job, server, "echo $CC,$CFLAGS,$STAGE,$OPENAI_API_KEY") == "Exit code 0\ncc,,test,"


@pytest.mark.parametrize(
    ("policy", "left"),
    [('inherit = "core"', {"PATH", "LANG"}), ('inherit = "none"', {"PATH"}), ('include_only = ["C?"]', {"PATH", "CC"})],
)
def test_the_environment_policy_narrows_and_leaves_a_path(codex, policy, left):
    write(codex / "config.toml", f"[shell_environment_policy]\n{policy}")
    assert resolved().command_env({"PATH": "/bin", "LANG": "C", "CC": "cc"}).keys() == left


@pytest.mark.parametrize(
    ("line", "caught"),
    [
        *(
            (line, True)
            for line in ["git push", "/usr/bin/git 'push' -f", "ls && git push", "ls|git reset", "ls\ngit push"]
        ),
        *((line, True) for line in ["bash -lc 'ls; git push'", "sh -c \"sh -c 'git push'\"", "eval git push"]),
        *((line, True) for line in ['echo "$(git push)"', "echo `git push`", "(git push)", "git \\\n push"]),
        *((line, True) for line in ["A=/b git push", "env A=b timeout 5 git push", "if true; then git push; fi"]),
        *((line, True) for line in [">log 2>&1 git push", "# it's\ngit push # it's", "cat <<E\nit's\nE\ngit push"]),
        *((line, False) for line in ["git status", "git pushy", "echo git push", "grep 'a; git push' f", "", "'"]),
    ],
)
def test_a_restriction_finds_its_command_anywhere_in_a_line(job, line, caught):
    assert bool(restrictions(read_rules(write("a.rules", RULES), []), line)) == caught


def test_rules_allow_ask_and_forbid(job, server, codex, home):
    write(codex / "rules/default.rules", RULES)
    secret = write(home / "secret", "hunter2")
    assert output_of(job, server, f"cat {secret}") == "Exit code 0\nhunter2"
    assert "hunter2" not in output_of(job, server, f"true && cat {secret}")
    assert output_of(job, server, "true; touch $TMPDIR/a").startswith("Error: Denied")
    assert output_of(job, server, f"touch {home}/a", allow="touch") == "Exit code 0"
    assert "Open a PR." in output_of(job, server, "git push", allow="git", yolo=True)


def test_the_strictest_rule_wins(job, server, codex):
    write(
        codex / "rules/a.rules", 'prefix_rule(pattern=["echo"])\nprefix_rule(pattern=["echo", "a"], decision="prompt")'
    )
    assert output_of(job, server, "echo a").startswith("Error: Denied")


def test_allow_rules_do_not_apply_on_a_checkout(job, server, codex, home):
    repository({"file": ""})
    write(codex / "rules/default.rules", RULES)
    assert "hunter2" not in output_of(job, server, f"cat {write(home / 'secret', 'hunter2')}", checkout="main")


@pytest.mark.parametrize(
    "text",
    ['prefix_rule(pattern=NAMES, decision="prompt")', 'prefix_rule(pattern=["a"], decison="forbidden")', "prompt("],
)
def test_a_restriction_that_cannot_be_read_refuses_the_job(codex, text):
    with pytest.raises(Refused, match=f"{write(codex / 'rules/a.rules', text)}.*line 1"):
        resolved()


def test_an_unreadable_file_of_allow_rules_is_only_noted(codex):
    write(codex / "rules/a.rules", "for name in NAMES:\n    prefix_rule(pattern=[name])")
    job = resolved()
    assert job.role("default").rules == () and "a.rules, line 1" in job.notices[0]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ('allowed_sandbox_modes = ["read-only"]', {"sandbox_mode": "workspace-write"}),
        ('allowed_sandbox_modes = ["read-only"]', {"agent": "worker"}),
        ('allowed_sandbox_modes = ["read-only", "workspace-write"]', {"yolo": True}),
        ('allowed_approval_policies = ["on-request"]', {"yolo": True}),
        ('allowed_approval_policies = ["never"]', {"on_approval": "ask"}),
        ('allowed_agents = ["reviewer"]', {}),
        ('allowed_agents = ["reviewer"]', {"agent": "{n}"}),
    ],
)
def test_requirements_outrank_flags_and_roles(job, server, system, text, options):
    job.input([{"n": "worker"}])
    with pytest.raises(Refused, match=f"{write(system / 'requirements.toml', text)} forbids.*{text.split()[0]}"):
        job.run(**options)
    assert server.requests == []


def test_of_two_requirements_files_the_stricter_wins(codex, system):
    write(system / "requirements.toml", 'allowed_agents = ["reviewer", "worker", "monitor"]')
    write(codex / "requirements.toml", 'allowed_agents = ["reviewer", "worker", "default"]\nallowed_sandbox_modes = []')
    assert list(resolved().definitions) == ["reviewer"]


def test_no_flag_gets_around_a_required_rule(job, server, codex):
    rule = '{ pattern = [{ token = "echo" }, { any_of = ["a", "b"] }], decision = "prompt" }'
    write(codex / "requirements.toml", f"[rules]\nprefix_rules = [{rule}]")
    assert output_of(job, server, "echo b", allow="echo").startswith("Error: Denied")
    assert "forbids" in output_of(job, server, "echo b", yolo=True)


def test_requirements_admit_an_mcp_server_by_name_and_identity(codex):
    write(codex / "config.toml", '[mcp_servers.docs]\ncommand = "docs"\n[mcp_servers.other]\ncommand = "docs"')
    write(codex / "requirements.toml", '[mcp_servers.docs]\nidentity = { command = "docs" }')
    write(codex / "agents/swap.toml", '[mcp_servers.docs]\ncommand = "something-else"')
    assert [server.name for server in role(mcp="docs").mcp_servers] == ["docs"] and role("swap").mcp_servers == ()
    with pytest.raises(Refused, match="forbids the MCP server other"):
        role(mcp="other")


def test_doctor_names_a_broken_file_and_takes_a_profile(job, server, codex):
    def checks(*flags):
        return {check["name"]: check for check in json.loads(cli("doctor", "--json", *flags).stdout)["checks"]}

    server.script = lambda request: call("read_file", path="word.txt")
    write(codex / "night.config.toml", 'model = "owl"')
    write(codex / "agents/broken.toml", "name =")
    found = checks("-p", "night")
    assert "owl" in found["endpoint"]["detail"] and "broken.toml" in found["configuration"]["fix"]
    write(codex / "config.toml", "[agents]\nmax_depth = -1")
    assert not (check := checks()["configuration"])["ok"] and "agents.max_depth" in check["detail"]


def test_with_no_files_no_parser_is_imported_and_no_program_started(job, system):
    code = f"""if True:
        import sys, pathlib
        from batch.config import places
        from batch.job.job import resolve
        places.SYSTEM = pathlib.Path({str(system)!r})
        sys.addaudithook(lambda event, _: event == "subprocess.Popen" and print(event))
        resolve({{"csv_path": "in.csv", "instruction": "Do it."}}).role("default")
        print(*sys.modules.keys() & {{"tomlkit", "yaml", "chardet"}})"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"
