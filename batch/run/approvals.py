"""Decides what happens when a worker needs a person's approval."""

import asyncio
import time
from dataclasses import dataclass, replace
from pathlib import Path

from batch.config.options import Options
from batch.core.errors import ErrorKind, RowFailed, ToolError
from batch.core.events import Observer
from batch.core.text import one_line
from batch.job.job import Job
from batch.journal.attempts import Attempt, Recorder
from batch.journal.journal import Journal
from batch.journal.steering import ApprovalAnswer
from batch.worker.agent.loop import Agent
from batch.worker.tools.base import ApprovalRequest

_POLL = 0.1


@dataclass(frozen=True)
class Question:
    output: Path
    item_id: str
    action: ApprovalRequest
    answer: asyncio.Future[ApprovalAnswer]  # Cancelled when it no longer needs one.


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

    async def require(self, attempt: Attempt, agent: Agent, action: ApprovalRequest) -> None:
        """Returns if it is approved."""
        if self._yolo or action.always_covers in self._always:
            answer = "always"
        elif self._policy == "ask":
            answer = await self._ask(attempt, agent, action)
        else:
            answer = "no" if self._policy == "deny" else "nobody could be asked"
        agent.record("approval", text=f"{action.what}\nReason: {action.reason or '(none given)'}\nAnswer: {answer}")
        if answer == "no":
            attempt.denied += 1
            raise ToolError(f"Denied: you may not {one_line(action.what)}. Go on without it, or report failure.")
        if answer not in ("yes", "always"):
            advice = "answer with --on-approval ask" + (
                action.in_advance and f", or in advance with {action.in_advance}"
            )
            raise RowFailed(ErrorKind.APPROVAL_REQUIRED, f"{answer} to approve: {one_line(action.what, 500)}; {advice}")

    async def _ask(self, attempt: Attempt, agent: Agent, action: ApprovalRequest) -> str:
        question = Question(
            self._journal.output, attempt.row.item_id, action, asyncio.get_running_loop().create_future()
        )
        attempt.step("waiting for approval")
        texts = [text.encode(errors="replace").decode() for text in (action.what, action.reason, action.kind)]
        with self._recorder.writing():
            self._recorder.save(attempt, "running")
            number = self._journal.value(
                "INSERT INTO approvals VALUES (NULL, ?, ?, ?, ?, ?, NULL) RETURNING id",
                question.item_id,
                *texts,
                time.time(),
            )
        self._observer.ask(question)
        try:
            async with agent.slot.aside():
                answer = await self._wait(question, number)
                self._forget(question, number)
                attempt.step("waiting for a slot")
        finally:
            self._forget(question, number)
        attempt.step("working")
        return answer

    async def _wait(self, question: Question, number: int) -> str:
        deadline = time.monotonic() + self._timeout
        while time.monotonic() < deadline:
            await asyncio.wait([question.answer], timeout=_POLL)
            stored = self._journal.value("SELECT answer FROM approvals WHERE id = ?", number)
            answer = question.answer.result() if question.answer.done() else stored
            if answer == "always" or (not answer and question.action.always_covers in self._always):
                self._always.add(question.action.always_covers)
                return "always"
            if answer:
                return answer
        return f"nobody came within {self._timeout:g} s"

    def _forget(self, question: Question, number: int) -> None:
        question.answer.cancel()
        with self._recorder.writing():
            self._journal.db.execute("DELETE FROM approvals WHERE id = ?", [number])
