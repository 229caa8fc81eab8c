"""The tools with which an agent starts subagents, and hears from them."""

import asyncio
import re
from collections.abc import Mapping
from contextlib import suppress

from batch.config.roles import RoleDefinition
from batch.core.errors import ErrorKind, Refused, RowFailed, ToolError
from batch.core.messages import Json, Reply, UserMessage
from batch.core.slot import Slot
from batch.core.text import one_line
from batch.worker.agent.loop import Agent
from batch.worker.tools.base import Tool, spec, typed

_PARENT = "parent"


async def spawn_agent(parent: Agent, arguments: Json) -> str:
    role, fork = arguments.get("role", ""), str(arguments.get("fork_turns", "none"))
    if not re.fullmatch(r"none|all|\d{1,6}", fork):
        raise ToolError('fork_turns is "none", "all" or a number of turns.')
    if fork == "all" and role:
        raise ToolError("A full fork keeps your role and model. Leave out role, or fork fewer turns.")
    try:
        kit = await parent.kit.for_child(role)
    except Refused as error:
        raise ToolError(str(error)) from None
    name = _free_name(parent, arguments.get("name"), kit.role.definition)
    child = Agent(kit, parent.desk, Slot(parent.slot.slots, parent.slot.rank, parent.slot.deadline), name, parent)
    # The parent's last reply is left out: its calls have no results yet.
    so_far = parent.history[: max(at for at, turn in enumerate(parent.history) if isinstance(turn, Reply))]
    message = arguments["message"]
    if fork == "all":
        child.inherit(so_far)
    elif fork != "none" and int(fork):
        spoken = [turn for turn in so_far if isinstance(turn, UserMessage | Reply) and turn.text]
        starts = [at for at, turn in enumerate(spoken) if isinstance(turn, UserMessage)][-int(fork) :]
        lines = [
            f"{'Told' if isinstance(turn, UserMessage) else 'UserMessage'}: {turn.text}" for turn in spoken[starts[0] :]
        ]
        message = "\n\n".join(["Your parent's latest turns:", *lines, f"Your task:\n{message}"])
    child.record("note", text=f"Started as {kit.role.name}, {kit.role.options.sandbox_mode}.")
    child.tell("prompt", message)
    parent.children[name] = child
    _start(child, parent)
    return f"Started {name}. Its answer will come as a message: call wait_agent."


async def send_message(agent: Agent, arguments: Json) -> str:
    name, interrupt = arguments["to"], arguments.get("interrupt", False)
    if name == _PARENT and agent.parent:
        agent.parent.post(agent.name, arguments["message"])
        return "Sent."
    child = _child(agent, name)
    if child.closed:
        raise ToolError(f"{name} is closed. Spawn another agent.")
    child.post(_PARENT, arguments["message"], interrupt=interrupt)
    if not child.is_working:
        _start(child, agent)
    return "Sent."


async def wait_agent(agent: Agent, arguments: Json) -> str:
    milliseconds = arguments.get("timeout_ms")
    if not agent.inbox and not any(child.is_working for child in agent.children.values()):
        return "No agent is at work, and no message is waiting."
    await agent.sleep(milliseconds / 1000 if milliseconds else None)
    working = ", ".join(name for name, child in agent.children.items() if child.is_working) or "none"
    return f"{agent.take_mail() or 'No message came in that time.'}\n\nStill at work: {working}."


async def close_agent(agent: Agent, arguments: Json) -> str:
    child = _child(agent, arguments["name"])
    child.closed = True
    await child.dismiss()
    return f"Closed {child.name}."


async def list_agents(agent: Agent, arguments: Json) -> str:
    lines = [
        f"{name} ({child.kit.role.name}): {'closed' if child.closed else 'working' if child.is_working else 'idle'}"
        for name, child in agent.children.items()
    ]
    return "\n".join(lines) or "You have started no agent."


def delegation_tools(roles: Mapping[str, RoleDefinition]) -> list[Tool]:
    listing = "; ".join(f"{name}: {one_line(role.description, 200)}" for name, role in roles.items())
    starting = {
        "name": typed("string", "A short name for it."),
        "role": typed("string", f"Yours if left out. {listing}"),
        "fork_turns": {
            "type": ["string", "integer"],
            "description": 'What it sees of your conversation: "none" (the default), your last N turns, or "all".',
        },
    }
    text = typed("string")
    sending = {"to": typed("string", 'One of your agents, or "parent".'), "message": text}
    interrupt = {"interrupt": typed("boolean", "Cut its current step short.")}
    waiting = {"timeout_ms": typed("integer", minimum=0)}
    return [
        Tool(spec("spawn_agent", "Start a subagent that works beside you.", {"message": text}, starting), spawn_agent),
        Tool(spec("send_message", "Send an agent a message. An idle one resumes.", sending, interrupt), send_message),
        Tool(spec("wait_agent", "Sleep until any message comes, and read it.", {}, waiting), wait_agent),
        Tool(spec("close_agent", "Stop one of your agents for good.", {"name": text}), close_agent),
        Tool(spec("list_agents", "List your agents.", {}), list_agents),
    ]


def _start(child: Agent, parent: Agent) -> None:
    async def work() -> None:
        try:
            await child.slot.take()
            message = (await child.run()).text
        except RowFailed as failure:
            if failure.kind is ErrorKind.APPROVAL_REQUIRED:
                return parent.abort(failure)
            message = f"I failed ({failure.kind}): {failure.message}"
        except Exception as error:  # The job is stopping, or this is a bug: either way it is the row's.
            return parent.abort(error)
        finally:
            child.slot.leave()
        return parent.post(child.name, message)

    child.task = asyncio.create_task(work())


def _child(agent: Agent, name: str) -> Agent:
    with suppress(KeyError):
        return agent.children[name]
    raise ToolError(f"You have no agent {name!r}. Yours are: {', '.join(agent.children) or 'none'}.")


def _free_name(parent: Agent, asked: str | None, role: RoleDefinition) -> str:
    taken = {_PARENT, "user", *parent.children}
    names = [re.sub(r"[^\w -]", "_", asked)[:40]] if asked else [*role.nicknames, role.name]
    numbered = (f"{names[-1]}-{number}" for number in range(2, len(taken) + 3))
    return next(name for name in (*names, *numbered) if name not in taken)
