"""The one classification of what a server can do wrong."""

import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from typing import Any

from batch.core.text import one_line


class Remedy(Enum):
    WAIT = auto()
    RETRY = auto()
    SHORTEN = auto()
    FAIL_ROW = auto()
    STOP_JOB = auto()


class Fault(Exception):
    def __init__(self, remedy: Remedy, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.remedy = remedy
        self.message = message
        self.status = status  # 0: no HTTP reply came.


_TOO_LARGE = re.compile(r"request too large|(?:input|request) .*must be reduced", re.IGNORECASE)
_OVERFLOW = re.compile(
    r"context[ _](?:length|size|window)|prompt is too long|maximum number of tokens allowed|maximum model length",
    re.IGNORECASE,
)
# Only as a message's opening words, because the rest may quote the row.
_BAD_KEY_TEXT = re.compile(r"api key not valid|please pass a valid api key|incorrect api key", re.IGNORECASE)
_ABOUT_THE_JOB = (
    (re.compile(r"quota|billing|credit|balance|spend_limit|usage_limit"), 402),
    (re.compile(r"api_key|authentication"), 401),
    (re.compile(r"model_not_found"), 404),
)
# For an error that comes inside a 200, where only its code tells.
_STATUS_OF_CODE = (
    *_ABOUT_THE_JOB,
    (re.compile(r"rate_limit|slow_down|resource_exhausted|too_many_requests"), 429),
    (re.compile(r"not_found"), 404),
    (re.compile(r"invalid|policy|content_filter|context"), 400),
)
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "": 1}


def classify(status: int, body: Any) -> Fault:
    """`body` is parsed JSON where it could be parsed, else text."""
    error = _error_object(body)
    codes = " ".join(str(error.get(key) or "") for key in ("type", "code", "status")).lower()
    text = one_line(str(error.get("message") or error.get("detail") or body or "(empty reply)"), 1000)
    if isinstance(more := error.get("metadata"), dict) and more.get("raw"):  # OpenRouter, quoting its provider.
        text += f": {one_line(str(more['raw']), 1000)}"
    if error.get("param"):
        text += f" (parameter {error['param']})"
    message = f"HTTP {status}: {text}"
    status = _meant(status, codes, text)
    return Fault(_action(status, codes, text), message, status)


def _meant(status: int, codes: str, text: str) -> int:
    """Servers put errors inside a 200, and call a bad key or an empty account a bad request or a rate limit."""
    if status < 300:
        stated = re.search(r"\b[45]\d\d\b", codes)
        status = int(stated[0]) if stated else next((s for code, s in _STATUS_OF_CODE if code.search(codes)), 500)
    if status not in (400, 422, 429):
        return status
    if _BAD_KEY_TEXT.match(text):
        return 401
    return next((s for code, s in _ABOUT_THE_JOB if code.search(codes)), status)


def _action(status: int, codes: str, text: str) -> Remedy:
    if status == 429:
        return Remedy.FAIL_ROW if _TOO_LARGE.search(text) else Remedy.WAIT
    if status in (401, 402, 403, 404, 405, 407) or status < 400:
        return Remedy.STOP_JOB
    if _OVERFLOW.search(f"{codes} {text}"):
        return Remedy.SHORTEN
    return Remedy.RETRY if status in (408, 409) or status >= 500 else Remedy.FAIL_ROW


def _error_object(body: Any) -> Mapping[str, Any]:
    if isinstance(body, list) and body:
        return _error_object(body[0])
    if isinstance(body, dict):
        inner = body.get("error")
        if isinstance(inner, str):
            return {"message": inner, **body}
        return _error_object(inner) if inner else body
    return {}


def duration(text: str | None) -> float | None:
    """Seconds in `12ms`, `1m20.5s` or `3`."""
    if not text or not re.fullmatch(r"(?:\d+(?:\.\d+)?(?:ms|[smhd]))+|\d+(?:\.\d+)?", text):
        return None
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(r"([\d.]+)(ms|[smhd]|)", text))


def retry_after(headers: Mapping[str, str]) -> float | None:
    if (milliseconds := duration(headers.get("retry-after-ms"))) is not None:
        return milliseconds / 1000
    told = headers.get("retry-after", "")
    try:
        return duration(told) or max(0.0, parsedate_to_datetime(told).timestamp() - time.time())
    except ValueError:
        return None
