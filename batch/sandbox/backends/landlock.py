"""Landlock and seccomp. They need no namespaces, so they work where bubblewrap is blocked."""

import marshal
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from batch.core.paths import within
from batch.sandbox import process
from batch.sandbox.backends import calls, seccomp
from batch.sandbox.backends.base import Unavailable
from batch.sandbox.backends.layout import Access, Layout, access_in_place, lay_out, ways_through_tmp
from batch.sandbox.backends.unconfined import Unconfined
from batch.sandbox.policy import Command, CommandResult, Policy

_SUPERVISOR = str(Path(__file__).with_name("supervisor.py"))
_OLDEST = 6  # The first version that keeps signals in.
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
_LIST, _USE_DEVICE = 0x8, 0x4006
_RIGHTS = {Access.READ: 0xD, Access.WRITE: 0x77BF}  # Writing is all but making and controlling devices.
_START = 'cd -- "$1" || exit 127; shift; exec "$@"'


class Landlock:
    name = "landlock"
    remaps = False  # Files can be opened by a mount's other path, but a program cannot be started by it.

    def __init__(self) -> None:
        seccomp.require_known_machine()
        if (version := _version()) < _OLDEST:
            found = f"version {version}" if version > 0 else "it turned off or blocked"
            raise Unavailable(f"it needs version {_OLDEST} (Linux 6.12), and this kernel has {found}")

    async def run(self, command: Command, policy: Policy) -> CommandResult:
        if not policy.confined and not policy.borrowed:
            return await Unconfined().run(command, policy)
        with open(os.memfd_create("settings"), "w+b") as file:
            settings = _confining(lay_out(policy, self.remaps), policy) if policy.confined else _approved(policy)
            marshal.dump(_calls() | settings, file)
            file.seek(0)
            argv = [sys.executable, "-I", "-S", _SUPERVISOR, str(file.fileno()), "/bin/sh", "-c", _START, "sh"]
            argv += [os.path.join(policy.workspace.source, command.workdir), *command.argv]
            env = process.interpreter_env()
            return await process.run(
                argv, cwd="/", env=env, timeout=command.timeout, stdin=command.stdin, fds=[file.fileno()]
            )


def _version() -> int:
    import ctypes

    from batch.sandbox.backends.supervisor import CREATE_RULESET

    return int(ctypes.CDLL(None).syscall(CREATE_RULESET, None, ctypes.c_size_t(0), 1))


def _calls() -> dict[str, object]:
    numbers = calls.numbers()
    return {
        "redirected": {numbers[name]: (name, kinds) for name, kinds in calls.redirected().items() if name in numbers},
        "guarded": {
            numbers[name]: (kinds, numbers[other]) for name, (kinds, other) in calls.GUARDED.items() if name in numbers
        },
        "seccomp": numbers["seccomp"],
    }


def _approved(policy: Policy) -> dict[str, object]:
    """Landlock cannot leave a folder out without closing those above it to new files, so the supervisor refuses."""
    return {"borrowed": tuple(map(_folder, policy.borrowed)), "filter": seccomp.for_approved(), "env": dict(policy.env)}


def _confining(layout: Layout, policy: Policy) -> dict[str, object]:
    access = {"/proc": Access.READ, "/dev": Access.NONE} | access_in_place(layout)
    grants = dict.fromkeys(_DEVICES, _USE_DEVICE)
    for path, level in access.items():
        if level is not Access.NONE:
            grants |= dict.fromkeys(_all_but_the_stricter(path, level, access), _RIGHTS[level])
    writable = tuple(_folder(path) for path, rights in grants.items() if rights == _RIGHTS[Access.WRITE])
    for folder in (*layout.system, *(mount.source for mount in layout.mounts)):
        if access[folder] is not Access.NONE:
            grants.setdefault(folder, _LIST)  # A folder that holds a hidden file was granted entry by entry.
    return {
        "grants": grants,
        "writable": writable,
        "moves": _moves(layout, policy),
        "filter": seccomp.for_landlock(policy.network),
        "env": dict(layout.env),
    }


def _all_but_the_stricter(path: str, level: Access, access: Mapping[str, Access]) -> Iterator[str]:
    """Landlock can only grant, so a path is left out by granting everything beside it."""
    stricter = {each: other for each, other in access.items() if other < level and within(each, path)}
    if not stricter:
        yield path
    elif path not in stricter:
        with suppress(OSError):
            for name in os.listdir(path):
                yield from _all_but_the_stricter(os.path.join(path, name), level, stricter)


def _moves(layout: Layout, policy: Policy) -> list[tuple[bytes, bytes]]:
    moves = dict.fromkeys(["/tmp", "/dev/shm"], policy.scratch)
    sources = [mount.source for mount in layout.mounts]
    ways = ways_through_tmp([*sources, *layout.links, *(mount.target for mount in layout.mounts)])
    moves |= {path: path for path in [*ways, *sources]}
    moves |= {mount.target: mount.source for mount in layout.mounts} | dict(layout.stand_ins)
    workspace = policy.workspace
    for path, source in layout.stand_ins.items():  # As they are reached through the links in a copy.
        if within(path, workspace.target):
            moves[workspace.source + path[len(workspace.target) :]] = source
    return sorted(((_folder(target), _folder(source)) for target, source in moves.items()), reverse=True)


def _folder(path: str) -> bytes:
    return os.fsencode(path.rstrip("/") + "/")
