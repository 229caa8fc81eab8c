"""The one rule for what is out of sight. File tools, searches, attachments, the cluster and every sandbox ask here."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property

from batch.core.paths import homes, within
from batch.sandbox.secrets.denied import is_denied
from batch.sandbox.secrets.names import (
    PATH_ENDS,
    SECRET_FOLDERS,
    has_secret_name,
    is_example,
    is_installed,
    is_named_as_secret,
    is_plain_certificate,
)
from batch.workspace.secrets import credentials
from batch.workspace.tree import ask_git, repository_of
from batch.workspace.view import Stamp, stamp

__all__ = ["DENIED", "OWN", "PRIVATE", "SECRET", "Sight", "homes", "is_denied"]

DENIED = "Codex's settings deny it"
OWN = "it belongs to this job"
PRIVATE = "it is a private part of the home directory, and may hold secrets"
SECRET = "it may hold secrets"

_SKILLS = (".codex/skills", ".agents/skills")
_ALL_HOMES = ("/home", "/Users", "/mnt/c/Users")


class Sight:
    """Paths are absolute, and lead through no link. `denied` may hold the wildcards `*`, `?` and `**`."""

    def __init__(
        self, workspace: str, revealed: Iterable[str] = (), denied: Iterable[str] = (), own: Iterable[str] = ()
    ) -> None:
        self.workspace, self.denied, self.own = workspace, tuple(denied), tuple(own)
        self.revealed = tuple(path for path in revealed if not is_denied(path, self.denied))
        self.settled: frozenset[str] | None = None  # Once set, no other file is hidden for its name.
        self._checkout: tuple[str, str] | None = None
        self._own = tuple(f"{path.lower()}/" for path in self.own)  # Ignoring case, as macOS does.
        self._configs: dict[str, str] = {}
        self._tracked: dict[str, tuple[Stamp | None, frozenset[str] | None]] = {}

    def of_checkout(self, clone: str, top: str) -> "Sight":
        """For a clone, whose files are judged as if they were in the user's repository at `top`."""
        sight = Sight(self.workspace, self.revealed, self.denied)
        sight._checkout = clone, top
        return sight

    def may_change(self, path: str) -> bool:
        """What is in sight only as an exception can only be read."""
        meant = self._meant(path)
        if not within(meant, self.workspace) or self.why_hidden(path) or self._is_private(meant):
            return False
        return not (any(within(meant, each) for each in self.revealed) and self._is_secret(path))

    def why_hidden(self, path: str) -> str:
        """Empty if it is in sight wherever its folder is."""
        meant = self._meant(path)
        if is_denied(meant, self.denied) or self._named_by.get(path) == DENIED:
            return DENIED
        if f"{meant.lower()}/".startswith(self._own):
            return OWN
        if any(within(meant, each) for each in self._revealed_whole):
            return ""
        if self._is_private(meant) and not any(within(meant, each) for each in self._spared):
            return PRIVATE
        secret = self._is_secret(path) if self.settled is None else path in self.settled
        return SECRET if secret else ""

    def suspects(self, folder: str, names: Iterable[str]) -> list[str]:
        """Those of a folder's entries that could be hidden, going by their names. Quick enough for a whole tree."""
        start, meant = folder.rstrip("/") + "/", self._meant(folder)
        closed = self._is_home(meant) or self._is_private(meant) or self._in_secret_folder(folder)
        if closed and not any(within(meant, each) for each in self._revealed_whole):
            return list(names)
        self._note_includes(folder)
        known = {*self._named_by, *self._linked_from_home, *(self.settled or ())}
        here = {path[len(start) :] for path in known if path.startswith(start)} | PATH_ENDS
        here |= set(names) if "/logs/refs/" in start else set()
        return [
            name
            for name in names
            if name in here
            or has_secret_name(name.lower())
            or (self.denied and is_denied(self._meant(start + name), self.denied))
        ]

    def follow(self, link: str) -> None:
        """A link gives its name to the file that it leads to."""
        if self.settled is None and os.path.islink(link):
            self._named_by.update(self._target_of(link))

    def named_by_others(self) -> list[str]:
        return list(self._named_by)

    def holds_what_is_shown(self, folder: str) -> bool:
        meant = self._meant(folder)
        return self._is_private(meant) and any(within(each, meant) for each in (*self._spared, *self.revealed))

    def is_toolchain(self, path: str) -> bool:
        return self._is_private(path) and path in self._toolchains

    def is_for_secrets(self, folder: str) -> bool:
        return self._in_secret_folder(folder) and not any(within(folder, each) for each in self.revealed)

    def hides_history(self, top: str) -> bool:
        """Whether git could print a file that is out of sight although it is tracked."""
        if any(within(home, self._meant(top)) for home in homes()):
            return True
        tracked = self._tracked_in(top) if self.denied else ()
        return tracked is None or any(is_denied(self._meant(path), self.denied) for path in tracked)

    def _is_secret(self, path: str) -> bool:
        self._note_includes(os.path.dirname(path))
        if credentials.is_in_git_folder(path):
            return credentials.cleaned(path) is not None and not self._is_tracked(path)
        if not (path in self._named_by or self._is_named_as_secret(path)) or not os.path.isfile(path):
            return False
        if os.path.islink(path):
            self.follow(path)
            return bool(self.why_hidden(os.path.realpath(path)))
        if is_example(path) or self._is_tracked(path):
            return False
        return not any(map(is_installed, self._folders_of(path))) and not is_plain_certificate(path)

    def _is_named_as_secret(self, path: str) -> bool:
        folder, name = os.path.split(path)
        of_codex = name == "auth.json" and folder == _codex()
        return of_codex or is_named_as_secret(path) or self._in_secret_folder(folder)

    def _in_secret_folder(self, folder: str) -> bool:
        meant = self._meant(folder)
        return not SECRET_FOLDERS.isdisjoint(meant.removeprefix(os.path.commonpath([meant, self.workspace])).split("/"))

    def _folders_of(self, path: str) -> Iterator[str]:
        while not within(self.workspace, self._meant(path := os.path.dirname(path))):
            yield path

    def _is_private(self, path: str) -> bool:
        """Whether it is, or is in, a dot file, a dot folder or the Library of a home directory."""
        for found in re.finditer(r"(?i)/(\.[^/]+|library)(?=/|$)", path):
            if self._is_home(path[: found.start()] or "/") and not within(self.workspace, path[: found.end()]):
                return True
        return any(within(path, each) for each in self._linked_from_home)

    def _is_home(self, folder: str) -> bool:
        return folder in self._homes or (os.path.dirname(folder) in _ALL_HOMES and folder != self.workspace)

    def _is_tracked(self, path: str) -> bool:
        top = repository_of(os.path.dirname(path))
        return top is not None and path in (self._tracked_in(top) or ())

    def _tracked_in(self, top: str) -> frozenset[str] | None:
        """None if git will not say, as in a repository that belongs to another user."""
        now = stamp(credentials.git_folders(top)[0], "index")
        if top not in self._tracked or self._tracked[top][0] != now:
            names = ask_git(top, "ls-files", "-z")
            self._tracked[top] = now, None if names is None else frozenset(os.path.join(top, name) for name in names)
        return self._tracked[top][1]

    def _note_includes(self, folder: str) -> None:
        if top := repository_of(folder):
            if top not in self._configs:
                self._configs[top] = f"{credentials.git_folders(top)[1]}/config"
            included = credentials.included_by(self._configs[top])
            self._named_by.update((path, SECRET) for path in included if credentials.cleaned(path) is not None)

    def _target_of(self, link: str) -> dict[str, str]:
        if is_denied(self._meant(link), self.denied):
            return {os.path.realpath(link): DENIED}
        secret = self._is_named_as_secret(link) and not is_example(link)
        return {os.path.realpath(link): SECRET} if secret else {}

    def _meant(self, path: str) -> str:
        if self._checkout and within(path, self._checkout[0]):
            return self._checkout[1] + path[len(self._checkout[0]) :]
        return path

    @cached_property
    def _named_by(self) -> dict[str, str]:
        """Files that a link or git's settings show to be secrets. It grows as links and repositories are met."""
        return {path: reason for link in _links_in(self.workspace) for path, reason in self._target_of(link).items()}

    @cached_property
    def _homes(self) -> tuple[str, ...]:
        return homes()

    @cached_property
    def _linked_from_home(self) -> list[str]:
        """Where the dot files are really kept, if the workspace holds a home directory."""
        links = [link for home in self._homes if within(home, self.workspace) for link in _links_in(home)]
        targets = [os.path.realpath(link) for link in links if os.path.basename(link).startswith(".")]
        return [path for path in targets if not any(within(home, path) for home in self._homes)]

    @cached_property
    def _revealed_whole(self) -> list[str]:
        """Another project is revealed for its code, and keeps its secrets as the workspace does."""
        return [
            path
            for path in self.revealed
            if within(path, self.workspace)
            or not os.path.isdir(path)
            or self._is_private(path)
            or self._in_secret_folder(path)
        ]

    @cached_property
    def _spared(self) -> list[str]:
        skills = [f"{_codex()}/skills", *(f"{home}/{name}" for home in self._homes for name in _SKILLS)]
        return [*self._toolchains, *(os.path.realpath(path) for path in skills if os.path.isdir(path))]

    @cached_property
    def _toolchains(self) -> tuple[str, ...]:
        from batch.sandbox.backends.toolchains import toolchains
        from batch.sandbox.environment import sandbox_env, with_managers

        return toolchains(with_managers(sandbox_env()), ()).folders


def _links_in(folder: str) -> list[str]:
    with suppress(OSError), os.scandir(folder) as entries:
        return [entry.path for entry in entries if entry.is_symlink()]
    return []


def _codex() -> str:
    return os.path.realpath(os.path.expanduser(os.environ.get("CODEX_HOME") or "~/.codex"))
