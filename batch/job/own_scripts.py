"""The programs and scripts of a job's checks and setup that are the user's own, read once before any row works."""

import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import PurePath

from batch.core.changes import load
from batch.core.errors import Refused, ToolError
from batch.job.command import CommandTemplate
from batch.job.job import Job
from batch.job.programs import Started, is_interpreter
from batch.sandbox.environment import sandbox_env
from batch.sandbox.policy import OwnFile
from batch.workspace.secrets.sight import Sight
from batch.workspace.tree import Tree
from batch.workspace.view import in_packages

_SYSTEM = ("/usr/", "/bin/", "/sbin/")


def own_files_of(check: CommandTemplate, job: Job) -> list[OwnFile]:
    root, files = str(job.workspace), []
    for started in check.started:
        path = _location(started, job)
        if not path or not _is_own(started, path, job):
            continue
        name = os.path.relpath(os.path.realpath(path), root)
        try:
            file = load("/", os.path.realpath(path))
        except OSError as error:
            raise Refused(f"The job runs {started.word}, which cannot be read: {error.strerror}.") from None
        if file and stat.S_ISREG(file.mode):
            links = tuple(os.path.relpath(link, root) for link in _links_on_the_way(path))
            files.append(OwnFile(started.word, started.path if started.is_path else "", name, links, file))
    return files


def scripts_on_path(check: CommandTemplate, job: Job) -> Iterator[str]:
    """Those that the user put there. Workers cannot reach them, but they are part of what the check is."""
    for started in check.started:
        if not is_interpreter(started.word) and (path := _location(started, job)):
            real = os.path.realpath(path)
            if not real.startswith(_SYSTEM) and not _is_installed(path) and _may_open(path, job):
                with suppress(OSError), open(real, "rb") as file:
                    if file.read(2) == b"#!":
                        yield real


def unless_named(files: Sequence[OwnFile], cells: Sequence[str], root: str) -> tuple[OwnFile, ...]:
    """A file that a cell names is what the row is about, and so is the row's."""
    named = {os.path.normpath(os.path.join(root, cell.strip())) for cell in cells} if files else set()
    return tuple(
        own for own in files if not {os.path.normpath(os.path.join(root, n)) for n in (own.name, own.written)} & named
    )


def search_path(job: Job) -> list[str]:
    """The folders in which a sandboxed command looks for programs."""
    folders = job.command_env(sandbox_env()).get("PATH", os.defpath).split(os.pathsep)
    return [os.path.normpath(job.workspace / folder) for folder in folders]


def _location(started: Started, job: Job) -> str | None:
    if started.is_path:
        return path if os.path.isfile(path := os.path.normpath(job.workspace / started.path)) else None
    return shutil.which(started.word, path=os.pathsep.join(search_path(job)))


def _is_own(started: Started, path: str, job: Job) -> bool:
    """Not a program of the system or of an installed package, which works only where it is."""
    if not _may_open(path, job):
        return False
    if started.is_script:
        return not _is_installed(path)
    if is_interpreter(path) and not PurePath(os.path.realpath(path)).is_relative_to(job.workspace):
        return False
    on_path = os.path.realpath(os.path.dirname(path)) in map(os.path.realpath, search_path(job))
    return not _is_installed(path) and (PurePath(path).is_relative_to(job.workspace) or not on_path)


def _is_installed(path: str) -> bool:
    return in_packages("/", path.lstrip("/"))


def _may_open(path: str, job: Job) -> bool:
    """A check that a model wrote gets no file that a worker could not open."""
    root = str(job.workspace)
    try:
        sight = Sight(root, map(str, job.options.reveal), job.denied)
        return not job.delegated or bool(Tree(root, sight=sight).resolve(path))
    except ToolError:
        return False


def _links_on_the_way(path: str) -> Iterator[str]:
    for step in (*map(str, PurePath(path).parents), path):
        if os.path.islink(step):
            folder = os.path.realpath(os.path.dirname(step))
            yield os.path.join(folder, os.path.basename(step))
            yield from _links_on_the_way(os.path.join(folder, os.readlink(step)))
