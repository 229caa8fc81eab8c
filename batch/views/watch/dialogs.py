"""Questions asked on top of the view."""

from typing import ClassVar

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Input, Static

from batch.core.text import one_line
from batch.views.watch.look import hints, plain


class Dialog(ModalScreen[str]):
    """Gives None if it is cancelled."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss")]

    def __init__(self, title: str, keys: dict[str, str]) -> None:
        super().__init__()
        self._title, self._keys = title, keys

    def compose(self) -> ComposeResult:
        with Vertical() as box:
            box.border_title = plain(one_line(self._title), "bold")
            yield from self.body()
            yield Static(hints(self._keys | {"esc": "close"}, self.app.size.width * 9 // 10 - 6), classes="keys")

    def body(self) -> ComposeResult:
        raise NotImplementedError


class Compose(Dialog):
    def __init__(self, title: str) -> None:
        super().__init__(title, {"enter": "send"})

    def body(self) -> ComposeResult:
        yield Input(placeholder="What should the worker know?", compact=True)

    def on_mount(self) -> None:
        self.set_focus(self.query_one(Input))

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if event.value.strip() and self.is_active:
            self.dismiss(event.value)


class Choose(Dialog):
    """Gives the key that was pressed. Only the `safe` one counts before the end of the text has been in view."""

    def __init__(self, title: str, text: Text, keys: dict[str, str], safe: str = "") -> None:
        super().__init__(title, keys)
        self._text, self._safe = text, safe

    def body(self) -> ComposeResult:
        with VerticalScroll():
            yield Static(self._text)

    def on_key(self, event: events.Key) -> None:
        if event.key not in self._keys or not self.is_active:
            return
        event.stop()
        pane = self.query_one(VerticalScroll)
        if event.key == self._safe or (pane.size.height and pane.scroll_y >= pane.max_scroll_y):
            self.dismiss(event.key)
        else:
            pane.scroll_page_down(animate=False)
            self.query_one(Vertical).border_subtitle = "Read to the end, then press it again"
