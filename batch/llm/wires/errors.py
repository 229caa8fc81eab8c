"""Finds the error in a response. Gateways pass on each other's errors, so any layout may come on any wire."""

from collections.abc import Mapping
from typing import Any

from batch.core.text import one_line
from batch.llm.faults import Fault, classify


def fault_in(status: int, body: Any) -> Fault:
    """`body` is parsed JSON where it could be parsed, else text."""
    error = _error_object(body)
    codes = " ".join(str(error.get(key) or "") for key in ("type", "code", "status")).lower()
    text = one_line(str(error.get("message") or error.get("detail") or body or "(empty reply)"), 1000)
    if isinstance(more := error.get("metadata"), dict) and more.get("raw"):  # OpenRouter, quoting its provider.
        text += f": {one_line(str(more['raw']), 1000)}"
    if error.get("param"):
        text += f" (parameter {error['param']})"
    return classify(status, codes, text)


def _error_object(body: Any) -> Mapping[str, Any]:
    if isinstance(body, list) and body:
        return _error_object(body[0])
    if isinstance(body, dict):
        inner = body.get("error")
        if isinstance(inner, str):
            return {"message": inner, **body}
        return _error_object(inner) if inner else body
    return {}
