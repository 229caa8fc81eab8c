"""A row, and the ways in which work on it can end."""

from dataclasses import dataclass
from typing import NamedTuple

from batch.core.errors import ErrorKind


class Row(NamedTuple):
    idx: int
    item_id: str
    cells: str  # As a JSON list.
    digest: bytes  # A row is known by its content,
    copy: int  # and by which copy of that content it is.
    spec: int
    selected: bool
    recheck: bool  # An earlier result may still be good, which only setting it up or a replay can tell.
    tries: int  # Its failed attempts with this spec.


@dataclass(frozen=True, slots=True)
class Completed:
    result: str  # As JSON, or a closing message for a task that has no schema.
    stop_job: bool = False


@dataclass(frozen=True, slots=True)
class Failed:
    kind: ErrorKind
    message: str


Outcome = Completed | Failed
