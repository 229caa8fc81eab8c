"""OpenAI's two wires, Responses and Chat Completions, as OpenAI and the servers that copy it speak them."""

import itertools
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence, Set
from typing import Any

from batch.core.messages import Json, Reply, ToolCall, ToolResult, ToolSpec, Turn, Usage, UserMessage
from batch.core.text import DEEPEST, ascii_json, decode, digest
from batch.llm.endpoint import Endpoint
from batch.llm.pacing import REQUESTS, TOKENS, Limit, duration
from batch.llm.wires.base import Encoder, Prefix
from batch.llm.wires.errors import fault_in
from batch.llm.wires.strict import strict_form

_CACHE_FIELDS = frozenset({"prompt_cache_key", "prompt_cache_options", "prompt_cache_breakpoint"})
_SHORTEST_CACHED = 3000  # Bytes: a prefix under 1,024 tokens is never cached.
_FILTERED = "the server's content filter stopped the reply"


class _OpenAi(ABC):
    """What the two wires have in common."""

    history_key: str
    system_role: str
    text_type: str
    gateways_keep_extensions: bool  # Whether strict schemas and cache fields may go to hosts other than OpenAI's.

    def auth_headers(self, key: str) -> dict[str, str]:
        return {"Authorization": f"Bearer {key or 'none'}"}

    def encoder(self, prefix: Prefix, endpoint: Endpoint) -> Encoder:
        return _Encoder(self, prefix, endpoint, frozenset())

    def read(self, status: int, text: str) -> Reply:
        body: Any = text.strip()
        try:
            body = json.loads(body)
            if status < 300 and not body.get("error") and body.get("status") != "failed":
                if (choices := body.get("choices")) and choices[0].get("error"):
                    raise fault_in(status, choices[0])
                return self.parse(body)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            pass  # Not the shape of a reply.
        raise fault_in(status, body)

    def limits(self, headers: Mapping[str, str]) -> list[Limit]:
        limits = []
        for unit, name in ((REQUESTS, "requests"), (TOKENS, "tokens")):
            left = duration(headers.get(f"x-ratelimit-remaining-{name}"))
            if left is not None and (size := duration(headers.get(f"x-ratelimit-limit-{name}"))):
                limits.append(Limit(unit, size, left, duration(headers.get(f"x-ratelimit-reset-{name}"))))
        return limits

    @abstractmethod
    def settings(self, effort: str | None) -> Json: ...
    @abstractmethod
    def tool(self, spec: ToolSpec, strict: Json | None) -> Json: ...
    @abstractmethod
    def tool_result(self, call_id: str, text: str) -> Json: ...
    @abstractmethod
    def parse(self, body: Json) -> Reply: ...

    @abstractmethod
    def echo(self, reply: Reply, dropped: Set[str]) -> list[Json]:
        """The reply as history: as it came, less the calls that it no longer has and the `dropped` fields."""

    @abstractmethod
    def extras(self, reply: Reply) -> set[str]:
        """The names of what `echo` sends back that a server could do without."""


class Responses(_OpenAi):
    name = "responses"
    path = "/responses"
    history_key = "input"
    system_role = "developer"
    text_type = "input_text"
    gateways_keep_extensions = True
    _CORE = frozenset({"type", "role", "content", "call_id", "name", "arguments", "summary", "id"})

    def settings(self, effort: str | None) -> Json:
        return {"store": False} | ({"reasoning": {"effort": effort}} if effort else {})

    def tool(self, spec: ToolSpec, strict: Json | None) -> Json:
        # Always stated: left out, it means strict on this wire.
        return {"type": "function", **_function(spec, strict), "strict": strict is not None}

    def tool_result(self, call_id: str, text: str) -> Json:
        return {"type": "function_call_output", "call_id": call_id, "output": text}

    def parse(self, body: Json) -> Reply:
        items = body["output"]
        contents = [item.get("content") for item in items if item.get("type", "message") == "message"]
        calls = [item for item in items if item.get("type") == "function_call"]
        filtered = (body.get("incomplete_details") or {}).get("reason") == "content_filter"
        return Reply(
            text="\n".join([_text(content) for content in contents]),
            calls=[_call(position, item.get("call_id"), item) for position, item in enumerate(calls)],
            raw=items,
            refusal=_FILTERED if filtered else "".join([_text(c, "refusal") for c in contents if isinstance(c, list)]),
            cut_off=body.get("status") == "incomplete",
            usage=_usage(body.get("usage"), "input_tokens", "output_tokens"),
            service_tier=body.get("service_tier"),
            wire=self.name,
        )

    def echo(self, reply: Reply, dropped: Set[str]) -> list[Json]:
        calls, positions = {call.position: call for call in reply.calls}, itertools.count()
        no_reasoning = bool(dropped & {"reasoning", "encrypted_content"})
        # An item's id ties it to the reasoning before it.
        unwanted = dropped | {"id"} if no_reasoning else dropped
        items: list[Json] = []
        for item in reply.raw:
            kind = item.get("type", "message")
            if kind == "function_call" and (call := calls.get(next(positions))):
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


class Chat(_OpenAi):
    name = "chat"
    path = "/chat/completions"
    history_key = "messages"
    system_role = "system"
    text_type = "text"
    gateways_keep_extensions = False
    _CORE = frozenset({"role", "content", "tool_calls", "id", "type", "function"})

    def settings(self, effort: str | None) -> Json:
        return {"reasoning_effort": effort} if effort else {}

    def tool(self, spec: ToolSpec, strict: Json | None) -> Json:
        return {"type": "function", "function": _function(spec, strict) | ({"strict": True} if strict else {})}

    def tool_result(self, call_id: str, text: str) -> Json:
        return {"role": "tool", "tool_call_id": call_id, "content": text}

    def parse(self, body: Json) -> Reply:
        choice = body["choices"][0]
        finish = str(choice.get("finish_reason"))
        filtered = finish.startswith("content_filter")  # Gemini adds its reason, and may send no message.
        message = (choice.get("message") or {}) if filtered else choice["message"]
        calls = message.get("tool_calls") or ()
        return Reply(
            text=_text(message.get("content")),
            calls=[_call(position, raw.get("id"), raw.get("function") or {}) for position, raw in enumerate(calls)],
            raw=[message],
            refusal=_text(message.get("refusal")) or (_FILTERED if filtered else ""),
            cut_off=finish == "length",
            usage=_usage(body.get("usage"), "prompt_tokens", "completion_tokens"),
            service_tier=body.get("service_tier"),
            wire=self.name,
        )

    def echo(self, reply: Reply, dropped: Set[str]) -> list[Json]:
        message = {**_without(reply.raw[0], dropped | {"tool_calls"}), "role": "assistant"}
        if not reply.calls:
            # Leaving the turn out would put two user messages in a row, which some chat templates reject.
            return [message | {"content": message.get("content") or "(no reply)"}]
        raw_calls = reply.raw[0]["tool_calls"]
        calls = [
            _without(raw_calls[call.position], dropped)
            | {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": _arguments(call)}}
            for call in reply.calls
        ]
        # Gemini signs only the first call of a turn, and wants the signature on the first even if that one was erased.
        calls[0] = _without(raw_calls[0], dropped) | calls[0]
        return [{"content": None, **message, "tool_calls": calls}]

    def extras(self, reply: Reply) -> set[str]:
        calls = [reply.raw[0]["tool_calls"][call.position] for call in reply.calls]
        return {key for item in [*reply.raw, *calls] for key in item} - self._CORE


class _Encoder:
    def __init__(self, wire: _OpenAi, prefix: Prefix, endpoint: Endpoint, dropped: frozenset[str]) -> None:
        self.wire, self.prefix, self.endpoint, self.dropped = wire, prefix, endpoint, dropped
        knows_strict = (endpoint.is_official or wire.gateways_keep_extensions) and "strict" not in dropped
        forms = [strict_form(tool.parameters) if knows_strict and tool.wants_strict else None for tool in prefix.tools]
        tools = [wire.tool(tool, form) for tool, form in zip(prefix.tools, forms, strict=True)]
        shared = ascii_json([tools, prefix.system])
        self._cache = self._cache_fields(len(shared) + prefix.shared) - dropped
        self._optional = self._cache | ({"strict"} if any(forms) else set())
        self._cache_key = digest(shared.encode())[:16]

        body: Json = {"model": prefix.model, **wire.settings(prefix.effort)}
        if prefix.service_tier:
            body["service_tier"] = prefix.service_tier
        if "prompt_cache_options" in self._cache:
            body["prompt_cache_options"] = {"mode": "explicit"}
        if tools:
            body["tools"] = tools
        system = self._message(wire.system_role, prefix.system, 0 if prefix.shared else len(prefix.system))
        self._start = ascii_json(body | {wire.history_key: [system]}).removesuffix("]}")

    def encode(self, history: Sequence[Turn], lane: int = 0) -> bytes:
        parts = [self._start]
        for turn in history:
            if not turn.encoded or turn.encoded[0] is not self:
                turn.encoded = self, "".join(["," + ascii_json(item) for item in self._items(turn)])
            parts.append(turn.encoded[1])
        keyed = "prompt_cache_key" in self._cache
        parts.append(f'],"prompt_cache_key":"{self._cache_key}-{lane}"}}' if keyed else "]}")
        return "".join(parts).encode()

    def without_fields_named_in(self, message: str, history: Sequence[Turn]) -> Encoder | None:
        extras = {name for turn in history if isinstance(turn, Reply) for name in self.wire.extras(turn)}
        words = set(re.findall(r"\w+", message.lower()))
        if "schema" in words:
            words.add("strict")
        named = {name for name in (self._optional | extras) - self.dropped if name.lower() in words}
        if named & _CACHE_FIELDS:
            named |= _CACHE_FIELDS
        return _Encoder(self.wire, self.prefix, self.endpoint, self.dropped | named) if named else None

    def _cache_fields(self, shared_size: int) -> frozenset[str]:
        official = self.endpoint.is_official
        # Another server gets them only as a gateway to such a model, and only when there is something to gain.
        if not official and (shared_size < _SHORTEST_CACHED or not self.wire.gateways_keep_extensions):
            return frozenset()
        version = re.match(r"gpt-(?!35)(\d+)(?:\.(\d+))?", self.prefix.model)  # Azure writes 3.5 as 35.
        if not version or (int(version[1]), int(version[2] or 0)) < (5, 6):
            return frozenset({"prompt_cache_key"} if official else ())
        # Writing to the cache costs extra, so a row's own text is cached only if later turns will read it.
        return _CACHE_FIELDS if self.prefix.single_turn else _CACHE_FIELDS - {"prompt_cache_options"}

    def _items(self, turn: Turn) -> list[Json]:
        if isinstance(turn, UserMessage):
            return [self._message("user", turn.text, turn.shared)]
        if isinstance(turn, ToolResult):
            return [self.wire.tool_result(turn.call_id, turn.text)]
        return self.wire.echo(turn, self.dropped)

    def _message(self, role: str, text: str, shared: int) -> Json:
        if not shared or "prompt_cache_breakpoint" not in self._cache:
            return {"role": role, "content": text}
        marked = {"type": self.wire.text_type, "text": text[:shared], "prompt_cache_breakpoint": {"mode": "explicit"}}
        rest = [{"type": self.wire.text_type, "text": text[shared:]}] if text[shared:] else []
        return {"role": role, "content": [marked, *rest]}


def _function(spec: ToolSpec, strict: Json | None) -> Json:
    return {"name": spec.name, "description": spec.description, "parameters": strict or spec.parameters}


def _arguments(call: ToolCall) -> str:
    return "{}" if call.arguments is None else call.text


def _without(item: Json, keys: Set[str]) -> Json:
    return {key: value for key, value in item.items() if key not in keys and value is not None}


def _text(content: Any, key: str = "text") -> str:
    if isinstance(content, list):
        content = "".join([part.get(key) or "" for part in content])
    return content.encode(errors="backslashreplace").decode() if isinstance(content, str) else ""


def _call(position: int, call_id: Any, function: Json) -> ToolCall:
    given = function.get("arguments")
    text = (_text(given) if isinstance(given, str) else ascii_json(given or {})).strip() or "{}"
    try:
        arguments, problem = decode(text, DEEPEST + 1), ""
        if not isinstance(arguments, dict):
            arguments, problem = None, "the arguments must be a JSON object"
    except ValueError as error:
        arguments, problem = None, f"the arguments are cut off or not valid JSON ({error})"
    return ToolCall(str(call_id or ""), _text(function.get("name")) or "unnamed", text, arguments, problem, position)


def _usage(usage: Any, input_key: str, output_key: str) -> Usage | None:
    if not isinstance(usage, dict):
        return None
    tokens_in, tokens_out = usage.get(input_key), usage.get(output_key)
    # No request is empty: a server that says 0 is not counting.
    if not isinstance(tokens_in, int) or not isinstance(tokens_out, int) or tokens_in <= 0:
        return None
    details = usage.get(f"{input_key}_details") or {}
    return Usage(
        input=tokens_in,
        # Gemini bills thinking as output, and counts it only in the total.
        output=max(tokens_out, (usage.get("total_tokens") or 0) - tokens_in),
        cache_read=details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0,
        cache_write=details.get("cache_write_tokens") or 0,
    )
