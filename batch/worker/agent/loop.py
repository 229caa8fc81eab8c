"""The agent loop: ask the model, run its calls, and go on until it has finished."""

import re
import uuid
from collections.abc import Awaitable, Callable
from copy import copy
from dataclasses import dataclass
from typing import NoReturn, Self

from batch.core.errors import ErrorKind, RowFailed, ToolError
from batch.core.messages import Reply, ToolCall, ToolResult, Turn, UserMessage
from batch.core.slot import Slot
from batch.core.text import one_line
from batch.job.job import Role
from batch.llm.endpoint import masked
from batch.llm.model import ContextFull, Model
from batch.worker.agent.history import shorten
from batch.worker.contract import USER, Member
from batch.worker.tools.base import Desk, Finished, Tool
from batch.worker.tools.report import FAILURE, REPORT, Rejected

_TRIES = 3
_REMINDER = f"Call {REPORT} now with the result, or {FAILURE} if the task cannot be done. Text is not read."
_CUT_OFF = "the reply was cut off at the output limit; send less at a time"
_CALL_AS_TEXT = re.compile(rf'<tool_call|<function|\[TOOL_CALLS\]|"arguments"\s*:|"parameters"\s*:|{REPORT}\W*[({{]')


@dataclass(frozen=True)
class Kit:
    """What every agent of one role and depth works with."""

    role: Role
    model: Model
    tools: dict[str, Tool]
    for_child: Callable[[str], Awaitable["Kit"]]


class Agent(Member):
    """One that has the report tool ends with a report. Any other ends with a message."""

    def __init__(self, kit: Kit, desk: Desk, slot: Slot, name: str = "", parent: Self | None = None) -> None:
        super().__init__(slot, name, parent)
        self.kit, self.desk = kit, desk
        self.history: list[Turn] = []
        self.accept: Callable[[Agent, Finished], Awaitable[None]] | None = None  # Raises ToolError to object.
        # By a file's name and digest. Only a file that is whole in the conversation may be written whole.
        self.lines_read: dict[tuple[str, str], set[int]] = {}
        self.read_whole: set[tuple[str, str]] = set()
        self._idle_turns = self._rejected_turns = 0
        self._call_ids: set[str] = set()
        self._unanswered: list[ToolCall] = []

    def tell(self, kind: str, text: str, shared: int = 0) -> None:
        self.record(kind, text=text)
        if self.history and isinstance(
            last := self.history[-1], UserMessage
        ):  # Some chat templates reject two in a row.
            self.history[-1] = UserMessage(f"{last.text}\n\n{text}", last.shared)
        else:
            self.history.append(UserMessage(text, shared))

    def inherit(self, history: list[Turn]) -> None:
        self.history = [copy(turn) for turn in history]
        self._call_ids = {turn.call_id for turn in history if isinstance(turn, ToolResult)}

    def record(self, kind: str, **body: object) -> None:
        self.desk.transcript.add(self.path, kind, body)

    async def run(self) -> Finished:
        try:
            while self.desk.turns_left:
                self.desk.turns_left -= 1
                if self.inbox:
                    self.tell("message", self.take_mail())
                async with self.step():
                    await self._act(await self._ask())
                for call in list(self._unanswered):
                    self._give(call, "This call was interrupted, and may not have run to its end.")
                await self.slot.take()  # It may have been given up when the step was cut short.
        except Finished as finished:
            # Its frames hold it in turn, which would keep the whole conversation until the next collection.
            finished.__context__ = None
            return finished.with_traceback(None)
        finally:
            await self.dismiss_children()
        turns = self.kit.role.options.max_turns
        raise RowFailed(ErrorKind.MAX_TURNS, f"worker used all {turns} turns; raise --max-turns")

    async def _ask(self) -> Reply:
        self._doing("thinking")
        while True:
            try:
                reply = await self.kit.model.reply(self.history, self.slot, self.desk.spend)
                break
            except ContextFull:
                if not shorten(self.history):
                    raise
                self.lines_read, self.read_whole = {}, set()
                self.record("note", text="The conversation was shortened to fit the context window.")
        self.record("reply", text=reply.text, calls=[[call.name, call.text] for call in reply.calls])
        if reply.refusal:
            raise RowFailed(ErrorKind.WORKER_FAILED, f"the model refused: {one_line(reply.refusal, 1000)}")
        return reply

    async def _act(self, reply: Reply) -> None:
        work = [call for call in reply.calls if call.name not in (REPORT, FAILURE)]
        if work and len(work) < len(reply.calls):
            # It was written before the results that it rests on. Left in the history, a small model repeats it.
            self.record("note", text="A report made together with other calls was dropped.")
            reply.calls = work
        give_unique_ids(reply.calls, self._call_ids)
        self.history.append(reply)
        self._unanswered = list(reply.calls)
        if REPORT not in self.kit.tools and not reply.calls and reply.text.strip() and not reply.cut_off:
            return await self._end_with(reply.text)
        # One broken call stops them all: the others may depend on it, and some servers call a cut-off reply complete.
        problem = _CUT_OFF if reply.cut_off else next((call.problem for call in work if call.problem), "")
        rejections = [await self._answer(call, problem or call.problem) for call in reply.calls]
        if (work and not problem) or None in rejections:
            self._idle_turns = 0
        elif any(rejections):
            self._rejected_turns += 1
            if self._rejected_turns >= _TRIES:
                last = [each for each in rejections if each][-1]
                raise RowFailed(ErrorKind.INVALID_RESULT, f"{_TRIES} reports were not valid; the last: {last}")
        else:
            self._idle_turns += 1
            if self._idle_turns >= _TRIES:
                raise RowFailed(ErrorKind.NO_REPORT, f"worker finished without calling {REPORT}: {why_idle(reply)}")
            if not reply.calls:
                reminder = _REMINDER if REPORT in self.kit.tools else "Give your answer now."
                self.tell("reminder", f"Error: {problem}. {reminder}" if problem else reminder)
        return None

    async def _end_with(self, text: str) -> None:
        if any(child.is_working for child in self.children.values()):
            await self.sleep()
        if not self.inbox:
            try:
                await self._end(Finished(text))
            except ToolError as objection:
                self.tell("reminder", str(objection))

    async def _end(self, finished: Finished) -> NoReturn:
        if not self._has_heard_from_user():
            await self.dismiss_children()
            self.raise_if_aborted()
            if self.accept:
                await self.accept(self, finished)
        if self._has_heard_from_user():
            raise ToolError("Not accepted yet: a message from the user came meanwhile. Heed it, then finish again.")
        raise finished

    def _has_heard_from_user(self) -> bool:
        return any(sender == USER for sender, _ in self.inbox)

    async def _answer(self, call: ToolCall, problem: str) -> str | None:
        """Gives the call its result. Returns why a report was not valid, or None for a valid one that was sent back."""
        rejection: str | None = ""
        try:
            try:
                output = await self._run(call, problem)
            except Finished as finished:
                rejection = None
                await self._end(finished)
        except Rejected as error:
            rejection = str(error)
            output = f"Error: The report was not accepted: {rejection}. Call {REPORT} again with a corrected result."
        except ToolError as error:
            output = f"Error: {error}"
        self._give(call, output)
        return rejection

    def _give(self, call: ToolCall, output: str) -> None:
        output = masked(output, self.desk.secrets).encode(errors="replace").decode()
        self.history.append(answer := ToolResult(call.id, output if output.strip() else "(no output)"))
        self._unanswered.remove(call)
        self.record("tool", name=call.name, text=answer.text)

    async def _run(self, call: ToolCall, problem: str) -> str:
        tool = self.kit.tools.get(call.name)
        if tool is None:
            raise ToolError(f"There is no tool {call.name!r}. The tools are: {', '.join(self.kit.tools)}.")
        if problem or call.arguments is None:
            raise Rejected(problem) if call.name == REPORT else ToolError(f"Nothing was run: {problem}.")
        if tool.ends:
            return await tool.run(self, call.arguments)
        self._doing(one_line(f"{call.name} {call.text}", 80))
        return await tool.run(self, tool.checked(call.arguments))

    def _doing(self, text: str) -> None:
        self.desk.transcript.step(f"{self.path}: {text}" if self.path else text)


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
