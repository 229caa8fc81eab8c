"""The keys of Codex's files that mean something here. All others are ignored."""

import re
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from batch.config.options import TOOL_SETS, SandboxMode, WireName, Words
from batch.core.errors import Refused

Table = dict[str, Any]
Model = TypeVar("Model", bound=BaseModel)

_CORE = re.compile(r"PATH|HOME|USER|LOGNAME|SHELL|TMPDIR|LANG|LC_\w+|TZ|TERM|NO_COLOR|PAGER|GIT_\w+")
_CLAUDE_MODELS = re.compile(r"(inherit|default|best|sonnet|opus|opusplan|haiku|fable)(\[\w+\])?", re.IGNORECASE)


def checked(model: type[Model], values: object, file: object, table: str = "") -> Model:
    """A wrong value is not shown, since it may be a secret."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(str(part) for part in (table, *problem["loc"]) if part != "")
        reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        reason = re.sub(r"a valid dictionary.*", "a table", reason).replace("Field required", "it is missing")
        raise Refused(f"{file}: {key} is not valid: {reason}. Mend or remove it.") from None


def _split(value: object) -> object:
    return [word.strip() for word in value.split(",") if word.strip()] if isinstance(value, str) else value


def _either(*names: str, **more: Any) -> Any:
    return Field(None, validation_alias=AliasChoices(*names), **more)


Names = Annotated[list[str], BeforeValidator(_split)]


class Keys(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, coerce_numbers_to_str=True, allow_inf_nan=False)


class Provider(Keys):
    base_url: str | None = None
    env_key: str | None = None
    experimental_bearer_token: str | None = None
    requires_openai_auth: bool = False
    wire_api: WireName | None = None
    http_headers: dict[str, str] = {}
    env_http_headers: dict[str, str] = {}
    query_params: dict[str, str] = {}
    request_max_retries: int | None = Field(None, ge=0)
    stream_idle_timeout_ms: int | None = Field(None, gt=0)


class EnvPolicy(Keys):
    inherit: Literal["all", "core", "none"] = "all"
    exclude: Words = []
    set: dict[str, str] = {}
    include_only: Words = []
    filters: dict[str, Literal["include", "exclude"]] = {}
    ignore_default_excludes: bool = True

    @field_validator("filters")
    @classmethod
    def _in_one_case(cls, given: dict[str, str]) -> dict[str, str]:
        """So that layers merge whatever their case."""
        return {pattern.upper(): action for pattern, action in given.items()}

    @field_validator("set")
    @classmethod
    def _can_be_variables(cls, given: dict[str, str]) -> dict[str, str]:
        if any(not name or "=" in name or "\0" in name + value for name, value in given.items()):
            raise ValueError("a variable needs a name without =, and cannot hold a NUL character")
        return given

    def applied(self, env: dict[str, str]) -> dict[str, str]:
        def matches(name: str, patterns: list[str]) -> bool:
            return any(fnmatchcase(name.upper(), pattern.upper()) for pattern in patterns)

        inherited = [
            name for name in env if self.inherit == "all" or (self.inherit == "core" and _CORE.fullmatch(name))
        ]
        excluded = [*self.exclude, *(each for each, action in self.filters.items() if action == "exclude")]
        excluded += [] if self.ignore_default_excludes else ["*KEY*", "*SECRET*", "*TOKEN*"]
        included = [*self.include_only, *(each for each, action in self.filters.items() if action == "include")]
        env = {name: env[name] for name in inherited if not matches(name, excluded)} | self.set
        return {name: value for name, value in env.items() if matches(name, included or ["*"])}


class Agents(Keys):
    """Any table in it declares a role."""

    model_config = ConfigDict(extra="allow")

    enabled: bool | None = None
    max_threads: int | None = _either("max_threads", "max_concurrent_threads_per_session", ge=1)
    max_depth: int | None = Field(None, ge=0)
    job_max_runtime_seconds: float | None = Field(None, gt=0)
    default_subagent_model: str | None = None
    default_subagent_reasoning_effort: str | None = None


class Declaration(Keys):
    description: str = ""
    config_file: str | None = None
    nickname_candidates: Names = []


class WorkspaceWrite(Keys):
    network_access: bool | None = None
    writable_roots: Words = []


class SkillSwitch(Keys):
    path: str | None = None
    name: str | None = None
    enabled: bool = True


class Skills(Keys):
    config: list[SkillSwitch] = []


class Project(Keys):
    trust_level: str | None = None


class ConfigFile(Keys):
    model_config = ConfigDict(extra="allow")

    model: str | None = None
    model_reasoning_effort: str | None = _either("model_reasoning_effort", "effort")
    service_tier: str | None = None
    developer_instructions: str | None = None
    model_provider: str | None = None
    openai_base_url: str | None = None
    sandbox_mode: SandboxMode | None = None
    sandbox_workspace_write: WorkspaceWrite | None = None
    default_permissions: str | None = None
    features: Table = {}
    approval_policy: str | Table | None = None
    shell_environment_policy: EnvPolicy | None = None
    agents: Agents | None = None
    skills: Skills | Names | None = None
    project_doc_max_bytes: int | None = Field(None, ge=0)
    project_doc_fallback_filenames: Words | None = None
    profile: str | None = None
    projects: dict[str, Project] = {}
    # Each of these is checked when it is used, so that a mistake in one stops only the jobs that need it.
    model_providers: Table = {}
    mcp_servers: Table = {}
    profiles: Table = {}
    permissions: Table = {}


class RoleFile(ConfigFile):
    """A role: a TOML file, or the front matter of a Markdown file."""

    name: str | None = None
    description: str | None = None
    nickname_candidates: Names = []
    model_instructions_file: str | None = None
    tools: Names | Table | None = Field(None, description="none, files, all, or a list of Claude Code's tools.")
    disallowed_tools: Names | None = _either("disallowed_tools", "disallowedTools")
    max_turns: int | None = _either("max_turns", "maxTurns", ge=1)
    network_access: bool | None = None
    allow: Words = []
    mcp: Names = []

    @field_validator("model")
    @classmethod
    def _no_alias(cls, model: str | None) -> str | None:
        return None if model and _CLAUDE_MODELS.fullmatch(model) else model

    @property
    def tool_set(self) -> str | None:
        """A table is Codex's `[tools]`, which is about tools that workers do not have."""
        no_shell = self.disallows("bash") or self.features.get("shell_tool") is False
        most = "none" if self.disallows("read", "grep") else "files" if no_shell else None
        if not isinstance(self.tools, list):
            return most
        names = _tool_names(self.tools)
        listed = "all" if names & {"all", "*", "bash"} else "files" if names - {"none"} else "none"
        return min(listed, most or "all", key=TOOL_SETS.index)

    def disallows(self, *tools: str) -> bool:
        return not _tool_names(self.disallowed_tools or []).isdisjoint(tools)


def _tool_names(tools: list[str]) -> set[str]:
    return {name.partition("(")[0].lower() for tool in tools for name in tool.split()}
