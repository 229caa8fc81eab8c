"""Strict schemas and prompt caching. Requests for official hosts are encoded and never sent."""

import asyncio
import json

import jsonschema_rs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batch.core.messages import UserMessage
from batch.job.fields import schema_of_fields
from batch.llm.endpoint import OPENAI_URL, Endpoint
from batch.llm.http import Http
from batch.llm.wires import Prefix, encoder_for
from batch.worker.tools.report import REPORT, report_spec
from tests.conftest import write
from tests.support.scripted import Request, _check, call, error, report, steps

AZURE_URL, OTHER_URL = "https://example.openai.azure.com/openai/v1", "http://127.0.0.1:1/v1"
RULES = "Follow this rule.\n" * 400
TEXT = {"type": "string"}


def closed(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def encoded(wire, url=OPENAI_URL, model="gpt-6.2-sol", schema=None, task="Row 1", rules=RULES, lane=0):
    prefix = Prefix(model, None, None, "System.", [report_spec(schema or closed(a=TEXT))], len(rules), True)
    data = encoder_for(prefix, Endpoint(url, wire)).encode([UserMessage(rules + task, len(rules))], lane)
    _check(request := Request(wire, data, {}))
    return request


def cache_fields(request):
    return {name for name in ("key", "options", "breakpoint") if f"prompt_cache_{name}" in str(request.body)}


@pytest.mark.parametrize(
    "schema",
    [
        schema_of_fields(["a", "b:int", "c:x|y", "d:list(e,f:bool)"]),
        closed(a={"anyOf": [TEXT, {"type": "null"}]}, b={"type": "string", "format": "date"}),
        closed(a={"$ref": "#/$defs/A"}) | {"$defs": {"A": closed(b={"type": "array", "items": {"$ref": "#/$defs/A"}})}},
    ],
)
@pytest.mark.parametrize("url", [OPENAI_URL, AZURE_URL])
def test_a_closed_schema_is_sent_strict(wire, url, schema):
    assert encoded(wire, url, schema=schema).specs[REPORT]["strict"] is True


def nested(depth):
    return closed(a=nested(depth - 1)) if depth else TEXT


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "object"},
        closed(a=TEXT) | {"additionalProperties": True},
        closed(a=TEXT) | {"required": []},
        closed(a={}),
        closed(a=True),
        closed(a={"type": "array"}),
        closed(a={"type": "string", "maxLength": 5}),
        closed(a={"type": "string", "format": "uri"}),
        closed(a={"oneOf": [TEXT]}),
        closed(a={"anyOf": [TEXT], "properties": {"b": TEXT}}),
        closed(a={"type": "string", "enum": ['5" pipe']}),
        closed(a={"type": "integer", "enum": list(range(1001))}),
        closed(**{"two\nlines": TEXT}),
        nested(10),
    ],
)
def test_a_schema_that_strict_mode_would_change_or_reject_is_sent_as_it_is(wire, schema):
    spec = encoded(wire, schema=schema).specs[REPORT]
    assert (spec.get("strict", False), spec["parameters"]["properties"]["result"]) == (False, schema)


def test_other_servers_are_not_sent_strict_on_the_chat_wire():
    assert "strict" not in encoded("chat", OTHER_URL).specs[REPORT]


@pytest.mark.parametrize(
    "schema",
    [
        {"properties": {"n": {"type": "integer"}, "next": {"$ref": "#"}}},
        {"properties": {"n": {"type": "integer"}, "next": {"properties": {"n": {"$ref": "#/properties/n"}}}}},
        {"properties": {"next": {"$ref": "#/$defs/A"}}, "$defs": {"A": {"properties": {"n": {"type": "integer"}}}}},
        {"properties": {"next": {"$ref": "#A"}}, "$defs": {"A": {"$anchor": "A", "properties": {"n": {"const": 1}}}}},
    ],
)
def test_references_lead_where_they_did(schema):
    validator = jsonschema_rs.validator_for(report_spec(schema).parameters, offline=True)
    assert [validator.is_valid({"result": {"next": {"n": n}}}) for n in (1, "x")] == [True, False]


@st.composite
def schemas_with_values(draw, depth=0):
    """Mostly closed, so that many are strict; the value is near to fitting."""
    rarely = st.sampled_from([False] * 7 + [True])
    kind = draw(st.sampled_from(["leaf", "leaf", "object", "array", "union"])) if depth else "object"
    if kind == "leaf" or depth > 2:
        leaves = [TEXT, TEXT | {"enum": ["x"]}, {"type": ["string", "null"]}, {"$ref": "#/$defs/Text"}]
        odd = [{}, TEXT | {"minLength": 2}, TEXT | {"default": "x"}, {"not": TEXT}, {"type": ["object", "null"]}]
        value = draw(st.sampled_from([None, 1, "xy"])) if draw(rarely) else "x"
        return draw(st.sampled_from(odd if draw(rarely) else leaves)), value
    if kind == "object":
        parts = draw(
            st.dictionaries(st.sampled_from(["a", "type", "$ref"]), schemas_with_values(depth + 1), min_size=1)
        )
        schema = closed(**{key: part[0] for key, part in parts.items()})
        value = {key: part[1] for key, part in parts.items() if not draw(rarely)} | ({"z": 1} if draw(rarely) else {})
        return {key: each for key, each in schema.items() if key == "type" or not draw(rarely)}, value
    schema, value = draw(schemas_with_values(depth + 1))
    return ({"type": "array", "items": schema}, [value]) if kind == "array" else ({"anyOf": [schema, TEXT]}, value)


@settings(max_examples=300)
@given(schemas_with_values(), st.sampled_from(["chat", "responses"]))
def test_what_is_sent_is_never_rejected_and_accepts_the_same_results(drawn, wire):
    schema, value = drawn[0] | {"$defs": {"Text": TEXT}}, drawn[1]
    sent = encoded(wire, schema=schema).specs[REPORT]["parameters"]
    assert jsonschema_rs.is_valid(sent, {"result": value, "stop": False}) == jsonschema_rs.is_valid(schema, value)


def test_a_strict_report_says_null_for_stop_and_the_job_goes_on(job, server):
    server.script = lambda request: call(REPORT, result={"a": "x"}, stop=None)
    job.input(3)
    job.run(fields=["a"], wire_api="responses", max_concurrency=1)
    assert server.requests[0].specs[REPORT]["strict"] and job.column("status") == ["completed"] * 3


def test_strict_is_dropped_after_a_400_and_results_are_still_checked(job, server):
    script = steps(report(a=1), report(a="x"))
    rejection = error(400, f"Invalid schema for function '{REPORT}'.", code="invalid_function_parameters")
    server.script = lambda request: rejection if request.specs[REPORT]["strict"] else script(request)
    job.input(2)
    job.run(fields=["a"], wire_api="responses", max_concurrency=1)
    assert (job.results(), len(server.requests)) == ([{"a": "x"}] * 2, 5)


class Cache:
    """Caching by breakpoint, as on gpt-5.6 and later, with four characters to a token."""

    def __init__(self):
        self.prefixes, self.reads, self.writes = set(), [], []

    def serve(self, request):
        text, ends, marks = json.dumps(request.body["tools"]), [], []
        for item in request.items:
            for part in item["content"] if isinstance(item.get("content"), list) else [item]:
                text += json.dumps(part)
                ends.append(text)
                marks += [text] * ("prompt_cache_breakpoint" in part)
        if request.body.get("prompt_cache_options") != {"mode": "explicit"}:
            marks.append(text)
        key = request.body.get("prompt_cache_key")
        read = max([len(end) for end in ends if (key, end) in self.prefixes], default=0)
        marks = [mark for mark in marks if len(mark) >= 4096]
        self.prefixes |= {(key, mark) for mark in marks}
        self.reads.append(read)
        self.writes.append(max([len(mark) - read for mark in marks], default=0))


@pytest.mark.parametrize("model", ["gpt-5.6", "gpt-5.10-mini", "gpt-6-luna", "gpt-6.2-sol", "gpt-10"])
@pytest.mark.parametrize("url", [OPENAI_URL, AZURE_URL])
def test_rows_read_the_shared_text_from_the_cache_and_never_pay_to_write_their_own(wire, url, model):
    cache = Cache()
    for row in range(8):
        request = encoded(wire, url, model, task=f"Row {row}", lane=row % 2)
        assert request.task == f"{RULES}Row {row}"
        cache.serve(request)
    shared = cache.writes[0]
    assert shared > len(RULES)
    assert (cache.writes, cache.reads) == ([shared] * 2 + [0] * 6, [0] * 2 + [shared] * 6)


def test_a_row_with_tools_reuses_both_the_shared_text_and_its_own_earlier_turns(job, server):
    cache, script = Cache(), steps(call("read_file", path="a.txt"), report())
    server.script = lambda request: cache.serve(request) or script(request)
    write("a.txt", "apple")
    job.input(3)
    job.run(instruction=RULES + "Do row {n}.", wire_api="responses", max_concurrency=1)
    first_turns, second_turns = cache.reads[::2], cache.reads[1::2]
    assert first_turns[0] == 0 and len(RULES) < first_turns[1] == first_turns[2] < min(second_turns)


@pytest.mark.parametrize("model", ["gpt-5.5", "gpt-5", "gpt-4.1", "gpt-4o", "gpt-35-turbo", "o3", "gpt-oss-120b"])
def test_older_models_get_only_a_cache_key_and_only_from_official_hosts(wire, model):
    request = encoded(wire, model=model)
    assert cache_fields(request) == {"key"} and request.items[1]["content"] == RULES + "Row 1"
    assert cache_fields(encoded(wire, OTHER_URL, model)) == set()


def test_a_gateway_gets_cache_fields_only_on_the_responses_wire_and_for_text_long_enough_to_cache():
    assert cache_fields(encoded("responses", OTHER_URL)) == {"key", "options", "breakpoint"}
    assert cache_fields(encoded("responses", OTHER_URL, rules="Short.\n")) == set()
    assert cache_fields(encoded("chat", OTHER_URL)) == set()


@pytest.mark.parametrize("name", ["prompt_cache_key", "prompt_cache_options", "prompt_cache_breakpoint"])
def test_cache_fields_are_dropped_after_a_400_that_names_one(job, server, name):
    rejection = error(400, f"Unknown parameter: '{name}'.")
    server.script = lambda request: rejection if cache_fields(request) else report()
    job.input(3)
    job.run(instruction=RULES + "{n}", tools="none", wire_api="responses", max_concurrency=1)
    assert (job.column("status"), len(server.requests)) == (["completed"] * 3, 4)


def test_a_row_in_progress_drops_what_another_row_found_to_be_rejected(job, server):
    other_row_went_on = asyncio.Event()

    async def script(request):
        if request.row["n"] == "1" and not request.turn:
            await other_row_went_on.wait()
            return call("search_files")
        if cache_fields(request):
            return error(400, "Unknown parameter: 'prompt_cache_breakpoint'.")
        if request.row["n"] == "3":
            other_row_went_on.set()
        return report()

    server.script = script
    job.input(3)
    job.run(instruction=RULES + "{n}", wire_api="responses", max_concurrency=2)
    assert job.column("status") == ["completed"] * 3


def test_only_the_auth_headers_of_the_wire_are_sent(server):
    server.script = lambda request: report()

    async def post():
        http = Http(Endpoint(server.url, "chat", "a-key"), "/chat/completions", {"x-api-key": "a-key"})
        await http.post(json.dumps(encoded("chat").body).encode())
        await http.close()

    asyncio.run(post())
    (request,) = server.requests
    assert request.headers["x-api-key"] == "a-key" and "authorization" not in request.headers
