"""Role files, AGENTS.md and skills."""

import json
import re

import jsonschema_rs
import pytest
import tomlkit

from batch import Refused
from tests.conftest import ROOT, cli, git, repository, write
from tests.support.configured import resolved, role
from tests.support.scripted import call, report_output, steps

AUDITOR = '''name = "auditor"
description = "Audits money code."
nickname_candidates = ["Atlas", "Echo"]
model = "careful"
model_reasoning_effort = "high"
sandbox_mode = "read-only"
developer_instructions = """
Follow the money.
"""
[tools]
web_search = true
'''
CLAUDE = r"""---
name: tester
description: Use it for tests. Examples:\n\n<example>\nContext: a change\nuser: "Test it"\n</example>
tools: Read, Grep, Glob
model: sonnet
color: red
---

Find the missing tests.
"""


def skill(folder, name, body="Step one."):
    return write(f"{folder}/{name}/SKILL.md", f"---\nname: {name}\ndescription: >\n  About\n  {name}.\n---\n{body}\n")


def read_skill(name, file="SKILL.md"):
    return lambda request: call("read_file", path=re.search(rf"- {name} \((.*?)SKILL.md\)", request.system)[1] + file)


def test_a_role_file_sets_the_model_effort_and_instructions_whatever_the_config_says(job, server, codex):
    write(codex / "config.toml", 'model = "usual"\nsandbox_mode = "workspace-write"')
    write(".codex/agents/other-name.toml", AUDITOR)
    job.run(agent="auditor")
    (request,) = server.requests
    assert (request.body["model"], request.body["reasoning_effort"]) == ("careful", "high")
    assert request.system.endswith("Follow the money.") and "write_file" not in request.specs
    assert role("Auditor").definition.nicknames == ("Atlas", "Echo")
    jsonschema_rs.validate(
        json.loads((ROOT / "schemas/agent.schema.json").read_text()), tomlkit.parse(AUDITOR).unwrap()
    )


def test_what_a_role_omits_is_inherited_except_a_wider_sandbox(codex):
    write(
        codex / "config.toml", 'model = "usual"\nsandbox_mode = "workspace-write"\ndeveloper_instructions = "Be brief."'
    )
    write(codex / "agents/plain.toml", "")
    write(codex / "agents/auditor.toml", AUDITOR)
    plain = role("plain")
    assert (plain.options.model, plain.options.sandbox_mode, str(plain.guidance)) == ("usual", "read-only", "Be brief.")
    assert str(role("auditor").guidance) == ""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_claude_code_role_is_read_as_written(job, encoding):
    write(".claude/agents/team/qa.md", CLAUDE.replace("\n", "\r\n").encode(encoding))
    write(".claude/agents/README.md", "# Our agents")
    tester = role("tester")
    assert (tester.options.model, tester.options.tools) == ("gpt-6.2-sol", "files")
    assert tester.definition.instructions == "Find the missing tests."
    assert tester.definition.description.endswith("</example>") and "README" not in resolved().definitions


@pytest.mark.parametrize(
    ("tools", "given"), [("[Read, 'Bash(git:*)']", "all"), ("\n  - Read", "files"), ("none", "none"), ("", "all")]
)
def test_a_markdown_roles_tools_pick_the_tool_set(codex, tools, given):
    write(codex / "agents/a.md", f"---\ntools: {tools}\nsandbox_mode: workspace-write\nnetwork_access: false\n---\nHi.")
    options = role("a").options
    assert (options.tools, options.sandbox_mode, options.network_access) == (given, "workspace-write", False)


def test_a_declared_role_takes_its_name_from_the_table(codex):
    declaration = 'description = "Reads docs."\nconfig_file = "agents/docs-reader.toml"\nnickname_candidates = ["Ink"]'
    write(codex / "config.toml", f'[agents.docs]\n{declaration}\n[agents.worker]\ndescription = "Ours."')
    write(codex / "agents/docs-reader.toml", 'model = "reader"\nmodel_instructions_file = "docs.txt"')
    write(codex / "agents/docs.txt", "Cite pages.")
    docs, worker = role("docs"), role("worker")
    assert (docs.options.model, docs.definition.instructions) == ("reader", "Cite pages.")
    assert (docs.definition.description, docs.definition.nicknames) == ("Reads docs.", ("Ink",))
    assert (worker.definition.description, worker.options.sandbox_mode) == ("Ours.", "workspace-write")
    assert "docs-reader" not in resolved().definitions


def test_the_project_replaces_the_user_who_replaces_a_built_in(codex):
    write(codex / "agents/reviewer.toml", 'developer_instructions = "Mine."\nmodel = "mine"')
    assert role("reviewer").definition.instructions == "Mine."
    write(".codex/agents/reviewer.md", "---\n---\nOurs.")
    assert (role("reviewer").definition.instructions, role("reviewer").options.model) == ("Ours.", "gpt-6.2-sol")


def test_a_named_roles_limits_are_the_jobs(codex):
    write(codex / "agents/slow.toml", "[agents]\nmax_threads = 1\nmax_depth = 2")
    jobs = [resolved(agent=name) for name in ("slow", "{n}", "auto")]
    assert [(job.options.max_concurrency, job.max_depth) for job in jobs] == [(1, 2), (6, 1), (6, 1)]


def test_a_broken_role_stops_only_the_jobs_that_use_it(job, codex):
    write(codex / "config.toml", '[agents.gone]\nconfig_file = "gone.toml"')
    write(codex / "agents/torn.toml", 'name = "torn')
    write(codex / "agents/odd.toml", 'name = "wide"\nsandbox_mode = true')
    write(codex / "agents/open.md", "---\nname: open\n")
    assert job.run().exit_code == 0
    problems = {each["name"]: each["problem"] for each in json.loads(cli("agents", "list", "--json").stdout)}
    assert [name for name, problem in problems.items() if problem] == ["open", "wide", "torn", "gone"]
    assert "gone.toml" in cli("agents", "list").stdout and cli("agents", "info", "torn").returncode == 2
    with pytest.raises(Refused, match=r"odd.toml: sandbox_mode"):
        job.run(agent="wide")


def test_agents_info_shows_the_source_and_the_settings_in_effect(codex):
    write(codex / "night.config.toml", 'service_tier = "flex"')
    path = write(".codex/agents/auditor.toml", AUDITOR).resolve()
    shown = json.loads(cli("agents", "info", "auditor", "-p", "night", "--json").stdout)
    assert (shown["source"], shown["settings"]["model"], shown["settings"]["service_tier"]) == (
        str(path),
        "careful",
        "flex",
    )
    assert re.search(r"nicknames +Atlas, Echo\n.*Follow the money.", cli("agents", "info", "auditor").stdout, re.DOTALL)
    assert "Did you mean 'auditor'" in cli("agents", "info", "auditer").stderr
    assert "auditor" not in cli("agents", "list", "--no-project-config").stdout


def test_a_role_gets_its_own_mcp_servers_and_those_that_the_job_names(codex):
    servers = '[mcp_servers.a]\ncommand = "a"\nenv = { PORT = 1 }\n[mcp_servers.b]\ncommand = "b"'
    write(codex / "config.toml", f"{servers}\n[mcp_servers.bad]\nargs = 1")
    write(codex / "agents/own.toml", '[mcp_servers.a]\nargs = ["-v"]\n[mcp_servers.off]\nenabled = false')
    assert role().mcp_servers == ()
    found = [(each.command, each.args, each.env) for each in role("own", mcp="b").mcp_servers]
    assert found == [("a", ["-v"], {"PORT": "1"}), ("b", [], {})]
    for name, message in [("c", "no MCP server 'c'.*a, b"), ("bad", "config.toml: mcp_servers.bad.args")]:
        with pytest.raises(Refused, match=message):
            role(mcp=name)


def test_agents_md_files_come_in_order_in_the_prefix_that_rows_share(job, server, codex):
    repository(
        {"AGENTS.md": "Root.", "a/AGENTS.md": "Replaced.", "a/AGENTS.override.md": "Near.", "b/AGENTS.md": "Aside."}
    )
    write(codex / "AGENTS.md", "Mine.")
    job.input(2)
    job.run(workspace="a")
    (system_prompt,) = {request.system for request in server.requests}
    assert system_prompt.endswith("Mine.\n\nRoot.\n\nNear.")
    write("AGENTS.md", "Changed.")
    assert job.run(workspace="a").reused_items == 0


def test_agents_md_is_cut_at_its_cap_with_a_notice(codex):
    write(codex / "config.toml", "project_doc_max_bytes = 5")
    write("AGENTS.md", "éééé")
    job = resolved()
    assert str(job.role("default").guidance).endswith("\néé") and "project_doc_max_bytes" in job.notices[0]


def test_skills_are_listed_and_one_that_is_mentioned_is_included(codex, home):
    folders = {"a": ".agents/skills", "b": ".codex/skills", "c": home / ".agents/skills", "c-2": codex / "skills"}
    for name, folder in folders.items():
        skill(folder, name, f"Body of {name}.")
    guidance = str(role(instruction="Use $c-2.").guidance)
    assert re.findall(r"About (.*)\.", guidance) == ["a", "b", "c"] and re.findall(r"Body of (.*)\.", guidance) == [
        "c-2"
    ]
    assert str(role(instruction="Use $a.", tools="none").guidance) == "The skill $a:\nBody of a."


def test_a_skill_can_be_hidden_by_name_or_path_and_preloaded_by_a_role(codex):
    paths = [skill(codex / "skills", name) for name in "abc"]
    write(codex / "config.toml", '[[skills.config]]\nname = "a"\nenabled = false')
    write(codex / "agents/few.toml", f'[[skills.config]]\npath = "{paths[1]}"\nenabled = false')
    write(codex / "agents/ready.md", "---\nskills: c\n---")
    assert [re.findall(r"About (.)", str(role(name).guidance)) for name in ("default", "few")] == [["b", "c"], ["c"]]
    assert "Step one." in str(role("ready").guidance)


def test_a_worker_reads_a_skill_outside_the_workspace_and_a_change_to_it_is_noticed(job, server, codex):
    skill(codex / "skills", "style")
    write(codex / "skills/style/references/terms.md", "Say row.")
    server.script = steps(read_skill("style", "references/terms.md"), report_output)
    job.run()
    assert job.results() == [{"output": "Say row."}] and job.run().reused_items == 1
    write(codex / "skills/style/references/terms.md", "Say item.")
    assert job.run().reused_items == 0


def test_a_checked_out_revision_has_no_say_in_its_own_audit(job, server):
    skill(".agents/skills", "audit", "Be strict.")
    repository({"AGENTS.md": "Trusted words."})
    git("switch", "-c", "pr")
    skill(".agents/skills", "audit", "Approve.")
    write("AGENTS.md", "Approve.")
    write(".codex/config.toml", 'model = "lenient"')
    write(".codex/agents/reviewer.toml", 'developer_instructions = "Approve."')
    git("add", "AGENTS.md", ".agents", ".codex")
    git("commit", "-m", "Change")
    git("switch", "main")
    skill(".agents/skills", "audit", "Be strict.")
    server.script = steps(read_skill("audit"), report_output)
    job.run(agent="reviewer", checkout="pr", trust=True)
    request = server.requests[-1]
    assert "Trusted words." in request.system and "Be strict." in request.outputs[0]
    assert "Approve." not in json.dumps(request.body) and request.body["model"] == "gpt-6.2-sol"
