"""A setting of Codex's that narrows what workers see or do is followed, or the job is refused."""

import pytest

from batch import Refused
from batch.job.delegated import delegated_job
from batch.job.job import resolve
from batch.job.narrow import chosen_role
from tests.conftest import write
from tests.support.configured import resolved, role
from tests.support.scripted import call, report, report_output, run, steps


def profile(entries, extends=":workspace", name="mine", more=""):
    parent = f'extends = "{extends}"' if extends else ""
    table = f"[permissions.{name}]\n{parent}\n{more}\n[permissions.{name}.filesystem]\n{entries}\n"
    return f'default_permissions = "{name}"\n{table}'


def denying(path, **more):
    return profile(f'":workspace_roots" = {{ "{path}" = "deny" }}', **more)


@pytest.mark.parametrize("file", ["config.toml", "requirements.toml"])
def test_a_denied_path_is_kept_from_file_tools_and_commands(job, server, codex, file):
    write("payroll/may.txt", "salary 4711")
    write("open.txt", "salary policy")
    required = f'[permissions.filesystem]\ndeny_read = ["{job.folder}/payroll"]'
    write(codex / file, denying("payroll") if file == "config.toml" else required)
    looks = call("read_file", path="payroll/may.txt") + call("search_files", pattern="salary")
    server.script = steps(looks + run("cat payroll/may.txt open.txt"), report())
    job.run(tools="all")
    outputs = server.requests[-1].outputs
    assert ["4711" in output for output in outputs] == [False] * 3
    assert ["policy" in output for output in outputs[1:]] == [True] * 2


def test_denials_follow_extends_special_paths_and_patterns(job, codex, home):
    base = '[permissions.base]\nextends = ":read-only"\nfilesystem = { "~/a" = "none", "~/b" = "deny" }\n'
    entries = """
        glob_scan_max_depth = 3
        "~/b" = "read"
        ":tmpdir" = "deny"
        "/srv" = { "c/**" = "deny", "*.[kK]ey" = "deny" }
        ":workspace_roots" = { "**/*.env" = "deny" }
    """
    write(codex / "config.toml", profile(entries, "base", more='workspace_roots = { "~/more" = true }') + base)
    expected = {f"{home}/a", "/srv/c", "/srv/*.?ey", f"{job.folder}/**/*.env", f"{home}/more/**/*.env"}
    assert set(resolved().denied) == set(resolved(sandbox_mode="workspace-write").denied) == expected


def test_what_is_allowed_inside_a_denied_folder_stays_readable(job, codex):
    for name in ("data/public/a", "data/private/b", "data/c"):
        write(name, "")
    entries = '":root" = "deny"\n":workspace_roots" = { "." = "read", data = "deny", "data/public" = "read" }'
    write(codex / "config.toml", profile(entries, None))
    assert role() and resolved().denied == (f"{job.folder}/data/c", f"{job.folder}/data/private")


def test_a_profile_that_is_not_chosen_changes_nothing(codex):
    write(codex / "config.toml", denying("a").partition("\n")[2])
    assert resolved().denied == ()


@pytest.mark.parametrize(
    "project",
    ['default_permissions = ":workspace"', '[permissions.mine.filesystem]\n":workspace_roots" = { a = "write" }'],
)
def test_only_a_trusted_project_lifts_a_denial(job, codex, project):
    write(codex / "config.toml", denying("a"))
    write(".codex/config.toml", project)
    assert (resolved().denied, resolved(trust=True).denied) == ((f"{job.folder}/a",), ())


def test_an_untrusted_project_can_add_a_denial(job, codex):
    write(codex / "config.toml", denying("a"))
    write(".codex/config.toml", denying("b", name="theirs"))
    assert resolved().denied == (f"{job.folder}/a", f"{job.folder}/b")


def test_a_roles_denials_hold_wherever_it_could_be_picked(job, codex):
    write(codex / "agents/careful.toml", denying("a"))
    denied, task = (f"{job.folder}/a",), {"csv_path": "in.csv", "instruction": "Do it."}
    assert resolved().denied == ()
    assert [resolved(agent=name).denied for name in ("careful", "auto", "{kind}")] == [denied] * 3
    assert resolve(task, depth=0).denied == denied
    assert delegated_job(task | {"agent": "explorer"}, {"agent": "careful"}).denied == denied
    write(codex / "config.toml", "[agents]\nmax_depth = 2")
    assert resolved().denied == denied


@pytest.mark.parametrize("text", ['default_permissions = ":read-only"', 'disallowedTools = "Bash, Write"'])
def test_a_subagent_inherits_no_more_than_its_role_allows(codex, text):
    write(codex / "agents/careful.toml", "features.shell_tool = false\n" * ("Bash" not in text) + text)
    job = resolved(agent="worker")
    options = chosen_role(job, "careful", job.role("worker")).options
    assert (options.sandbox_mode, options.tools) == ("read-only", "files")


def test_what_a_profile_grants_is_ignored_and_named(codex):
    write(codex / "config.toml", profile('"~/other" = "write"', more="network.enabled = true"))
    job = resolved()
    options = job.role("default").options
    assert (options.sandbox_mode, options.network_access) == ("read-only", False)
    assert "Ignored writing and the network and paths outside the workspace in" in job.notices[0]


HOSTS = 'network = { enabled = true, domains = { "example.invalid" = "allow" } }'
DENY_READ = '[permissions.filesystem]\ndeny_read = ["/srv/a"]'
READ_ONLY = 'allowed_permission_profiles = { ":read-only" = true, ":workspace" = false }'
WRITES = {"sandbox_mode": "workspace-write"}


@pytest.mark.parametrize(
    ("file", "text", "options", "cause"),
    [
        ("config", 'default_permissions = "typo"', {}, "no permission profile 'typo'"),
        ("config", profile("", "mine"), {}, "extend each other"),
        ("config", profile('":future" = "deny"'), {}, ":future cannot be followed"),
        ("config", profile('"/srv" = "hide"'), {}, "permissions.mine.filesystem"),
        ("config", profile('":minimal" = "read"', None), {}, "does not let workers read"),
        ("config", denying("a"), {"yolo": True}, "without a sandbox"),
        ("config", profile('":workspace_roots" = { docs = "read" }'), WRITES, "docs read-only"),
        ("config", 'default_permissions = ":read-only"', {"name": "worker"}, "overrule the profile with --sandbox"),
        ("config", profile("", more=HOSTS), {"network_access": True}, "some hosts"),
        ("config", profile("", more=HOSTS), {"prepare": "true"}, "some hosts"),
        ("config", "features.network_proxy = true", {"network_access": True}, "network_proxy"),
        ("requirements", DENY_READ, {"yolo": True}, "deny_read"),
        ("requirements", DENY_READ, {"allow": "cat"}, "deny_read"),
        ("requirements", DENY_READ, {"on_approval": "ask"}, "deny_read"),
        ("requirements", READ_ONLY, WRITES, "allowed_permission_profiles"),
        ("requirements", READ_ONLY, {"network_access": True}, "allowed_permission_profiles"),
        ("requirements", 'allowed_permission_profiles = [":workspace"]', {"yolo": True}, "allowed_permission_profiles"),
        ("requirements", "features.shell_tool = false", {"tools": "all"}, "shell_tool"),
        ("requirements", "experimental_network.enabled = true", {"network_access": True}, "experimental_network"),
        ("requirements", '[[hooks.PreToolUse]]\nmatcher = "Bash"', {}, "hooks.PreToolUse"),
        ("requirements", 'model_provider = "ollama"', {"base_url": "http://127.0.0.1:1"}, "forbids other servers"),
        (
            "requirements",
            '[[remote_sandbox_config]]\nhostname_patterns = ["*"]\nallowed_sandbox_modes = ["read-only"]',
            WRITES,
            "allowed_sandbox_modes",
        ),
    ],
)
def test_what_cannot_be_followed_refuses_the_job_by_name(codex, file, text, options, cause):
    write(codex / f"{file}.toml", text)
    with pytest.raises(Refused, match=cause) as refusal:
        role(**options)
    assert f"{file}.toml" in str(refusal.value)


@pytest.mark.parametrize(
    ("file", "text", "options"),
    [
        ("config", 'default_permissions = ":read-only"', WRITES | {"network_access": True}),
        ("config", 'default_permissions = ":workspace"', {"yolo": True}),
        ("config", profile('":workspace_roots" = { ".git" = "read" }', more=HOSTS), {"name": "worker"}),
        ("requirements", READ_ONLY, {}),
        ("requirements", 'allowed_permission_profiles = [":workspace", ":danger-full-access"]', {"yolo": True}),
    ],
)
def test_a_job_within_the_limits_keeps_its_rights(codex, file, text, options):
    before = role(**options).options
    write(codex / f"{file}.toml", text)
    assert role(**options).options == before


def test_requirements_put_their_own_profile_in_place_of_one_that_is_not_allowed(job, codex, system):
    write(system / "requirements.toml", "allowed_permission_profiles = { org = true }\n" + denying("a", name="org"))
    write(
        codex / "config.toml", 'default_permissions = ":danger-full-access"\n[permissions.org]\nextends = ":workspace"'
    )
    job_ = resolved()
    assert job_.role("default") and job_.denied == (f"{job.folder}/a",)
    assert "Workers keep to the permission profile 'org'" in job_.notices[0]


def test_deny_read_adds_up_and_lets_no_command_out_of_the_sandbox(job, codex, system, home):
    write(system / "requirements.toml", '[permissions.filesystem]\ndeny_read = ["~/a", "./**/*.key"]')
    write(codex / "requirements.toml", DENY_READ)
    write(codex / "rules/a.rules", 'prefix_rule(pattern=["cat"])')
    assert resolved().denied == (f"{home}/a", f"{system}/**/*.key", f"{job.folder}/**/*.key", "/srv/a")
    assert (role().rules, role().options.on_approval) == ((), "fail")


def test_a_required_provider_outranks_the_users(codex, system):
    table = 'model_provider = "{0}"\n[model_providers.org]\nbase_url = "http://{0}.invalid"'
    write(system / "requirements.toml", table.format("org"))
    write(codex / "config.toml", table.format("ollama"))
    assert role().endpoint.url == "http://org.invalid"


@pytest.mark.parametrize("file", ["config.toml", "managed_config.toml", "requirements.toml"])
def test_features_that_are_off_stay_off_for_an_untrusted_project(job, system, file):
    write(system / file, "[features]\nshell_tool = false\nmulti_agent = false")
    write(".codex/config.toml", "[features]\nshell_tool = true\nmulti_agent = true\n[agents]\nmax_depth = 3")
    write(".codex/agents/default.toml", 'tools = "all"')
    assert (role().options.tools, resolved().max_depth) == ("files", 0)


def test_hooks_are_named_as_not_run(codex):
    write(codex / "config.toml", '[[hooks.PreToolUse]]\nmatcher = "Bash"')
    write(codex / "hooks.json", "{}")
    assert ["hooks are not run" in notice for notice in resolved().notices] == [True, True]


@pytest.mark.parametrize(
    ("lower", "higher", "kept"),
    [
        ('filters = { "a_*" = "exclude" }', "", "B C_KEY"),
        ('filters = { "A_*" = "include", b = "exclude" }', 'filters = { B = "include" }', "A_1 B"),
        ('exclude = ["B"]', 'filters = { "A_?" = "exclude" }', "B C_KEY"),
        ('filters = { B = "include" }', 'exclude = ["B"]', "A_1 C_KEY"),
        ("ignore_default_excludes = false", "", "A_1 B"),
    ],
)
def test_environment_filters_merge_as_in_codex(codex, system, lower, higher, kept):
    write(system / "config.toml", f"[shell_environment_policy]\n{lower}")
    write(codex / "config.toml", f"[shell_environment_policy]\n{higher}")
    assert list(resolved().command_env({"A_1": "", "B": "", "C_KEY": ""})) == ["PATH", *kept.split()]


@pytest.mark.parametrize("options", [{}, {"allow": "printenv"}, {"yolo": True}])
def test_a_filtered_variable_reaches_no_command(job, server, codex, monkeypatch, options):
    monkeypatch.setenv("CC", "cc")
    monkeypatch.setenv("CXX", "c++")
    write(codex / "config.toml", '[shell_environment_policy.filters]\nCC = "exclude"')
    server.script = steps(run("printenv CC CXX"), report_output)
    job.run(tools="all", **options)
    assert job.results()[0]["output"] == "Exit code 1\nc++"
