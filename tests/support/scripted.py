"""A scripted OpenAI-style server on loopback. It speaks both wires, and is as strict as the real ones.

A script is a function, plain or async, from a Request to a Turn, a Raw reply or DROP.
"""

import asyncio
import inspect
import itertools
import json
import threading
import time
from dataclasses import dataclass, field

from aiohttp import web

DROP = object()  # Close the connection without a reply.
ROW_MARK = "The row, as data:\n"
_COMMON = {"model", "tools", "service_tier", "prompt_cache_key", "prompt_cache_options"}
_FIELDS = {"chat": _COMMON | {"messages", "reasoning_effort"}, "responses": _COMMON | {"input", "store", "reasoning"}}
_NOT_STRICT = {"allOf", "oneOf", "not", "if", "patternProperties", "minLength", "maxLength", "default"}
_ids = itertools.count(1)


@dataclass
class Turn:
    """What the model says, to be put in the shape of whichever wire asked."""

    calls: list = field(default_factory=list)  # (name, arguments); a string is sent as it is.
    text: str = ""
    cut_off: bool = False
    usage: tuple | None = (100, 10, 0)  # Input, output and cached tokens.
    headers: dict = field(default_factory=dict)
    refusal: str = ""

    def __add__(self, other):
        return Turn(self.calls + other.calls, self.text + other.text)


@dataclass
class Raw:
    status: int
    body: object  # Text or bytes as they are, anything else as JSON.
    headers: dict = field(default_factory=dict)


def call(tool, /, **arguments):
    return Turn([(tool, arguments)])


def report(**result):
    return call("report_agent_job_result", result=result)


def say(text):
    return Turn(text=text)


def error(status, message="failed", headers=None, **more):
    return Raw(status, {"error": {"message": message, **more}}, headers or {})


def steps(*turns):
    """One step for each turn of a conversation. A step may be a script. A turn too many fails the test."""

    def script(request):
        step = turns[request.turn]
        return step(request) if callable(step) else step

    return script


def echo(request):
    """Reports the row's own cells."""
    return report(**request.row)


def report_output(request):
    """Reports what the last tool call gave."""
    return report(output=request.outputs[-1])


class Request:
    def __init__(self, wire, data, headers, query=None):
        self.wire, self.size, self.headers, self.query, self.at = wire, len(data), headers, query, time.monotonic()
        self.body = json.loads(data)
        self.items = self.body["messages" if wire == "chat" else "input"]
        self.specs = {spec["name"]: spec for spec in (t.get("function", t) for t in self.body.get("tools", []))}
        self.system = _text(self.items[0])
        self.said = [_text(item) for item in self.items if item.get("role") == "user"]
        self.task = self.said[0]
        self.outputs = [item.get("output", item.get("content")) for item in self.items if _answer_id(item) is not None]

    @property
    def row(self):
        return json.loads(self.task.rpartition(ROW_MARK)[2].partition("\n")[0])

    @property
    def turn(self):
        """How many times the model has spoken."""
        ours = [item.get("role") in ("system", "developer", "user") or bool(_answer_id(item)) for item in self.items]
        return sum(before and not now for before, now in itertools.pairwise(ours))


class Server:
    def __init__(self, script=echo, keep=True):
        self.script = script
        self.requests = []
        self.complaints = []  # Requests that a real server would reject, and errors of the script.
        self._keep = keep

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self.start(), self._loop).result()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def start(self, port=0):
        app = web.Application(client_max_size=2**28)
        app.router.add_post("/v1/responses", self._handle)
        app.router.add_post("/v1/chat/completions", self._handle)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.05, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", port, backlog=4096).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"

    async def _handle(self, http):
        wire = "responses" if http.path.endswith("responses") else "chat"
        data = await http.read()
        try:
            request = Request(wire, data, http.headers, http.query)
            if self._keep:
                self.requests.append(request)
            _check(request)
            answer = self.script(request)
            answer = await answer if inspect.isawaitable(answer) else answer
        except Exception as problem:
            self.complaints.append(repr(problem))
            answer = error(400, repr(problem))
        if answer is DROP:
            http.transport.abort()
            return web.Response()
        if isinstance(answer, Turn):
            answer = Raw(200, reply_body(answer, request), answer.headers)
        body = answer.body if isinstance(answer.body, str | bytes) else json.dumps(answer.body)
        body = body.encode() if isinstance(body, str) else body
        return web.Response(status=answer.status, body=body, headers=answer.headers, content_type="application/json")


def reply_body(turn, request):
    calls = [
        (f"call_{next(_ids)}", {"name": name, "arguments": given if isinstance(given, str) else json.dumps(given)})
        for name, given in turn.calls
    ]
    body = {"id": f"reply_{next(_ids)}", "model": request.body["model"]}
    body["service_tier"] = request.body.get("service_tier", "default")
    if request.wire == "chat":
        message = {"role": "assistant", "content": turn.text or None, "refusal": turn.refusal or None}
        if calls:
            message["tool_calls"] = [{"id": key, "type": "function", "function": function} for key, function in calls]
        finish = "length" if turn.cut_off else "tool_calls" if calls else "stop"
        body |= {"object": "chat.completion", "created": 0}
        body["choices"] = [{"index": 0, "message": message, "finish_reason": finish}]
        names = ("prompt_tokens", "completion_tokens")
    else:
        content = [{"type": "output_text", "text": turn.text, "annotations": []}]
        content = [{"type": "refusal", "refusal": turn.refusal}] if turn.refusal else content
        message = {"type": "message", "id": f"msg_{next(_ids)}", "role": "assistant", "content": content}
        items = [{"type": "function_call", "id": f"fc_{key}", "call_id": key, **function} for key, function in calls]
        body |= {"object": "response", "created_at": 0, "error": None}
        body["status"] = "incomplete" if turn.cut_off else "completed"
        body["incomplete_details"] = {"reason": "max_output_tokens"} if turn.cut_off else None
        body["output"] = [
            item | {"status": "completed"} for item in ([message] if turn.text or turn.refusal else []) + items
        ]
        names = ("input_tokens", "output_tokens")
    if turn.usage:
        tokens_in, tokens_out, cached = turn.usage
        body["usage"] = {names[0]: tokens_in, names[1]: tokens_out, "total_tokens": tokens_in + tokens_out}
        body["usage"][f"{names[0]}_details"] = {"cached_tokens": cached}
        body["usage"][f"{names[1]}_details"] = {"reasoning_tokens": 0}
    return body


def _text(item):
    content = item["content"]
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def _answer_id(item):
    return item.get("call_id") if item.get("type") == "function_call_output" else item.get("tool_call_id")


def _check(request):
    assert request.body.keys() <= _FIELDS[request.wire], f"unknown fields {request.body.keys()}"
    assert request.wire == "chat" or request.body["store"] is False
    for name, spec in request.specs.items():
        assert name.replace("_", "").replace("-", "").isalnum() and len(name) <= 64, f"bad tool name {name}"
        if spec.get("strict", request.wire == "responses"):
            _check_strict(spec["parameters"])
    waiting, seen = set(), set()
    for item, following in itertools.zip_longest(request.items, request.items[1:]):
        if (answered := _answer_id(item)) is not None:
            assert answered in waiting, f"the result {answered!r} has no call"
            assert item.get("output") or item.get("content"), "an empty tool result"
            waiting.remove(answered)
        elif item.get("role") == "user":
            assert not waiting, f"the calls {waiting} have no result"
        if item.get("type") == "reasoning":
            assert following and following.get("role") != "user", "reasoning without the item that follows it"
        assert item.get("tool_calls") != [], "an empty list of calls"
        for made in [item] if item.get("type") == "function_call" else item.get("tool_calls", []):
            key = made.get("call_id", made.get("id"))
            assert key and key not in seen, f"the call id {key!r} is empty or repeated"
            json.dumps(json.loads(made.get("function", made)["arguments"]), allow_nan=False)
            waiting.add(key)
            seen.add(key)
    assert not waiting, f"the calls {waiting} have no result"


def _check_strict(schema):
    assert not schema.keys() & _NOT_STRICT, f"not supported in a strict schema: {schema}"
    if "object" in schema.get("type", ""):
        assert schema.get("additionalProperties") is False, f"an open object in a strict schema: {schema}"
        assert set(schema["required"]) == set(schema["properties"]), f"optional keys in a strict schema: {schema}"
    children = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values(), *schema.get("anyOf", [])]
    for child in children + ([schema["items"]] if "items" in schema else []):
        _check_strict(child)


def run(command, **more):
    return call("exec_command", cmd=command, **more)


def edit(path, old, new):
    return call("edit_file", path=path, edits=[{"old": old, "new": new}])


def together(count, script):
    """Holds replies until `count` requests have come, so that their rows are sure to overlap."""
    arrived, all_here = itertools.count(1), asyncio.Event()

    async def held(request):
        if next(arrived) >= count:
            all_here.set()
        await all_here.wait()
        return script(request) if callable(script) else script

    return held
