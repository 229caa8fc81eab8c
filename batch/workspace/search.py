"""Searches the files of a tree by name and by content."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice

from batch.core.errors import ToolError
from batch.core.text import encoding_of
from batch.workspace.tree import Tree, matcher

_MOST_LINES = 200
_LONGEST_LINE = 300
_SECONDS = 60


def search(tree: Tree, pattern: str, glob: str, replaced: Mapping[str, bytes | None]) -> str:
    """`replaced` holds contents that stand in for what is on disk; None is a file that is not there."""
    names = sorted(name for name in {*tree.files(), *replaced} if replaced.get(name, b"") is not None)
    if glob and glob != ".":
        glob = tree.relative(glob) or glob
        matches, folder = matcher(glob, any_depth=True), glob.removeprefix("./").rstrip("/") + "/"
        names = [name for name in names if matches(name) or name.startswith(folder)]
    lines = list(islice(_matching_lines(tree, names, pattern, replaced) if pattern else names, _MOST_LINES + 1))
    if len(lines) > _MOST_LINES:
        lines[-1] = f"[There are more than {_MOST_LINES} matches. Narrow the pattern or the glob.]"
    return "\n".join(lines) or "No matches."


def _matching_lines(tree: Tree, names: list[str], pattern: str, replaced: Mapping[str, bytes | None]) -> Iterator[str]:
    import regex  # Unlike `re`, it can time out, so one bad pattern cannot hang the job.

    deadline = time.monotonic() + _SECONDS
    try:
        compiled = regex.compile(pattern, regex.MULTILINE)
        for name in names:
            text = _text(tree, name, replaced)
            number, counted, start = 1, 0, 0
            while start < len(text) and (
                match := compiled.search(text, start, concurrent=True, timeout=max(0.001, deadline - time.monotonic()))
            ):
                start = text.rfind("\n", 0, match.start()) + 1
                number, counted = number + text.count("\n", counted, start), start
                end = text.find("\n", match.start())
                end = len(text) if end < 0 else end
                yield f"{name}:{number}:{text[start:end][:_LONGEST_LINE]}{'…' if end - start > _LONGEST_LINE else ''}"
                start = end + 1
    except regex.error as error:
        raise ToolError(f"The pattern is not a valid regular expression: {error}.") from None
    except TimeoutError:
        raise ToolError(f"The search took over {_SECONDS} s. Use a simpler pattern, or a glob.") from None


def _text(tree: Tree, name: str, replaced: Mapping[str, bytes | None]) -> str:
    """Empty for what cannot be searched. A link is skipped: its target is searched, if it is in the tree."""
    with suppress(ToolError):
        if name in replaced or not os.path.islink(os.path.join(tree.root, name)):
            data = replaced.get(name) or (b"" if name in replaced else tree.read(name)) or b""
            if encoding := encoding_of(data):
                return data.decode(encoding, "replace").replace("\r\n", "\n")
    return ""
