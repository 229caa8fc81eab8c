"""What a worker's tools act on."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

from batch.core.changes import Change
from batch.sandbox.policy import Command, CommandResult


class Purpose(Enum):
    WORK = auto()
    LOOK = auto()  # For a read-only agent, whose row may hold edits that it must not add to.
    APPROVED = auto()  # Outside the sandbox.
    PREPARE = auto()  # With the network, and what it writes is where the row starts from.
    CHECK = auto()  # What it writes is taken back.


@dataclass(frozen=True)
class Permissions:
    """How a row may use its files."""

    writes: bool = False
    confined: bool = True
    network: bool = False
    prepared: bool = False
    in_place: bool = False  # Writes go straight to the real tree.

    @property
    def has_own_work(self) -> bool:
        """Whether the row's copy holds work that a command elsewhere would not see."""
        return self.writes or self.prepared


class Workspace(Protocol):
    async def read(self, path: str) -> tuple[str, bytes | None]:
        """The file's name from the root, and its bytes if it exists."""

    async def search(self, pattern: str, glob: str) -> str: ...

    async def write(self, name: str, data: bytes) -> None:
        """`name` is one that `read` gave."""

    async def run(self, command: Command, purpose: Purpose, env: Mapping[str, str]) -> CommandResult: ...

    async def changes(self) -> tuple[list[Change], list[str]]:
        """The row's edits so far, and the names of those that can never be applied."""

    async def close(self) -> None: ...
