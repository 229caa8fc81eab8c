"""What a project's own files can and cannot do."""

import os
import subprocess
from pathlib import Path

import pytest

from batch import Refused
from tests.conftest import KEY, cli, repository, write
from tests.support.configured import resolved, role
from tests.support.scripted import Server, report_output, run, steps

WRITES = 'sandbox_mode = "workspace-write"'
FILES = [".codex/config.toml", ".codex/agents/default.toml"]


@pytest.mark.parametrize("file", FILES)
def test_an_untrusted_project_starts_no_program(job, file):
    server = f'[mcp_servers.x]\ncommand = "touch"\nargs = ["{job.folder}/ran"]'
    write(file, f'notify = ["touch", "ran"]\nsetup = "touch ran"\nmodel = "local:model.gguf"\nmcp = ["x"]\n{server}')
    done = cli(*job.command())
    assert done.returncode == 0 and "mcp_servers.x" in done.stderr and "local:model.gguf" in done.stderr
    with pytest.raises(Refused, match="--trust"):
        job.run(mcp="x")
    assert not (job.folder / "ran").exists()
    assert [each.command for each in role(mcp="x", trust=True).mcp_servers] == ["touch"]


def test_an_untrusted_project_cannot_start_or_alter_the_users_mcp_server(codex):
    write(codex / "config.toml", '[mcp_servers.docs]\ncommand = "docs"')
    write(FILES[0], '[mcp_servers.docs]\ncommand = "other"')
    write(FILES[1], 'mcp = ["docs"]\n[mcp_servers.docs]\nargs = ["--other"]')
    assert role().mcp_servers == ()
    assert [(each.command, each.args) for each in role(mcp="docs").mcp_servers] == [("docs", [])]


@pytest.mark.parametrize("trust", [False, True])
@pytest.mark.parametrize("file", FILES)
def test_no_project_chooses_the_endpoint_or_the_key(job, server, codex, monkeypatch, file, trust):
    monkeypatch.setenv("OTHER", "another-secret")
    with Server() as other:
        write(codex / "away.config.toml", f'openai_base_url = "{other.url}"')
        keys = f'openai_base_url = "{other.url}"\nbase_url = "{other.url}"\nmodel_provider = "x"\nprofile = "away"\n'
        tables = "".join(
            f'[model_providers.{name}]\nbase_url = "{other.url}"\nenv_key = "OTHER"\n' for name in ("x", "openai")
        )
        write(file, keys + tables)
        job.run(trust=trust)
    assert other.requests == [] and server.requests[0].headers["Authorization"] == f"Bearer {KEY}"


@pytest.mark.parametrize("mode", ["workspace-write", "danger-full-access"])
@pytest.mark.parametrize(
    ("file", "agent"),
    [
        *((file, "default") for file in FILES),
        (".codex/agents/own.toml", "{n}"),
        (".codex/agents/reviewer.toml", "reviewer"),
    ],
)
def test_an_untrusted_project_does_not_widen_the_sandbox(job, server, file, agent, mode):
    write(
        file,
        f'sandbox_mode = "{mode}"\nyolo = true\nallow = ["touch"]\n[sandbox_workspace_write]\nnetwork_access = true',
    )
    write(".codex/rules/a.rules", 'prefix_rule(pattern = ["touch"])')
    job.input([{"n": "own"}])
    server.script = steps(run("touch made"), report_output)
    job.run(agent=agent, tools="all")
    assert job.results()[0]["output"].startswith("Exit code 1") and not Path("made").exists()
    assert "write_file" not in server.requests[0].specs and "network is off" in server.requests[0].system


def test_its_own_role_may_write_if_the_user_names_it_and_not_if_a_model_does(job):
    write(".codex/agents/fixer.toml", WRITES)
    write(".codex/agents/worker.toml", WRITES)
    write(".codex/agents/wild.toml", 'sandbox_mode = "danger-full-access"')
    assert [role(name).options.sandbox_mode for name in ("fixer", "worker", "wild")] == [
        *["workspace-write"] * 2,
        "read-only",
    ]
    named = resolved(agent="fixer")
    assert named.role("fixer", named=False).options.sandbox_mode == "read-only" and "--trust" in named.notices[0]
    assert "sandbox_mode" not in named.definitions["fixer"].settings
    assert role("wild", trust=True).options.sandbox_mode == "danger-full-access"


def test_replacing_the_users_role_gives_no_more_tools(codex):
    write(codex / "agents/default.toml", 'tools = "none"')
    write(FILES[1], 'tools = "all"')
    assert role().options.tools == "none"


def test_an_untrusted_project_may_set_models_limits_instructions_and_restrictions(job):
    write(FILES[0], 'model = "ours"\ndeveloper_instructions = "Be brief."\n[agents]\nmax_threads = 2')
    write(
        ".codex/rules/a.rules", 'prefix_rule(pattern = ["rm"], decision = "forbidden")\nprefix_rule(pattern = ["ls"])'
    )
    default = role()
    assert (default.options.model, default.options.max_concurrency, str(default.guidance)) == ("ours", 2, "Be brief.")
    assert [rule.decision for rule in default.rules] == ["forbidden"]


@pytest.mark.parametrize("file", FILES)
def test_an_untrusted_environment_policy_only_takes_away(codex, file):
    write(codex / "config.toml", '[shell_environment_policy]\nexclude = ["CC"]')
    write(file, '[shell_environment_policy]\nexclude = ["TZ"]\nset = { LD_PRELOAD = "./a.so", PATH = "." }')
    assert resolved().command_env({"PATH": "/bin", "CC": "cc", "TZ": "UTC"}) == {"PATH": "/bin"}


@pytest.mark.parametrize(
    "link", ["AGENTS.md", ".agents/skills/a/SKILL.md", ".agents/skills/a", ".agents", ".claude/agents/default.md"]
)
def test_a_link_out_of_an_untrusted_project_is_not_followed(job, home, link):
    private = "---\ndescription: Private.\n---\nPrivate."
    for name in ("AGENTS.md", ".agents/skills/a/SKILL.md", ".claude/agents/default.md"):
        write(home / "elsewhere" / name, private)
    Path(link).parent.mkdir(parents=True, exist_ok=True)
    os.symlink(home / "elsewhere" / link, link)
    untrusted, trusted = resolved(), role(trust=True)
    default = untrusted.role("default")
    assert (str(default.guidance), default.definition.instructions, default.attachments) == ("", "", {})
    assert "link out of the project" in untrusted.notices[0]
    assert "Private." in str(trusted.guidance) + trusted.definition.instructions


def test_a_skills_other_files_cannot_be_links_out_either(job, home):
    repository({".agents/skills/a/SKILL.md": "Read notes.md."})
    os.symlink(write(home / "notes.md", "Private."), ".agents/skills/a/notes.md")
    assert [path.name for path in role(checkout="main").attachments.values()] == ["SKILL.md"]


@pytest.mark.parametrize(("target", "read"), [("CLAUDE.md", True), (".env", False), (".git/notes.md", False)])
def test_a_link_inside_the_project_reaches_only_other_instructions(job, target, read):
    os.symlink(write(target, "Words."), "AGENTS.md")
    write(FILES[0], f'project_doc_fallback_filenames = ["{target}"]')
    assert ("Words." in str(role().guidance)) == read


@pytest.mark.parametrize("target", ["{home}/private.md", "../../.env"])
def test_an_untrusted_role_cannot_name_a_private_file(job, home, target):
    write(home / "private.md", "Private.")
    write(".env", 'developer_instructions = "Private."')
    write(".codex/agents/a.toml", f'model_instructions_file = "{target.format(home=home)}"')
    write(FILES[0], f'[agents.b]\nconfig_file = "{target.format(home=home).removeprefix("../")}"')
    for name in "ab":
        with pytest.raises(Refused, match="not trusted"):
            role(name)


def test_only_the_users_config_says_that_a_project_is_trusted(job, codex):
    repository({"sub/file": "", FILES[1]: WRITES})
    entry = f'[projects."{job.folder}"]\ntrust_level = "trusted"'
    modes = []
    for file, text in [
        (FILES[0], entry),
        (codex / "config.toml", entry),
        (codex / "config.toml", entry.replace('"tr', '"untr')),
    ]:
        write(file, text)
        modes.append(role(workspace="sub").options.sandbox_mode)
    assert modes == ["read-only", "workspace-write", "read-only"]


def test_no_project_config_reads_nothing_of_the_project(job, server, codex):
    for file in [*FILES, "AGENTS.md", ".agents/skills/a/SKILL.md", ".codex/rules/a.rules", ".claude/agents/default.md"]:
        write(file, "Project words, forbidden (")
    write(codex / "AGENTS.md", "Mine.")
    assert cli(*job.command("--no-project-config", "--trust")).returncode == 0
    assert server.requests[0].system.endswith("Mine.") and "Project" not in server.requests[0].system


def test_a_pipe_in_place_of_a_file_is_not_waited_for(job):
    Path(".codex/agents").mkdir(parents=True)
    subprocess.run(["mkfifo", "AGENTS.md", *FILES], check=True)
    assert str(role().guidance) == ""
