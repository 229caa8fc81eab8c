"""Paths that Codex's settings deny, which may hold the wildcards `*`, `?` and `**`."""

import os
import re
from functools import cache


def is_denied(path: str, denied: tuple[str, ...]) -> bool:
    return bool(denied and _compiled(denied).match(path))


def fixed_start(pattern: str) -> str:
    fixed, *rest = re.split(r"/(?=[^/]*[*?])", pattern, maxsplit=1)
    return os.path.realpath(fixed or "/") if fixed or rest else "/"


@cache
def _compiled(denied: tuple[str, ...]) -> re.Pattern[str]:
    """A pattern covers what is inside the folders that it matches, and counts by either name if it begins at a link."""
    wildcards = {"/**": "(?:/.*)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    forms = []
    for pattern in denied:
        rest = re.search(r"/[^/]*[*?].*|$", pattern := pattern.rstrip("/"), re.DOTALL)
        for form in {pattern, fixed_start(pattern).rstrip("/") + (rest[0] if rest else "")}:
            parts = re.split(r"(/\*\*(?=/|$)|\*\*|\*|\?)", form)
            forms.append("".join(wildcards.get(part) or re.escape(part) for part in parts))
    ignoring_case = re.IGNORECASE if os.uname().sysname == "Darwin" else 0
    return re.compile(f"(?:{'|'.join(forms)})(?:/|$)", re.DOTALL | ignoring_case)
