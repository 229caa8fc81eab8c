"""Codex's permission profiles: what they keep from workers, and whether a job stays within them."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from batch.config.keys import Keys, Table, checked
from batch.config.options import Options
from batch.config.source import merged
from batch.core.errors import Refused, suggest

Access = Annotated[Literal["read", "write", "deny"], BeforeValidator(lambda word: "deny" if word == "none" else word)]
Tables = dict[str, Table]

FULL_ACCESS = ":danger-full-access"
_WORKSPACE = (":workspace_roots", ":project_roots", ":cwd")
_TEMPORARY = (":tmpdir", ":slash_tmp")  # A row sees only a temporary folder of its own.
BUILT_IN: Tables = {
    ":read-only": {"filesystem": {":root": "read"}},
    ":workspace": {"filesystem": {":root": "read", ":workspace_roots": {".": "write"}}},
    FULL_ACCESS: {"filesystem": {":root": "write"}, "network": {"enabled": True}},
}
_NEVER_WRITTEN = {".git", ".codex"}


class _Network(Keys):
    enabled: bool = False
    mode: str = "full"
    domains: dict[str, str] = Field({})
    allowed_domains: list[str] = Field([])
    denied_domains: list[str] = Field([])


class _Profile(Keys):
    extends: str | None = None
    workspace_roots: dict[str, bool] = Field({})
    filesystem: dict[str, Access | dict[str, Access] | int] = Field({})  # The number is glob_scan_max_depth.
    network: _Network = Field(default_factory=lambda: _Network.model_validate({}))


@dataclass(frozen=True)
class Profile:
    name: str
    file: Path  # The one that chose it.
    workspace: Path
    paths: dict[Path, str]  # Of those that hold a path, the deepest decides.
    patterns: list[str]  # All denied.
    network: bool
    limits_hosts: bool

    def __str__(self) -> str:
        return f"the permission profile {self.name!r} of {self.file}"

    @property
    def denied(self) -> list[str]:
        opened = [path for path, access in self.paths.items() if access != "deny"]
        # The sandbox hides all but the system's folders and toolchains anyway, and commands need those.
        closed = [path for path, access in self.paths.items() if access == "deny" and path != Path("/")]
        return [*(denial(each) for path in closed for each in _all_but(path, opened)), *self.patterns]

    @property
    def writes(self) -> bool:
        return "write" in self._inside.values()

    @property
    def read_only(self) -> list[Path]:
        return [path for path, access in self._inside.items() if access == "read" and path.name not in _NEVER_WRITTEN]

    @property
    def _inside(self) -> dict[Path, str]:
        """The access to the workspace, and to each listed path in it."""
        above = next((each for each in (self.workspace, *self.workspace.parents) if each in self.paths), None)
        inside = {path: access for path, access in self.paths.items() if path.is_relative_to(self.workspace)}
        return inside | {self.workspace: self.paths[above] if above else "deny"}

    def excess(self, options: Options, overruled: Sequence[str] = ()) -> str | None:
        """What a job would do that this forbids, and a way out. `overruled` names options that outrank it."""
        if options.tools != "none" and self._inside[self.workspace] == "deny":
            return f"does not let workers read {self.workspace}. Choose another --workspace, or give --tools none"
        needs_sandbox = self.name != FULL_ACCESS and (self.denied or "sandbox_mode" not in overruled)
        if needs_sandbox and options.sandbox_mode == "danger-full-access" and runs_commands(options):
            return "cannot be kept without a sandbox. Give --sandbox workspace-write"
        if options.sandbox_mode != "read-only" and options.tools != "none":
            if self.writes and (kept := self.read_only):
                return f"keeps {kept[0]} read-only, and workers write all of a workspace or none. Narrow --workspace"
            if not self.writes and "sandbox_mode" not in overruled:
                return "does not let workers write. Give --sandbox read-only"
        if self.limits_hosts and uses_network(options):
            return "limits the network to some hosts, which this sandbox cannot do. Run without the network"
        if uses_network(options) and not self.network and "network_access" not in overruled:
            return "does not let commands use the network. Run without it"
        return None

    def unused(self, options: Options) -> list[str]:
        """What it grants and the job does not get."""
        outside = [path for path in self.paths if path != Path("/") and not self.workspace.is_relative_to(path)]
        grants = {
            "writing": self.writes and options.sandbox_mode == "read-only",
            "the network": self.network and not options.network_access,
            "paths outside the workspace": any(
                self.paths[path] != "deny" and not path.is_relative_to(self.workspace) for path in outside
            ),
        }
        return [grant for grant, unused in grants.items() if unused and options.sandbox_mode != "danger-full-access"]


def runs_commands(options: Options) -> bool:
    return bool(options.tools == "all" or options.check or options.prepare)


def uses_network(options: Options) -> bool:
    is_open = options.network_access or options.sandbox_mode == "danger-full-access"
    return bool(options.prepare) or (is_open and runs_commands(options))


def read_profile(name: str, tables: Tables, file: Path, workspace: Path) -> Profile:
    keys = checked(_Profile, _extended(name, tables | BUILT_IN, file, []), file, f"permissions.{name}")
    roots = [workspace, *(workspace / os.path.expanduser(root) for root, on in keys.workspace_roots.items() if on)]
    paths: dict[Path, str] = {}
    patterns: list[str] = []
    for base, entry, access in _entries(keys, roots, f"{file}: permissions.{name}.filesystem"):
        entry = entry.removesuffix("/**")
        if not re.search(r"[*?[]", entry):
            path = Path(os.path.realpath(base / entry))
            paths[path] = max(access, paths.get(path, "read"), key=["read", "write", "deny"].index)
        elif access == "deny":
            patterns.append(denial(base, entry))
        else:
            raise Refused(f'{file}: permissions.{name}.filesystem: the pattern {entry} can only be "deny". Mend it.')
    network = keys.network
    hosts = dict.fromkeys(network.allowed_domains, "allow") | dict.fromkeys(network.denied_domains, "deny")
    limited = network.mode == "limited" or hosts | network.domains not in ({}, {"*": "allow"})
    return Profile(name, file, workspace, paths, patterns, network.enabled, limited)


def denial(base: Path, pattern: str = "") -> str:
    """An absolute path whose only wildcards are *, ? and **. Others become ones that match no less."""
    parts = Path(pattern.removesuffix("/**")).parts
    plain = next((at for at, part in enumerate(parts) if re.search(r"[*?[]", part)), len(parts))
    folder = re.sub(r"[][{}*\\]", "?", os.path.realpath(base.joinpath(*parts[:plain])))
    rest = [re.sub(r"\{.*\}", "*", re.sub(r"\[.[^]]*\]", "?", part)) for part in parts[plain:]]
    return os.path.join(folder, *rest)


def _extended(name: str, tables: Tables, file: Path, children: list[str]) -> Table:
    if name in children:
        raise Refused(f"{file}: permission profiles extend each other: {', '.join([*children, name])}. Mend extends.")
    if name not in tables:
        raise Refused(
            f"{file}: there is no permission profile {name!r}.{suggest(name, tables)} Add [permissions.{name}]."
        )
    parent = checked(_Profile, tables[name], file, f"permissions.{name}").extends
    table: Table = merged(_extended(parent, tables, file, [*children, name]) if parent else {}, tables[name])
    return table


def _entries(keys: _Profile, roots: list[Path], place: str) -> Iterator[tuple[Path, str, str]]:
    """A folder, a path or pattern from it, and the access."""
    for key, value in keys.filesystem.items():
        entries = value if isinstance(value, dict) else {} if isinstance(value, int) else {".": value}
        for entry, access in entries.items():
            if key in _WORKSPACE:
                yield from ((root, entry, access) for root in roots)
            elif key == ":root":
                yield Path("/"), entry, access
            elif key.startswith(("/", "~")):
                yield Path("/"), os.path.normpath(os.path.join(os.path.expanduser(key), entry)), access
            elif key not in _TEMPORARY and (access == "deny" or not key.startswith(":")):
                raise Refused(f'{place}: {key} cannot be followed. Use an absolute path, ~/PATH or ":workspace_roots".')


def _all_but(path: Path, opened: Sequence[Path]) -> Iterator[Path]:
    """A denied folder, in pieces that leave out what is allowed inside it."""
    if not any(each.is_relative_to(path) for each in opened):
        yield path
    elif path not in opened:
        with suppress(OSError):
            # Denying a link would deny its target, wherever that is.
            children = [child for child in sorted(path.iterdir()) if not child.is_symlink()]
            yield from (each for child in children for each in _all_but(child, opened))
