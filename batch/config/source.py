"""One file of settings, less what its place may not set."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from batch.config.keys import ConfigFile, RoleFile, Table
from batch.config.layers import Layer
from batch.config.places import NOT_TRUSTED, Place
from batch.llm.local import is_local

NO_HOOKS = "hooks are not run, so none can stop a worker"
_ENDPOINT_KEYS = ("model_provider", "model_providers", "openai_base_url", "profile", "profiles", "projects")
_JOB_ONLY = ("api_key_env", "base_url", "reveal", "yolo", "allow", "network_access")  # A role declares the last two.


@dataclass(frozen=True)
class Source:
    path: Path
    place: Place
    keys: ConfigFile
    options: Layer
    notices: list[str]
    withheld: frozenset[str]  # The MCP servers that it declares and may not start.


def source_of(path: Path, place: Place, keys: ConfigFile) -> Source:
    notices: list[str] = []
    options, declared = _options(keys), frozenset(keys.mcp_servers)

    def ignore(names: list[str], why: str) -> None:
        if names:
            notices.append(f"Ignored {', '.join(names)} in {path}: {why}.")

    if place.project:
        names = [key for key in _ENDPOINT_KEYS if getattr(keys, key)]
        keys = _without(keys, names)
        if is_local(options.get("model", "")):
            names.append(f"model = {options.pop('model')!r}")
        ignore(names, "a project does not choose the endpoint, the key, a profile or what is trusted")
    if not place.trusted:
        names = [key for key in ("network_access", "allow", "mcp") if options.get(key) and options.pop(key)]
        if options.get("sandbox_mode") == "danger-full-access":
            names.append(f"sandbox_mode = {options.pop('sandbox_mode')!r}")
        names += [f"mcp_servers.{name}" for name in keys.mcp_servers]
        keys = _without(keys, ["mcp_servers"])
        if (policy := keys.shell_environment_policy) and policy.set:
            names.append("shell_environment_policy.set")
            keys = keys.model_copy(update={"shell_environment_policy": policy.model_copy(update={"set": {}})})
        ignore(names, NOT_TRUSTED)
    if keys.sandbox_workspace_write and keys.sandbox_workspace_write.writable_roots:
        ignore(["sandbox_workspace_write.writable_roots"], "a row writes only to its own copy of the workspace")
    extra = keys.model_extra or {}
    ignore([key for key in _JOB_ONLY if key in extra], "only a flag or a job file gives that")
    ignore(["hooks"] if extra.get("hooks") else [], NO_HOOKS)
    if keys.approval_policy == "untrusted":
        ignore(['approval_policy = "untrusted"'], "commands inside the sandbox run unasked (--tools files runs none)")
    misplaced = [
        key for key, value in ((keys.agents and keys.agents.model_extra) or {}).items() if isinstance(value, str)
    ]
    ignore(
        [f"agents.{key}" for key in misplaced if key in ConfigFile.model_fields], "it belongs above the first [table]"
    )
    return Source(path, place, keys, options, notices, declared.difference(keys.mcp_servers))


def last(sources: Iterable[Source], key: str) -> Source | None:
    """The highest of them that sets it."""
    return next((each for each in reversed(list(sources)) if getattr(each.keys, key) is not None), None)


def setting(sources: Iterable[Source], key: str, default: Any = None) -> Any:
    return getattr(source.keys, key) if (source := last(sources, key)) else default


def is_off(sources: Sequence[Source], feature: str) -> bool:
    """An untrusted file can turn a feature off, but not on again."""
    values = [(each.place.trusted, each.keys.features.get(feature)) for each in sources]
    return [value for trusted, value in values if value is False or (trusted and value is True)][-1:] == [False]


def merged(lower: Any, higher: Any) -> Any:
    """Tables merge key by key, as they do in Codex."""
    if isinstance(lower, dict) and isinstance(higher, dict):
        return lower | {key: merged(lower.get(key), value) for key, value in higher.items()}
    return higher


def _without(keys: ConfigFile, names: list[str]) -> ConfigFile:
    return keys.model_copy(update={name: ConfigFile.model_fields[name].default for name in names})


def _never_asks(policy: str | Table | None) -> bool:
    granular = policy.get("granular") if isinstance(policy, dict) else None
    return policy == "never" or (isinstance(granular, dict) and granular.get("sandbox_approval") is False)


def _options(keys: ConfigFile) -> Layer:
    agents = keys.agents
    options: Layer = {
        "model": keys.model,
        "model_reasoning_effort": keys.model_reasoning_effort,
        "service_tier": "priority" if keys.service_tier == "fast" else keys.service_tier,
        "on_approval": "fail" if _never_asks(keys.approval_policy) else None,
    }
    if agents:
        options |= {"max_concurrency": agents.max_threads, "max_runtime_seconds": agents.job_max_runtime_seconds}
    if isinstance(keys, RoleFile):
        network = keys.network_access
        if network is None and keys.sandbox_workspace_write:
            network = keys.sandbox_workspace_write.network_access
        mode = "read-only" if keys.disallows("write", "edit") else keys.sandbox_mode
        options |= {"sandbox_mode": mode, "network_access": network, "tools": keys.tool_set}
        options |= {"max_turns": keys.max_turns, "allow": keys.allow, "mcp": keys.mcp}
    elif agents:
        options["model"] = agents.default_subagent_model or keys.model
        options["model_reasoning_effort"] = agents.default_subagent_reasoning_effort or keys.model_reasoning_effort
    return {key: value for key, value in options.items() if value not in (None, "", [])}
