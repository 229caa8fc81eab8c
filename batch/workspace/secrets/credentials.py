"""Git's own files, and addresses, without the credentials in them."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from batch.workspace.tree import ask_git
from batch.workspace.view import Stamp, stamp

GitSetting = tuple[str, str | None]

# A token can stand where the user's name does. Only ssh's users are known to be plain names.
_USER = re.compile(r"(?i)(?<=://)(?:(?<!ssh://)|(?=[^/@\s]*:))[^/\s]+@|(?:^|(?<=[\s='\"]))[^/@\s:='\"]+:[^/@\s]+@")
_QUERY = re.compile(r"(://[^\s?]+)\?[^\s'\"]*[^\s'\":]")
_SECRET_KEY = re.compile(r"header|token|pass|secret|cookie|auth(?!or)|(?<!signing)key$")
_SECRET_VALUE = re.compile(r"(?i)passw|sshpass|token|secret|bearer|authorization|api[-_]?key")
_NAMES_ONLY = ("remote", "branch", "submodule", "user", "url")  # Sections whose values may say "token" and hold none.
_IN_GIT = re.compile(r"/(config|FETCH_HEAD|logs/(HEAD|refs/.+))$")
_DEEPEST_INCLUDE = 10


def without_credentials(text: str) -> str:
    return _QUERY.sub(r"\1", _USER.sub("", text))


def git_folders(top: str) -> tuple[str, str]:
    """A work tree's own git folder, and the one that it shares with linked work trees."""
    own = f"{top}/.git"
    if os.path.isfile(own):
        own = os.path.join(top, _text(own).removeprefix("gitdir:").strip())
    return os.path.realpath(own), os.path.realpath(os.path.join(own, _text(f"{own}/commondir").strip()))


def borrowed_objects(git_folder: str) -> list[str]:
    """Those of other repositories, after `git clone --shared` or `--reference`."""
    lines = _text(f"{git_folder}/objects/info/alternates").splitlines()
    paths = [os.path.realpath(os.path.join(git_folder, "objects", line)) for line in lines]
    return [path for path in paths if os.path.basename(path) == "objects" and is_git_folder(os.path.dirname(path))]


def is_git_folder(folder: str) -> bool:
    return os.path.isfile(f"{folder}/HEAD") and os.path.isdir(f"{folder}/objects") and os.path.isdir(f"{folder}/refs")


def is_in_git_folder(path: str) -> bool:
    """Whether it is one of the files in which a repository records addresses."""
    found = _IN_GIT.search(path)
    return found is not None and is_git_folder(path[: found.start()])


def cleaned(path: str) -> bytes | None:
    """What stands in for a log or a file of settings. None if it can be shown as it is."""
    return _cleaned(path, stamp("", path)) if os.path.isfile(path) else None


def included_by(path: str, depth: int = 0) -> Iterator[str]:
    """Whatever their conditions."""
    for included in _includes(path, stamp("", path)) if depth < _DEEPEST_INCLUDE else ():
        yield included
        yield from included_by(included, depth + 1)


@lru_cache(maxsize=256)
def _includes(path: str, version: Stamp | None) -> list[str]:
    settings = _settings(path, version) if "include" in _text(path).lower() else None
    return [_place(value, path) for key, value in settings or () if key.startswith("include") and value]


@lru_cache(maxsize=2**14)
def _cleaned(path: str, version: Stamp | None) -> bytes | None:
    if (found := _IN_GIT.search(path)) and found[1] != "config":
        text = _text(path)
        return os.fsencode(clean) if "://" in text and (clean := without_credentials(text)) != text else None
    if (settings := _settings(path, version)) is None:
        return b""
    harmless = list(_harmless(path, 0))
    return None if harmless == settings else os.fsencode("".join(map(_written, harmless)))


def _harmless(path: str, depth: int) -> Iterator[GitSetting]:
    """Includes are written out, because git stops at one that it may not read."""
    for key, value in _settings(path, stamp("", path)) or ():
        section, name = key.partition(".")[0], key.rpartition(".")[2]
        if key == "include.path" and value and depth < _DEEPEST_INCLUDE:
            yield from _harmless(_place(value, path), depth + 1)
        elif not section.startswith("include") and not _SECRET_KEY.search(name):
            value = value and without_credentials(value)
            if section in _NAMES_ONLY or key == "core.worktree" or not _SECRET_VALUE.search(value or ""):
                yield without_credentials(key), value


@lru_cache(maxsize=256)
def _settings(path: str, version: Stamp | None) -> list[GitSetting] | None:
    lines = ask_git("/", "config", "-z", "--list", "--file", path) if os.path.isfile(path) else None
    if lines is None:
        return None
    return [(key, value if has_value else None) for key, has_value, value in (line.partition("\n") for line in lines)]


def _written(setting: GitSetting) -> str:
    key, value = setting
    section, _, rest = key.partition(".")
    subsection, _, name = rest.rpartition(".")
    head = f"{section} {_quoted(subsection)}" if subsection else section
    return f"[{head}]\n\t{name}{'' if value is None else f' = {_quoted(value)}'}\n"


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def _place(value: str, config: str) -> str:
    return os.path.realpath(os.path.join(os.path.dirname(config), os.path.expanduser(value)))


def _text(path: str) -> str:
    with suppress(OSError):
        return os.fsdecode(Path(path).read_bytes()) if os.path.isfile(path) else ""
    return ""
