"""A job that a model asks for. Its arguments cannot exceed the flags that the server or the parent was started with."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from batch.config.layers import STDIN, Layer, layer
from batch.config.options import MODES, TOOL_SETS, Options, SandboxMode, as_flag
from batch.config.roles import one_role
from batch.core.errors import Refused, suggest
from batch.job.job import Job, Role, resolve
from batch.llm.local import is_local
from batch.workspace.secrets.sight import SECRET, Sight
from batch.workspace.tree import Tree

TOOL = "spawn_agents_on_csv"
DELEGATED = (
    *("csv_path", "instruction", "id_column", "output_csv_path", "output_schema"),
    *("max_concurrency", "max_runtime_seconds"),
    *("glob", "where", "only", "limit", "allow_empty", "encoding", "delimiter", "skip_rows"),
    *("instruction_file", "fields", "dry_run", "export", "fail_if", "summarize"),
    *("max_turns", "retries", "max_failures", "max_cost", "max_tokens", "model", "model_reasoning_effort"),
    *("workspace", "agent", "tools", "sandbox_mode", "network_access", "apply", "checkout", "check"),
    *("fresh", "keep_stale", "max_age"),
)
# Narrowest first.
_SCALES: dict[str, tuple[Any, ...]] = {
    "sandbox_mode": MODES,
    "tools": TOOL_SETS,
    "network_access": (False, True),
    "apply": (False, True),
}
_CEILINGS = (*_SCALES, "max_concurrency", "max_cost", "max_tokens")
_CEILINGS_IF_GIVEN = ("max_runtime_seconds", "max_turns", "retries")
_CLOSED = {".git", ".codex"}
# A report written here would be read as instructions by the next agent.
_NOT_WRITTEN = {".agents", ".claude", "agents.md", "agents.override.md", "claude.md"}


def arguments_schema() -> dict[str, Any]:
    """Without unions, which some model servers reject."""
    declared = Options.model_json_schema()["properties"]
    properties = {}
    for key in DELEGATED:
        forms = declared[key].get("anyOf", [declared[key]])
        form = next(
            (each for each in forms if each["type"] in ("array", "string") and key != "output_schema"), forms[0]
        )
        properties[key] = {name: form[name] for name in ("type", "enum") if name in form}
        if form["type"] == "array":
            properties[key]["items"] = {"type": "string"}
        properties[key]["description"] = declared[key]["description"]
    properties["output_schema"]["description"] = "The JSON Schema that each result must meet."
    properties["apply"]["description"] = "False keeps edits as patches."
    properties["max_workers"] = {"type": "integer", "description": "Another name for max_concurrency."}
    return {"type": "object", "properties": properties}


@dataclass(frozen=True, kw_only=True)
class _DelegatedJob(Job):
    withheld: Mapping[str, str]  # Why each role that is not among the definitions is refused.
    narrowed: Mapping[str, SandboxMode]

    def role(self, name: str, *, named: bool = True) -> Role:
        if reason := self.withheld.get(name.strip().lower() or "default"):
            raise Refused(reason)
        role = super().role(name, named=named)
        return _with_sandbox(role, self.narrowed.get(role.name))


def delegated_job(arguments: Mapping[str, Any], started_with: Mapping[str, Any]) -> Job:
    """Relative paths are relative to the workspace in `started_with`."""
    started = {key: value for key, value in started_with.items() if value is not None}
    tree = Tree(os.path.realpath(os.path.expanduser(started.get("workspace", "."))))
    given = _checked(arguments, tree)
    paths = list(_paths(given))
    # Configuration comes from the workspace that the user named, also when the call names a folder inside it.
    workspace = given.pop("workspace", Path(tree.root))
    if not workspace.is_dir():
        raise Refused(f"The workspace {workspace} is not a folder. Check the path.")

    task = ("csv_path", "glob", "instruction", "instruction_file", "output_csv_path")
    base = resolve(started | {key: given[key] for key in task if key in given}, TOOL)
    sight = Sight(tree.root, map(str, base.options.reveal), base.denied)
    for path in paths:
        _check_sight(path, sight)
    ceiling = base.role(one_role(base.options.agent) or "default")
    limits = {key: getattr(ceiling.options, key) for key in (*_CEILINGS, *(started.keys() & _CEILINGS_IF_GIVEN))}
    if excess := next(_excesses(given, limits), None) or next(_bypasses(given, ceiling.options), None):
        raise Refused(f"This call {excess}.")

    if given.get("sandbox_mode", "danger-full-access") != "danger-full-access":
        started.pop("yolo", None)
    job = _with_ceiling(resolve(started | given, TOOL), given, ceiling, limits)
    beside = [path for path in job.output.parent.glob("*") if path.name.startswith(f"{job.output.name}.")]
    for path in (*job.outputs, *beside):
        _check_path(path, tree, _CLOSED | _NOT_WRITTEN)
        _check_sight(path, sight, written=True)
    if name := one_role(job.options.agent):
        job.role(name)
    if not job.command_env({}).items() <= base.command_env({}).items():
        raise Refused(f"The role {name!r} gives commands more variables. {_needs(f'--agent {name}')}.")
    denied, depth = tuple(dict.fromkeys(base.denied + job.denied)), min(job.max_depth, base.max_depth)
    return replace(job, workspace=workspace, delegated=True, max_depth=depth, denied=denied)


def _checked(arguments: Mapping[str, Any], tree: Tree) -> Layer:
    # Models fill in the arguments that they have no use for.
    given = {key: value for key, value in arguments.items() if value not in (None, "", [])}
    for key in given:
        if key in Options.model_fields and key not in DELEGATED:
            raise Refused(f"A call cannot set {key}. Drop it: only the user can give {as_flag(key)}.")
        if key not in (*DELEGATED, "max_workers"):
            raise Refused(f"{TOOL} has no argument {key!r}.{suggest(key, DELEGATED) or ' Drop it.'}")
    try:
        checked = layer(given, Path(tree.root), TOOL)
    except ValueError as error:
        raise Refused(f"An argument is not a usable path: {error}. Mend it.") from None
    for path in _paths(checked):
        _check_path(path, tree, _CLOSED)
    for key in ("where", "fail_if"):
        # Polars opens any file or URL that a subquery names, and its errors quote the header.
        if re.search(r"(?is)\bfrom\b.*read_", " ".join(checked.get(key, ()))):
            raise Refused(f"{key} cannot read another table in a call. Write a condition on the row's own columns.")
    if checked.get("csv_path", STDIN).suffix.lower() == ".toml":
        raise Refused("A call cannot run a job file. Give a table as csv_path, or let the user run it with `run`.")
    if not checked.keys() & {"csv_path", "glob"} or not checked.keys() & {"instruction", "instruction_file"}:
        raise Refused(f"{TOOL} needs an input and a task. Give csv_path (or glob) and instruction.")
    return checked


def _paths(given: Layer) -> Iterator[Path]:
    for value in given.values():
        yield from (each for each in (value if isinstance(value, list) else [value]) if isinstance(each, Path))


def _check_path(path: Path, tree: Tree, closed: set[str]) -> None:
    if path == STDIN:
        raise Refused("A call cannot use - for stdin or stdout. Give the path of a file.")
    name = tree.relative(os.path.realpath(path))
    if name is None:
        raise Refused(
            f"{path} is outside the workspace {tree.root}. Give a path inside it, or ask the user to start "
            "spawn-agents with another --workspace."
        )
    if parts := [part for part in name.split("/") if part.lower() in closed]:
        raise Refused(f"A call cannot use {name}, because {parts[0]} belongs to the user. Give another path.")


def _check_sight(path: Path, sight: Sight, *, written: bool = False) -> None:
    sight.follow(str(path))
    real = os.path.realpath(path)
    closed = sight.is_for_secrets(real) or (written and not sight.may_change(real))
    if reason := sight.why_hidden(real) or (SECRET if closed else ""):
        raise Refused(f"A call cannot use {os.path.relpath(real, sight.workspace)}: {reason}. Give another path.")


def _with_ceiling(job: Job, given: Layer, ceiling: Role, limits: Layer) -> Job:
    """Every role is judged now, so that a column or `auto` cannot pick a wider one."""
    withheld, narrowed = {}, {}
    silent = replace(job, notices=[])
    for name, definition in job.definitions.items():
        try:
            role = silent.role(name)
        except Refused as error:
            withheld[name.lower()] = str(error)
            continue
        # The flag is a ceiling here, so it does not turn a reviewer into a writer.
        own = definition.settings.get("sandbox_mode")
        if own and "sandbox_mode" not in given and _exceeds("sandbox_mode", role.options.sandbox_mode, own):
            narrowed[role.name] = own
        if excess := next(_role_excesses(_with_sandbox(role, narrowed.get(role.name)), ceiling, limits), None):
            withheld[name.lower()] = f"The role {name!r} {excess}."
    values = {field.name: getattr(job, field.name) for field in fields(job) if field.init}
    values["definitions"] = {name: each for name, each in job.definitions.items() if name.lower() not in withheld}
    return _DelegatedJob(**values, withheld=withheld, narrowed=narrowed)


def _with_sandbox(role: Role, mode: SandboxMode | None) -> Role:
    return replace(role, options=role.options.model_copy(update={"sandbox_mode": mode})) if mode else role


def _role_excesses(role: Role, ceiling: Role, limits: Layer) -> Iterator[str]:
    yield from _excesses(dict(role.options), limits)
    for server in role.mcp_servers:
        if server not in ceiling.mcp_servers:
            yield f"uses the MCP server {server.name!r}. {_needs(f'--mcp {server.name} or --agent {role.name}')}"
    if not set(role.options.allow) <= set(ceiling.options.allow) or role.options.yolo > ceiling.options.yolo:
        yield f"has commands approved in advance. {_needs(f'--agent {role.name}')}"


def _excesses(wanted: Layer, limits: Layer) -> Iterator[str]:
    for key, limit in limits.items():
        if key in wanted and _exceeds(key, value := wanted[key], limit):
            flags = {"apply": "no --no-apply", "network_access": as_flag(key)}.get(key, f"{as_flag(key)} {value}")
            yield f"asks for {key} = {value}, and the limit is {limit}. {_needs(flags)}"


def _bypasses(given: Layer, ceiling: Options) -> Iterator[str]:
    """Arguments that would get round a limit without naming it."""
    if given.get("check") and ceiling.tools != "all":
        yield f"has a check, which is a command. {_needs('--tools all')}"
    model = given.get("model", ceiling.model)
    if model != ceiling.model and (is_local(model) or is_local(ceiling.model) or ceiling.price):
        yield f"names a model with another server or price than {ceiling.model}. {_needs(f'--model {model}')}"


def _exceeds(key: str, value: Any, limit: Any) -> bool:
    if scale := _SCALES.get(key):
        return scale.index(value) > scale.index(limit)
    return limit is not None and (value is None or value > limit)


def _needs(flags: str) -> str:
    return f"Ask for less, or ask the user to start spawn-agents with {flags}"
