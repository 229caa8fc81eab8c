"""The pane that shows a transcript. It follows the end until the reader scrolls away from it."""

from bisect import bisect_right
from collections.abc import Iterable
from typing import ClassVar

from rich.cells import cell_len
from rich.text import Text
from textual.binding import Binding, BindingType
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip

from batch.views.watch.story import StyledLine


class TranscriptPane(ScrollView, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("k", "scroll_up"),
        Binding("j", "scroll_down"),
        Binding("g", "scroll_home"),
        Binding("G", "scroll_end"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self.said: list[StyledLine] = []
        self._wrapped: list[StyledLine] = []
        self._starts: list[int] = []  # Where each of `said` begins in `_wrapped`.
        self._laid_out = Size(0, 0)

    def clear(self) -> None:
        self.said, self._wrapped, self._starts = [], [], []
        self._scroll(0)

    def extend(self, said: list[StyledLine]) -> None:
        if said:
            following = self._is_at_end()
            self.said += said
            self._wrap(said)
            self._scroll(len(self._wrapped) if following else self.scroll_offset.y)

    def on_resize(self) -> None:
        following, top = self._is_at_end(), bisect_right(self._starts, self.scroll_offset.y) - 1
        before, self._laid_out = self._laid_out, self.scrollable_content_region.size
        y = self.scroll_offset.y
        if before.width != self._laid_out.width:
            self._wrapped, self._starts = [], []
            self._wrap(self.said)
            y = self._starts[top] if self._starts else 0
        self._scroll(len(self._wrapped) if following else y)

    def render_line(self, y: int) -> Strip:
        at = self.scroll_offset.y + y
        margin, text, style = self._wrapped[at] if at < len(self._wrapped) else StyledLine("", "")
        segments = Text.assemble((margin, "magenta"), (text, style)).render(self.app.console)
        return Strip(segments).adjust_cell_length(self.size.width).apply_style(self.rich_style)

    def _is_at_end(self) -> bool:
        # By the time a resize is announced, the position has already been clamped to the new height.
        end = min(self.max_scroll_y, len(self._wrapped) - self._laid_out.height)
        return not self._laid_out.height or self.scroll_offset.y >= end

    def _wrap(self, said: Iterable[StyledLine]) -> None:
        for line in said:
            self._starts.append(len(self._wrapped))
            room = max(10, (self._laid_out.width or 80) - len(line.margin))
            if cell_len(line.text) <= room:
                self._wrapped.append(line)
            else:
                self._wrapped += [
                    line._replace(text=part.plain) for part in Text(line.text).wrap(self.app.console, room)
                ]

    def _scroll(self, y: int) -> None:
        self.virtual_size = Size(0, len(self._wrapped))
        self.scroll_to(y=y, animate=False, immediate=True, force=True)
        self.refresh()
