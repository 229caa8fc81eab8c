"""Tells whoever reads a command's output that a file is hidden, where it would seem to be missing."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace

from batch.sandbox.policy import Command, CommandResult
from batch.workspace.base import Purpose
from batch.workspace.secrets.sight import OWN
from batch.workspace.tree import Tree

_TROUBLE = re.compile("No such file|Permission denied|not permitted|ENOENT|EACCES")
_MOST_NAMES = 10


def with_notes(
    ran: CommandResult, command: Command, purpose: Purpose, tree: Tree, hidden: Iterable[str]
) -> CommandResult:
    if ran.exit_code == 0 and not _TROUBLE.search(ran.output):
        return ran
    text, prepare = f"{' '.join(command.argv)} {ran.output}", purpose is Purpose.PREPARE and ran.exit_code != 0
    paths = sorted(path for path in hidden if "/.git/" not in path and os.path.lexists(path))
    paths = [path for path in paths if prepare or _mentions(text, os.path.basename(path))]
    names = [os.path.relpath(path, tree.root) for path in paths if tree.why_hidden(path) != OWN][:_MOST_NAMES]
    notes = [f"Hidden from workers, as they may hold secrets: {', '.join(names)}."] if names else []
    if "git" in text and any(path.endswith(".git/objects") for path in hidden):
        notes.append("Git's history is hidden from workers, because it holds a file that is.")
    return replace(ran, output=f"{ran.output.rstrip()}\n[{' '.join(notes)}]".lstrip()) if notes else ran


def _mentions(text: str, name: str) -> bool:
    return name in text and bool(re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w-]|\.\w)", text))
