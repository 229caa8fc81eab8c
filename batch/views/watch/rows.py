"""The list of rows. Only those on the screen are read."""

from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from batch.core.errors import Refused
from batch.core.text import dollars
from batch.views.watch import queries
from batch.views.watch.look import MARKS, cell, plain
from batch.views.watch.queries import Line, Listing
from batch.views.words import clock


class RowList(ScrollView, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1)"),
        Binding("down,j", "move(1)"),
        Binding("pageup", "page(-1)"),
        Binding("pagedown", "page(1)"),
        Binding("home,g", "end(-1)"),
        Binding("end,G", "end(1)"),
    ]

    class Moved(Message):
        pass

    def __init__(self, output: Path) -> None:
        super().__init__()
        self._output = output
        self._listing: Listing | None = None
        self._indexes: Sequence[int] = ()
        self._cursor = 0
        self._lines: dict[int, Line] = {}
        self._id_width = self._agent_width = 5
        self.selected: str | None = None

    def show(self, listing: Listing) -> None:
        last, self._listing, self._indexes = self._listing, listing, listing.matches
        index = None
        with suppress(Refused):
            index = queries.read(self._output, lambda journal: journal.rows.index_of(self.selected))
        if last and (last.filter, last.run) == (listing.filter, listing.run) and index is not None:
            # The row that is being read stays when it stops matching.
            self._place(self._include(index), reveal=False)
        else:
            at = bisect_left(self._indexes, index or 0)
            self._place(at if index in self._indexes[at : at + 1] else 0)

    def go_to(self, index: int) -> None:
        self._place(self._include(index))

    def action_move(self, by: int) -> None:
        self._place(self._cursor + by)

    def action_page(self, direction: int) -> None:
        self.action_move(direction * self._page)

    def action_end(self, direction: int) -> None:
        self.action_move(direction * len(self._indexes))

    def on_click(self, event: events.Click) -> None:
        if (offset := event.get_content_offset(self)) and offset.y:
            self._place(self.scroll_offset.y + offset.y - 1)

    def on_resize(self) -> None:
        self._place(self._cursor)

    @property
    def _page(self) -> int:
        return max(1, self.size.height - 1)

    def _include(self, index: int) -> int:
        at = bisect_left(self._indexes, index)
        if index not in self._indexes[at : at + 1]:
            self._indexes = [*self._indexes[:at], index, *self._indexes[at:]]
        return at

    def _place(self, cursor: int, *, reveal: bool = True) -> None:
        self._cursor = cursor = max(0, min(cursor, len(self._indexes) - 1))
        self.virtual_size = Size(0, max(1, len(self._indexes)) + 1)
        if reveal:
            top = min(cursor, max(self.scroll_offset.y, cursor - self._page + 1))
            self.scroll_to(y=top, animate=False, immediate=True, force=True)
        self._lines = {}
        self._load(self._indexes[cursor : cursor + 1])
        selected = next((line.item_id for line in self._lines.values()), None)
        if selected != self.selected:
            self.selected = selected
            self.post_message(self.Moved())
        self.refresh()

    def _load(self, indexes: Sequence[int]) -> None:
        if self._listing and any(index not in self._lines for index in indexes):
            alive = self._listing.status.state == "running"
            with suppress(Refused):  # The header says why.
                self._lines = queries.read(self._output, lambda journal: queries.lines(journal, indexes, alive))

    def render_lines(self, crop: Region) -> list[Strip]:
        self._load(self._indexes[self.scroll_offset.y : self.scroll_offset.y + self._page])
        # Columns only grow, or they would jump while scrolling.
        self._id_width = max([self._id_width, *(plain(line.item_id).cell_len for line in self._lines.values())])
        self._agent_width = max([self._agent_width, *(plain(line.agent).cell_len for line in self._lines.values())])
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        at = self.scroll_offset.y + y - 1
        if not y:
            text = self._columns("ID", "STATUS", "", "AGENT", "STEP OR OUTCOME", "TIME", "COST")
            text.stylize("bold dim")
        elif at < len(self._indexes) and (line := self._lines.get(self._indexes[at])):
            text = self._row(line, at == self._cursor)
        else:
            text = Text("  No rows match." if y == 1 and self._listing and not self._indexes else "", "dim")
        strip = Strip((Text() + text).render(self.app.console)).adjust_cell_length(self.size.width)
        return strip.apply_style(self.rich_style)

    def _row(self, line: Line, is_selected: bool) -> Text:
        status, style = MARKS[line.status]
        took = "" if line.seconds is None else clock(line.seconds)
        cost = "" if line.cost_usd is None else dollars(line.cost_usd)
        text = self._columns(line.item_id, status, style, line.agent, line.detail, took, cost)
        if is_selected:
            return Text("›" + text.plain[1:], "reverse " + (style if line.status == "waiting" else ""))
        if line.status in ("waiting", "stale", "pending"):
            text.stylize(style)
        return text

    def _columns(self, item_id: str, status: str, style: str, agent: str, detail: str, took: str, cost: str) -> Text:
        width = self.scrollable_content_region.width
        left = [cell(item_id, min(self._id_width, max(8, width // 4)))]
        left.append(cell(status, 11, style) if width >= 50 else cell(status[0] if style else "", 1, style))
        if width >= 70:
            left.append(cell(agent, min(self._agent_width, width // 6)))
        right = [Text(f"{took:>6} {cost:>8}")] if width >= 60 else []
        room = width - 2 - sum(each.cell_len + 2 for each in left + right)
        return Text(" ") + Text("  ").join([*left, cell(detail, max(1, room)), *right]) + " "
