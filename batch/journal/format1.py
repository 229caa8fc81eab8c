"""What journal format 1 knew of a job's settings. Nothing here, or in format1.json, may ever be reworded."""

import hashlib
import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import orjson

from batch.core.text import digest_of_json, one_line

if TYPE_CHECKING:
    from batch.config.guidance import Guidance
    from batch.config.roles import RoleDefinition
    from batch.job.spec import TaskSpec

Json = dict[str, Any]
MARK = "format 1"
WORDING = ("system prompt", "tool definitions")


def settings_in(parts: Json) -> Json:
    """The user's choices among the stored parts of a row of `briefs`."""
    name, instructions, choices = parts["role"]
    tools = {tool["name"]: tool["parameters"] for tool in parts["tool definitions"]}
    built_in = _frozen()["roles"].get(name, {}).get("instructions") == instructions
    return {key: value for key, value in parts.items() if key not in WORDING} | {
        MARK: True,
        "role": [name, None if built_in else instructions, choices],
        "check": [parts["check"]] if parts["check"] else [],
        "ask": "spawn_agents_on_csv" in tools,
        "subagent roles": tools.get("spawn_agent", {}).get("properties", {}).get("role"),
    }


def settings_of(spec: "TaskSpec") -> Json:
    """What `settings_in` would give for this job, had format 1 stored it."""
    return settings_in(_parts(spec)) | {"ask": spec.is_ask, "check": spec.role.options.check}


def row_digest(columns: Sequence[str], cells: str) -> bytes:
    return hashlib.blake2b(orjson.dumps(columns) + cells.encode(), digest_size=16).digest()


def _parts(spec: "TaskSpec") -> Json:
    role, now = spec.role, spec.settings
    choices = [(_text(each.role.definition, "description"), _parts(each)) for each in spec.choices.values()]
    return {
        "instruction": now["instruction"],
        "schema": now["schema"],
        "role": [role.name, _text(role.definition, "instructions"), choices and digest_of_json(choices)],
        "AGENTS.md or skills": digest_of_json(_guidance(role.guidance)),
        **{key: now[key] for key in ("model", "effort", "tools", "MCP servers", "sandbox", "--no-apply", "workspace")},
        "check": "\n".join(role.options.check) or None,
        "checkout": now["checkout"],
        "setup": now["setup"],
        "tool definitions": _tools(spec),
        "system prompt": _system_prompt(spec),
    }


def _text(role: "RoleDefinition", key: str) -> str:
    return str(_frozen()["roles"][role.name][key] if role.has_our(key) else getattr(role, key))


def _guidance(guidance: "Guidance") -> str:
    listed = [f"- {name} ({path}): {description}" for name, path, description in guidance.listed]
    paragraphs = [
        guidance.inherited,
        *(["Instructions from AGENTS.md:", *guidance.agents_md] if guidance.agents_md else []),
        listed and "\n".join(["Skills. When one fits the task, read its file with read_file and follow it.", *listed]),
        *(f"The skill ${name}{path and f' ({path})'}:\n{body}" for name, path, body in guidance.included),
    ]
    return "\n\n".join(str(each) for each in paragraphs if each)


def _system_prompt(spec: "TaskSpec") -> str:
    role, options, frozen = spec.role, spec.role.options, _frozen()
    lines = [frozen["opening"]]
    if options.tools != "none":
        lines += [frozen["files"], *[frozen["writes"]] * (options.sandbox_mode == "workspace-write")]
    if options.tools == "all" and options.sandbox_mode != "danger-full-access":
        workspace = " and the workspace" if options.sandbox_mode == "workspace-write" or options.checkout else ""
        lines.append(frozen["sandbox"].format(network="on" if options.network_access else "off", workspace=workspace))
    return "\n\n".join(
        filter(None, ["\n".join(lines), _guidance(role.guidance), _text(role.definition, "instructions")])
    )


def _tools(spec: "TaskSpec") -> list[Json]:
    options, frozen = spec.role.options, _frozen()["tools"]
    tools = list(frozen["failure"])
    if options.tools != "none":
        tools += frozen["reading"] + frozen["writing"] * (options.sandbox_mode != "read-only")
    if options.tools == "all":
        tools += frozen["unconfined" if options.sandbox_mode == "danger-full-access" else "confined"]
    if spec.depth < spec.job.max_depth:
        spawn, *others = json.loads(json.dumps(frozen["delegation"]))
        roles = [f"{name}: {one_line(_text(each, 'description'))}" for name, each in spec.job.definitions.items()]
        spawn["parameters"]["properties"]["role"]["description"] += "; ".join(roles)
        tools += [spawn, *others]
    return tools


@cache
def _frozen() -> Json:
    frozen: Json = json.loads(Path(__file__).with_suffix(".json").read_text())
    return frozen
