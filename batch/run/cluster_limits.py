"""What cannot be right on a cluster, refused before anything is sent."""

import re
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from batch.core.errors import Refused
from batch.job.spec import TaskSpec
from batch.workspace.base import Permissions


def runs_commands(spec: TaskSpec) -> bool:
    return bool(spec.role.options.tools == "all" or spec.check or spec.prepare)


def differs_from_here(permissions: Permissions) -> bool:
    """Whether the row's copy holds work that a command on this machine would not see."""
    return permissions.writes or permissions.prepared


def check_cluster(address: str, workspace: Path, specs: Sequence[TaskSpec]) -> None:
    if not re.fullmatch(r"((tcp|tls)://)?[^/\s]+:\d+", address):
        raise Refused(f"--cluster takes a Dask scheduler's address, such as tls://10.0.0.5:8786, not {address!r}.")
    if not find_spec("distributed"):
        raise Refused("--cluster needs an extra. From a clone of this project, run: pip install '.[cluster]'")
    if Path.home().resolve().is_relative_to(workspace):
        raise Refused("--cluster would send your whole home directory to the nodes. Name a project with --workspace.")
    for spec in filter(runs_commands, specs):
        role, permissions = spec.role, spec.permissions
        if not permissions.confined:
            raise Refused(
                f"The role {role.name!r} has no sandbox, and on a cluster its commands would have the nodes' rights "
                "and not yours. Give --sandbox workspace-write, or drop --cluster."
            )
        if role.options.allow and differs_from_here(permissions):
            raise Refused(
                "The commands that --allow approves run on this machine, and would not see what a row has edited or "
                "prepared on a node. Run them with --setup, or drop --allow or --cluster."
            )
        if (permissions.network or permissions.prepared) and not address.startswith("tls://"):
            raise Refused(
                "With --network-access or --prepare a command could reach the scheduler, and through it run code "
                "outside the sandbox. Give a tls:// address: docs/how-to/use-a-cluster.md shows how."
            )
