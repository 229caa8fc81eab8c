"""Turns what is new in a row's transcript into lines."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from batch.core.text import count, dollars, keep_ends, one_line, printable
from batch.views.transcript import item_body, item_title
from batch.views.words import clock

_MOST_LINES = {"system": 4, "tool": 24, "diff": 600}
_USUAL_LINES, _CHARACTERS_A_LINE = 80, 150
_TITLES = {"reply": "bold cyan", "message": "bold magenta", "approval": "bold yellow", "tool": "bold blue"}
_DIFF = (("+++ ", "bold"), ("--- ", "bold"), ("diff ", "bold"), ("@@", "cyan"), ("+", "green"), ("-", "red"))
_ENDINGS = {"completed": "bold green", "failed": "bold red"}


class StyledLine(NamedTuple):
    margin: str  # Repeated when the line wraps, so that nothing a model wrote can pass for a title.
    text: str
    style: str = ""


class Story:
    def __init__(self, item_id: str | None) -> None:
        self.item_id = item_id
        self.after = 0
        self._cells: dict[str, str] | None = None
        self._statuses: dict[tuple[int, float], str] = {}

    def continues_in(self, row: dict[str, Any]) -> bool:
        """Not if another input gave the id to another row, or an attempt was dropped."""
        attempts = {(attempt["id"], attempt["started_at"]) for attempt in row["attempts"]}
        return self._cells in (None, row["cells"]) and self._statuses.keys() <= attempts

    def news(self, row: dict[str, Any]) -> Iterator[StyledLine]:
        if self._cells is None:
            self._cells = row["cells"]
            yield from _block("cells", "bold", "\n".join(f"{name}: {cell}" for name, cell in row["cells"].items()))
        for attempt in row["attempts"]:
            key = attempt["id"], attempt["started_at"]
            if key not in self._statuses:
                yield StyledLine("", printable(f" attempt {attempt['number']}, {attempt['agent']} "), "bold reverse")
                yield from _block("system", "bold dim", attempt["system"], kind="system")
            for item in attempt["items"]:
                self.after = max(self.after, item["id"])
                margin = "│ " * (item["agent"].count("/") + 1) if item["agent"] else ""
                yield from _block(
                    item_title(item), _TITLES.get(item["kind"], "bold"), item_body(item), item["kind"], margin
                )
            if attempt["status"] not in ("running", "applying", self._statuses.get(key)):
                yield from _ending(attempt)
            self._statuses[key] = attempt["status"]


def _ending(attempt: dict[str, Any]) -> Iterator[StyledLine]:
    took = f" after {clock(attempt['ended_at'] - attempt['started_at'])}" if attempt["ended_at"] else ""
    detail = f"{attempt['error_kind']}: {attempt['last_error']}" if attempt["error_kind"] else attempt["result_json"]
    title = f"{attempt['status']}{took}, {dollars(attempt['cost_usd'])}"
    return _block(title, _ENDINGS.get(attempt["status"], "bold yellow"), detail)


def _block(title: str, style: str, text: str, kind: str = "", margin: str = "") -> Iterator[StyledLine]:
    yield StyledLine(margin, printable(one_line(title)), style)
    most = _MOST_LINES.get(kind, _USUAL_LINES)
    lines = text.rstrip().split("\n") if text else []
    parts = [lines] if len(lines) <= most + 1 else [lines[: most // 2], lines[-most // 2 :]]
    for number, part in enumerate(parts):
        if number:
            yield StyledLine(margin + "  ", f"[... {count(len(lines) - most, 'line')} left out ...]", "italic yellow")
        kept = keep_ends("".join(line + "\n" for line in part), most * _CHARACTERS_A_LINE)
        for line in printable(kept).expandtabs(4).split("\n")[:-1]:
            yield StyledLine(margin + "  ", line, _style(kind, line))
    yield StyledLine(margin, "")


def _style(kind: str, line: str) -> str:
    if kind == "diff":
        return next((style for start, style in _DIFF if line.startswith(start)), "")
    return "dim" if kind in ("system", "tool") else ""
