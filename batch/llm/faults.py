"""The one classification of what a server can do wrong."""

import re
from enum import Enum, auto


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


def classify(status: int, codes: str, text: str) -> Fault:
    """`codes` are the error's names for machines, in lower case, and `text` is what it says to people."""
    message = f"HTTP {status}: {text}"
    status = _meant(status, codes, text)
    return Fault(_remedy(status, codes, text), message, status)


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


def _remedy(status: int, codes: str, text: str) -> Remedy:
    if status == 429:
        return Remedy.FAIL_ROW if _TOO_LARGE.search(text) else Remedy.WAIT
    if status in (401, 402, 403, 404, 405, 407) or status < 400:
        return Remedy.STOP_JOB
    if _OVERFLOW.search(f"{codes} {text}"):
        return Remedy.SHORTEN
    return Remedy.RETRY if status in (408, 409) or status >= 500 else Remedy.FAIL_ROW
