"""A conversation, in terms that do not depend on the wire."""

from dataclasses import dataclass, field
from typing import Any, TypeVar

Json = dict[str, Any]
Number = TypeVar("Number", int, float)
Encoded = tuple[object, str] | None  # A turn as part of a request, with the encoder that wrote it.


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    parameters: Json
    wants_strict: bool = False


@dataclass(slots=True)
class Usage:
    input: int
    output: int
    cache_read: int = 0
    cache_write: int = 0


@dataclass(slots=True)
class ToolCall:
    id: str
    name: str
    text: str  # The arguments as they came.
    arguments: Json | None  # None if they cannot be used; `problem` says why.
    problem: str
    position: int  # Among the raw reply's calls.


@dataclass(slots=True)
class UserMessage:
    """A message to the agent."""

    text: str
    shared: int = 0  # The length of its start that is the same for every row.
    encoded: Encoded = None


@dataclass(slots=True)
class Reply:
    text: str
    calls: list[ToolCall]
    raw: list[Json]  # What the server sent, to be sent back.
    refusal: str = ""
    cut_off: bool = False
    usage: Usage | None = None
    service_tier: str | None = None
    wire: str = ""
    encoded: Encoded = None


@dataclass(slots=True)
class ToolResult:
    """What a tool call gave."""

    call_id: str
    text: str
    encoded: Encoded = None


Turn = UserMessage | Reply | ToolResult


@dataclass(slots=True)
class Totals:
    """Tokens and dollars. One request that did not say makes the total unknown, not smaller."""

    input_tokens: int | None = 0
    output_tokens: int | None = 0
    cost_usd: float | None = 0.0
    requests: int = field(default=0, compare=False)

    def add(self, usage: Usage | None, cost: float | None) -> None:
        self.requests += 1
        self.include(Totals(usage.input, usage.output, cost) if usage else Totals(None, None, cost))

    def include(self, other: "Totals") -> None:
        self.input_tokens = _sum(self.input_tokens, other.input_tokens)
        self.output_tokens = _sum(self.output_tokens, other.output_tokens)
        self.cost_usd = _sum(self.cost_usd, other.cost_usd)


def _sum(one: Number | None, other: Number | None) -> Number | None:
    return None if one is None or other is None else one + other
