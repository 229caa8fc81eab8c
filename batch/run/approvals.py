"""Decides what happens when a worker needs a person's approval."""

import asyncio
import time
from dataclasses import replace

from batch.config.options import Options
from batch.core.errors import ErrorKind, RowFailed
from batch.core.events import ApprovalRequest, Observer, Question
from batch.core.messages import Note
from batch.core.slot import Slot
from batch.core.text import one_line
from batch.job.job import Job
from batch.journal.attempts import Attempt, Recorder
from batch.journal.journal import Journal
from batch.worker.contract import RowContext

_POLL = 0.1


def with_approval_policy(job: Job, observer: Observer) -> Job:
    """Settles the default, which depends on whether a person is there. Workers are told what asking leads to."""
    policy = job.options.on_approval or ("ask" if observer.can_ask() else "fail")
    return replace(job, options=job.options.model_copy(update={"on_approval": policy}))


class Approvals:
    def __init__(self, journal: Journal, recorder: Recorder, options: Options, observer: Observer) -> None:
        self._journal, self._recorder, self._observer = journal, recorder, observer
        self._policy = options.on_approval
        self._timeout, self._yolo = options.approval_timeout, options.yolo
        self._always: set[str] = set()

    async def decide(self, attempt: Attempt, ctx: RowContext, request: ApprovalRequest) -> bool:
        if self._yolo or request.always_covers in self._always:
            answer = "always"
        elif self._policy == "ask":
            answer = await self._ask(attempt, ctx.slot, request)
        else:
            answer = "no" if self._policy == "deny" else "nobody could be asked"
        said = f"{request.what}\nReason: {request.reason or '(none given)'}\nAnswer: {answer}"
        ctx.transcript.append(Note(said, "approval"))
        if answer not in ("yes", "always", "no"):
            in_advance = request.in_advance and f", or in advance with {request.in_advance}"
            message = f"{answer} to approve: {one_line(request.what, 500)}; answer with --on-approval ask{in_advance}"
            raise RowFailed(ErrorKind.APPROVAL_REQUIRED, message)
        attempt.denied += answer == "no"
        return answer != "no"

    async def _ask(self, attempt: Attempt, slot: Slot, request: ApprovalRequest) -> str:
        answer = asyncio.get_running_loop().create_future()
        question, step = Question(self._journal.output, attempt.row.item_id, request, answer), attempt.transcript.step
        step("waiting for approval")
        with self._journal.writing():
            self._recorder.save(attempt, "running")
            number = self._journal.steering.post_request(question.item_id, request)
        self._observer.ask(question)
        try:
            async with slot.aside():
                given = await self._wait(question, number)
                self._withdraw(question, number)
                step("waiting for a slot")
        finally:
            self._withdraw(question, number)
        step("working")
        return given

    async def _wait(self, question: Question, number: int) -> str:
        deadline, covers = time.monotonic() + self._timeout, question.request.always_covers
        while time.monotonic() < deadline:
            await asyncio.wait([question.answer], timeout=_POLL)
            answer = question.answer.result() if question.answer.done() else self._journal.steering.answer_to(number)
            if answer == "always" or (not answer and covers in self._always):
                self._always.add(covers)
                return "always"
            if answer:
                return answer
        return f"nobody came within {self._timeout:g} s"

    def _withdraw(self, question: Question, number: int) -> None:
        question.answer.cancel()
        self._journal.steering.withdraw_request(number)
