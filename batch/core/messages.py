"""A conversation, in terms that do not depend on the wire."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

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
    kind: Literal["prompt", "reminder", "message"] = "prompt"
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
    name: str = ""  # The tool's.
    encoded: Encoded = None


@dataclass(frozen=True, slots=True)
class Note:
    """For whoever reads the transcript. The model is not sent it."""

    text: str
    kind: Literal["note", "approval", "check", "diff"] = "note"


@dataclass(frozen=True, slots=True)
class Shortening:
    """Here the conversation was made shorter, to fit the context window."""


@dataclass(frozen=True, eq=False)
class Wording:
    """What stands before a conversation."""

    system: str
    tools: Sequence[ToolSpec]


Turn = UserMessage | Reply | ToolResult
Message = Turn | Note | Shortening


def stored(message: Message) -> tuple[str, Json]:
    """Its kind and all of its content. `text`, `name` and `calls` are what people are shown."""
    if isinstance(message, UserMessage):
        return message.kind, {"text": message.text, "shared": message.shared}
    if isinstance(message, ToolResult):
        return "tool", {"name": message.name, "text": message.text, "call_id": message.call_id}
    if isinstance(message, Reply):
        usage = message.usage
        return "reply", {
            "text": message.text,
            "calls": [(call.name, call.text) for call in message.calls],
            "call_details": [(call.id, call.position, call.problem) for call in message.calls],
            "raw": message.raw,
            "refusal": message.refusal,
            "cut_off": message.cut_off,
            "usage": usage and (usage.input, usage.output, usage.cache_read, usage.cache_write),
            "service_tier": message.service_tier,
            "wire": message.wire,
        }
    return (message.kind, {"text": message.text}) if isinstance(message, Note) else ("shortening", {})


def restored(kind: Any, body: Json) -> Message:
    if kind in ("prompt", "reminder", "message"):
        return UserMessage(kind=kind, **body)
    if kind == "tool":
        return ToolResult(**body)
    if kind == "reply":
        pairs = zip(body.pop("calls"), body.pop("call_details"), strict=True)
        calls = [
            ToolCall(call_id, name, text, None if problem else json.loads(text), problem, position)
            for (name, text), (call_id, position, problem) in pairs
        ]
        usage = body.pop("usage")
        return Reply(calls=calls, usage=usage and Usage(*usage), **body)
    return Shortening() if kind == "shortening" else Note(body["text"], kind)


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
