"""The built-in worker, and its agent loop: ask the model, run its calls, and go on until there is an outcome."""

import re
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from batch.core.errors import ErrorKind, ToolError
from batch.core.messages import Message, Note, Reply, Shortening, ToolCall, ToolResult, Turn, UserMessage, Wording
from batch.core.rows import Completed, Failed, Outcome
from batch.core.text import masked, one_line
from batch.llm.model import ContextFull, Model
from batch.worker.agent.config import AgentConfig
from batch.worker.agent.history import can_shorten, shorten
from batch.worker.agent.subagents import Subagents
from batch.worker.contract import USER, RowContext, Task
from batch.worker.tools.base import ToolContext
from batch.worker.tools.report import FAILURE, REPORT, Rejected

_TRIES = 3
_REMINDER = f"Call {REPORT} now with the result, or {FAILURE} if the task cannot be done. Text is not read."
_CUT_OFF = "the reply was cut off at the output limit; send less at a time"
_CALL_AS_TEXT = re.compile(rf'<tool_call|<function|\[TOOL_CALLS\]|"arguments"\s*:|"parameters"\s*:|{REPORT}\W*[({{]')


class AgentWorker:
    def __init__(self, connect: Callable[[Task], Awaitable[tuple[AgentConfig, Model]]]) -> None:
        self._connect = connect
        self._ready: dict[tuple[object, ...], tuple[AgentConfig, Model]] = {}

    async def start(self, task: Task) -> Wording:
        config, _ = await self._equipment(task)
        return config.wording

    async def run(self, task: Task, ctx: RowContext) -> Outcome:
        agent = await self.agent(task, ctx, TurnsLeft(task.role.options.max_turns))
        agent.add(UserMessage(task.prompt, task.shared))
        return await agent.run()

    async def agent(self, task: Task, ctx: RowContext, turns: "TurnsLeft") -> "Agent":
        agent = Agent(*await self._equipment(task), ToolContext(task, ctx), turns)
        if agent.config.has_subagents:
            agent.tool_ctx.subagents = Subagents(agent, self)
        return agent

    async def _equipment(self, task: Task) -> tuple[AgentConfig, Model]:
        """Shared by all tasks that differ only in their prompts."""
        kind = task.role, task.schema, task.opening, task.tools, task.depth, task.shared
        return self._ready.get(kind) or self._ready.setdefault(kind, await self._connect(task))


@dataclass(slots=True)
class TurnsLeft:
    """For a worker and its subagents together."""

    number: int


class Agent:
    def __init__(self, config: AgentConfig, model: Model, tool_ctx: ToolContext, turns: TurnsLeft) -> None:
        self.config, self.tool_ctx, self.ctx, self.turns = config, tool_ctx, tool_ctx.row, turns
        self.history: list[Turn] = []
        self._model, self._reports = model, tool_ctx.task.schema is not None
        self._idle_turns = self._rejected_turns = 0
        self._call_ids: set[str] = set()
        self._unanswered: list[ToolCall] = []

    async def run(self) -> Outcome:
        inbox = self.ctx.inbox
        try:
            while self.turns.number:
                self.turns.number -= 1
                if inbox.messages:
                    self.add(UserMessage(inbox.take(), kind="message"))
                async with inbox.step():  # A message may cut it short, which leaves calls unanswered.
                    if outcome := await self._act(await self._ask()):
                        return outcome
                for call in list(self._unanswered):
                    self._give(call, "This call was interrupted, and may not have run to its end.")
                await self.ctx.slot.take()  # It may have been given up when the step was cut short.
        finally:
            await self._dismiss_subagents()
        turns = self.tool_ctx.task.role.options.max_turns
        return Failed(ErrorKind.MAX_TURNS, f"worker used all {turns} turns; raise --max-turns")

    def add(self, message: Message) -> None:
        self.ctx.transcript.append(message)
        remember(self.history, message)
        if isinstance(message, Reply):
            self._call_ids.update(call.id for call in message.calls)

    async def _ask(self) -> Reply:
        self.ctx.transcript.step("thinking")
        while True:
            try:
                return await self._model.reply(self.history, self.ctx.slot, self.ctx.totals)
            except ContextFull:
                if not can_shorten(self.history):
                    raise
                self.add(Shortening())
                self.tool_ctx.lines_read, self.tool_ctx.read_whole = {}, set()

    async def _act(self, reply: Reply) -> Outcome | None:
        work = [call for call in reply.calls if call.name not in (REPORT, FAILURE)]
        too_early = [call for call in reply.calls if call.name in (REPORT, FAILURE)] if work else []
        # Such a report was written before the results that it rests on. Left in the history, a small model repeats it.
        reply.calls = work or reply.calls
        give_unique_ids(reply.calls, self._call_ids)
        self.add(reply)
        if reply.refusal:
            return Failed(ErrorKind.WORKER_FAILED, f"the model refused: {one_line(reply.refusal, 1000)}")
        for call in too_early:
            self.add(Note(f"A report made together with other calls was dropped.\n{call.name} {call.text}"))
        if not self._reports and not reply.calls and reply.text.strip() and not reply.cut_off:
            return await self._end_with(reply.text)
        # One broken call stops them all: the others may depend on it, and some servers call a cut-off reply complete.
        problem = _CUT_OFF if reply.cut_off else next((call.problem for call in work if call.problem), "")
        return await self._run_calls(reply, problem, did_work=bool(work and not problem))

    async def _run_calls(self, reply: Reply, problem: str, *, did_work: bool) -> Outcome | None:
        """Each call gives text for the model, or the outcome. None: the loop goes on."""
        self._unanswered, rejection = list(reply.calls), ""
        for call in reply.calls:
            try:
                result = await self._call(call, problem or call.problem)
                if isinstance(result, Completed) and (objection := await self._objection(result)):
                    did_work, result = True, f"Error: {objection}"  # The check counts its own tries.
                if not isinstance(result, str):
                    return result
            except Rejected as error:
                rejection = str(error)
                result = f"Error: The report was not accepted: {error}. Call {REPORT} again with a corrected result."
            except ToolError as error:
                result = f"Error: {error}"
            self._give(call, result)
        if did_work:
            self._idle_turns = 0
            return None
        return self._after_rejection(rejection) if rejection else self._after_idling(reply, problem)

    async def _call(self, call: ToolCall, problem: str) -> str | Outcome:
        tool = self.config.tools.get(call.name)
        if tool is None:
            raise ToolError(f"There is no tool {call.name!r}. The tools are: {', '.join(self.config.tools)}.")
        if problem or call.arguments is None:
            raise Rejected(problem) if call.name == REPORT else ToolError(f"Nothing was run: {problem}.")
        if tool.ends:
            return await tool.call(call.arguments, self.tool_ctx)
        self.ctx.transcript.step(one_line(f"{call.name} {call.text}", 80))
        return await tool.call(tool.checked(call.arguments), self.tool_ctx)

    def _give(self, call: ToolCall, output: str) -> None:
        output = masked(output, self.ctx.secrets).encode(errors="replace").decode()
        self._unanswered.remove(call)
        self.add(ToolResult(call.id, output if output.strip() else "(no output)", call.name))

    async def _end_with(self, text: str) -> Outcome | None:
        if self.tool_ctx.subagents and self.tool_ctx.subagents.working():
            await self.ctx.inbox.wait(self.ctx.slot)
        if self.ctx.inbox.messages:
            return None
        if objection := await self._objection(outcome := Completed(text)):
            self.add(UserMessage(objection, kind="reminder"))
            return None
        return outcome

    async def _objection(self, outcome: Completed) -> str | None:
        inbox = self.ctx.inbox
        if USER not in inbox.senders():
            await self._dismiss_subagents()
            inbox.raise_if_aborted()
            if objection := await self.ctx.check(outcome.result):
                return objection
        if USER in inbox.senders():
            return "Not accepted yet: a message from the user came meanwhile. Heed it, then finish again."
        return None

    def _after_rejection(self, reason: str) -> Outcome | None:
        self._rejected_turns += 1
        if self._rejected_turns < _TRIES:
            return None
        return Failed(ErrorKind.INVALID_RESULT, f"{_TRIES} reports were not valid; the last: {reason}")

    def _after_idling(self, reply: Reply, problem: str) -> Outcome | None:
        self._idle_turns += 1
        if self._idle_turns >= _TRIES:
            return Failed(ErrorKind.NO_REPORT, f"worker finished without calling {REPORT}: {why_idle(reply)}")
        if not reply.calls:
            reminder = _REMINDER if self._reports else "Give your answer now."
            self.add(UserMessage(f"Error: {problem}. {reminder}" if problem else reminder, kind="reminder"))
        return None

    async def _dismiss_subagents(self) -> None:
        if self.tool_ctx.subagents:
            await self.tool_ctx.subagents.dismiss()


def remember(history: list[Turn], message: Message) -> None:
    """A conversation is its transcript, put through this message by message."""
    if isinstance(message, Shortening):
        shorten(history)
    elif isinstance(message, UserMessage) and history and isinstance(last := history[-1], UserMessage):
        history[-1] = UserMessage(f"{last.text}\n\n{message.text}", last.shared)  # Some chat templates reject two.
    elif not isinstance(message, Note) and not (isinstance(message, Reply) and message.refusal):
        history.append(message)


def give_unique_ids(calls: list[ToolCall], used: set[str]) -> None:
    for call in calls:
        if not call.id or call.id in used:
            call.id = uuid.uuid4().hex[:9]  # Mistral's templates take nine letters and digits, and nothing else.
        used.add(call.id)


def why_idle(reply: Reply) -> str:
    """Why a reply holds no call that can be run."""
    if reply.cut_off:
        return "its replies were truncated at the output limit; ask for less, or lower --effort"
    if problems := [call.problem for call in reply.calls if call.problem]:
        return f"its calls were truncated or malformed: {problems[0]}"
    if _CALL_AS_TEXT.search(reply.text):
        return "it wrote the call as text; turn on the server's tool call parser for this model"
    # llama.cpp's Responses wire does not say when it cuts a reply off.
    return f"it last said: {one_line(reply.text)}" if reply.text.strip() else "its reply was empty, perhaps truncated"
