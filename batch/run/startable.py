"""Refuses a job whose `setup`, `prepare` or `check` is sure not to start."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from batch.errors import Refused, suggest
from batch.job.programs import Started
from batch.sandbox.view import in_packages
from batch.worker.brief import Brief
from batch.worker.check_files import search_path


def require_startable(brief: Brief) -> None:
    commands = [("setup", brief.setup), ("prepare", brief.prepare), *(("check", each) for each in brief.check)]
    for stage, command in commands:
        for started in command.started if command else ():
            find = _file_problem if started.is_path else _program_problem
            if started.needed and (problem := find(started, stage, brief)):
                raise Refused(f"--{stage} runs {started.word!r}, which {problem}")


def _program_problem(started: Started, stage: str, brief: Brief) -> str:
    job, terms = brief.job, brief.terms
    sandboxed = stage != "setup" and terms.confined
    folders = search_path(job) if sandboxed else [os.path.normpath(job.workspace / each) for each in os.get_exec_path()]
    if shutil.which(started.word, path=os.pathsep.join(folders)) or _runs_elsewhere(stage, brief):
        return ""
    inside = [os.path.relpath(each, job.workspace) for each in folders if Path(each).is_relative_to(job.workspace)]
    if any(_may_arrive(f"{folder}/{started.word}", stage, brief) for folder in inside):
        return ""
    if stage != "setup" and started.word in (brief.role.options.setup or ""):
        return ""
    if stage == "check" and not terms.confined and (brief.prepare or started.word in job.instruction):
        return ""
    if (job.workspace / started.path).is_file():
        return f"is not on PATH. For the file in the workspace, write ./{started.word}."
    return f"is not on PATH.{suggest(started.word, _names_in(folders))} Correct the name, or install it."


def _file_problem(started: Started, stage: str, brief: Brief) -> str:
    job = brief.job
    path = Path(os.path.normpath(job.workspace / started.path))
    inside = path.is_relative_to(job.workspace)
    if not inside and (job.delegated or (not started.is_script and _runs_elsewhere(stage, brief))):
        return ""
    may_arrive = inside and _may_arrive(str(path.relative_to(job.workspace)), stage, brief)
    if os.path.exists(path):
        runnable = started.is_script or (path.is_file() and os.access(path, os.X_OK))
        if runnable or (may_arrive and stage != "check"):
            return ""
        return "is not an executable file. Run `chmod +x` on it, or put its interpreter first."
    if may_arrive or any(path.name in text for text in _earlier_steps(stage, brief)):
        return ""
    near = suggest(path.name, _names_in([str(path.parent)]))
    return f"does not exist.{near} A relative path starts at the workspace, {job.workspace}."


def _may_arrive(name: str, stage: str, brief: Brief) -> bool:
    """Whether something that comes before this stage could put the file in the row's workspace."""
    if brief.revision or (stage != "setup" and brief.setup) or (stage == "check" and brief.prepare):
        return bool(brief.prepare or brief.setup) or not in_packages(str(brief.job.workspace), name)
    return stage == "check" and brief.terms.writes and not in_packages(str(brief.job.workspace), name)


def _earlier_steps(stage: str, brief: Brief) -> Iterator[str]:
    """What they are told to do. They can write to some places outside the workspace, such as the scratch folder."""
    options = brief.role.options
    if stage != "setup":
        yield options.setup or ""
    if stage == "check":
        yield options.prepare or ""
        yield brief.job.instruction if options.tools == "all" else ""


def _runs_elsewhere(stage: str, brief: Brief) -> bool:
    return stage != "setup" and bool(brief.job.options.cluster)


def _names_in(folders: Iterable[str]) -> Iterator[str]:
    for folder in folders:
        with suppress(OSError):
            yield from os.listdir(folder)
