"""Asks the person at the terminal for approvals, one at a time, while the job goes on."""

import asyncio
import os
import shlex
import sys
import termios
from collections import deque
from contextlib import suppress
from functools import cached_property

from batch.core.events import ApprovalAnswer, Question
from batch.core.text import one_line, printable
from batch.journal.journal import open_journal
from batch.views import terminal, words
from batch.views.transcript import row_text

_ANSWERS: dict[str, ApprovalAnswer] = {
    "y": "yes",
    "yes": "yes",
    "a": "always",
    "always": "always",
    "n": "no",
    "no": "no",
}


class Prompt:
    def __init__(self) -> None:
        self._questions: deque[Question] = deque()

    @cached_property
    def _keyboard(self) -> int | None:
        if sys.stderr.isatty():
            with suppress(OSError):  # Stdin may be the job's input.
                return os.dup(0) if os.isatty(0) else os.open("/dev/tty", os.O_RDONLY)
        return None

    @property
    def is_possible(self) -> bool:
        return self._keyboard is not None

    @property
    def is_open(self) -> bool:
        return bool(self._questions)

    def ask(self, question: Question) -> None:
        if not self._has_keyboard():
            self._tell_how(question)
            return
        self._questions.append(question)
        question.answer.add_done_callback(lambda _: self._settled(question))
        if len(self._questions) == 1:
            self._open()

    def _has_keyboard(self) -> bool:
        """A job in the background that touched the terminal would be suspended."""
        try:
            return self._keyboard is not None and os.tcgetpgrp(self._keyboard) == os.getpgrp()
        except OSError:
            return self._keyboard is not None and os.isatty(self._keyboard)

    def _tell_how(self, question: Question) -> None:
        terminal.tell(words.request_text(question.item_id, question.request.what, question.request.reason))
        terminal.tell(words.answer_hint(shlex.quote(words.short(question.output)), question.item_id))

    def _open(self) -> None:
        question = self._questions[0]
        if self._keyboard is None or not self._has_keyboard():
            return self._tell_how(question)
        termios.tcflush(self._keyboard, termios.TCIFLUSH)  # What was typed before the question is no answer to it.
        terminal.tell("\n" + words.request_text(question.item_id, question.request.what, question.request.reason))
        always = f" for `{one_line(question.request.kind, 60)}`" if question.request.kind else ""
        terminal.write(sys.stderr, printable(f"  [y]es, [a]lways{always}, [n]o, [o]pen the transcript: "))
        asyncio.get_running_loop().add_reader(self._keyboard, self._read, self._keyboard)
        os.set_blocking(self._keyboard, True)  # Watching it made it non-blocking, and with it our own output.
        return None

    def _read(self, keyboard: int) -> None:
        question, typed = self._questions[0], b""
        with suppress(OSError):
            typed = os.read(keyboard, 4096) if self._has_keyboard() else b""
        asyncio.get_running_loop().remove_reader(keyboard)
        text = typed.decode(errors="replace").strip().lower()
        if question.answer.done():
            return
        if not typed:
            self._tell_how(question)
        elif text in _ANSWERS:
            question.answer.set_result(_ANSWERS[text])
        else:
            if text == "o":
                with open_journal(question.output) as journal:
                    terminal.tell(row_text(journal.transcripts.of_row(question.item_id)))
            self._open()

    def _settled(self, question: Question) -> None:
        was_open = question is self._questions[0]
        self._questions.remove(question)
        if was_open and self._keyboard is not None:
            asyncio.get_running_loop().remove_reader(self._keyboard)
            if question.answer.cancelled():
                terminal.tell("(no longer waiting)")
            # After a moment: "always" may settle the next one too, and a late key press must not answer it.
            asyncio.get_running_loop().call_later(0.3, self._open_if_first, self._questions and self._questions[0])

    def _open_if_first(self, question: object) -> None:
        if self._questions and self._questions[0] is question:
            self._open()
