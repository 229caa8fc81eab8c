"""The tools that read the workspace."""

import re

from batch.core.errors import ToolError
from batch.core.messages import Json
from batch.core.text import digest
from batch.worker.tools.base import Tool, ToolContext, spec, typed
from batch.workspace.tree import Tree

_PAGE_LINES = 2000
_FEWEST_LINES = 50  # A small model asks for one line, and invents the rest.
_PAGE_SIZE = 60_000
# A line too long for a page counts as several, so that all of it can be read.
_LINE = re.compile(r"[^\n]{0,20000}\n|[^\n]{1,20000}")


async def read_file(arguments: Json, ctx: ToolContext) -> str:
    if (path := arguments["path"]) in ctx.task.role.attachments:
        name, data = path, Tree("/").read(str(ctx.task.role.attachments[path]))
    elif path in ctx.task.attachments:
        name, data = path, ctx.task.attachments[path]
    else:
        name, data = await ctx.row.workspace.read(path)
    if data is None:
        raise ToolError(f"There is no file {name}. Find it with search_files.")
    if not data:
        return "[The file is empty.]"
    lines = _LINE.findall(ctx.row.workspace.document(name, data).readable()) or [""]
    first = max(int(arguments.get("offset", 1)), 1) - 1
    if first >= len(lines):
        raise ToolError(f"{name} has only {len(lines)} lines.")
    end, size = first, 0
    for line in lines[first : first + max(int(arguments.get("limit") or _PAGE_LINES), _FEWEST_LINES)]:
        if (size := size + len(line)) > _PAGE_SIZE:
            break
        end += 1
    version = (name, digest(data))
    ctx.lines_read.setdefault(version, set()).update(range(first, end))
    if len(ctx.lines_read[version]) == len(lines):
        ctx.read_whole.add(version)
    page = "".join(lines[first:end])
    if end < len(lines):
        return f"{page}\n[Lines {first + 1}-{end} of {len(lines)}. For more, call read_file with offset={end + 1}.]"
    return page


async def search_files(arguments: Json, ctx: ToolContext) -> str:
    return await ctx.row.workspace.search(arguments.get("pattern", ""), arguments.get("glob", ""))


def reading_tools() -> list[Tool]:
    paging = {"offset": typed("integer"), "limit": typed("integer")}
    filters = {"pattern": typed("string", "Regular expression."), "glob": typed("string", "Such as src/**/*.py.")}
    return [
        Tool(
            spec("read_file", "Read a text file. Long ones come in pages of lines.", {"path": typed("string")}, paging),
            read_file,
        ),
        Tool(spec("search_files", "Find lines in files. With no pattern, list files.", {}, filters), search_files),
    ]
