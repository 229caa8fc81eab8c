"""Checks that a job could run with these options, and says how to fix what would stop it."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from batch.config.layers import layer
from batch.core.errors import JobStopped, Refused, RowFailed
from batch.core.events import Observer, Progress
from batch.core.messages import Reply, ToolResult, Totals, Turn, Usage, UserMessage
from batch.core.slot import Slot, Slots
from batch.core.text import count, dollars
from batch.job.job import Job, resolve
from batch.job.spec import TaskSpec
from batch.llm.cost import Budget
from batch.llm.endpoint import Endpoint
from batch.llm.local import is_local
from batch.llm.model import Model, RetryPolicy
from batch.sandbox.environment import sandbox_env
from batch.worker.agent.loop import give_unique_ids, why_idle
from batch.worker.contract import Task
from batch.worker.factory import WorkerFactory
from batch.workspace.pool import WorkspacePool
from batch.workspace.tree import Tree

_TASK = "Read the file word.txt. Then call report_agent_job_result with the word that it holds."
# Resolving a job reads no input and writes no output.
_JOB = {"glob": "word.txt", "output_csv_path": "word.csv", "instruction": _TASK, "fields": ["word"], "tools": "files"}
_SECONDS = 30  # For each reply.
_HURRIED = RetryPolicy(first_retry=0.01, probe=0.5, outage=1, short_outage=1, rate_limit=0)
_TOOLS_FIX = "Use a model that can call tools, and set the server up for it: see docs/reference/servers.md."


@dataclass(frozen=True)
class Diagnosis:
    name: str
    ok: bool
    detail: str
    fix: str = ""  # If it is ok all the same: what only some jobs need.


async def examine(flags: Mapping[str, Any], observer: Observer) -> AsyncIterator[Diagnosis]:
    """A check that rests on a failed one is left out."""
    step = "options"
    try:
        layer(flags, Path.cwd(), None)
        step = "configuration"
        job = resolve({**_JOB, **flags})
        step = "options" if job.options.base_url else step
        spec = TaskSpec(job, job.role(job.options.agent), [])
    except Refused as error:
        yield _failed(step, error)
        return
    yield _configuration(job)
    yield (key := _key(spec.role.endpoint))
    if key.ok:
        async for check in _server(spec, observer):
            yield check
    yield _price(spec)
    yield await _sandbox(job)


def _configuration(job: Job) -> Diagnosis:
    config = job.config
    files = dict.fromkeys(
        [*(str(each.path) for each in config.sources), *(str(each.path) for each in config.requirements)]
    )
    found = [count(len(job.definitions), "role"), count(len(config.skills), "skill"), count(len(config.rules), "rule")]
    problems = [role.problem for role in config.roles.values() if role.problem]
    detail = f"{', '.join(files) or 'no config.toml'}; {', '.join(found)}"
    return Diagnosis("configuration", True, detail, "\n     ".join([*problems, *job.notices]))


async def _sandbox(job: Job) -> Diagnosis:
    pool = WorkspacePool(Tree(str(job.workspace)), sandbox_env(), {})
    try:
        await pool.prove_sandbox(private=True)
    except Refused as error:
        return _failed("sandbox", error)
    finally:
        pool.close()
    return Diagnosis("sandbox", True, f"{pool.backend.name} confined a real command")


def _key(endpoint: Endpoint) -> Diagnosis:
    try:
        endpoint.require_key()
    except Refused as error:
        return _failed("key", error)
    if is_local(endpoint.url):
        return Diagnosis("key", True, "the embedded model needs none")
    if endpoint.key:
        return Diagnosis("key", True, f"{endpoint.key_name} is set")
    fix = "If this server needs a key, name its variable with --api-key-env." if endpoint.withheld else ""
    return Diagnosis("key", True, f"{endpoint.why_no_key}, so none is sent", fix)


async def _server(spec: TaskSpec, observer: Observer) -> AsyncIterator[Diagnosis]:
    endpoint, history = spec.role.endpoint, list[Turn]([UserMessage(_TASK)])
    # A download is worth a notice. What a job would do about a failing server is not.
    observer = observer if is_local(endpoint.url) else Observer()
    async with AsyncExitStack() as stack:
        factory = WorkerFactory(spec.job, stack, Budget(None, None), Progress(1, Totals()), observer.say, _HURRIED)
        try:
            _, model = await factory.connect(Task(_TASK, spec.role, spec.job.schema, spec.shared))
            reply = await _ask(model, history)
        except (Refused, JobStopped, RowFailed) as error:
            yield _failed("endpoint", error)
            return
        yield Diagnosis("endpoint", True, f"{endpoint} serves {spec.role.options.model} on the {endpoint.wire} wire")
        yield await _tool_calling(model, history, reply)
        yield _usage(reply.usage)


async def _tool_calling(model: Model, history: list[Turn], reply: Reply) -> Diagnosis:
    if reply.cut_off or not reply.calls or any(call.problem for call in reply.calls):
        return Diagnosis("tool calling", False, f"the model made no usable call: {why_idle(reply)}", _TOOLS_FIX)
    give_unique_ids(reply.calls, set())
    try:
        await _ask(model, [*history, reply, *(ToolResult(call.id, "walnut") for call in reply.calls)])
    except (JobStopped, RowFailed) as error:
        return Diagnosis(
            "tool calling", False, f"the server did not take the call's result: {_cause(error)}", _TOOLS_FIX
        )
    return Diagnosis("tool calling", True, f"the model called {reply.calls[0].name}, and the server took the result")


def _usage(usage: Usage | None) -> Diagnosis:
    if usage is None:
        fix = "To see costs, or to use --max-cost or --max-tokens, use a server that reports usage."
        return Diagnosis("usage", True, "the server does not count tokens", fix)
    return Diagnosis("usage", True, f"the first request took {usage.input:,} tokens in and {usage.output:,} out")


def _price(spec: TaskSpec) -> Diagnosis:
    cost = spec.role.prices.cost(Usage(1000, 0), spec.role.options.service_tier)
    if cost is None:
        fix = "To see costs, or to use --max-cost, give --price IN,OUT in dollars a million tokens."
        return Diagnosis("price", True, f"the price of {spec.role.options.model} is not known", fix)
    return Diagnosis("price", True, f"{dollars(cost * 1000)} a million input tokens")


async def _ask(model: Model, history: list[Turn]) -> Reply:
    slot = Slot(Slots(1), 0)
    await slot.take()
    try:
        async with asyncio.timeout(_SECONDS):
            return await model.reply(history, slot, Totals())
    except TimeoutError:
        raise JobStopped(f"no reply came within {_SECONDS} s; try again when the model has loaded") from None


def _cause(error: Exception) -> str:
    return error.message if isinstance(error, RowFailed) else str(error)


def _failed(name: str, error: Exception) -> Diagnosis:
    """A refusal or a stop is worded as its cause and then, if it has one, its fix."""
    if isinstance(error, Refused):
        detail, _, fix = str(error).partition(". ")
        return Diagnosis(name, False, detail, fix or "Change that option.")
    detail, _, fix = _cause(error).rpartition("; ")
    if isinstance(error, JobStopped) and fix.startswith(("check ", "try ")):
        return Diagnosis(name, False, detail, f"{fix[0].upper()}{fix[1:]}.")
    fix = "Change the setting that the server names (docs/reference/servers.md), or try later if it is busy or down."
    return Diagnosis(name, False, _cause(error), fix)
