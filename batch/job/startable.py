"""Refuses a job whose commands are sure not to start, or cannot be right on a cluster."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from batch.core.errors import Refused, suggest
from batch.job.own_scripts import search_path
from batch.job.programs import Started
from batch.job.spec import TaskSpec
from batch.workspace.view import in_packages


def require_startable(spec: TaskSpec) -> None:
    commands = [("setup", spec.setup), ("prepare", spec.prepare), *(("check", each) for each in spec.check)]
    for stage, command in commands:
        for started in command.started if command else ():
            find = _file_problem if started.is_path else _program_problem
            if started.needed and (problem := find(started, stage, spec)):
                raise Refused(f"--{stage} runs {started.word!r}, which {problem}")


def check_cluster(address: str, workspace: Path, specs: Sequence[TaskSpec]) -> None:
    if not re.fullmatch(r"((tcp|tls)://)?[^/\s]+:\d+", address):
        raise Refused(f"--cluster takes a Dask scheduler's address, such as tls://10.0.0.5:8786, not {address!r}.")
    if not find_spec("distributed"):
        raise Refused("--cluster needs an extra. From a clone of this project, run: pip install '.[cluster]'")
    if Path.home().resolve().is_relative_to(workspace):
        raise Refused("--cluster would send your whole home directory to the nodes. Name a project with --workspace.")
    for spec in (spec for spec in specs if spec.runs_commands):
        role, permissions = spec.role, spec.permissions
        if not permissions.confined:
            raise Refused(
                f"The role {role.name!r} has no sandbox, and on a cluster its commands would have the nodes' rights "
                "and not yours. Give --sandbox workspace-write, or drop --cluster."
            )
        if role.options.allow and permissions.has_own_work:
            raise Refused(
                "The commands that --allow approves run on this machine, and would not see what a row has edited or "
                "prepared on a node. Run them with --setup, or drop --allow or --cluster."
            )
        if (permissions.network or permissions.prepared) and not address.startswith("tls://"):
            raise Refused(
                "With --network-access or --prepare a command could reach the scheduler, and through it run code "
                "outside the sandbox. Give a tls:// address: docs/how-to/use-a-cluster.md shows how."
            )


def _program_problem(started: Started, stage: str, spec: TaskSpec) -> str:
    job, permissions = spec.job, spec.permissions
    sandboxed = stage != "setup" and permissions.confined
    folders = search_path(job) if sandboxed else [os.path.normpath(job.workspace / each) for each in os.get_exec_path()]
    if shutil.which(started.word, path=os.pathsep.join(folders)) or _runs_elsewhere(stage, spec):
        return ""
    inside = [os.path.relpath(each, job.workspace) for each in folders if Path(each).is_relative_to(job.workspace)]
    if any(_may_arrive(f"{folder}/{started.word}", stage, spec) for folder in inside):
        return ""
    if stage != "setup" and started.word in (spec.role.options.setup or ""):
        return ""
    if stage == "check" and not permissions.confined and (spec.prepare or started.word in job.instruction):
        return ""
    if (job.workspace / started.path).is_file():
        return f"is not on PATH. For the file in the workspace, write ./{started.word}."
    return f"is not on PATH.{suggest(started.word, _names_in(folders))} Correct the name, or install it."


def _file_problem(started: Started, stage: str, spec: TaskSpec) -> str:
    job = spec.job
    path = Path(os.path.normpath(job.workspace / started.path))
    inside = path.is_relative_to(job.workspace)
    if not inside and (job.delegated or (not started.is_script and _runs_elsewhere(stage, spec))):
        return ""
    may_arrive = inside and _may_arrive(str(path.relative_to(job.workspace)), stage, spec)
    if os.path.exists(path):
        runnable = started.is_script or (path.is_file() and os.access(path, os.X_OK))
        if runnable or (may_arrive and stage != "check"):
            return ""
        return "is not an executable file. Run `chmod +x` on it, or put its interpreter first."
    if may_arrive or any(path.name in text for text in _earlier_steps(stage, spec)):
        return ""
    near = suggest(path.name, _names_in([str(path.parent)]))
    return f"does not exist.{near} A relative path starts at the workspace, {job.workspace}."


def _may_arrive(name: str, stage: str, spec: TaskSpec) -> bool:
    """Whether something that comes before this stage could put the file in the row's workspace."""
    if spec.revision or (stage != "setup" and spec.setup) or (stage == "check" and spec.prepare):
        return bool(spec.prepare or spec.setup) or not in_packages(str(spec.job.workspace), name)
    return stage == "check" and spec.permissions.writes and not in_packages(str(spec.job.workspace), name)


def _earlier_steps(stage: str, spec: TaskSpec) -> Iterator[str]:
    """What they are told to do. They can write to some places outside the workspace, such as the scratch folder."""
    options = spec.role.options
    if stage != "setup":
        yield options.setup or ""
    if stage == "check":
        yield options.prepare or ""
        yield spec.job.instruction if options.tools == "all" else ""


def _runs_elsewhere(stage: str, spec: TaskSpec) -> bool:
    return stage != "setup" and bool(spec.job.options.cluster)


def _names_in(folders: Iterable[str]) -> Iterator[str]:
    for folder in folders:
        with suppress(OSError):
            yield from os.listdir(folder)
