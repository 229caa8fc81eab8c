"""What every registered wire must do. The scripted server writes its replies and judges its requests."""

import asyncio
import json
from dataclasses import asdict
from typing import get_args

import pytest

from batch.config.options import Options
from batch.core.events import Progress
from batch.core.messages import Reply, ToolCall, ToolResult, ToolSpec, Totals, Usage, UserMessage
from batch.core.slot import Slot, Slots
from batch.llm.cost import Budget, Prices
from batch.llm.endpoint import Endpoint
from batch.llm.faults import Fault, Remedy
from batch.llm.model import RetryPolicy, ServedModel, Server
from batch.llm.pacing import Pacer
from batch.llm.wires import WIRES, Prefix, encoder_for
from tests.conftest import KEY
from tests.support.scripted import Raw, Request, Turn, _check, call, error, reply_body, say, steps

LOOK = ToolSpec("look", "Looks at a thing.", {"type": "object", "properties": {"at": {"type": "string"}}})
PREFIX = Prefix("a-model", None, None, "Be brief.", [LOOK])
THINGS = ["apple", "pear", "plum"]
THREE_CALLS = Turn([("look", {"at": thing}) for thing in THINGS], "Looking.")


def encode(wire, *turns):
    return encoder_for(PREFIX, Endpoint("http://127.0.0.1:1/v1", wire)).encode([UserMessage("Go."), *turns])


def accepted(wire, body):
    _check(request := Request(wire, body, {}))
    return request


def read(wire, answer):
    if isinstance(answer, Turn):
        answer = Raw(200, reply_body(answer, accepted(wire, encode(wire))))
    return WIRES[wire].read(answer.status, answer.body if isinstance(answer.body, str) else json.dumps(answer.body))


def fault(wire, answer):
    with pytest.raises(Fault) as caught:
        read(wire, answer)
    return caught.value


def with_results(reply):
    return [reply, *(ToolResult(each.id, "Seen.") for each in reply.calls)]


def stored_and_rebuilt(reply):
    fields = json.loads(json.dumps(asdict(reply)))
    return Reply(
        **fields | {"calls": [ToolCall(**each) for each in fields["calls"]], "usage": Usage(**fields["usage"])}
    )


def test_the_option_offers_exactly_the_registered_wires():
    names, _ = get_args(Options.model_fields["wire_api"].annotation)
    assert set(get_args(names)) == set(WIRES)


def test_a_request_holds_the_prefix_and_the_task(wire):
    request = accepted(wire, encode(wire))
    assert (request.body["model"], request.system, request.said) == ("a-model", "Be brief.", ["Go."])
    assert list(request.specs) == ["look"]


def test_text_is_read_and_the_reply_names_its_wire(wire):
    reply = read(wire, say("Voilà."))
    assert (reply.text, reply.calls, reply.refusal, reply.cut_off, reply.wire) == ("Voilà.", [], "", False, wire)


def test_a_call_is_read(wire):
    (made,) = read(wire, call("look", at="é")).calls
    assert made.id and (made.name, made.arguments, made.problem) == ("look", {"at": "é"}, "")
    assert json.loads(made.text) == made.arguments


def test_several_calls_keep_their_order_and_text_takes_no_position(wire):
    reply = read(wire, THREE_CALLS)
    assert [(each.position, each.arguments["at"]) for each in reply.calls] == list(enumerate(THINGS))
    assert reply.text == "Looking." and len({each.id for each in reply.calls}) == 3


def test_a_reply_that_was_cut_off_says_so(wire):
    reply = read(wire, Turn(text="Once upon", cut_off=True))
    assert (reply.text, reply.cut_off, reply.refusal) == ("Once upon", True, "")


def test_a_refusal_is_not_taken_for_text(wire):
    reply = read(wire, Turn(refusal="I will not."))
    assert (reply.text, reply.refusal) == ("", "I will not.")


@pytest.mark.parametrize(("given", "usage"), [((100, 10, 64), Usage(100, 10, 64)), ((0, 0, 0), None), (None, None)])
def test_input_tokens_include_cached_ones_and_no_count_is_not_zero(wire, given, usage):
    assert read(wire, Turn(text="Hello.", usage=given)).usage == usage


@pytest.mark.parametrize(
    ("answer", "remedy"),
    [
        (error(429, "the cause"), Remedy.WAIT),
        (error(408, "the cause"), Remedy.RETRY),
        (Raw(502, "<html>the cause</html>"), Remedy.RETRY),
        (error(400, "prompt is too long: the cause"), Remedy.SHORTEN),
        (Raw(400, {"error": "the cause"}), Remedy.FAIL_ROW),
        (Raw(400, [{"error": {"message": "the cause"}}]), Remedy.FAIL_ROW),
        (Raw(413, "<html>the cause</html>"), Remedy.FAIL_ROW),
        (error(401, "the cause"), Remedy.STOP_JOB),
        (error(200, "the cause", type="rate_limit_error"), Remedy.WAIT),
        (error(200, "the cause", code="server_error"), Remedy.RETRY),
        (Raw(200, {"error": "the cause"}), Remedy.RETRY),
        (error(200, "the cause", code="invalid_prompt"), Remedy.FAIL_ROW),
        (error(200, "the cause", code=400), Remedy.FAIL_ROW),
        (error(200, "the cause", type="authentication_error"), Remedy.STOP_JOB),
    ],
)
def test_an_error_by_status_or_inside_a_200_has_its_remedy_and_its_cause(wire, answer, remedy):
    found = fault(wire, answer)
    assert found.remedy is remedy
    assert found.message.startswith(f"HTTP {answer.status}: ") and "the cause" in found.message
    assert "{" not in found.message


@pytest.mark.parametrize(
    "text", ["<html>Welcome</html>", " \n ", "[]", "{}", "null", '{"id": "re', "[" * 9999], ids=len
)
def test_a_200_that_holds_no_reply_is_retried(wire, text):
    assert fault(wire, Raw(200, text)).remedy is Remedy.RETRY


def test_a_whole_reply_under_a_failing_status_is_a_fault(wire):
    body = reply_body(say("Hello."), accepted(wire, encode(wire)))
    assert fault(wire, Raw(500, body)).remedy is Remedy.RETRY


def test_a_response_without_rate_limit_headers_states_no_limit(wire):
    assert WIRES[wire].limits({"content-type": "application/json"}) == []


@pytest.mark.parametrize("kept", [[0, 1, 2], [1, 2], [0, 2], [0], []], ids=str)
def test_a_dropped_call_is_left_out_of_the_history(wire, kept):
    reply = read(wire, THREE_CALLS)
    reply.calls = [reply.calls[position] for position in kept]
    body = encode(wire, *with_results(reply))
    assert accepted(wire, body).outputs == ["Seen."] * len(kept) and b"Looking." in body
    assert [body.count(thing.encode()) for thing in THINGS] == [int(position in kept) for position in range(3)]


def test_a_renamed_call_goes_back_under_its_new_id(wire):
    reply = read(wire, THREE_CALLS)
    reply.calls[1].id = "renamed"
    accepted(wire, body := encode(wire, *with_results(reply)))
    assert body.index(b"apple") < body.index(b'"renamed"') < body.index(b"plum")


@pytest.mark.parametrize("first_kept", [0, 1, 3])
def test_a_reply_that_went_through_json_encodes_to_the_same_bytes(wire, first_kept):
    reply = read(wire, THREE_CALLS)
    reply.calls = reply.calls[first_kept:]
    for each in reply.calls[:1]:
        each.id = "renamed"
    rebuilt = stored_and_rebuilt(reply)
    assert rebuilt == reply
    assert encode(wire, *with_results(rebuilt)) == encode(wire, *with_results(reply))


def test_encoding_leaves_the_raw_reply_as_it_came(wire):
    reply = read(wire, THREE_CALLS)
    before = json.dumps(reply.raw)
    del reply.calls[0]
    reply.calls[0].id = "renamed"
    encode(wire, *with_results(reply))
    assert json.dumps(reply.raw) == before


async def converse(endpoint, totals):
    """Two turns with a real server. Returns the last reply."""
    backlog = Progress(1, Totals())
    server = Server(endpoint, Pacer(None, None), Budget(None, None), backlog, print, RetryPolicy())
    model = ServedModel(server, PREFIX, Prices(PREFIX.model, endpoint, (1000, 10_000)), 1)
    history, slot = [UserMessage("Go.")], Slot(Slots(1), 0)
    try:
        history += with_results(await model.reply(history, slot, totals))
        return await model.reply(history, slot, totals)
    finally:
        await server.close()


def test_a_conversation_goes_through_a_real_server_with_its_key_and_is_priced(wire, server):
    server.script, totals = steps(THREE_CALLS, lambda request: say(" ".join(request.outputs))), Totals()
    reply = asyncio.run(converse(Endpoint(server.url, wire, KEY), totals))
    assert reply.text == "Seen. Seen. Seen."
    assert totals == Totals(200, 20, pytest.approx(0.4))
    assert [(each.wire, KEY in str(list(each.headers.values()))) for each in server.requests] == [(wire, True)] * 2
