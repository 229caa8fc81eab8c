"""The job as Markdown, for a CI summary or a pull request comment."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from batch.core.text import count, dollars, printable
from batch.journal.journal import Journal

_LARGEST = 900_000  # GitHub drops a step summary of over 1 MB.
_MOST_COLUMNS = 20


def write(journal: Journal, path: Path) -> None:
    status, gated = journal.runs.status(), set(journal.results.gated())
    lines = [
        f"# {_text(journal.output.name)}",
        "",
        f"{count(status.total_items, 'row')}: {status.completed_items:,} completed, {status.failed_items:,} failed, "
        f"{status.pending_items + len(status.running):,} pending. "
        f"Spent over all runs: {dollars(status.cost_usd)}.",
    ]
    if gated:
        lines += ["", f"**{count(len(gated), 'row')} met** {_text(journal.get('fail_if'))}"]
    if status.failures:
        lines += ["", "## Failures", ""]
        lines += [f"- {c.count:,} `{c.error_kind}`: {_text(c.example)}" for c in status.failures[:20]]
    lines += ["", "## Rows", ""]
    size = sum(map(len, lines))
    for shown, line in enumerate(_table(journal, gated), -2):
        if (size := size + len(line.encode())) > _LARGEST:
            lines += ["", f"{count(status.total_items - shown, 'more row')} left out for size. The table has them all."]
            break
        lines.append(line)
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")


def _table(journal: Journal, gated: set[str]) -> Iterator[str]:
    results = journal.results.table()
    names = [column.name for column in results.columns]
    keys = [name for name in names[names.index("error_kind") :] if name.startswith("result.")]
    keys = keys if len(keys) <= _MOST_COLUMNS else ["result_json"]
    shown = ["item_id", "status", *keys, "last_error"]
    yield _line([_text(name.removeprefix("result.")) for name in shown])
    yield _line(["---"] * len(shown))
    for batch in results.batches():
        for item_id, status, *rest in zip(*(batch[names.index(name)] for name in shown), strict=True):
            verdict = "**met fail_if**" if item_id in gated else "**failed**" if status == "failed" else str(status)
            yield _line([_value(item_id), verdict, *map(_value, rest)])


def _line(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _value(value: object) -> str:
    if isinstance(value, list):
        return "<br>".join(map(_value, value))
    if isinstance(value, dict):
        return ", ".join(f"{_text(key)}: {_value(each)}" for key, each in value.items())
    return "" if value is None else _text(value if isinstance(value, str) else json.dumps(value))


def _text(text: str) -> str:
    """Entities, which no Markdown dialect reads as syntax. The word joiner stops mentions and automatic links."""
    text = re.sub(r"(@|#(?=\d)|:(?=//)|\bwww(?=\.))", "\\1\u2060", printable(text))
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", lambda match: f"&#{ord(match[0])};", text).replace(
        "\n", "<br>"
    )
