"""requirements.toml: limits that outrank every flag and file."""

import os
import socket
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from pydantic import AliasChoices, ConfigDict, Field

from batch.config.keys import ConfigFile, Keys, Table, checked
from batch.config.layers import read_toml
from batch.config.mcp_server import McpServer
from batch.config.options import Options, Words
from batch.config.permissions import Tables, denial, runs_commands, uses_network
from batch.config.places import Place
from batch.config.rules import Rule
from batch.config.source import Source, source_of
from batch.core.errors import Refused


class _Word(Keys):
    token: str | None = None
    any_of: tuple[str, ...] = ()


class _Rule(Keys):
    pattern: list[_Word | Words] = Field(min_length=1)
    decision: Literal["prompt", "forbidden"]
    justification: str = ""


class _Rules(Keys):
    prefix_rules: tuple[_Rule, ...] = ()


class _Hosts(Keys):
    hostname_patterns: Words
    allowed_sandbox_modes: Words


class _Filesystem(Keys):
    deny_read: Words = Field([])


class _Permissions(Keys):
    """Any other table in it is a profile."""

    model_config = ConfigDict(extra="allow")

    filesystem: _Filesystem | None = None


class _File(Keys):
    allowed_sandbox_modes: Words | None = None
    allowed_approval_policies: Words | None = None
    allowed_agents: Words | None = None
    mcp_servers: dict[str, Table] | None = None
    rules: _Rules | None = None
    remote_sandbox_config: list[_Hosts] = Field([])
    allowed_permission_profiles: dict[str, bool] | Words | None = None
    default_permissions: str | None = None
    permissions: _Permissions | None = None
    features: Table = Field({}, validation_alias=AliasChoices("features", "feature_requirements"))
    model_provider: str | None = None
    model_providers: Table = Field({})
    experimental_network: Table = Field({})
    hooks: Table = Field({})
    config_server: object = None
    enforce_residency: str | None = None
    additional_developer_instructions: str | None = None


@dataclass(frozen=True)
class Requirements:
    path: Path
    keys: _File

    @property
    def rules(self) -> list[Rule]:
        def choices(word: _Word | list[str]) -> list[str]:
            return word if isinstance(word, list) else [word.token] if word.token else list(word.any_of)

        return [
            Rule([choices(word) for word in rule.pattern], rule.decision, rule.justification, self.path, required=True)
            for rule in (self.keys.rules.prefix_rules if self.keys.rules else ())
        ]

    @property
    def source(self) -> Source:
        """Its choice of server, in the form that config.toml has."""
        keys = ConfigFile.model_validate(self.keys.model_dump(include={"model_provider", "model_providers"}))
        return source_of(self.path, Place(self.path.parent), keys)

    @property
    def notices(self) -> list[str]:
        keys = [key for key in ("enforce_residency", "additional_developer_instructions") if getattr(self.keys, key)]
        return [f"Ignored {key} in {self.path}: it is for Codex's own requests." for key in keys]

    @property
    def deny_read(self) -> list[str]:
        permissions = self.keys.permissions
        return permissions.filesystem.deny_read if permissions and permissions.filesystem else []

    @property
    def profiles(self) -> Tables:
        return (self.keys.permissions and self.keys.permissions.model_extra) or {}

    @property
    def allowed_profiles(self) -> list[str] | None:
        allowed = self.keys.allowed_permission_profiles
        return [name for name in allowed if allowed[name]] if isinstance(allowed, dict) else allowed

    @property
    def forbids_asking(self) -> bool:
        policies = self.keys.allowed_approval_policies
        return bool(self.deny_read) or (policies is not None and set(policies) <= {"never"})

    def denied(self, workspace: Path) -> list[str]:
        """Codex takes a relative path from the file's folder, and its author may have meant the workspace."""
        folders = (self.path.parent, workspace)
        return [denial(folder, os.path.expanduser(each)) for each in self.deny_read for folder in folders]

    def profile_for(self, wanted: str | None) -> str | None:
        allowed, default = self.allowed_profiles, self.keys.default_permissions
        if allowed is None or wanted in allowed:
            return wanted or default
        default = default or next((name for name in (":workspace", ":read-only") if name in allowed), None)
        if default not in allowed:
            raise Refused(f"{self.path}: default_permissions must name one of allowed_permission_profiles. Mend it.")
        return default

    def check(self, role: str, options: Options) -> None:
        keys = self.keys
        if keys.allowed_agents is not None and role.lower() not in map(str.lower, keys.allowed_agents):
            raise self._refusal(f"the role {role!r}", "allowed_agents", "Choose one of them with --agent.")
        modes = keys.allowed_sandbox_modes
        if modes is not None and options.sandbox_mode not in ("read-only", *modes):
            raise self._refusal(options.sandbox_mode, "allowed_sandbox_modes", "Choose one of them with --sandbox.")
        policies = keys.allowed_approval_policies
        if options.yolo and policies is not None and "never" not in policies:
            raise self._refusal("--yolo", "allowed_approval_policies", "Drop --yolo.")
        if unkept := self._unkept(options):
            raise Refused(f"{self.path}: {unkept}.")
        if options.on_approval == "ask" and self.forbids_asking:
            raise self._refusal("asking for approvals", "allowed_approval_policies", "Use --on-approval fail or deny.")

    def permits(self, server: McpServer) -> bool:
        if self.keys.mcp_servers is None:
            return True
        entry = self.keys.mcp_servers.get(server.name, {})
        identity = entry.get("identity", entry)
        key = "url" if server.url else "command"
        return isinstance(identity, dict) and identity.get(key) == getattr(server, key)

    def _unkept(self, options: Options) -> str | None:
        keys = self.keys
        if self.deny_read and options.sandbox_mode == "danger-full-access" and runs_commands(options):
            return "deny_read cannot be kept without a sandbox. Give --sandbox workspace-write"
        if self.deny_read and (options.allow or options.on_approval == "ask"):
            return "deny_read cannot be kept by a command outside the sandbox. Drop --allow and --on-approval ask"
        if keys.features.get("shell_tool") is False and options.tools == "all":
            return "features.shell_tool forbids commands. Give --tools files"
        if keys.experimental_network and keys.experimental_network.get("enabled", True) and uses_network(options):
            return "experimental_network limits the network in a way that this sandbox cannot. Run without the network"
        if keys.hooks.get("PreToolUse") and (options.tools != "none" or options.mcp):
            return "hooks.PreToolUse must see each tool call, and hooks are not run. Give --tools none and no --mcp"
        return None

    def _refusal(self, what: str, key: str, fix: str) -> Refused:
        return Refused(f"{self.path} forbids {what}: {key} is [{', '.join(getattr(self.keys, key))}]. {fix}")


def read_requirements(path: Path) -> Requirements:
    keys = checked(_File, read_toml(path, "requirements file"), path)
    if keys.config_server:
        raise Refused(f"{path}: config_server holds requirements that only Codex can fetch. Ask for them in this file.")
    if ours := next((each for each in keys.remote_sandbox_config if _is_this_host(each.hostname_patterns)), None):
        keys = keys.model_copy(update={"allowed_sandbox_modes": ours.allowed_sandbox_modes})
    return Requirements(path, keys)


def _is_this_host(patterns: list[str]) -> bool:
    names = (socket.gethostname(), socket.getfqdn())
    return any(fnmatchcase(name.lower(), pattern.lower().rstrip(".")) for name in names for pattern in patterns)
