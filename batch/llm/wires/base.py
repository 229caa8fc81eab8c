"""What a wire is given, and what it must do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from batch.core.messages import Reply, ToolSpec, Turn
from batch.llm.endpoint import Endpoint
from batch.llm.pacing import Limit


@dataclass(frozen=True)
class Prefix:
    """What every request of a role begins with."""

    model: str
    effort: str | None
    service_tier: str | None
    system: str
    tools: Sequence[ToolSpec]
    shared: int = 0  # The length of the task's start that is the same for every row.
    single_turn: bool = False


class Encoder(Protocol):
    """Builds request bodies. It encodes the prefix once, and each turn once, keeping that in the turn's `encoded`."""

    def encode(self, history: Sequence[Turn], lane: int = 0) -> bytes:
        """A reply may have been stored and rebuilt, and its calls dropped or given other ids.

        Requests in the same `lane` share a prompt cache.
        """

    def without_fields_named_in(self, message: str, history: Sequence[Turn]) -> "Encoder | None":
        """After a 400: an encoder that leaves out what it complains of, unless the user chose that."""


class Wire(Protocol):
    path: str  # After the base URL.

    def auth_headers(self, key: str) -> dict[str, str]:
        """`key` is empty if there is none."""

    def encoder(self, prefix: Prefix, endpoint: Endpoint) -> Encoder: ...

    def read(self, status: int, text: str) -> Reply:
        """The reply in a response's body. Raises a Fault for any other body, whatever its status."""

    def limits(self, headers: Mapping[str, str]) -> list[Limit]:
        """The rate limits that a response states. The headers' names are in lower case."""
