"""The two tools that end a row."""

import re
from typing import Any

from batch.core.errors import ErrorKind, ToolError
from batch.core.messages import Json, ToolSpec
from batch.core.rows import Completed, Failed, Outcome
from batch.core.text import check_depth, compact_json, one_line
from batch.job.schema import Schema
from batch.worker.tools.base import Tool, ToolContext, object_of, spec, typed

REPORT = "report_agent_job_result"
FAILURE = "report_agent_job_failure"
LARGEST_RESULT = 4 * 2**20


class Rejected(ToolError):
    """A report that the worker must make again."""


def report_spec(schema: Json) -> ToolSpec:
    # Servers look for definitions at the root of a tool's parameters only.
    definitions = {key: _rerooted(schema[key]) for key in ("$defs", "definitions") if key in schema}
    result = {key: value for key, value in schema.items() if key not in (*definitions, "$schema", "$id")}
    stop = typed("boolean", "True only if the task says to stop the whole job.")
    parameters = object_of({"result": _rerooted(result)}, {"stop": stop}) | definitions
    return ToolSpec(REPORT, "Report the result of the task. This ends your work.", parameters, wants_strict=True)


def report_tools(schema: Schema) -> list[Tool]:
    async def report(arguments: Json, ctx: ToolContext) -> Outcome:
        if arguments.get("result") is None:
            raise Rejected('put the result object in the argument "result"')
        try:
            result = schema.unpacked(arguments["result"])
            check_depth(result)  # Unpacking can deepen it.
        except ValueError as error:
            raise Rejected(str(error)) from None
        if len((text := compact_json(result)).encode()) > LARGEST_RESULT:
            raise Rejected(f"the result is over the limit of {LARGEST_RESULT // 2**20} MB")
        if problems := schema.problems(result):
            raise Rejected("; ".join(problems))
        return Completed(text, stop_job=arguments.get("stop") is True)

    async def give_up(arguments: Json, ctx: ToolContext) -> Outcome:
        reason = one_line(str(arguments.get("reason") or "no reason given"), 2000)
        return Failed(ErrorKind.WORKER_FAILED, f"worker could not do the task: {reason}")

    failure = spec(FAILURE, "Say that the task cannot be done, and why.", {"reason": typed("string")})
    return [Tool(report_spec(schema.document), report, ends=True), Tool(failure, give_up, ends=True)]


def _rerooted(node: Any) -> Any:
    """References into the schema itself must follow it to its place among the tool's parameters."""
    if isinstance(node, list):
        return [_rerooted(each) for each in node]
    if not isinstance(node, dict):
        return node
    moved = {key: _rerooted(value) for key, value in node.items()}
    target = node.get("$ref")
    if isinstance(target, str) and re.match(r"#$|#/(?!\$defs/|definitions/)", target):
        moved["$ref"] = "#/properties/result" + target[1:]
    return moved
