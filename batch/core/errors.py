"""What can go wrong, as types: a refused job, a failed row, a stopped job."""

from collections.abc import Iterable
from difflib import get_close_matches
from enum import IntEnum, StrEnum


class ExitCode(IntEnum):
    OK = 0
    ROWS_FAILED = 1
    REFUSED = 2
    APPROVAL_NEEDED = 3
    STOPPED_EARLY = 4
    SIGHUP = 129
    SIGINT = 130
    SIGTERM = 143


class ErrorKind(StrEnum):
    NO_REPORT = "no_report"
    INVALID_RESULT = "invalid_result"
    TIMEOUT = "timeout"
    MAX_TURNS = "max_turns"
    WORKER_FAILED = "worker_failed"
    API_ERROR = "api_error"
    APPROVAL_REQUIRED = "approval_required"
    SETUP_FAILED = "setup_failed"
    CHECK_FAILED = "check_failed"
    CONFLICT = "conflict"
    STOPPED = "stopped"
    INTERNAL_ERROR = "internal_error"


class Refused(Exception):
    """The job cannot start. The message names the cause and the fix."""


class RowFailed(Exception):
    """This row is over. Other rows go on."""

    def __init__(self, kind: ErrorKind, message: str) -> None:
        super().__init__(kind, message)
        self.kind = kind
        self.message = message


class JobStopped(Exception):
    """No row can go on. Unfinished rows stay pending."""


class WorkspaceLost(Exception):
    """The machine that held a row's files is gone. The row starts again."""


class ToolError(Exception):
    """A tool call went wrong in a way that the model is told about and can mend."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest of `known`, or nothing."""
    by_folded = {each.casefold(): each for each in known}
    nearest = get_close_matches(name.casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""
