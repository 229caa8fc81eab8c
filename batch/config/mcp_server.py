"""An MCP server, as Codex's configuration declares one."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

# Codex's `writes` asks about tools that are not marked read-only, as `auto` does here.
ApprovalMode = Annotated[
    Literal["auto", "prompt", "approve"], BeforeValidator(lambda mode: "auto" if mode == "writes" else mode)
]
VariableName = Annotated[str, BeforeValidator(lambda given: given.get("name") if isinstance(given, dict) else given)]


class McpTool(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    approval_mode: ApprovalMode | None = None


class McpServer(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, coerce_numbers_to_str=True)

    name: str
    command: str | None = None
    args: list[str] = []
    env: dict[str, str] = {}
    env_vars: list[VariableName] = []
    cwd: str | None = None
    url: str | None = None
    bearer_token_env_var: str | None = None
    http_headers: dict[str, str] = {}
    env_http_headers: dict[str, str] = {}
    enabled: bool = True
    required: bool = False
    startup_timeout_sec: float = Field(30, gt=0)
    tool_timeout_sec: float = Field(60, gt=0)
    enabled_tools: list[str] | None = None
    disabled_tools: list[str] = []
    default_tools_approval_mode: ApprovalMode = "auto"
    tools: dict[str, McpTool] = {}
