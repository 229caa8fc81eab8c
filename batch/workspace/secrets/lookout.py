"""Finds what is out of sight in a tree. It is asked before each command, and reads only folders that have changed."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from batch.core.changes import TEMPORARY
from batch.core.paths import within
from batch.sandbox.secrets.installs import secrets_of_toolchain
from batch.sandbox.secrets.names import is_installed, is_named_as_secret
from batch.workspace.secrets import credentials
from batch.workspace.secrets.sight import Sight
from batch.workspace.tree import ask_git
from batch.workspace.view import Stamp, stamp

_COARSEST_CLOCK_NS = 2 * 10**9  # A folder that changed more recently could change again and keep its time.
# What git needs in order to read a repository. Hooks, and what other programs keep there, may hold keys.
_OF_GIT = re.compile(
    r"[A-Z_]+|objects|refs|reftable|packed-refs|shallow|info|index(\.lock)?|sharedindex\..*|commondir|gitdir|locked"
    r"|config(\.worktree)?|logs|modules|worktrees|lfs|annex|description|rebase-(merge|apply)|sequencer|rr-cache"
)


@dataclass
class Found:
    """Absolute paths."""

    hidden: set[str] = field(default_factory=set)
    stand_ins: dict[str, bytes] = field(default_factory=dict)  # Git's files, as commands see them.
    toolchains: list[str] = field(default_factory=list)  # In the private folders of a home directory.
    virtualenvs: list[str] = field(default_factory=list)
    linked_packages: list[str] = field(default_factory=list)  # Where a link to a virtualenv or node_modules leads.

    def names_in(self, root: str) -> frozenset[str]:
        """What a copy of the folder must not hold."""
        start = root.rstrip("/") + "/"
        return frozenset(path[len(start) :] for path in (*self.hidden, *self.stand_ins) if path.startswith(start))


@dataclass(frozen=True, slots=True)
class _Listing:
    changed: int | None
    folders: list[str]
    suspects: list[str]
    marks: frozenset[str]
    links: list[str]


_NOTHING = _Listing(None, [], [], frozenset(), [])


class Lookout:
    def __init__(self, sight: Sight) -> None:
        self._sight = sight
        self._listings: dict[str, _Listing] = {}

    def look(self, *tops: str) -> Found:
        found, waiting = Found(), list[str]()
        for top in tops:
            if credentials.is_git_folder(top):
                self._look_in_git(top, found)
            elif not any(top != other and within(top, other) for other in tops) or self._sight.why_hidden(top):
                self._judge(top, found, waiting)
        while waiting:
            listing = self._list(folder := waiting.pop())
            if listing.marks:
                self._note_marks(folder, listing.marks, found)
            waiting += listing.folders
            for path in listing.suspects:
                self._judge(path, found, waiting)
            if listing.links:
                found.linked_packages += filter(_is_packages, map(os.path.realpath, listing.links))
        found.hidden.update(self._sight.own, filter(self._sight.why_hidden, self._sight.named_by_others()))
        return found

    def _judge(self, path: str, found: Found, waiting: list[str]) -> None:
        sight = self._sight
        sight.follow(path)
        is_folder = os.path.isdir(path) and not os.path.islink(path)
        if sight.why_hidden(path) and not sight.holds_what_is_shown(path):
            found.hidden.add(path)
        elif sight.is_toolchain(path):
            found.toolchains.append(path)
            found.hidden.update(filter(sight.why_hidden, secrets_of_toolchain(path)))
        elif is_folder and os.path.basename(path) != ".git":
            waiting.append(path)

    def _note_marks(self, folder: str, marks: frozenset[str], found: Found) -> None:
        if "pyvenv.cfg" in marks:
            found.virtualenvs.append(folder)
        if ".git" in marks:
            if self._sight.hides_history(folder):
                found.hidden.add(f"{credentials.git_folders(folder)[1]}/objects")
            if os.path.isdir(f"{folder}/.git"):
                self._look_in_git(os.path.realpath(f"{folder}/.git"), found)

    def _list(self, folder: str) -> _Listing:
        try:
            status = os.lstat(folder)
        except OSError:
            return _NOTHING
        known = self._listings.get(folder)
        if known is None or known.changed != status.st_ctime_ns:
            settled = time.time_ns() - status.st_ctime_ns > _COARSEST_CLOCK_NS
            known = self._listings[folder] = self._read(folder, status.st_ctime_ns if settled else None)
        return known

    def _read(self, folder: str, changed: int | None) -> _Listing:
        entries = {}
        if self._sight.denied or not is_installed(folder):
            with suppress(OSError), os.scandir(folder) as listed:
                entries = {entry.name: entry for entry in listed}
        suspects = {name: entries[name].path for name in self._sight.suspects(folder, entries.keys())}
        others = [entry for name, entry in entries.items() if name not in suspects and not entry.is_file()]
        folders = [each for each in others if each.is_dir(follow_symlinks=False) and not each.name.endswith(TEMPORARY)]
        return _Listing(
            changed,
            [entry.path for entry in folders if entry.name != ".git"],
            list(suspects.values()),
            frozenset(entries.keys() & {".git", "pyvenv.cfg"}),
            [entry.path for entry in others if entry.is_symlink()],
        )

    def _look_in_git(self, folder: str, found: Found) -> None:
        with suppress(OSError):
            names = os.listdir(folder)
            found.hidden.update(path for name in names if _is_extra(path := f"{folder}/{name}"))
            settings = [f"{folder}/{name}" for name in ("config", "config.worktree") if name in names]
            settings += [path for each in settings for path in credentials.included_by(each)]
            logs = [f"{place}/{name}" for place, _, files in os.walk(f"{folder}/logs") for name in files]
            for path in (*settings, *logs, f"{folder}/FETCH_HEAD"):
                if (clean := credentials.cleaned(path)) is not None and path not in self._sight.revealed:
                    found.stand_ins[os.path.realpath(path)] = clean
            if version := stamp(folder, "logs/refs/stash"):
                found.stand_ins |= _without_stash(folder, version, stamp(folder, "packed-refs"))
            for name in {"modules", "worktrees"}.intersection(names):
                for inner in _git_folders_in(f"{folder}/{name}"):
                    self._look_in_git(inner, found)
            if "lfs" in names:
                found.hidden.add(f"{folder}/lfs/logs")
            if self._sight.denied:
                found.hidden.update(filter(self._sight.why_hidden, (f"{folder}/{name}" for name in names)))


def _is_packages(path: str) -> bool:
    return os.path.isdir(path) and (path.endswith("/node_modules") or os.path.isfile(f"{path}/pyvenv.cfg"))


def _is_extra(path: str) -> bool:
    if _OF_GIT.fullmatch(os.path.basename(path)):
        return False
    with suppress(OSError):  # Each hidden path costs a command time, and most of these folders hold nothing.
        return not all(name.endswith(".sample") for name in os.listdir(path))
    return True


def _git_folders_in(folder: str) -> Iterator[str]:
    for place, folders, files in os.walk(folder):
        if "HEAD" in files:
            folders.clear()
            yield place


@lru_cache(maxsize=64)
def _without_stash(folder: str, *versions: Stamp | None) -> dict[str, bytes]:
    """`git stash --all` and `-u` put untracked files in a third parent, which `git log --all -p` would print."""
    commits = re.findall(rb"(?m)^\w+ (\w+)", Path(folder, "logs/refs/stash").read_bytes())
    listings = (ask_git(folder, "ls-tree", "-rz", "--name-only", f"{each.decode()}^3") for each in commits)
    answers = ask_git(folder, "rev-parse", "--git-dir") is not None
    if answers and not any(is_named_as_secret(f"/{name}") for names in listings for name in names or ()):
        return {}
    stand_ins = {f"{folder}/logs/refs/stash": b"", f"{folder}/refs/stash": b"ref: HEAD\n"}
    with suppress(OSError):
        refs = Path(folder, "packed-refs").read_bytes()
        stand_ins[f"{folder}/packed-refs"] = re.sub(rb"(?m)^\w+ refs/stash\n", b"", refs)
    return stand_ins
