"""The least that keeps the contract: no reminders, no subagents, no shortening."""

from batch.core.errors import ErrorKind, ToolError
from batch.core.messages import ToolResult, UserMessage
from batch.core.rows import Completed, Failed
from batch.core.text import masked
from batch.worker.tools.base import ToolContext


def make(factory):
    return TinyWorker(factory.connect)


class TinyWorker:
    def __init__(self, connect):
        self._connect = connect

    async def start(self, task):
        config, _ = await self._connect(task)
        return config.wording

    async def run(self, task, ctx):
        config, model = await self._connect(task)
        history, tools = [], ToolContext(task, ctx)

        def add(message):
            history.append(message)
            ctx.transcript.append(message)

        add(UserMessage(task.prompt))
        for _ in range(task.role.options.max_turns):
            if ctx.inbox.messages:
                add(UserMessage(ctx.inbox.take(), kind="message"))
            add(reply := await model.reply(history, ctx.slot, ctx.totals))
            if not reply.calls:
                return Failed(ErrorKind.NO_REPORT, "it only talked") if task.schema else Completed(reply.text)
            for call in reply.calls:
                try:
                    result = await config.tools[call.name].call(call.arguments, tools)
                except ToolError as error:
                    result = str(error)
                if isinstance(result, Completed):
                    result = await ctx.check(result.result) or result
                if not isinstance(result, str):
                    return result
                add(ToolResult(call.id, masked(result, ctx.secrets), call.name))
        return Failed(ErrorKind.MAX_TURNS, "it used all its turns")
