"""Builds request bodies. What rows share is encoded once, and so is each turn of a conversation."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from batch.core.messages import Json, Reply, ToolResult, ToolSpec, Turn, UserMessage
from batch.core.text import ascii_json, digest
from batch.llm.endpoint import Endpoint
from batch.llm.strict import strict_form
from batch.llm.wires import WIRES

_CACHE_FIELDS = frozenset({"prompt_cache_key", "prompt_cache_options", "prompt_cache_breakpoint"})
_SHORTEST_CACHED = 3000  # Bytes: a prefix under 1,024 tokens is never cached.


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


class Encoder:
    def __init__(self, prefix: Prefix, endpoint: Endpoint, dropped: frozenset[str] = frozenset()) -> None:
        self.prefix, self.endpoint, self.dropped = prefix, endpoint, dropped
        self.wire = wire = WIRES[endpoint.wire]
        knows_strict = (endpoint.is_official or endpoint.wire == "responses") and "strict" not in dropped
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

    def without_fields_named_in(self, message: str, history: Sequence[Turn]) -> "Encoder | None":
        """After a 400: an encoder that leaves out what it complains of, unless the user chose that."""
        extras = {name for turn in history if isinstance(turn, Reply) for name in self.wire.extras(turn)}
        words = set(re.findall(r"\w+", message.lower()))
        if "schema" in words:
            words.add("strict")
        named = {name for name in (self._optional | extras) - self.dropped if name.lower() in words}
        if named & _CACHE_FIELDS:
            named |= _CACHE_FIELDS
        return Encoder(self.prefix, self.endpoint, self.dropped | named) if named else None

    def _cache_fields(self, shared_size: int) -> frozenset[str]:
        official = self.endpoint.is_official
        # Another server gets them only as a gateway to such a model, and only when there is something to gain.
        if not official and (shared_size < _SHORTEST_CACHED or self.endpoint.wire != "responses"):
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
            return [self.wire.answer(turn.call_id, turn.text)]
        return self.wire.echo(turn, self.dropped)

    def _message(self, role: str, text: str, shared: int) -> Json:
        if not shared or "prompt_cache_breakpoint" not in self._cache:
            return {"role": role, "content": text}
        marked = {"type": self.wire.text_type, "text": text[:shared], "prompt_cache_breakpoint": {"mode": "explicit"}}
        rest = [{"type": self.wire.text_type, "text": text[shared:]}] if text[shared:] else []
        return {"role": role, "content": [marked, *rest]}
