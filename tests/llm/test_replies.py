"""Replies as real servers and models send them. The scripted server fails a test whose history it would reject."""

import json
from itertools import pairwise

import pytest

from batch.core.messages import Usage
from batch.llm.wires import WIRES
from tests.conftest import write
from tests.support.scripted import Raw, Turn, call, error, reply_body, report, report_output, say, steps

REPORT, FAILURE = "report_agent_job_result", "report_agent_job_failure"
READ = call("read_file", path="a.txt")
MISSING = object()
REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "gAAAA"}
SIGNATURE = {"google": {"thought_signature": "EjQK"}}
OVERFLOWS = {
    "OpenAI": error(400, "Your input exceeds the context window of this model.", code="context_length_exceeded"),
    "vLLM": Raw(
        400, {"object": "error", "message": "This model's maximum context length is 8192 tokens.", "code": 400}
    ),
    "llama.cpp": error(400, "request exceeds the available context size", type="exceed_context_size_error"),
    "Gemini": Raw(400, [{"error": {"message": "The input token count exceeds the maximum number of tokens allowed"}}]),
}


@pytest.fixture(autouse=True)
def files(job):
    write("a.txt", "apple")
    write("b.txt", "pear")


def changed(turn, message=None, calls=None, choice=None, before=()):
    """A step that sends `turn` with other fields on its message, calls or choice, or with other items before it."""

    def update(item, fields):
        for key, value in (fields or {}).items():
            item.pop(key, None) if value is MISSING else item.update({key: value})

    def step(request):
        body = reply_body(turn, request)
        if request.wire == "chat":
            first = body["choices"][0]
            for made in first["message"].get("tool_calls", ()):
                update(made, calls)
            update(first["message"], message)
            update(first, choice)
        else:
            for item in body["output"]:
                update(item, message if item["type"] == "message" else calls)
            body["output"][:0] = before
        return Raw(200, body)

    return step


def raw_report(text):
    return Turn([(REPORT, '{"result": ' + text + "}")])


def failure(job):
    (row,) = job.rows()
    return f"{row['error_kind']}: {row['last_error']}"


@pytest.mark.parametrize("given", ["", None, MISSING, "call_0"], ids=["empty", "null", "missing", "repeated"])
def test_every_call_gets_an_id_of_its_own(job, server, wire, given):
    ids = {"id": given} if wire == "chat" else {"id": MISSING, "call_id": given}
    both = changed(READ + call("read_file", path="b.txt"), calls=ids)
    server.script = steps(both, both, lambda request: report(outputs=request.outputs))
    job.run(wire_api=wire)
    assert job.results() == [{"outputs": ["apple", "pear", "apple", "pear"]}]


def test_arguments_may_be_an_object(job, server, wire):
    function = {"name": "read_file", "arguments": {"path": "b.txt"}}
    server.script = steps(changed(READ, calls={"function": function} if wire == "chat" else function), report_output)
    job.run(wire_api=wire)
    assert job.results() == [{"output": "pear"}]


def test_empty_arguments_are_no_arguments(job, server, wire):
    server.script = steps(Turn([("search_files", "")]), report_output)
    job.run(wire_api=wire)
    assert job.results() == [{"output": "a.txt\nb.txt"}]


def test_a_string_is_decoded_only_where_the_schema_wants_a_container(job, server, wire):
    inner = {"type": "object", "properties": {"tags": {"type": "array"}}}
    properties = {
        "text": {"type": "string"},
        "either": {"type": ["string", "array"]},
        "list": {"type": "array"},
        "optional": {"anyOf": [inner, {"type": "null"}]},
    }
    sent = dict.fromkeys(["text", "either", "list", "free"], "[1]") | {"optional": {"tags": "[1]"}}
    server.script = steps(call(REPORT, result=json.dumps(sent)))
    job.run(output_schema={"type": "object", "properties": properties}, wire_api=wire)
    assert job.results() == [sent | {"list": [1], "optional": {"tags": [1]}}]


@pytest.mark.parametrize("cut_off", [False, True])
@pytest.mark.parametrize("text", ['{"path": "a.t', "{'path': 'a.txt'}", '["a.txt"]', '{"path": "\\ud83d"}', "[" * 9999])
def test_a_turn_with_broken_arguments_runs_nothing(job, server, wire, text, cut_off):
    server.script = steps(Turn([*READ.calls, ("read_file", text), *READ.calls], cut_off=cut_off), READ, report_output)
    job.run(wire_api=wire)
    assert [output.partition(" run")[0] for output in server.requests[1].outputs] == ["Error: Nothing was"] * 3
    assert job.results() == [{"output": "apple"}]


def test_a_report_in_a_cut_off_reply_is_not_taken(job, server, wire):
    server.script = steps(Turn(report(n=1).calls, cut_off=True), report(n=2))
    job.run(wire_api=wire)
    assert "cut off" in server.requests[1].outputs[0] and job.results() == [{"n": 2}]


@pytest.mark.parametrize("tool", ["read_file", FAILURE])
def test_broken_calls_end_the_row_at_the_third(job, server, wire, tool):
    server.script = steps(*[Turn([(tool, '{"')])] * 3)
    job.run(wire_api=wire)
    assert failure(job).startswith("no_report") and "malformed" in failure(job)


@pytest.mark.parametrize(
    ("message", "calls"),
    [
        pytest.param({"reasoning_content": "Read it.", "content": ""}, {"index": 0}, id="DeepSeek, llama.cpp"),
        pytest.param({"reasoning": "Read it.", "content": ""}, {"index": 0}, id="Ollama"),
        pytest.param({"reasoning": "Read it.", "audio": None, "function_call": None}, {}, id="vLLM"),
        pytest.param({"reasoning_details": [{"type": "reasoning.encrypted", "data": "x"}]}, {}, id="OpenRouter"),
        pytest.param({}, {"extra_content": SIGNATURE}, id="Gemini"),
        pytest.param({"annotations": []}, {}, id="OpenAI, Azure"),
    ],
)
def test_extra_fields_of_a_message_go_back_unchanged(job, server, message, calls):
    server.script = steps(changed(READ, message, calls | {"id": "c1"}), report_output)
    job.run(wire_api="chat")
    made = {"id": "c1", "type": "function", "function": {"name": "read_file", "arguments": '{"path": "a.txt"}'}}
    kept = {key: value for key, value in message.items() if value is not None}
    assert server.requests[1].items[2] == {"role": "assistant", "content": None, "tool_calls": [made | calls], **kept}


def test_reasoning_items_and_phases_go_back_unchanged_and_in_order(job, server):
    sent = []

    def first(request):
        sent.append(changed(say("Reading.") + READ, {"phase": "commentary"}, before=[REASONING])(request))
        return sent[0]

    server.script = steps(first, report_output)
    job.run(wire_api="responses")
    assert server.requests[1].items[2:-1] == sent[0].body["output"]


def test_the_signature_of_a_turn_survives_the_erasing_of_its_first_call(job, server):
    def first(request):
        body = reply_body(report(output="invented") + READ, request)
        body["choices"][0]["message"]["tool_calls"][0]["extra_content"] = SIGNATURE
        return Raw(200, body)

    server.script = steps(first, report_output)
    job.run(wire_api="chat")
    (made,) = server.requests[1].items[2]["tool_calls"]
    assert (made["function"]["name"], made["extra_content"]) == ("read_file", SIGNATURE)


@pytest.mark.parametrize(
    ("wire", "field", "rejection"),
    [
        ("chat", "reasoning_content", error(400, "'messages.2' : property 'reasoning_content' is unsupported")),
        ("chat", "reasoning_content", Raw(422, {"detail": [{"loc": ["body", "messages", 2, "reasoning_content"]}]})),
        ("responses", "phase", error(400, "Unknown parameter.", param="input[3].phase")),
        ("responses", "encrypted_content", error(400, "Reasoning items are not supported.")),
    ],
)
def test_a_field_that_the_server_rejects_is_dropped_for_the_whole_job(job, server, wire, field, rejection):
    extras = {"reasoning_content" if wire == "chat" else "phase": "x", "kept": 1}
    script = steps(changed(say("Reading.") + READ, extras, before=[REASONING]), report_output)
    server.script = lambda request: rejection if field in str(request.items) else script(request)
    job.input(3)
    job.run(wire_api=wire, max_concurrency=1)
    assert (job.results(), len(server.requests)) == ([{"output": "apple"}] * 3, 7)
    assert "'kept': 1" in str(server.requests[-1].items)


def test_a_field_that_the_server_misses_is_not_dropped_for_other_rows(job, server):
    script = steps(changed(READ, {"reasoning_content": "x"}), report_output)
    missed = error(400, "The `reasoning_content` in the thinking mode must be passed back to the API.")
    server.script = lambda request: missed if request.turn and request.row["n"] == "1" else script(request)
    job.input(2)
    job.run(wire_api="chat", max_concurrency=1)
    assert job.column("status") == ["failed", "completed"]
    assert server.requests[-1].items[2]["reasoning_content"] == "x"


def test_calls_run_although_the_finish_reason_is_stop(job, server):
    server.script = steps(changed(READ, choice={"finish_reason": "stop"}), report_output)
    job.run(wire_api="chat")
    assert job.results() == [{"output": "apple"}]


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>\n{"name": "read_file", "arguments": {"path": "a.txt"}}\n</tool_call>',
        '{"name": "read_file", "parameters": {"path": "a.txt"}}',
        "<function=read_file><parameter=path>a.txt</parameter></function>",
        '[TOOL_CALLS]read_file[ARGS]{"path": "a.txt"}',
        f"{REPORT}(result={{}})",
    ],
)
def test_a_call_written_as_text_gets_reminders_and_then_a_hint(job, server, wire, text):
    server.script = steps(*[changed(say(text), {"tool_calls": []} if wire == "chat" else {})] * 3)
    job.run(wire_api=wire)
    assert failure(job).startswith("no_report") and "tool call parser" in failure(job)
    assert [REPORT in said for said in server.requests[-1].said] == [False, True, True]


@pytest.mark.parametrize("reasons", [False, True])
def test_replies_that_are_cut_off_before_any_text_fail_as_truncated(job, server, wire, reasons):
    step = changed(Turn(cut_off=True), {"reasoning_content": "Hm"}, before=[REASONING])
    server.script = step if reasons else lambda request: Turn(cut_off=True)
    job.run(wire_api=wire)
    assert failure(job).startswith("no_report") and "truncated at the output limit" in failure(job)
    assert len(server.requests) == 3 and "cut off" in server.requests[1].said[-1]


def test_a_call_that_gemini_could_not_parse_gets_a_reminder(job, server):
    choice = {"finish_reason": "function_call_filter: MALFORMED_FUNCTION_CALL", "message": {"role": "assistant"}}
    server.script = steps(changed(Turn(), choice=choice), report(n=1))
    job.run(wire_api="chat")
    assert job.results() == [{"n": 1}] and server.requests[1].items[2]["content"]


def test_nothing_optional_is_sent_even_with_a_reminder(job, server, wire):
    server.script = steps(say("Done."), report())
    job.run(wire_api=wire, fields=["n"], max_turns=2)
    fields = {"model", "tools", "messages"} if wire == "chat" else {"model", "tools", "input", "store"}
    assert [request.body.keys() for request in server.requests] == [fields, fields]


@pytest.mark.parametrize("chosen", [{"model_reasoning_effort": "low"}, {"service_tier": "flex"}])
def test_a_rejected_setting_that_the_user_chose_fails_the_row(job, server, wire, chosen):
    server.script = lambda request: error(400, "Unsupported: reasoning.effort, reasoning_effort, service_tier")
    job.run(wire_api=wire, **chosen)
    assert failure(job).startswith("api_error: HTTP 400: Unsupported") and len(server.requests) == 1


@pytest.mark.parametrize(
    ("turn", "told"),
    [
        (call("delete_all"), "no tool 'delete_all'. The tools are: report_agent_job_result"),
        (call(""), "no tool"),
        (call("read_file"), '"path" is a required property'),
        (call("read_file", path=["a.txt"]), "path: "),
        (call(REPORT, answer=4), 'the argument "result"'),
        (call("read_file", path="blank.txt"), "(no output)"),
    ],
)
def test_a_wrong_call_is_answered_and_the_row_goes_on(job, server, wire, turn, told):
    write("blank.txt", " \n")
    server.script = steps(turn, report_output)
    job.run(wire_api=wire)
    assert told in job.results()[0]["output"]


def test_the_first_valid_report_of_a_turn_wins(job, server, wire):
    server.script = steps(Turn(report(n="x").calls * 3) + report(n=1) + report(n=2) + raw_report("{"))
    job.run(fields=["n:int"], wire_api=wire)
    assert job.results() == [{"n": 1}]


@pytest.mark.parametrize("packed", [False, True], ids=["object", "string"])
@pytest.mark.parametrize("value", ["NaN", "-Infinity", "1e999", '"\\ud83d"', '{"\\udc00": 1}', "9" * 5000], ids=len)
def test_a_value_that_a_table_cannot_hold_is_sent_back(job, server, wire, value, packed):
    text = '{"n": ' + value + "}"
    server.script = steps(raw_report(json.dumps(text) if packed else text), report(n=1))
    job.run(fields=["n:float"], wire_api=wire)
    assert "not accepted" in server.requests[1].outputs[0] and job.results() == [{"n": 1}]


def test_half_a_surrogate_pair_in_text_or_a_name_is_shown_escaped(job, server, wire):
    server.script = steps(call("tool\ud83d"), *[say("so \ud83d")] * 3)
    job.run(wire_api=wire)
    assert failure(job).endswith("it last said: so \\ud83d")


@pytest.mark.parametrize("output", ["out.csv", "out.parquet"])
def test_huge_integers_and_changing_types_reach_the_table_unaltered(job, server, wire, output):
    values = [1, 10**40 + 1, 1.5, "007", True, [1], {"a": None}]
    job.input(len(values))
    server.script = lambda request: report(value=values[int(request.row["n"]) - 1])
    table = job.run(wire_api=wire, output_csv_path=output).table()
    assert [json.loads(text)["value"] for text in table["result_json"]] == values
    assert list(table["result.value"])[1:4] == [str(10**40 + 1), "1.5", "007"]


@pytest.mark.parametrize("packed", [False, True], ids=["object", "string"])
@pytest.mark.parametrize(("depth", "kind"), [(100, ""), (101, "invalid_result"), (5000, "invalid_result")])
def test_a_result_may_be_nested_100_deep(job, server, depth, kind, packed):
    text = '{"a":' * depth + "1" + "}" * depth
    server.script = steps(*[raw_report(json.dumps(text) if packed else text)] * 3)
    job.run()
    assert (job.column("error_kind"), job.column("result_json")) == ([kind], ["" if kind else text])


@pytest.mark.parametrize(("over", "kind"), [(0, ""), (1, "invalid_result")])
def test_a_result_may_take_4_mb(job, server, over, kind):
    text = "é" * 1000 + "x" * (4 * 2**20 - 2000 - len('{"a":""}') + over)
    server.script = steps(*[report(a=text)] * 3)
    job.run()
    assert (job.column("error_kind"), job.results()) == ([kind], [None if kind else {"a": text}])


@pytest.mark.parametrize(
    ("wire", "step", "cause"),
    [
        ("chat", Turn(refusal="I will not."), "I will not."),
        ("chat", changed(report(n=1), choice={"finish_reason": "content_filter"}), "content filter"),
        ("chat", changed(Turn(), choice={"finish_reason": "content_filter: OTHER", "message": MISSING}), "filter"),
        (
            "responses",
            Raw(200, {"status": "incomplete", "incomplete_details": {"reason": "content_filter"}, "output": []}),
            "content filter",
        ),
    ],
)
def test_a_refusal_fails_the_row_at_once(job, server, wire, step, cause):
    server.script = steps(step)
    job.run(wire_api=wire)
    assert failure(job).startswith("worker_failed") and cause in failure(job) and len(server.requests) == 1


@pytest.mark.parametrize("overflow", OVERFLOWS.values(), ids=OVERFLOWS)
def test_old_tool_output_is_shortened_when_the_context_overflows(job, server, wire, overflow):
    write("a.txt", "old\n" * 1999 + "end\n")
    write("b.txt", "new\n" * 1000)
    script = steps(READ, call("read_file", path="b.txt"), lambda request: report(outputs=request.outputs))
    server.script = lambda request: overflow if len("".join(request.outputs)) > 9000 else script(request)
    job.run(wire_api=wire)
    old, new = job.results()[0]["outputs"]
    assert "end\n\n[Shortened" in old and new == "new\n" * 1000


def test_old_turns_go_when_there_is_no_long_output_to_shorten(job, server, wire):
    def script(request):
        if len(request.outputs) > 4:
            return OVERFLOWS["OpenAI"]
        return report(n=1) if len(server.requests) > 12 else READ

    server.script = script
    job.run(wire_api=wire)
    last = server.requests[-1]
    assert job.results() == [{"n": 1}] and last.task.count("were removed") == 1 and last.row == {"n": "1"}
    assert ("user", "user") not in pairwise(item.get("role") for item in last.items)


def test_a_task_that_never_fits_fails_its_row(job, server, wire):
    server.script = steps(OVERFLOWS["OpenAI"])
    job.run(wire_api=wire)
    assert "context window" in failure(job) and len(server.requests) == 1


@pytest.mark.parametrize(
    ("more", "usage"),
    [
        pytest.param({"prompt_tokens_details": None}, Usage(100, 10), id="vLLM"),
        pytest.param({"prompt_cache_hit_tokens": 64}, Usage(100, 10, 64), id="DeepSeek"),
        pytest.param({"total_tokens": 150}, Usage(100, 50), id="Gemini"),
        pytest.param({"prompt_tokens_details": {"cached_tokens": 6, "cache_write_tokens": 3}}, Usage(100, 10, 6, 3)),
    ],
)
def test_usage_is_read_as_each_server_writes_it(more, usage):
    given = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110} | more
    assert WIRES["chat"].read(200, json.dumps({"choices": [{"message": {}}], "usage": given})).usage == usage
    renamed = {
        key.replace("prompt_tokens", "input_tokens").replace("completion", "output"): value
        for key, value in given.items()
    }
    assert WIRES["responses"].read(200, json.dumps({"output": [], "usage": renamed})).usage == usage
