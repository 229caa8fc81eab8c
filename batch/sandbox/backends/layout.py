"""What a confined command sees of the file system, in terms that every backend can carry out."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum

from batch.core.paths import homes, within
from batch.sandbox.backends.toolchains import links_to, toolchains
from batch.sandbox.environment import CERTIFICATES, confined_env
from batch.sandbox.policy import Mount, Policy
from batch.sandbox.secrets.denied import is_denied
from batch.sandbox.secrets.installs import hidden_in_installs

# Parts of the system's folders that hold people's data.
_NOT_SYSTEM = ("/usr/home", "/usr/src/app", "/System/Volumes/Data", "/Library/Keychains")
_SERVICE_HOMES = ("/bin", "/sbin", "/usr/bin", "/usr/sbin")
_GITCONFIG = "[safe]\ndirectory = *\n[user]\nname = spawn-agents\nemail = spawn-agents@localhost\n"


class Access(IntEnum):
    NONE = 0
    READ = 1
    WRITE = 2


@dataclass(frozen=True)
class Layout:
    """Nothing else is in sight. Of two paths that hold a file, the longer decides."""

    system: tuple[str, ...]  # Read-only.
    mounts: tuple[Mount, ...]
    links: Mapping[str, str]  # On the way to these, and in none of them.
    hidden: Mapping[str, str]  # From the path that the command would use, to the real one.
    stand_ins: Mapping[str, str]  # From some of those paths, to the file that is shown in their place.
    env: Mapping[str, str]


def lay_out(policy: Policy, remaps: bool) -> Layout:
    env, workspace = confined_env(policy), policy.workspace
    _furnish(policy.scratch)
    found = toolchains(env, _virtualenvs(policy))
    shown, links = [each for each in found.folders if not within(each, workspace.target)], dict(found.links)
    for path in _network_files(env) if policy.network else ():
        links |= links_to(path)
        shown += [] if _in_any(real := os.path.realpath(path), [*found.system, workspace.target]) else [real]
    mounts = (
        *(Mount(each, each) for each in shown if os.path.exists(each) and not is_denied(each, policy.denied)),
        *own_mounts(policy, placed=remaps),
        Mount(policy.scratch, policy.scratch, writable=True),
    )
    everything = (*(Mount(each, each) for each in found.system), *mounts)
    wanted = {*policy.hidden, *policy.stand_ins, *hidden_in_installs(found.system, tuple(shown), policy.denied)}
    hidden = _outermost_of(wanted | _covers(policy, found.system, mounts), everything)
    stand_ins = {path: source for path, source in policy.stand_ins.items() if path in hidden.keys() - {*policy.hidden}}
    targets = [mount.target for mount in everything]
    links = {link: target for link, target in links.items() if not _in_any(link, targets)}
    return Layout(found.system, mounts, links, hidden, stand_ins, env)


def access_in_place(layout: Layout) -> dict[str, Access]:
    """The layout where nothing can be mounted. What a mount would have covered is denied, so that a mistake is loud."""
    access = dict.fromkeys([*layout.system, *layout.stand_ins.values()], Access.READ)
    sources = [mount.source for mount in layout.mounts]
    access |= {mount.target: Access.NONE for mount in layout.mounts if mount.target not in sources}
    access |= {mount.source: Access.WRITE if mount.writable else Access.READ for mount in layout.mounts}
    return access | dict.fromkeys(layout.hidden.values(), Access.NONE)


def ways_through_tmp(paths: Iterable[str]) -> set[str]:
    """The folders directly in /tmp that lead to these paths."""
    return {"/tmp/" + path.split("/")[2] for path in paths if path.startswith("/tmp/")}


def own_mounts(policy: Policy, placed: bool) -> list[Mount]:
    """If `placed`, less those whose place a command removed, or replaced with a link that could lead anywhere."""
    mounts = [policy.workspace]
    for mount in policy.mounts:
        inside = within(mount.target, policy.workspace.target)
        if os.path.exists(mount.source) and (not inside or not placed or _real(mount.target, mounts)):
            mounts.append(mount)
    return mounts


def _covers(policy: Policy, system: Sequence[str], mounts: Sequence[Mount]) -> set[str]:
    """Other rows' folders wherever they are, and people's folders that lie among the system's."""
    targets, workspace = [mount.target for mount in mounts], policy.workspace
    rows = [policy.scratch] if workspace.source == workspace.target else [policy.scratch, workspace.source]
    personal = [*homes(), os.path.realpath(tempfile.gettempdir()), *_NOT_SYSTEM]
    personal = [each for each in personal if _in_any(each, system) and not _in_any(each, targets)]
    return {*personal, *policy.covered, *map(os.path.dirname, rows)} - {*targets, *system, *_SERVICE_HOMES}


def _outermost_of(paths: Iterable[str], mounts: Sequence[Mount]) -> dict[str, str]:
    """Those that a command would find, and that no other hides already."""
    hidden: dict[str, str] = {}
    targets = {mount.target for mount in mounts}
    for path in sorted(paths):
        folder = path
        while folder not in targets and folder not in hidden and folder != "/":
            folder = os.path.dirname(folder)
        if folder not in hidden and (real := _real(path, mounts)):
            hidden[path] = real
    return hidden


def _real(path: str, mounts: Sequence[Mount]) -> str | None:
    """The file that a command finds at `path`, if there is one and no link leads to it."""
    around = [mount for mount in reversed(mounts) if within(path, mount.target)]
    if not around:
        return None
    mount = max(around, key=lambda mount: len(mount.target))
    real = os.path.normpath(f"{mount.source.rstrip('/')}/{path[len(mount.target) :]}")
    return real if os.path.exists(real) and os.path.realpath(real) == real else None


def _in_any(path: str, folders: Iterable[str]) -> bool:
    return any(within(path, folder) for folder in folders)


def _virtualenvs(policy: Policy) -> tuple[str, ...]:
    usual = [os.path.join(policy.workspace.target, name) for name in (".venv", "venv", "env")]
    folders = {*usual, *policy.virtualenvs, *(mount.source for mount in policy.mounts if not mount.writable)}
    return tuple(sorted(each for each in folders if os.path.isfile(os.path.join(each, "pyvenv.cfg"))))


def _network_files(env: Mapping[str, str]) -> Iterator[str]:
    yield "/etc/resolv.conf"
    yield from (os.path.abspath(env[name]) for name in CERTIFICATES.split() if env.get(name))


def _furnish(home: str) -> None:
    # Mode "x" does not follow a link that a command has left in its place.
    with suppress(OSError), open(os.path.join(home, ".gitconfig"), "x") as file:
        file.write(_GITCONFIG)
