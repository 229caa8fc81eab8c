"""What the rows of one role share: their prompt, their permissions, and the commands around their work."""

import os
import re
from collections.abc import Sequence
from dataclasses import astuple
from functools import cached_property
from urllib.parse import urlsplit

from batch.config.roles import RoleDefinition
from batch.core.messages import Json
from batch.core.text import compact_json, digest_of_json
from batch.job.command import CommandTemplate
from batch.job.job import Job, Role
from batch.job.narrow import chosen_role
from batch.job.own_scripts import own_files_of, scripts_on_path, unless_named
from batch.job.template import Template
from batch.sandbox.policy import Command, OwnFile
from batch.workspace.base import Permissions


class TaskSpec:
    """For `ask`, the one row's cell is the whole prompt, and its worker is a parent agent that ends with a message."""

    def __init__(self, job: Job, role: Role, columns: Sequence[str], *, is_ask: bool = False) -> None:
        self.job, self.role, self.columns, self.is_ask = job, role, columns, is_ask
        self.depth, options = 0 if is_ask else 1, role.options
        self._template = Template(job.instruction, columns)
        # Up to white space, so that cutting the text there changes nothing for the model.
        self.shared = max(0, self._template.head.rfind("\n"), self._template.head.rfind(" "))
        self.revision = Template(options.checkout, columns, "--checkout") if options.checkout else None
        self.setup, self.prepare = (
            CommandTemplate(text, columns, f"--{key}") if (text := getattr(options, key)) else None
            for key in ("setup", "prepare")
        )
        self.check = [CommandTemplate(text, columns, "--check") for text in options.check]
        self._own_files = [own_files_of(check, job) for check in self.check]
        self.setup_files = own_files_of(self.setup, job) if self.setup else []
        self._no_timeout = options.max_runtime_seconds * 2  # The row's own deadline ends these commands.
        self.applies = options.apply and not options.checkout
        confined = options.sandbox_mode != "danger-full-access"
        self.permissions = Permissions(
            writes=options.sandbox_mode != "read-only" and options.tools != "none",
            confined=confined,
            network=options.network_access,
            prepared=bool(self.prepare),
            in_place=self.applies and not confined,
        )
        self.runs_commands = bool(options.tools == "all" or self.check or self.prepare)
        self.needs_sandbox = confined and self.runs_commands
        self.choices: dict[str, TaskSpec] = {}  # With `--agent auto`, those that the model picks from.

    @staticmethod
    def with_any_role(job: Job, columns: Sequence[str]) -> "TaskSpec":
        spec = TaskSpec(job, plain := job.role("default"), columns)
        spec.choices = {name: TaskSpec(job, chosen_role(job, name, plain), columns) for name in job.definitions}
        return spec

    def prepare_command(self, cells: Sequence[str]) -> Command | None:
        return Command(self.prepare.fill(cells), self._no_timeout) if self.prepare else None

    def check_commands(self, cells: Sequence[str]) -> list[Command]:
        """They lack only the result, as their stdin."""
        return [
            Command(check.fill(cells), self._no_timeout, own_files=unless_named(files, cells, str(self.job.workspace)))
            for check, files in zip(self.check, self._own_files, strict=True)
        ]

    def fixed_files(self, cells: Sequence[str]) -> list[OwnFile]:
        """Setup's script runs outside the sandbox, so not even a cell that names it hands it to a worker."""
        return [*self.setup_files, *(own for check in self.check_commands(cells) for own in check.own_files)]

    @cached_property
    def check_files(self) -> list[str]:
        """The real paths of the user's own programs and scripts that the checks run."""
        paths = {os.path.normpath(self.job.workspace / own.name) for files in self._own_files for own in files}
        return sorted(paths.union(*(scripts_on_path(check, self.job) for check in self.check)))

    def prompt(self, cells: Sequence[str]) -> str:
        if self.is_ask:
            return cells[0]
        row = compact_json(dict(zip(self.columns, cells, strict=True)))
        return f"{self._template.fill(cells)}\n\nThe row, as data:\n{row}"

    def whole_task(self, cells: Sequence[str]) -> str:
        return f"{self.role.definition.instructions}\n{self.prompt(cells)}" if self.permissions.writes else ""

    @cached_property
    def settings(self) -> Json:
        """What the user chose that makes a completed row stale by changing, under the name that they are told."""
        job, options, definition = self.job, self.role.options, self.role.definition
        choices = [
            (spec.role.definition.users_text("description"), spec.settings | {"server": None})
            for spec in self.choices.values()
        ]
        # Which programs serve the tools, and not their settings, which may hold keys.
        servers = [(s.name, s.command, s.args, s.url, s.enabled_tools, s.disabled_tools) for s in self.role.mcp_servers]
        settings = {
            "instruction": job.instruction,
            "schema": job.schema.document,
            "role": [definition.name, definition.users_text("instructions"), choices and digest_of_json(choices)],
            "AGENTS.md or skills": digest_of_json(astuple(self.role.guidance)),
            "model": options.model,
            "server": {
                spec.role.options.model: _server(spec.role.endpoint.url) for spec in (self, *self.choices.values())
            },
            "effort": options.model_reasoning_effort,
            "tools": [options.tools, self.depth < job.max_depth],
            "MCP servers": digest_of_json(servers),
            "sandbox": [options.sandbox_mode, options.network_access],
            "--no-apply": options.apply,
            "workspace": self.permissions.writes and os.path.relpath(job.workspace, job.output.parent),
            "check": options.check,
            "checkout": bool(self.revision),
            "setup": bool(self.setup),
        }
        # Left out at their defaults, so that adding one here changes no other job's fingerprint.
        rare = {
            "ask": self.is_ask,
            "prepare": options.prepare,
            "subagent roles": self.depth < job.max_depth
            and digest_of_json(list(map(_chosen, job.definitions.values()))),
            "shell_environment_policy": (env := job.command_env({})).keys() - {"PATH"} and digest_of_json(env),
        }
        return settings | {key: value for key, value in rare.items() if value}


def _chosen(role: RoleDefinition) -> list[object]:
    return [role.name, role.users_text("description"), role.users_text("instructions"), role.settings.get("model")]


def _server(url: str) -> str:
    """Less a password, and less a port on this machine, which many servers pick anew at each start."""
    parts = urlsplit(url)
    if not parts.hostname:
        return url
    here = re.fullmatch(r"localhost|127\.[\d.]+|::1|0\.0\.0\.0", parts.hostname)
    return f"{parts.scheme}://{parts.hostname}{'' if here or not parts.port else f':{parts.port}'}{parts.path}"
