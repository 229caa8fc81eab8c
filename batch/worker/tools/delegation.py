"""The tools with which an agent starts subagents, and hears from them."""

import re
from collections.abc import Mapping

from batch.config.roles import RoleDefinition
from batch.core.errors import ToolError
from batch.core.messages import Json
from batch.core.text import one_line
from batch.worker.agent.subagents import Subagents
from batch.worker.tools.base import Tool, ToolContext, spec, typed


async def spawn_agent(arguments: Json, ctx: ToolContext) -> str:
    role, fork = arguments.get("role", ""), str(arguments.get("fork_turns", "none"))
    if not re.fullmatch(r"none|all|\d{1,6}", fork):
        raise ToolError('fork_turns is "none", "all" or a number of turns.')
    if fork == "all" and role:
        raise ToolError("A full fork keeps your role and model. Leave out role, or fork fewer turns.")
    turns = None if fork == "all" else 0 if fork == "none" else int(fork)
    name = await _subagents(ctx).spawn(arguments["message"], role, arguments.get("name"), turns)
    return f"Started {name}. Its answer will come as a message: call wait_agent."


async def send_message(arguments: Json, ctx: ToolContext) -> str:
    _subagents(ctx).send(arguments["to"], arguments["message"], interrupt=arguments.get("interrupt", False))
    return "Sent."


async def wait_agent(arguments: Json, ctx: ToolContext) -> str:
    inbox, milliseconds = ctx.row.inbox, arguments.get("timeout_ms")
    if not inbox.messages and not _subagents(ctx).working():
        return "No agent is at work, and no message is waiting."
    await inbox.wait(ctx.row.slot, milliseconds / 1000 if milliseconds else None)
    working = ", ".join(_subagents(ctx).working()) or "none"
    return f"{inbox.take() or 'No message came in that time.'}\n\nStill at work: {working}."


async def close_agent(arguments: Json, ctx: ToolContext) -> str:
    await _subagents(ctx).close(arguments["name"])
    return f"Closed {arguments['name']}."


async def list_agents(arguments: Json, ctx: ToolContext) -> str:
    lines = []
    for name, child in _subagents(ctx).children.items():
        state = "closed" if child.closed else "working" if child.is_working else "idle"
        lines.append(f"{name} ({child.agent.tool_ctx.task.role.name}): {state}")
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


def _subagents(ctx: ToolContext) -> Subagents:
    assert ctx.subagents, "only an agent that can have subagents has these tools"
    return ctx.subagents
