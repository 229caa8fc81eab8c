"""Styled text. It is built from plain strings, never parsed from markup, and colour is never the only sign."""

from rich.text import Text

from batch.core.text import count, dollars, one_line, printable
from batch.journal.runs import Status

ALERT = "bold reverse yellow"
MARKS = {
    "running": ("● running", "cyan"),
    "waiting": ("! APPROVE?", "bold yellow"),
    "completed": ("✓ completed", "green"),
    "failed": ("✗ failed", "red"),
    "stale": ("~ stale", "dim"),
    "pending": ("· pending", "dim"),
}
_STATES = {"running": "cyan", "finished": "green", "stopped": "yellow", "crashed": "red"}


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text).expandtabs(4), style)


def cell(text: str, width: int, style: str = "") -> Text:
    fitted = plain(one_line(text, 500), style)
    fitted.truncate(width, overflow="ellipsis", pad=True)
    return fitted


def header(status: Status, name: str, width: int) -> Text:
    top = Text.assemble((f" {status.state.upper()} ", f"bold reverse {_STATES[status.state]}"), " ")
    spend = dollars(status.cost_usd)
    if width >= 76 and status.input_tokens is not None:
        spend = f"{status.input_tokens:,} tokens in, {status.output_tokens:,} out  {spend}"
    top += cell(name, max(1, width - top.cell_len - len(spend) - 1), "bold") + plain(f" {spend}")
    waiting = len({each.item_id for each in status.approvals})
    counts = {
        "running": len(status.running) - waiting,
        "completed": status.completed_items,
        "failed": status.failed_items,
        "pending": status.pending_items,
    }
    # A line breaks between counts, not inside one.
    parts = [Text(count(status.total_items, "row"), "bold")]
    parts += [Text(f"{number:,} {name}", MARKS[name][1]) for name, number in counts.items() if number]
    if status.approvals:
        parts.append(Text(f" {count(len(status.approvals), 'approval')} waiting ", ALERT))
    shown = [top, *_flow(parts, width)]
    if status.state == "crashed":
        shown.append(Text("Run the same command again to continue.", "red"))
    elif status.state == "stopped":
        shown.append(plain(one_line(status.job_error or "", 2 * width), "yellow"))
    return Text("\n").join(shown)


def hints(keys: dict[str, str], width: int) -> Text:
    return Text("\n").join(_flow([Text.assemble((key, "bold cyan"), " ", does) for key, does in keys.items()], width))


def _flow(parts: list[Text], width: int) -> list[Text]:
    flowed: list[Text] = []
    for part in parts:
        if flowed and flowed[-1].cell_len + 2 + part.cell_len <= width:
            flowed[-1] += Text("  ") + part
        else:
            flowed.append(Text() + part)
    return flowed
