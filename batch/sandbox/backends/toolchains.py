"""The folders that programs need: the system's own, and toolchains wherever they are installed."""

import os
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from batch.core.paths import homes, within
from batch.sandbox.environment import MANAGERS

_SYSTEM = """
    /usr /bin /sbin /lib /lib32 /lib64 /libx32 /etc /sys /nix/store /gnu/store /snap /run/current-system
    /var/lib/ca-certificates /var/lib/gems /var/lib/ghc /var/lib/texmf
"""
_MACOS = "/System /Library /Applications /private/var/db /private/var/select"
_ROOTS = """
    GOROOT JAVA_HOME DOTNET_ROOT GEM_HOME GEM_PATH ASDF_DIR VIRTUAL_ENV CONDA_PREFIX NODE_PATH DEVELOPER_DIR SDKROOT
    CPATH LIBRARY_PATH LD_LIBRARY_PATH PKG_CONFIG_PATH LOCALE_ARCHIVE
"""
# Folders that hold everything, of which a toolchain is at most a part.
_MIXED = "/opt /srv /mnt /mnt/c/Users /media /home /Users /Volumes /var/lib /var/tmp /run /tmp"
_MIXED_AT_HOME = (".local/share", ".local/state", ".config", ".cache", ".cargo", "Library", ".ssh", ".codex")
_MOST_HOPS = 40


@dataclass(frozen=True)
class Toolchains:
    system: tuple[str, ...]
    folders: tuple[str, ...]  # Beyond the system's. A lone program is a file.
    links: Mapping[str, str]  # Those on the way to either, with what they hold.


def toolchains(env: Mapping[str, str], virtualenvs: tuple[str, ...]) -> Toolchains:
    settings = tuple(env.get(name, "") for name in (*MANAGERS, *_ROOTS.split()))
    programs = tuple(env.get(name, "") for name in ("CC", "CXX", "SHELL"))
    home = os.path.expanduser("~")
    return _find(env.get("PATH", ""), settings, programs, env.get("PYTHONPATH", ""), virtualenvs, home)


def is_mixed(folder: str) -> bool:
    mixed = [*_MIXED.split(), tempfile.gettempdir(), *(f"{home}/{name}" for home in homes() for name in _MIXED_AT_HOME)]
    another_home = os.path.dirname(folder) in ("/home", "/Users", "/mnt/c/Users")
    return another_home or any(within(os.path.realpath(each), folder) for each in mixed)


def links_to(path: str) -> dict[str, str]:
    """Each link that is followed on the way to the path."""
    links: dict[str, str] = {}
    place, parts = "/", path.split("/")
    for _ in range(_MOST_HOPS * len(parts)):
        if not parts:
            break
        step = os.path.normpath(os.path.join(place, parts.pop(0)))
        try:
            links[step] = target = os.readlink(step)
        except OSError:
            place = step
        else:
            place, parts = "/" if target.startswith("/") else place, [*target.split("/"), *parts]
    return links


@lru_cache(maxsize=32)
def _find(
    path: str,
    settings: tuple[str, ...],
    programs: tuple[str, ...],
    python_path: str,
    virtualenvs: tuple[str, ...],
    home: str,
) -> Toolchains:
    named = [each for each in f"{_SYSTEM} {_MACOS if sys.platform == 'darwin' else ''}".split() if os.path.isdir(each)]
    system = _outermost(map(os.path.realpath, named))
    wanted = [*_paths(*settings), sys.prefix, sys.base_prefix, f"{home}/.local/lib", *_in_opt()]
    wanted += [each for each in _paths(python_path) if each.rstrip("/").endswith("-packages")]  # Not a project.
    for folder in (sys.prefix, *virtualenvs):
        wanted += _virtualenv(Path(folder))
    for folder in _paths(path):
        wanted += [*_install(Path(folder)), *_linked_programs(folder, system)]
    for program in _paths(*programs):
        wanted += _program(program)
    real = {each: os.path.realpath(each) for each in {*wanted} if os.path.exists(each)}
    mixed = set(filter(is_mixed, {*real.values()}))
    shown = _outermost([*system, *({*real.values()} - mixed)])
    links = {link: target for each in (*named, *real) for link, target in links_to(each).items()}
    links = {link: target for link, target in links.items() if not any(within(link, each) for each in shown)}
    return Toolchains(system, tuple(each for each in shown if each not in system), links)


def _paths(*values: str) -> list[str]:
    return [path for value in values for path in dict.fromkeys(value.split(os.pathsep)) if os.path.isabs(path)]


def _outermost(paths: Iterable[str]) -> tuple[str, ...]:
    kept: list[str] = []
    for path in sorted(set(paths)):
        if not any(within(path, folder) for folder in kept):
            kept.append(path)
    return tuple(kept)


def _install(programs: Path) -> Iterator[str]:
    yield str(programs)
    if programs.name in ("bin", "sbin", "shims", "condabin") and _is_install(programs.parent):
        yield str(programs.parent)
        yield from _virtualenv(programs.parent)


def _is_install(prefix: Path) -> bool:
    """As against someone's project. Homebrew and the version managers are repositories themselves."""
    if any(os.path.isdir(prefix / name) for name in ("Cellar", "conda-meta", "shims")):
        return True
    return any(os.path.isdir(prefix / name) for name in ("lib", "libexec")) and not any(
        os.path.exists(prefix / name) for name in (".git", ".env")
    )


def _in_opt() -> Iterator[str]:
    """Scripts on PATH start these by their full paths."""
    with suppress(OSError):
        yield from (str(each) for each in Path("/opt").iterdir() if os.path.isdir(each / "bin") and _is_install(each))


def _linked_programs(programs: str, system: tuple[str, ...]) -> Iterator[str]:
    """pipx, uv, npm and the system's alternatives put links on PATH, and the programs elsewhere."""
    starts = tuple(f"{folder}/" for folder in system)
    with suppress(OSError):
        for entry in list(os.scandir(programs)):
            if entry.is_symlink() and "/" in os.readlink(entry) and not os.path.realpath(entry).startswith(starts):
                yield from _program(entry.path)


def _program(path: str) -> Iterator[str]:
    if os.path.isfile(path) and os.access(path, os.X_OK):
        yield path
        folder = Path(path).resolve().parent
        if folder.name == "bin" or (folder.is_relative_to("/opt") and not os.path.exists(folder / ".git")):
            yield from _install(folder)


def _virtualenv(folder: Path) -> Iterator[str]:
    # A worker may have written this file, so it is believed only if it names a real Python.
    with suppress(OSError, ValueError):
        for line in (folder / "pyvenv.cfg").read_text().splitlines():
            name, _, value = line.partition("=")
            prefix = Path(value.strip()).parent
            if name.strip() == "home" and prefix.is_absolute() and any(prefix.glob("lib*/py*/os.py")):
                yield str(prefix)
