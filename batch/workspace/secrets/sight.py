"""The one rule for what is out of sight. File tools, searches, attachments, the cluster and every sandbox ask here."""

import os
import pwd
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property, lru_cache

from batch.workspace.secrets import credentials
from batch.workspace.tree import ask_git, repository_of, within
from batch.workspace.view import Stamp, stamp

DENIED = "Codex's settings deny it"
OWN = "it belongs to this job"
PRIVATE = "it is a private part of the home directory, and may hold secrets"
SECRET = "it may hold secrets"

_NAMES = """
    .netrc _netrc .npmrc .yarnrc.yml .pypirc pip.conf .condarc .git-credentials .pgpass .my.cnf .mylogin.cnf .htpasswd
    .s3cfg .boto .dockercfg .vault-token .vault_pass .terraformrc .sentryclirc .dev.vars .secrets .flaskenv .renviron
    .mcp.json .claude.json .credentials.json credentials kubeconfig token.json local.settings.json wp-config.php
    key.properties keystore.properties id_rsa id_dsa id_ecdsa id_ed25519
"""
_SECRET_NAMES = frozenset(_NAMES.split())
_ENDINGS = (
    *(".env", ".envrc", ".pem", ".key", ".p8", ".p12", ".pfx", ".jks", ".keystore", ".ppk", ".kdbx", ".keytab"),
    *(".ovpn", ".kubeconfig", ".tfvars", ".tfvars.json", ".tfstate", ".tfstate.backup"),
)
_PATTERNS = re.compile(
    r"\.env(rc)?[-_.].*|\.\w+_history|id_(rsa|dsa|ecdsa|ed25519)[-_.].*(?<!\.pub)"
    r"|(.*[-_.])?(secrets?|credentials|client_secret.*|service[-_]?account.*|adminsdk.*)\.(json|ya?ml|toml|ini)"
)
_LIKELY = re.compile("env|_history|id_|secret|credentials|account|adminsdk").search  # Far quicker than the patterns.
_FOLDERS = frozenset((".ssh", ".gnupg", ".aws", ".azure", ".kube", ".password-store", ".secrets"))
_PATHS = (
    *("/.codex/auth.json", "/.codex/config.toml", "/.claude/settings.local.json", "/.docker/config.json"),
    *("/gh/hosts.yml", "/.m2/settings.xml", "/.bundle/config", "/composer/auth.json", "/etc/npmrc"),
)
_PATH_ENDS = {"config", "FETCH_HEAD", "HEAD", *(path.rpartition("/")[2] for path in _PATHS)}
_EXAMPLE = re.compile(r"(^|[-_.])(example|sample|template|tmpl|tpl|dist)($|\.)")
_PEM_BLOCK = re.compile(rb"-----BEGIN ([A-Z0-9 ]+)-----")
_PACKAGES = ("node_modules", "site-packages", "dist-packages")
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
        here = {path[len(start) :] for path in known if path.startswith(start)} | _PATH_ENDS
        here |= set(names) if "/logs/refs/" in start else set()
        return [
            name
            for name in names
            if name in here
            or _has_secret_name(name.lower())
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
        if _EXAMPLE.search(os.path.basename(path).lower()) or self._is_tracked(path):
            return False
        return not any(map(is_installed, self._folders_of(path))) and not _is_plain_certificate(path)

    def _is_named_as_secret(self, path: str) -> bool:
        folder, name = os.path.split(path)
        of_codex = name == "auth.json" and folder == _codex()
        return of_codex or is_named_as_secret(path) or self._in_secret_folder(folder)

    def _in_secret_folder(self, folder: str) -> bool:
        meant = self._meant(folder)
        return not _FOLDERS.isdisjoint(meant.removeprefix(os.path.commonpath([meant, self.workspace])).split("/"))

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
        secret = self._is_named_as_secret(link) and not _EXAMPLE.search(os.path.basename(link).lower())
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


def homes() -> tuple[str, ...]:
    return _homes(os.path.expanduser("~"))


@cache
def _homes(named: str) -> tuple[str, ...]:
    found = [named]
    with suppress(KeyError):  # Containers run as users that have no entry.
        found.append(pwd.getpwuid(os.getuid()).pw_dir)
    return tuple(map(os.path.realpath, found))


def is_denied(path: str, denied: tuple[str, ...]) -> bool:
    return bool(denied and _compiled(denied).match(path))


def is_named_as_secret(path: str) -> bool:
    return _has_secret_name(path.rpartition("/")[2].lower()) or path.lower().endswith(_PATHS)


def is_installed(folder: str) -> bool:
    """Whether the folder holds installed packages, whose keys and certificates are public."""
    name = os.path.basename(folder)
    marks = ("modules.txt", "autoload.php", "bundle") if name == "vendor" else ("conda-meta",)
    return name in _PACKAGES or any(os.path.exists(f"{folder}/{mark}") for mark in marks)


@lru_cache(maxsize=32)
def hidden_in_installs(system: tuple[str, ...], toolchains: tuple[str, ...], denied: tuple[str, ...]) -> list[str]:
    """What is out of sight in the system's folders and in toolchains. They are too large to be searched each time."""
    hidden = [path for folder in toolchains for path in secrets_of_toolchain(folder)]
    hidden += _secrets_of_system(os.path.realpath("/etc"))
    for pattern in denied:
        start = _fixed_start(pattern)
        for folder in (*system, *toolchains):
            if within(start, folder) or within(folder, start):
                hidden += _denied_in(max(start, folder, key=len), denied)
    return hidden


def secrets_of_toolchain(folder: str) -> Iterator[str]:
    for place in (folder, f"{folder}/etc"):
        with suppress(OSError):
            paths = [f"{place}/{name}" for name in os.listdir(place)]
            named = [path for path in paths if is_named_as_secret(path) and os.path.isfile(path)]
            yield from (path for path in named if not _is_plain_certificate(path))


def _secrets_of_system(folder: str) -> Iterator[str]:
    """What other users may not read, since a job may run as root, and settings that hold a password."""
    with suppress(OSError):
        for entry in list(os.scandir(folder)):
            if entry.is_symlink() or not os.access(entry.path, os.R_OK):
                continue
            status = entry.stat()
            if not status.st_mode & stat.S_IROTH or entry.name == "codex":
                if os.listdir(entry.path) if entry.is_dir() else status.st_size:
                    yield entry.path
            elif entry.is_dir():
                yield from _secrets_of_system(entry.path)
            elif entry.name in ("environment", "npmrc") or _has_secret_name(entry.name):
                yield from [entry.path] if credentials.holds_a_password(entry.path) else []


def _denied_in(path: str, denied: tuple[str, ...]) -> Iterator[str]:
    if is_denied(path, denied):
        yield path
    elif path not in ("/proc", "/sys"):
        with suppress(OSError):
            for entry in list(os.scandir(path)):
                if entry.is_dir(follow_symlinks=False) or is_denied(entry.path, denied):
                    yield from _denied_in(entry.path, denied)


def _fixed_start(pattern: str) -> str:
    fixed, *rest = re.split(r"/(?=[^/]*[*?])", pattern, maxsplit=1)
    return os.path.realpath(fixed or "/") if fixed or rest else "/"


@cache
def _compiled(denied: tuple[str, ...]) -> re.Pattern[str]:
    """A pattern covers what is inside the folders that it matches, and counts by either name if it begins at a link."""
    wildcards = {"/**": "(?:/.*)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    forms = []
    for pattern in denied:
        rest = re.search(r"/[^/]*[*?].*|$", pattern := pattern.rstrip("/"), re.DOTALL)
        for form in {pattern, _fixed_start(pattern).rstrip("/") + (rest[0] if rest else "")}:
            parts = re.split(r"(/\*\*(?=/|$)|\*\*|\*|\?)", form)
            forms.append("".join(wildcards.get(part) or re.escape(part) for part in parts))
    ignoring_case = re.IGNORECASE if os.uname().sysname == "Darwin" else 0
    return re.compile(f"(?:{'|'.join(forms)})(?:/|$)", re.DOTALL | ignoring_case)


def _has_secret_name(name: str) -> bool:
    return name in _SECRET_NAMES or name.endswith(_ENDINGS) or bool(_LIKELY(name) and _PATTERNS.fullmatch(name))


def _is_plain_certificate(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        kinds = _PEM_BLOCK.findall(file.read(2**22)) if path.lower().endswith((".pem", ".key")) else []
        return bool(kinds) and all(re.search(rb"CERTIFICATE|PUBLIC KEY|CRL|PARAMETERS", kind) for kind in kinds)
    return False


def _links_in(folder: str) -> list[str]:
    with suppress(OSError), os.scandir(folder) as entries:
        return [entry.path for entry in entries if entry.is_symlink()]
    return []


def _codex() -> str:
    return os.path.realpath(os.path.expanduser(os.environ.get("CODEX_HOME") or "~/.codex"))
