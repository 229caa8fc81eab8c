"""The `mcp` command."""

from typing import Annotated, Any

import typer

from batch.cli.flags import with_job_flags

_FLAGS = (
    *("max_concurrency", "max_runtime_seconds", "max_turns", "retries", "max_cost", "max_tokens"),
    *("requests_per_minute", "tokens_per_minute"),
    *("model", "model_reasoning_effort", "base_url", "api_key_env", "wire_api", "service_tier", "price"),
    *("workspace", "agent", "tools", "sandbox_mode", "yolo", "network_access", "apply"),
    *("allow", "reveal", "mcp", "on_approval", "approval_timeout", "profile", "trust", "project_config"),
)
_LINGER = "How long running rows go on after their call was cancelled or timed out, so that a new call can join them."


@with_job_flags(_FLAGS)
def mcp(linger: Annotated[float, typer.Option(metavar="SECONDS", min=0, help=_LINGER)] = 30, **flags: Any) -> None:
    """Serve spawn_agents_on_csv to an MCP client over stdio. A call cannot exceed these flags."""
    import uvloop

    from batch.mcp.service import serve

    uvloop.run(serve(flags | {"on_approval": flags["on_approval"] or "fail"}, linger))
