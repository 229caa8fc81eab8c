"""A role that a model chose, cut down to the rights of whoever chose it."""

from dataclasses import replace

from batch.config.options import MODES, TOOL_SETS
from batch.job.job import Job, Role


def chosen_role(job: Job, name: str, chooser: Role) -> Role:
    role, ceiling = job.role(name, named=False), chooser.options
    own = role.definition.settings
    mode = min(own.get("sandbox_mode", ceiling.sandbox_mode), ceiling.sandbox_mode, key=MODES.index)
    tools = min(own.get("tools", ceiling.tools), ceiling.tools, key=TOOL_SETS.index)
    if ceiling.sandbox_mode == "danger-full-access" != mode:
        tools = min(tools, "files", key=TOOL_SETS.index)  # No sandbox has been proved that could hold its commands.
    network = ceiling.network_access and own.get("network_access", True)
    rights = {"sandbox_mode": mode, "tools": tools, "network_access": network, "allow": ceiling.allow}
    inherited = {key: getattr(ceiling, key) for key in ("model", "model_reasoning_effort") if key not in own}
    endpoint = role.endpoint if "model" in own else chooser.endpoint
    return replace(role, options=role.options.model_copy(update=rights | inherited), endpoint=endpoint)
