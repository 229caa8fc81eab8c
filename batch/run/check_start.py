"""Tells a check that could not start from one that fails on the worker's work."""

import os
import re
from collections.abc import Sequence
from pathlib import PurePath

from batch.core.changes import Change
from batch.job.programs import SHELLS
from batch.sandbox.policy import Command, CommandResult

_CANNOT_RUN = (126, 127)
_NOT_RUN = re.compile(
    r"^(?P<who>[^:\n]+): (?:(?:line )?\d+: )?(?:exec: |failed to run command )?['‘]?(?P<name>[^:\n]+?)['’]?: "
    r"(?:(?:command )?not found|No such file|Permission denied|cannot execute|.*bad interpreter)",
    re.MULTILINE,
)
_NO_MODULE = re.compile(
    r"^(?:\S*(?:python|pypy)\S*: (?:Error while finding .*)?|ModuleNotFoundError: )No module named '?([\w.]+)",
    re.MULTILINE,
)
_MISSING = re.compile(
    r"^(?:\S+: can't open file |Error: Cannot find module |\S*sh: (?:\d+: )?(?:cannot|Can't) open "
    r"|npm (?:ERR!|error) Missing script: |g?make: \*\*\* No rule to make target (?=\S+\.  Stop)"
    r"|error: (?:no such (?:sub)?command|Failed to spawn): |git: (?=\S+ is not a git command))['\"`]?([^\s'\"`]+)",
    re.MULTILINE,
)


def could_not_start(check: Command, ran: CommandResult, changes: Sequence[Change], task: str) -> bool:
    """`task` is what the worker was asked to do, or nothing if it cannot edit and so could mend no file."""
    if missing := _MISSING.search(ran.output):
        name = os.path.basename(missing[1].rstrip(":"))
        return _asks_for(check, name) and not _is_workers(name, changes, task)
    if module := _NO_MODULE.search(ran.output):
        return _asks_for(check, module[1]) and not _is_workers_module(module[1].split("."), changes, task)
    if ran.exit_code not in _CANNOT_RUN:
        return False
    found = list(_NOT_RUN.finditer(ran.output))
    return _program_is_missing(found[-1]["who"], found[-1]["name"], check, changes, task) if found else not changes


def _program_is_missing(who: str, name: str, check: Command, changes: Sequence[Change], task: str) -> bool:
    own = {os.path.basename(each.word) for each in check.own_files}
    base = os.path.basename(name)
    if base in own:
        return True
    if "/" in name or name in check.argv[1:]:
        return _asks_for(check, base) and not _is_workers(base, changes, task if "/" in name or "." in name else "")
    if _asks_for(check, name):
        return True
    # As from `npm test`. A script of the row's names itself instead, and what it runs is the worker's to mend.
    from_shell = re.fullmatch(SHELLS, os.path.basename(who))
    reported = _names((check.stdin or b"").decode(errors="replace"), name)
    return bool(from_shell) and not reported and not _is_workers(name, changes, "")


def _asks_for(check: Command, name: str) -> bool:
    scripts = (own.file.data.decode(errors="replace") for own in check.own_files)
    return any(_names(text, name) for text in (*check.argv, *scripts))


def _is_workers(name: str, changes: Sequence[Change], task: str) -> bool:
    """Whether the worker was to make it, or has added or removed it."""
    for change in changes:
        before, after = (bool(file and name.encode() in file.data) for file in (change.before, change.after))
        if before != after or name in change.name.split("/"):
            return True
    return _names(task, name)


def _is_workers_module(parts: Sequence[str], changes: Sequence[Change], task: str) -> bool:
    if any(PurePath(each).stem in parts for change in changes for each in change.name.split("/")):
        return True
    # A task may well name a tool, as in "make pytest pass", without asking for a module of that name.
    about_modules = re.search(r"\b(module|package)s?\b", task)
    return bool(re.search(rf"\b{parts[-1]}(\.py|/)", task) or (about_modules and _names(task, parts[-1])))


def _names(text: str, name: str) -> bool:
    return bool(re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", text))
