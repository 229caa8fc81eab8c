"""Markdown with front matter, as roles and skills are written."""

import re
from pathlib import Path
from typing import Any

from batch.core.errors import Refused
from batch.core.text import read_text

_FRONT = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_ENTRY = re.compile(r"^(?=[A-Za-z][\w-]*:(?:\s|$))", re.MULTILINE)


def read_markdown(path: Path, what: str) -> tuple[dict[str, Any] | None, str]:
    """The front matter, if it has any, and the body."""
    text = read_text(path, what)
    if not (match := _FRONT.match(text)):
        if text.lstrip().startswith("---"):
            raise Refused(f"The front matter of {path} does not end. Close it with a line of ---.")
        return None, text.strip()
    front = _table(match[1])
    if front is None:
        # Claude Code writes descriptions with bare colons, which YAML forbids, and reads them back.
        front = {}
        for entry in _ENTRY.split(match[1])[1:]:
            key, _, value = entry.partition(":")
            front |= _table(entry) or {key: value.strip()}
    return {key: value for key, value in front.items() if value != ""}, text[match.end() :].strip()


def _table(text: str) -> dict[str, Any] | None:
    import yaml

    try:
        table = yaml.load(text, yaml.BaseLoader)  # Every value is text, so that a role named `no` keeps its name.
    except (yaml.YAMLError, RecursionError):
        return None
    return table if isinstance(table, dict) else None
