"""The shapes of a request on the Responses and the Chat Completions wire."""

from collections.abc import Set
from typing import Protocol

from batch.core.messages import Json, Reply, ToolCall, ToolSpec
from batch.llm import replies


class Wire(Protocol):
    path: str
    history_key: str
    system_role: str
    text_type: str

    def settings(self, effort: str | None) -> Json: ...
    def tool(self, spec: ToolSpec, strict: Json | None) -> Json: ...
    def answer(self, call_id: str, text: str) -> Json: ...
    def parse(self, body: Json) -> Reply: ...

    def echo(self, reply: Reply, dropped: Set[str]) -> list[Json]:
        """The reply as history: as it came, less the calls that it no longer has and the `dropped` fields."""

    def extras(self, reply: Reply) -> set[str]:
        """The names of what `echo` sends back that a server could do without."""


class Responses:
    path = "/responses"
    history_key = "input"
    system_role = "developer"
    text_type = "input_text"
    _CORE = frozenset({"type", "role", "content", "call_id", "name", "arguments", "summary", "id"})

    def settings(self, effort: str | None) -> Json:
        return {"store": False} | ({"reasoning": {"effort": effort}} if effort else {})

    def tool(self, spec: ToolSpec, strict: Json | None) -> Json:
        # Always stated: left out, it means strict on this wire.
        return {"type": "function", **_function(spec, strict), "strict": strict is not None}

    def answer(self, call_id: str, text: str) -> Json:
        return {"type": "function_call_output", "call_id": call_id, "output": text}

    def parse(self, body: Json) -> Reply:
        return replies.from_responses(body)

    def echo(self, reply: Reply, dropped: Set[str]) -> list[Json]:
        calls = {id(call.raw): call for call in reply.calls}
        no_reasoning = bool(dropped & {"reasoning", "encrypted_content"})
        # An item's id ties it to the reasoning before it.
        unwanted = dropped | {"id"} if no_reasoning else dropped
        items: list[Json] = []
        for item in reply.raw:
            kind = item.get("type", "message")
            if call := calls.get(id(item)):
                item = {**item, "call_id": call.id, "name": call.name, "arguments": _arguments(call)}
            elif kind == "function_call" or (kind == "reasoning" and no_reasoning):
                continue
            items.append({"type": kind, **_without(item, unwanted)})
        while items and items[-1]["type"] == "reasoning":  # Reasoning that leads to nothing is rejected.
            items.pop()
        return items

    def extras(self, reply: Reply) -> set[str]:
        reasoning = {"reasoning"} if any(item.get("type") == "reasoning" for item in reply.raw) else set()
        return {key for item in reply.raw for key in item} - self._CORE | reasoning


class Chat:
    path = "/chat/completions"
    history_key = "messages"
    system_role = "system"
    text_type = "text"
    _CORE = frozenset({"role", "content", "tool_calls", "id", "type", "function"})

    def settings(self, effort: str | None) -> Json:
        return {"reasoning_effort": effort} if effort else {}

    def tool(self, spec: ToolSpec, strict: Json | None) -> Json:
        return {"type": "function", "function": _function(spec, strict) | ({"strict": True} if strict else {})}

    def answer(self, call_id: str, text: str) -> Json:
        return {"role": "tool", "tool_call_id": call_id, "content": text}

    def parse(self, body: Json) -> Reply:
        return replies.from_chat(body)

    def echo(self, reply: Reply, dropped: Set[str]) -> list[Json]:
        message = {**_without(reply.raw[0], dropped | {"tool_calls"}), "role": "assistant"}
        if not reply.calls:
            # Leaving the turn out would put two user messages in a row, which some chat templates reject.
            return [message | {"content": message.get("content") or "(no reply)"}]
        calls = [
            _without(call.raw, dropped)
            | {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": _arguments(call)}}
            for call in reply.calls
        ]
        # Gemini signs only the first call of a turn, and wants the signature on the first even if that one was erased.
        calls[0] = _without(reply.raw[0]["tool_calls"][0], dropped) | calls[0]
        return [{"content": None, **message, "tool_calls": calls}]

    def extras(self, reply: Reply) -> set[str]:
        return {key for item in [*reply.raw, *(call.raw for call in reply.calls)] for key in item} - self._CORE


WIRES: dict[str, Wire] = {"responses": Responses(), "chat": Chat()}


def _function(spec: ToolSpec, strict: Json | None) -> Json:
    return {"name": spec.name, "description": spec.description, "parameters": strict or spec.parameters}


def _arguments(call: ToolCall) -> str:
    return "{}" if call.arguments is None else call.text


def _without(item: Json, keys: Set[str]) -> Json:
    return {key: value for key, value in item.items() if key not in keys and value is not None}
