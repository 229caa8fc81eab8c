"""The tool that runs commands."""

import os
import re
import shlex
import shutil
from collections.abc import Sequence

from batch.config.rules import Rule, restrictions
from batch.core.errors import Refused, ToolError
from batch.core.events import ApprovalRequest
from batch.core.messages import Json
from batch.job.command import plain_words
from batch.job.job import Role
from batch.sandbox.policy import Command, CommandResult
from batch.worker.tools.base import Tool, ToolContext, spec, typed
from batch.workspace.base import Purpose

_DEFAULT_MS = 120_000


def command_tool(role: Role) -> Tool:
    options = role.options
    allowed = [_prefix(text) for text in options.allow]
    shell = shutil.which("bash") or "sh"
    confined = options.sandbox_mode != "danger-full-access"
    inside = Purpose.LOOK if options.sandbox_mode == "read-only" else Purpose.WORK

    async def exec_command(arguments: Json, ctx: ToolContext) -> str:
        workspace, text = ctx.row.workspace, arguments["cmd"]
        if "\0" in text or len(text.encode(errors="replace")) > 120_000:
            raise ToolError("The command holds a NUL character or is over 120 KB. Put long text in a file.")
        workdir = _workdir(arguments.get("workdir") or ".", workspace.root)
        words = plain_words(text)
        argv, purpose = (shell, "-c", text.encode(errors="replace").decode()), inside
        by_flag = words and any(words[: len(prefix)] == prefix for prefix in allowed)
        by_rule = words and any(rule.decision == "allow" and rule.begins(words) for rule in role.rules)
        prompt = _prompting(restrictions(role.rules, text), bool(by_flag), options.yolo)
        place = "" if workdir == "." else f" in {workdir}"
        if confined and (by_flag or by_rule) and not prompt:
            purpose = Purpose.APPROVED
        elif confined and arguments.get("sandbox_permissions") == "require_escalated":
            reason = " ".join(filter(None, [arguments.get("justification", ""), prompt]))
            kind = "" if prompt else _kind(words)
            await ctx.require_approval(
                ApprovalRequest(f"run outside the sandbox{place}: {text}", reason, kind, "--allow")
            )
            purpose = Purpose.APPROVED
        elif prompt:
            await ctx.require_approval(ApprovalRequest(f"run{place}: {text}", prompt))
        seconds = (arguments.get("timeout_ms") or _DEFAULT_MS) / 1000
        command = Command(argv, seconds, workdir, keep=tuple(arguments.get("keep", ())))
        ran = await workspace.run(command, purpose)
        return f"{ending_of(ran)}\n{ran.dropped}".rstrip("\n")

    optional = {"workdir": typed("string"), "timeout_ms": typed("integer", f"Default {_DEFAULT_MS}.", minimum=0)}
    if options.sandbox_mode == "workspace-write":
        optional["keep"] = typed("array", "Git-ignored files or folders to keep as edits.", items=typed("string"))
    if confined:
        optional["sandbox_permissions"] = typed("string", enum=["use_default", "require_escalated"])
        optional["justification"] = typed("string", "Why it must run outside the sandbox.")
    return Tool(
        spec("exec_command", "Run a shell command in the workspace.", {"cmd": typed("string")}, optional), exec_command
    )


def ending_of(ran: CommandResult) -> str:
    return f"{f'Stopped: {ran.stopped}' if ran.stopped else f'Exit code {ran.exit_code}'}\n{ran.output}".rstrip("\n")


def _prompting(rules: Sequence[Rule], approved: bool, yolo: bool) -> str:
    """Why the rules that a command meets need an approval, if they do. `--allow` gives one, but not to requirements."""
    for rule in rules:
        if rule.decision == "forbidden" or (rule.required and yolo):
            raise ToolError(f"A rule forbids this command. {rule.justification}".strip())
    asking = (rule for rule in rules if rule.required or not approved)
    return next((f"A rule in {rule.source} asks first. {rule.justification}".strip() for rule in asking), "")


def _prefix(text: str) -> list[str]:
    if not (words := plain_words(text)):
        raise Refused(f"--allow takes the first words of one command, such as 'gh pr view', and {text!r} is not that.")
    return words


def _kind(words: Sequence[str] | None) -> str:
    """What "always" covers: a program with its subcommands, such as `gh pr view`, or else nothing but this command."""
    leading: list[str] = []
    for word in (words or ())[:3]:
        if not re.fullmatch(r"[a-z][a-z-]*", word):
            break
        leading.append(word)
    return shlex.join(leading) if len(leading) > 1 else ""


def _workdir(path: str, root: str) -> str:
    relative = os.path.relpath(os.path.join(root, path), root)
    if relative.split("/")[0] == ".." or "\0" in relative:
        raise ToolError(f"The workdir {path} is outside the workspace.")
    return relative
