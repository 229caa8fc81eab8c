"""What a row's worker is given, apart from its row, and the commands around its work."""

import os
from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property

from batch.job.command import CommandTemplate
from batch.job.job import Job, Role
from batch.job.template import Template
from batch.llm.messages import Json
from batch.sandbox.policy import Command
from batch.sandbox.workspace import Terms
from batch.text import ascii_json, compact_json, digest
from batch.worker.check_files import own_files_of, scripts_on_path, unless_named
from batch.worker.outfit import Outfit, working_tools
from batch.worker.prompt import FOR_A_ROW, system_prompt
from batch.worker.report import REPORT, report_tools
from batch.worker.tool import Tool


class Brief(Outfit):
    opening = FOR_A_ROW
    depth = 1
    repeatable = True  # Whether a conflict may be met by working the row again.

    def __init__(self, job: Job, role: Role, columns: Sequence[str]) -> None:
        options, self.columns = role.options, columns
        self._template = Template(job.instruction, columns)
        # Up to white space, so that cutting the text there changes nothing for the model.
        shared = max(0, self._template.head.rfind("\n"), self._template.head.rfind(" "))
        tools = self.own_tools(job) + working_tools(job, role, self.depth)
        super().__init__(job, role, system_prompt(job, role, self.opening), tools, self.depth, shared)
        self.revision = Template(options.checkout, columns, "--checkout") if options.checkout else None
        self.setup, self.prepare = (
            CommandTemplate(text, columns, f"--{key}") if (text := getattr(options, key)) else None
            for key in ("setup", "prepare")
        )
        self.check = [CommandTemplate(text, columns, "--check") for text in options.check]
        self._own_files = [own_files_of(check, job) for check in self.check]
        self._no_timeout = options.max_runtime_seconds * 2  # The row's own deadline ends these commands.
        self.applies = options.apply and not options.checkout
        confined = options.sandbox_mode != "danger-full-access"
        self.terms = Terms(
            writes=options.sandbox_mode != "read-only" and options.tools != "none",
            confined=confined,
            network=options.network_access,
            prepared=bool(self.prepare),
            in_place=self.applies and not confined,
        )
        self.needs_sandbox = confined and bool(options.tools == "all" or self.check or self.prepare)
        self.choices: dict[str, Brief] = {}  # With `--agent auto`, the briefs that the model picks from.

    def own_tools(self, job: Job) -> list[Tool]:
        return report_tools(job.schema)

    def prepare_command(self, cells: Sequence[str]) -> Command | None:
        return Command(self.prepare.fill(cells), self._no_timeout) if self.prepare else None

    def check_commands(self, cells: Sequence[str]) -> list[Command]:
        """They lack only the result, as their stdin."""
        return [
            Command(check.fill(cells), self._no_timeout, own_files=unless_named(files, cells, str(self.job.workspace)))
            for check, files in zip(self.check, self._own_files, strict=True)
        ]

    @cached_property
    def check_files(self) -> list[str]:
        """The real paths of the user's own programs and scripts that the checks run."""
        paths = {os.path.normpath(self.job.workspace / own.name) for files in self._own_files for own in files}
        return sorted(paths.union(*(scripts_on_path(check, self.job) for check in self.check)))

    def task(self, cells: Sequence[str]) -> str:
        row = compact_json(dict(zip(self.columns, cells, strict=True)))
        return f"{self._template.fill(cells)}\n\nThe row, as data:\n{row}"

    @cached_property
    def parts(self) -> Json:
        """Everything that makes a completed row stale by changing, under the name that the user is told."""
        options, definition = self.role.options, self.role.definition
        choices = [(brief.role.definition.description, brief.parts) for brief in self.choices.values()]
        # Which programs serve the tools, and not their settings, which may hold keys.
        servers = [(s.name, s.command, s.args, s.url, s.enabled_tools, s.disabled_tools) for s in self.role.mcp_servers]
        return {
            "instruction": self.job.instruction,
            "schema": self.job.schema.document,
            "role": [definition.name, definition.instructions, choices and _digest(choices)],
            "AGENTS.md or skills": _digest(self.role.guidance),
            "model": self.prefix.model,
            "effort": self.prefix.effort,
            "tools": [options.tools, self.depth < self.job.max_depth],
            "MCP servers": _digest(servers),
            "sandbox": [options.sandbox_mode, options.network_access],
            "--no-apply": options.apply,
            # Applied edits are judged by nothing else, and must not count as made in another folder.
            "workspace": self.terms.writes and os.path.relpath(self.job.workspace, self.job.output.parent),
            "check": options.check or None,
            "checkout": bool(self.revision),
            "setup": bool(self.setup),
            "tool definitions": [asdict(spec) for spec in self.prefix.tools if spec.name != REPORT],
            "system prompt": self.prefix.system,
        }


def _digest(value: object) -> str:
    return digest(ascii_json(value).encode())
