"""A job, resolved: everything that can be checked before its input is read."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from batch.config.config import Config, environment, read_config
from batch.config.guidance import Guidance, agents_md, enabled, skill_guidance
from batch.config.layers import STDIN, Layer, job_file_layer, layer, merge
from batch.config.limits import check_limits, denied_paths, ignored_grants, within_profile
from batch.config.mcp_server import McpServer
from batch.config.options import Options
from batch.config.places import NOT_TRUSTED, real
from batch.config.providers import endpoint_of, with_key_from
from batch.config.roles import RoleDefinition, one_role
from batch.config.rules import Rule
from batch.config.servers import servers_of
from batch.config.source import last, setting
from batch.core.errors import Refused, suggest
from batch.core.text import read_text
from batch.job.schema import Schema, result_schema
from batch.llm.cost import Prices
from batch.llm.endpoint import Endpoint
from batch.sandbox.secrets.denied import is_denied


@dataclass(frozen=True, eq=False)
class Role:
    """A kind of worker, with the options in effect for it."""

    definition: RoleDefinition
    options: Options
    endpoint: Endpoint
    guidance: Guidance = field(default_factory=Guidance)  # AGENTS.md and the skills, for the system prompt.
    attachments: Mapping[str, Path] = field(default_factory=dict)  # Files beyond the workspace that workers may read.
    mcp_servers: tuple[McpServer, ...] = ()
    rules: tuple[Rule, ...] = ()

    @cached_property
    def name(self) -> str:
        return self.definition.name

    @cached_property
    def prices(self) -> Prices:
        assert not isinstance(self.options.price, str)
        return Prices(self.options.model, self.endpoint, self.options.price)


@dataclass(frozen=True)
class Job:
    options: Options
    instruction: str
    schema: Schema
    output: Path
    workspace: Path
    sources: tuple[Path, ...]  # The files that define the job.
    definitions: Mapping[str, RoleDefinition]  # The roles that can be used.
    chosen: tuple[Layer, ...]  # The job file and the flags, which outrank a role.
    config: Config
    delegated: bool = False  # A model asked for it, and wrote its `check`.
    max_depth: int = 1
    denied: tuple[str, ...] = ()  # Absolute paths and glob patterns that Codex's settings keep from workers.
    notices: list[str] = field(default_factory=list)  # What was ignored, and why. `role` adds those of a role.

    def definition(self, name: str) -> RoleDefinition:
        name, known = name.strip() or "default", self.definitions
        if name.lower() not in self.config.roles:
            raise Refused(f"There is no role {name!r}.{suggest(name, known)} The roles are: {', '.join(known)}.")
        return self.config.roles[name.lower()]

    def role(self, name: str, *, named: bool = True) -> Role:
        """`named` is False if a model chose it. Nor is a role named that a cell chose."""
        definition, config, notices = self.definition(name), self.config, list[str]()
        options = _checked(config, definition, self.chosen, named and definition is _only_role(config, self.options))
        sources, file = config.sources_with(definition), definition.file
        own = [*(file.keys.mcp_servers if file else ()), *definition.settings.get("mcp", ())]
        asked = merge(*self.chosen).mcp
        servers = tuple(servers_of(own, asked, sources, config.requirements, notices))
        guidance, attachments = self._guidance(definition, options, notices)
        rules = tuple(rule for rule in config.rules if rule.decision != "allow" or not options.checkout)
        notices += [*(file.notices if file else ()), *self._not_widened(definition, options)]
        notices += ignored_grants(config, definition, options)
        if options.tools == "all" and options.sandbox_mode != "danger-full-access":
            allowing = (rule.source for rule in rules if rule.decision == "allow")
            notices += [f"The commands that {path} allows run outside the sandbox, unasked." for path in allowing]
        self.notices.extend(notice for notice in dict.fromkeys(notices) if notice not in self.notices)
        endpoint = self._endpoint(definition, options)
        endpoint = replace(endpoint, unsent=(*endpoint.unsent, *self._keys))
        return Role(definition, options, endpoint, guidance, attachments, servers, rules)

    def command_env(self, base: dict[str, str]) -> dict[str, str]:
        """The variables of a worker's command, under `shell_environment_policy`."""
        return environment(base, self.config.sources_with(_only_role(self.config, self.options)))

    def _endpoint(self, definition: RoleDefinition | None, options: Options) -> Endpoint:
        """`api_key_env` is for the job's server, and not for another that a role chooses."""
        config, named = self.config, _only_role(self.config, self.options)
        required = [each.source for each in reversed(config.requirements)]
        endpoint = endpoint_of(options, config.sources_with(definition), required)
        if options.api_key_env and endpoint.url == endpoint_of(self.options, config.sources_with(named), required).url:
            return with_key_from(options.api_key_env, endpoint)
        return endpoint

    @cached_property
    def _keys(self) -> list[str]:
        """Every role hides those of all roles, since a subagent or the summary may use another server."""
        keys = {os.environ.get("OPENAI_API_KEY", "").strip()}
        for role in [None, *(each for each in self.config.roles.values() if each.file)]:
            with suppress(Refused):
                keys.update(self._endpoint(role, _merged(self.config, role, self.chosen, named=False)).secrets)
        return sorted(keys)

    def _guidance(
        self, definition: RoleDefinition, options: Options, notices: list[str]
    ) -> tuple[Guidance, dict[str, Path]]:
        config, file = self.config, definition.file
        sources = config.sources_with(definition)
        inherited = "" if file and definition.instructions else setting(config.sources, "developer_instructions", "")
        preloaded = file.keys.skills if file and isinstance(file.keys.skills, list) else []
        mentions = " $".join([f"{self.instruction} {definition.instructions}", *preloaded])
        seen = None if options.checkout else self.workspace
        usable = [each for each in enabled(config.skills, sources) if not self._is_denied(each.path)]
        skills, attachments = skill_guidance(usable, mentions, options.tools != "none", seen)
        attachments = {name: path for name, path in attachments.items() if not self._is_denied(path)}
        texts = agents_md(config.places, sources, notices, self._is_denied)
        return replace(skills, inherited=inherited.strip(), agents_md=texts), attachments

    def _is_denied(self, path: Path) -> bool:
        return is_denied(str(real(path)), self.denied)

    def _not_widened(self, definition: RoleDefinition, options: Options) -> Iterator[str]:
        given = options.model_fields_set
        source = last(self.config.sources_with(definition), "sandbox_mode")
        if source and "sandbox_mode" not in given and source.keys.sandbox_mode != "read-only":
            if source is not definition.file:
                yield f"Ignored sandbox_mode in {source.path}: a job widens the sandbox only by --sandbox or a role."
            elif source.keys.sandbox_mode == "workspace-write":
                yield f"Ignored sandbox_mode in {source.path}: {NOT_TRUSTED}."
        source = last(self.config.sources, "sandbox_workspace_write")
        network = source and source.keys.sandbox_workspace_write and source.keys.sandbox_workspace_write.network_access
        if source and network and "network_access" not in given and options.sandbox_mode == "workspace-write":
            yield f"Ignored network_access in {source.path}: a job gets the network only by --network-access or a role."

    @property
    def outputs(self) -> list[Path]:
        return list(dict.fromkeys([self.output, *self.options.export]))


def resolve(values: Mapping[str, Any], source: str | None = None, depth: int = 1) -> Job:
    """`values` are flags (no `source`) or arguments. A `csv_path` that ends in .toml is a job file.

    `depth` is that of the job's first agents.
    """
    given = layer(values, Path.cwd(), source)
    job_file = given.pop("csv_path") if given.get("csv_path", STDIN).suffix.lower() == ".toml" else None
    chosen = (job_file_layer(job_file) if job_file else {}, given)
    options = merge(*chosen)
    if not options.csv_path and not options.glob:
        raise Refused("There is no input. Give a table, `-` for stdin, a job file, or --glob PATTERN.")
    workspace = Path(os.path.realpath(options.workspace))
    if not workspace.is_dir():
        raise Refused(f"The workspace {workspace} is not a folder. Check --workspace.")
    if options.fresh and options.keep_stale:
        raise Refused("--fresh runs completed rows again and --keep-stale keeps them. Give one of them.")
    if options.fetch and not options.checkout:
        raise Refused("--fetch fetches the revision that --checkout names. Add --checkout, or drop --fetch.")
    config = read_config(workspace, options)
    config = replace(config, roles={name: within_profile(config, each) for name, each in config.roles.items()})
    role = _only_role(config, options)
    options = _merged(config, role, chosen, named=True)
    usable = list(_usable(config, chosen, role))
    at_work = [role, *(usable if role is None or depth < config.max_depth(role) else ())]
    sources = (job_file, options.csv_path, options.instruction_file, options.output_schema)
    job = Job(
        options=options,
        instruction=_instruction(options),
        schema=result_schema(options),
        output=options.output_csv_path or _default_output(options.csv_path, job_file),
        workspace=workspace,
        sources=tuple(path for path in sources if isinstance(path, Path) and path != STDIN),
        definitions={each.name: each for each in usable},
        chosen=chosen,
        config=config,
        max_depth=config.max_depth(role),
        denied=tuple(dict.fromkeys(path for each in at_work for path in denied_paths(config, each))),
        notices=list(dict.fromkeys(config.notices)),
    )
    for path in job.outputs:
        if not path.name:
            raise Refused(f"{path} is not a file. Give the name of a file to write.")
        if any(path.exists() and source.exists() and path.samefile(source) for source in job.sources):
            raise Refused(f"{path} is an input of this job, and would be overwritten. Choose another output.")
    return job


def _only_role(config: Config, options: Options) -> RoleDefinition | None:
    return config.roles.get(one_role(options.agent) or "")


def _merged(config: Config, role: RoleDefinition | None, chosen: tuple[Layer, ...], named: bool) -> Options:
    writes = {"sandbox_mode": "workspace-write"} if role and role.writes_if_named and named else {}
    settings = role.settings if role else {}
    no_shell = {"tools": "files"} if config.is_off("shell_tool", role) and settings.get("tools") != "none" else {}
    return merge(*config.layers, settings, writes, no_shell, *chosen)


def _checked(config: Config, role: RoleDefinition, chosen: tuple[Layer, ...], named: bool) -> Options:
    if role.problem:
        raise Refused(f"The role {role.name!r} cannot be used. {role.problem}")
    options = _merged(config, role, chosen, named)
    for requirements in config.requirements:
        requirements.check(role.name, options)
    check_limits(config, role, options, [key for each in chosen for key in each])
    return options


def _usable(config: Config, chosen: tuple[Layer, ...], named: RoleDefinition | None) -> Iterator[RoleDefinition]:
    for role in config.roles.values():
        with suppress(Refused):
            _checked(config, role, chosen, role is named)
            yield role


def _instruction(options: Options) -> str:
    file = options.instruction_file
    text = read_text(file, "instruction file") if file else options.instruction or ""
    if not text.strip():
        raise Refused("There is no instruction. Give one with -i 'TEXT', or with --instruction-file FILE.")
    return text.strip()


def _default_output(table: Path | None, job_file: Path | None) -> Path:
    named = table if table and table != STDIN else job_file
    if named is None:
        raise Refused("There is no input file to name the output after. Give one with -o results.csv.")
    return named.with_name(f"{named.stem}.results.csv")
