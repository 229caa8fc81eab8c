"""Turns what any server sends, on either wire, into one Reply."""

import json
import uuid
from typing import Any

from batch.core.messages import Json, Reply, ToolCall, Usage
from batch.core.text import ascii_json, compact_json

DEEPEST = 100
_FILTERED = "the server's content filter stopped the reply"


def from_chat(body: Json) -> Reply:
    choice = body["choices"][0]
    finish = str(choice.get("finish_reason"))
    filtered = finish.startswith("content_filter")  # Gemini adds its reason, and may send no message.
    message = (choice.get("message") or {}) if filtered else choice["message"]
    calls = [_call(raw, raw.get("id"), raw.get("function") or {}) for raw in message.get("tool_calls") or ()]
    return Reply(
        text=_text(message.get("content")),
        calls=calls,
        raw=[message],
        refusal=_text(message.get("refusal")) or (_FILTERED if filtered else ""),
        cut_off=finish == "length",
        usage=_usage(body.get("usage"), "prompt_tokens", "completion_tokens"),
        service_tier=body.get("service_tier"),
    )


def from_responses(body: Json) -> Reply:
    items = body["output"]
    contents = [item.get("content") for item in items if item.get("type", "message") == "message"]
    filtered = (body.get("incomplete_details") or {}).get("reason") == "content_filter"
    return Reply(
        text="\n".join([_text(content) for content in contents]),
        calls=[_call(item, item.get("call_id"), item) for item in items if item.get("type") == "function_call"],
        raw=items,
        refusal=_FILTERED if filtered else "".join([_text(c, "refusal") for c in contents if isinstance(c, list)]),
        cut_off=body.get("status") == "incomplete",
        usage=_usage(body.get("usage"), "input_tokens", "output_tokens"),
        service_tier=body.get("service_tier"),
    )


def give_unique_ids(calls: list[ToolCall], used: set[str]) -> None:
    for call in calls:
        if not call.id or call.id in used:
            call.id = uuid.uuid4().hex[:9]  # Mistral's templates take nine letters and digits, and nothing else.
        used.add(call.id)


def decode(text: str, deepest: int = DEEPEST) -> Any:
    """JSON that a model wrote. ValueError unless every later step can hold it: validator, journal, table and server."""
    try:
        value = json.loads(text)
        check_depth(value, deepest)
        compact_json(value).encode()  # Refuses NaN and infinity.
    except RecursionError:
        raise ValueError(f"it is nested more than {DEEPEST} deep") from None
    except UnicodeEncodeError:
        raise ValueError("it holds half of a surrogate pair, which is not text") from None
    return value


def check_depth(value: Any, deepest: int = DEEPEST) -> None:
    level = [value]
    for _ in range(deepest + 1):
        if not (containers := [each for each in level if isinstance(each, dict | list)]):
            return
        level = [child for each in containers for child in (each.values() if isinstance(each, dict) else each)]
    raise ValueError(f"it is nested more than {DEEPEST} deep")


def _text(content: Any, key: str = "text") -> str:
    if isinstance(content, list):
        content = "".join([part.get(key) or "" for part in content])
    return content.encode(errors="backslashreplace").decode() if isinstance(content, str) else ""


def _call(raw: Json, call_id: Any, function: Json) -> ToolCall:
    given = function.get("arguments")
    text = (_text(given) if isinstance(given, str) else ascii_json(given or {})).strip() or "{}"
    try:
        arguments, problem = decode(text, DEEPEST + 1), ""
        if not isinstance(arguments, dict):
            arguments, problem = None, "the arguments must be a JSON object"
    except ValueError as error:
        arguments, problem = None, f"the arguments are cut off or not valid JSON ({error})"
    return ToolCall(str(call_id or ""), _text(function.get("name")) or "unnamed", text, arguments, problem, raw)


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
