"""The view itself: it keeps the panes fresh, and turns keys into steering."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from rich.text import Text
from textual import on, work
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container
from textual.screen import Screen
from textual.widgets import Input, Static

from batch.core.errors import Refused
from batch.core.events import ApprovalAnswer
from batch.core.text import keep_ends, one_line, printable
from batch.journal.journal import Journal
from batch.journal.runs import Waiting
from batch.views.watch import look, queries
from batch.views.watch.dialogs import Choose, Compose
from batch.views.watch.queries import STATUSES, Filter, Listing
from batch.views.watch.rows import RowList
from batch.views.watch.story import Story
from batch.views.watch.transcript import TranscriptPane
from batch.views.words import request_text, short

_POLL = 0.25
_ANSWERS: dict[str, ApprovalAnswer] = {"y": "yes", "A": "always", "d": "no"}
_HELP = {
    "↑ ↓ j k": "move or scroll; also PgUp, PgDn, Home, End",
    "tab": "switch between the rows and the transcript",
    "enter": "the transcript alone, and back",
    "/  f": "filter by text, by status; esc clears both",
    "n": "the next row that waits for approval, or failed",
    "a": "read a row's request, and approve or deny it",
    "m": "send the worker a message, for its next turn",
    "i": "interrupt its step with a message",
    "x  X": "stop the row, the job",
    "q": "quit; the job goes on",
}


class Board(Screen[None]):
    AUTO_FOCUS = "RowList"
    HORIZONTAL_BREAKPOINTS = [(0, "narrow"), (150, "wide")]  # noqa: RUF012
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("q", "app.quit"),
        Binding("question_mark", "help"),
        # With priority, the focus moves before the next key is routed, so text typed ahead is not taken for commands.
        Binding("enter", "enter", priority=True),
        Binding("escape", "back", priority=True),
        Binding("slash", "search", priority=True),
        Binding("m", "send(False)", priority=True),
        Binding("i", "send(True)", priority=True),
        Binding("f", "next_status"),
        Binding("n", "attend"),
        Binding("a", "answer"),
        Binding("x", "stop_row"),
        Binding("X", "stop_job"),
    ]

    def __init__(self, output: Path) -> None:
        super().__init__()
        self._output, self._name_shown = output, short(output)
        self._listing: Listing | None = None
        self._status = ""
        self._filtered, self._moved = asyncio.Event(), asyncio.Event()
        self._header, self._keys = Static(id="header"), Static(id="keys")
        self._search = Input(placeholder="Filter by id, cell, agent, step, result or error", id="filter", compact=True)
        self._rows, self._transcript = RowList(output), TranscriptPane()
        self._panes = Container(self._rows, self._transcript, id="panes")

    def compose(self) -> ComposeResult:
        yield from (self._header, self._search, self._panes, self._keys)

    def on_mount(self) -> None:
        self._keep_rows_fresh()
        self._keep_transcript_fresh()

    def on_resize(self) -> None:
        self._describe()

    def on_screen_suspend(self) -> None:
        self.add_class("behind")

    def on_screen_resume(self) -> None:
        self.remove_class("behind")

    @work
    async def _keep_rows_fresh(self) -> None:
        while True:
            began, last = time.monotonic(), self._listing
            query = partial(queries.listing, wanted=Filter(self._search.value, self._status), last=last)
            try:
                self._listing = await asyncio.to_thread(queries.read, self._output, query)
            except Refused as refusal:
                self._listing = None
                self._header.update(look.plain(str(refusal), "bold red"))
            if self._listing and self._listing is not last:
                self._rows.show(self._listing)
                self._describe()
            # A large job is looked at less often, to leave the processor to the run.
            await _pause(self._filtered, max(_POLL, 3 * (time.monotonic() - began)))

    @work
    async def _keep_transcript_fresh(self) -> None:
        story, told = Story(None), None
        while True:
            if story.item_id != self._rows.selected:
                story = Story(self._rows.selected)
            row = None
            if story.item_id is not None:
                with suppress(Refused):  # The row or the job is gone, which the list is about to show.
                    row = await asyncio.to_thread(queries.read, self._output, partial(_read_on, story))
            if row and not story.continues_in(row):
                story = Story(story.item_id)
                continue
            if story is not told:
                told = story
                self._transcript.clear()
                self._transcript.border_title = look.plain(one_line(story.item_id or ""))
            self._transcript.extend(list(story.news(row)) if row else [])
            await _pause(self._moved, _POLL)

    def _describe(self) -> None:
        if not (listing := self._listing):
            return
        status, width = listing.status, self.size.width - 2
        self._header.update(look.header(status, self._name_shown, width))
        title = f"{listing.filter.status} rows".strip().capitalize()
        found = f": {len(listing.matches):,} of {status.total_items:,}" if listing.filter != Filter() else ""
        self._rows.border_title = Text(title + found)
        request = self._request()
        self._transcript.border_subtitle = " waits for approval: press a " if request else None
        keys = {"a": "answer"} if request else {}
        if status.approvals or status.failed_items:
            keys["n"] = "next"
        if status.state == "running":
            keys |= {"m": "message", "i": "interrupt", "x": "stop"}
        if width >= 76:
            keys |= {"/": "find"} | ({} if request else {"f": "status"})
        self._keys.update(look.hints(keys | {"?": "keys", "q": "quit"}, width))

    def _request(self) -> Waiting | None:
        waiting = self._listing.status.approvals if self._listing else []
        return next((each for each in waiting if each.item_id == self._rows.selected), None)

    @on(RowList.Moved)
    def _follow_selection(self) -> None:
        self._moved.set()
        self._describe()

    def on_input_changed(self) -> None:
        self._search.display = bool(self._search.value) or self.focused is self._search
        self._filtered.set()

    def on_descendant_blur(self) -> None:
        self._search.display = bool(self._search.value) or self.focused is self._search

    def action_search(self) -> None:
        self._panes.remove_class("zoomed")
        self._search.display = True
        self.set_focus(self._search)

    def action_next_status(self) -> None:
        self._status = STATUSES[(STATUSES.index(self._status) + 1) % len(STATUSES)]
        self._filtered.set()

    def action_enter(self) -> None:
        if self.focused is not self._search:
            self._panes.toggle_class("zoomed")
        self.set_focus(self._transcript if self._panes.has_class("zoomed") else self._rows)

    def action_back(self) -> None:
        if self.focused is not self._transcript:
            self._status, self._search.value, self._search.display = "", "", False
            self._filtered.set()
        self._panes.remove_class("zoomed")
        self.set_focus(self._rows)

    def action_help(self) -> None:
        lines = [Text.assemble((f"{keys:<9}", "bold cyan"), does) for keys, does in _HELP.items()]
        self.app.push_screen(Choose("Keys", Text("\n").join(lines), {}))

    async def action_attend(self) -> None:
        alive = bool(self._listing and self._listing.status.state == "running")
        query = partial(queries.needing_attention, item_id=self._rows.selected, alive=alive)
        try:
            index = await asyncio.to_thread(queries.read, self._output, query)
        except Refused as refusal:
            return self._tell(str(refusal), refused=True)
        if index is None:
            return self._tell("No row waits for approval, and none has failed.")
        return self._rows.go_to(index)

    async def action_answer(self) -> None:
        if not (request := self._request()):
            return self._tell("This row is not waiting for an approval. Press n to find one.", refused=True)
        text = look.plain(request_text(request.item_id, request.action, request.reason))
        always = f"always approve `{request.kind}`" if request.kind else "always approve just this"
        return await self._ask(
            Choose("Approval", text, {"y": "approve", "A": always, "d": "deny"}, safe="d"),
            lambda journal, key: journal.steering.answer(request.item_id, _ANSWERS[key], request.id),
        )

    async def action_send(self, interrupt: bool) -> None:
        if (item_id := self._rows.selected) is not None:
            await self._ask(
                Compose(f"Interrupt {item_id} with a message" if interrupt else f"Message to {item_id}"),
                lambda journal, text: journal.steering.send(item_id, text, interrupt=interrupt),
            )

    async def action_stop_row(self) -> None:
        if (item_id := self._rows.selected) is not None:
            text = look.plain(f"Stop {one_line(item_id)}? It fails as stopped, and the other rows go on.")
            await self._ask(
                Choose("Stop the row", text, {"y": "stop it"}), lambda journal, _: journal.steering.stop(item_id)
            )

    async def action_stop_job(self) -> None:
        text = Text("Stop the whole job? Its running rows stay pending, and running it again continues it.")
        await self._ask(Choose("Stop the job", text, {"y": "stop it"}), lambda journal, _: journal.steering.stop(None))

    async def _ask(self, dialog: Screen[str], act: Callable[[Journal, str], str]) -> None:
        if not self._listing or self._listing.status.state != "running":
            self._tell("The job is not running, so there is nothing to steer.", refused=True)
        elif self.is_active:
            await self.app.push_screen(dialog, partial(self._steer, act))

    def _steer(self, act: Callable[[Journal, str], str], answer: str | None) -> None:
        async def steer(answer: str) -> None:
            try:
                self._tell(await asyncio.to_thread(queries.read, self._output, lambda journal: act(journal, answer)))
            except Refused as refusal:
                self._tell(str(refusal), refused=True)
            self._filtered.set()

        if answer is not None:
            self.run_worker(steer(answer))

    def _tell(self, words: str, *, refused: bool = False) -> None:
        self.app.clear_notifications()
        self.notify(printable(keep_ends(words, 400)), severity="error" if refused else "information", markup=False)


class WatchApp(App[None]):
    CSS_PATH = "watch.tcss"
    TITLE = "spawn-agents watch"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+c", "quit", priority=True)]

    def __init__(self, output: Path) -> None:
        # The terminal's own colours. Without `ansi_color`, NO_COLOR turns them into black on black.
        super().__init__(ansi_color=True)
        self._output = output
        self.theme = "ansi-dark"
        self.animation_level = "none"

    def get_default_screen(self) -> Board:
        return Board(self._output)


def _read_on(story: Story, journal: Journal) -> dict[str, Any]:
    with journal.snapshot():
        return journal.transcripts.of_row(story.item_id or "", story.after)


async def _pause(wake: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await wake.wait()
    wake.clear()
