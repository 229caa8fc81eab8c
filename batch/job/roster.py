"""The roles as `agents` shows them: each as it would be in a job that names it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from batch.config.guidance import enabled
from batch.config.roles import RoleDefinition
from batch.core.errors import Refused
from batch.job.job import Job, resolve

# Resolving a job reads no input and writes no output.
_JOB = {"glob": "*", "output_csv_path": "roles.csv", "instruction": "None."}
_SHOWN = {"model", "model_reasoning_effort", "service_tier", "sandbox_mode", "network_access", "tools", "allow"}
_LIMITS = {"max_concurrency", "max_runtime_seconds", "max_turns"}


@dataclass(frozen=True)
class RoleSummary:
    name: str
    description: str
    source: str
    nicknames: tuple[str, ...]
    instructions: str
    settings: dict[str, Any]
    problem: str | None


def roster(flags: Mapping[str, Any], name: str | None = None) -> tuple[list[RoleSummary], list[str]]:
    """All roles or the one named, and the notices."""
    job = resolve({**_JOB, **flags})
    if name is None:
        return [_entry(job, role) for role in job.config.roles.values()], job.notices
    entry = _entry(job, job.definition(name))
    if entry.problem:
        raise Refused(entry.problem)
    return [entry], job.notices


def _entry(job: Job, definition: RoleDefinition) -> RoleSummary:
    about = (definition.name, definition.description, definition.source, definition.nicknames, definition.instructions)
    try:
        role = replace(job, options=job.options.model_copy(update={"agent": definition.name})).role(definition.name)
    except Refused as error:
        return RoleSummary(*about, {}, str(error))
    settings = role.options.model_dump(include=_SHOWN) | role.options.model_dump(include=_LIMITS)
    settings |= {
        "endpoint": str(role.endpoint),
        "wire_api": role.endpoint.wire,
        "mcp_servers": [server.name for server in role.mcp_servers],
        "skills": [skill.name for skill in enabled(job.config.skills, job.config.sources_with(definition))],
    }
    return RoleSummary(*about, settings, None)
