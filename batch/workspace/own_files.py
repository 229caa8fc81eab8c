"""Runs a check with the user's own version of its program or script, whatever the row has in that place."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path, PurePath

from batch.core.changes import File, load, store
from batch.sandbox.policy import Command, Mount, OwnFile, Policy
from batch.workspace.pool import WorkspacePool


@contextmanager
def own_files_in_place(command: Command, policy: Policy, pool: WorkspacePool) -> Iterator[tuple[Command, Policy]]:
    """Gives the command and the policy to run with. Afterwards the row's files are as it left them."""
    with ExitStack() as stack:
        for own in command.own_files:
            path = source = os.path.normpath(f"{policy.workspace.target}/{own.name}")
            if copy := _copy_holding(path, policy):
                name = os.path.relpath(path, copy.target)
                source = f"{copy.source}/{name}"
                if load(copy.source, name) != own.file:
                    stack.enter_context(_swapped(copy.source, name, own.file, _new_folder(pool, stack)))
            elif load("/", path) != own.file:  # This is another machine, or the file has changed since the run began.
                path = source = f"{_new_folder(pool, stack)}/{os.path.basename(path)}"
                store("/", path, own.file)
            if not copy and not PurePath(path).is_relative_to(policy.workspace.target):
                policy = replace(policy, mounts=(*policy.mounts, Mount(path, path)))
            if not _leads_to(own, source, policy):
                seen_at = path if pool.backend.remaps and policy.confined else source
                command = replace(command, argv=pointed(command.argv, own.word, seen_at))
        yield command, policy


def is_among(name: str, files: Sequence[OwnFile]) -> bool:
    """Whether a change to this file would change one of those."""
    kept = (each for own in files for each in (own.name, *own.links))
    return any(PurePath(each).is_relative_to(name) or PurePath(name).is_relative_to(each) for each in kept)


def _copy_holding(path: str, policy: Policy) -> Mount | None:
    copies = (mount for mount in (policy.workspace, *policy.mounts) if mount.writable and mount.source != mount.target)
    return next((mount for mount in copies if PurePath(path).is_relative_to(mount.target)), None)


def _leads_to(own: OwnFile, source: str, policy: Policy) -> bool:
    """Whether the command finds the file as it is written, under every backend."""
    inside = own.written and not own.written.startswith(("/", "../")) and not own.name.startswith("../")
    return bool(inside) and os.path.realpath(f"{policy.workspace.source}/{own.written}") == source


def pointed(words: Sequence[str], word: str, path: str) -> tuple[str, ...]:
    """The command, running `path` where it named `word`."""
    argv = list(words)
    if word in argv:
        argv[argv.index(word)] = path
    else:  # It is in a shell's script.
        whole_word = re.compile(rf"""(?<![^\s;&|(])(['"]?){re.escape(word)}\1(?![^\s;&|)<>])""")
        argv = [whole_word.sub(lambda _: shlex.quote(path), each) for each in argv]
    return tuple(argv)


@contextmanager
def _swapped(root: str, name: str, file: File, aside: str) -> Iterator[None]:
    # A folder on the way may be missing, or the row may have put a link in its place.
    folders = (Path(root, each) for each in reversed(PurePath(name).parents[:-1]))
    place = next((each for each in folders if each.is_symlink() or not each.is_dir()), Path(root, name))
    with suppress(FileNotFoundError):
        os.rename(place, f"{aside}/theirs")
    try:
        store(root, name, file)
        os.utime(f"{root}/{name}", (0, 0))  # If the check builds this file first, it must not seem up to date.
        yield
    finally:
        if os.path.realpath(place.parent) == str(place.parent):  # The check may run code that makes links.
            for source, target in ((place, f"{aside}/ours"), (f"{aside}/theirs", place)):
                with suppress(FileNotFoundError, NotADirectoryError):
                    os.rename(source, target)


def _new_folder(pool: WorkspacePool, stack: ExitStack) -> str:
    stack.callback(pool.discard, folder := pool.new_folder())
    return folder
