"""A row's transcript as text."""

import textwrap
from typing import Any

from batch.core.text import dollars
from batch.views.words import clock


def row_text(row: dict[str, Any]) -> str:
    parts = [f"{row['item_id']}: {row['status']}"]
    if not row["attempts"]:
        parts.append(_block("cells", "\n".join(f"{name}: {cell}" for name, cell in row["cells"].items())))
    for attempt in row["attempts"]:
        parts.append(attempt_text(attempt, earlier=attempt["id"] != row["current_attempt"]))
        parts += map(item_text, attempt["items"])
        if attempt["status"] != "running":
            parts.append(ending_text(attempt))
    return "\n\n".join(parts)


def attempt_text(attempt: dict[str, Any], *, earlier: bool = False) -> str:
    title = f"=== attempt {attempt['number']}{' (earlier)' if earlier else ''}, agent {attempt['agent']} ==="
    return f"{title}\n\n{_block('system', attempt['system'])}"


def item_text(item: dict[str, Any]) -> str:
    return _block(item_title(item), item_body(item))


def item_title(item: dict[str, Any]) -> str:
    title = {"reply": "model", "tool": f"{item.get('name')} gave"}.get(item["kind"], item["kind"])
    return f"{item['agent']}: {title}" if item["agent"] else str(title)


def item_body(item: dict[str, Any]) -> str:
    calls = [f"-> {name} {arguments}" for name, arguments in item.get("calls", ())]
    return "\n".join(filter(None, [item["text"], *calls])) or "(empty)"


def ending_text(attempt: dict[str, Any]) -> str:
    took = f" after {clock(attempt['ended_at'] - attempt['started_at'])}" if attempt["ended_at"] else ""
    detail = f"{attempt['error_kind']}: {attempt['last_error']}" if attempt["error_kind"] else attempt["result_json"]
    return _block(f"{attempt['status']}{took}, {dollars(attempt['cost_usd'])}", detail)


def _block(title: str, text: str) -> str:
    """Indented, so that nothing a model wrote can pass for a title."""
    return f"[{title}]\n{textwrap.indent(text.rstrip(), '  ')}".rstrip()
