"""Roles as text."""

from collections.abc import Sequence

from batch.core.text import one_line
from batch.job.roster import RoleSummary


def roles_text(entries: Sequence[RoleSummary]) -> str:
    rows = [
        (one_line(each.name), each.settings.get("model", "-"), each.settings.get("sandbox_mode", "-"))
        for each in entries
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for entry, row in zip(entries, rows, strict=True):
        lines.append("  ".join([*map(str.ljust, row, widths), entry.source]))
        if about := entry.problem or one_line(entry.description, 110):
            lines.append(f"    {about}")
    return "\n".join(lines)


def role_text(entry: RoleSummary) -> str:
    facts = {"name": entry.name, "description": entry.description, "source": entry.source, "nicknames": entry.nicknames}
    width = max(map(len, entry.settings))
    lines = [f"{key:<{width}}  {text}" for key, value in (facts | entry.settings).items() if (text := _text(value))]
    return "\n".join([*lines, "", entry.instructions]).rstrip()


def _text(value: object) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(value)
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
