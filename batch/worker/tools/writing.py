"""The tools that change files."""

from batch.core.errors import ToolError
from batch.core.messages import Json
from batch.core.text import MASK, count, digest
from batch.worker.tools.base import Tool, ToolContext, object_of, spec, typed
from batch.workspace.edits.document import EditLog


async def edit_file(arguments: Json, ctx: ToolContext) -> str:
    workspace = ctx.row.workspace
    name, data = await workspace.read(arguments["path"])
    if data is None:
        raise ToolError(f"There is no file {name}. Create it with write_file.")
    document, touched = workspace.document(name, data), []
    for number, edit in enumerate(arguments["edits"], 1):
        try:
            document, lines = document.replace(edit["old"], edit["new"])
        except ToolError as error:
            raise ToolError(f"Nothing was changed. Edit {number}: {error}") from None
        touched.append(lines)
    await _write(ctx, name, data, document.data)
    start, end = digest(data), digest(document.data)
    log = workspace.edit_logs.get(name)
    if log is None or log.end != start:
        log = workspace.edit_logs[name] = EditLog(start, start, document.encoding)
    log.lines += touched
    log.end = end
    if (name, start) in ctx.read_whole:
        ctx.read_whole.add((name, end))
    return f"Made {count(len(touched), 'edit')} in {name}."


async def write_file(arguments: Json, ctx: ToolContext) -> str:
    name, data = await ctx.row.workspace.read(arguments["path"])
    if data and (name, digest(data)) not in ctx.read_whole:
        raise ToolError(f"{name} exists, and you have not read all of it as it is now. Read it, or use edit_file.")
    new = ctx.row.workspace.document(name, data or b"").rewritten(arguments["content"]).data
    await _write(ctx, name, data or b"", new)
    ctx.read_whole.add((name, digest(new)))
    return f"Wrote {name}."


async def _write(ctx: ToolContext, name: str, old: bytes, new: bytes) -> None:
    if MASK.encode() in new and MASK.encode() not in old:
        raise ToolError(f"{MASK} stands for a secret, which this would destroy. Use edit_file on other lines.")
    await ctx.row.workspace.write(name, new)


def writing_tools() -> list[Tool]:
    edit = object_of({"old": typed("string", "Text that occurs once in the file."), "new": typed("string")})
    edits = {"path": typed("string"), "edits": typed("array", items=edit, minItems=1)}
    whole = {"path": typed("string"), "content": typed("string")}
    return [
        Tool(spec("edit_file", "Replace pieces of a file, in order. All succeed or none does.", edits), edit_file),
        Tool(spec("write_file", "Create a file, or replace one that you have read whole.", whole), write_file),
    ]
