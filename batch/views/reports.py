"""The exports that are not tables, by extension. Each writer is loaded only when it is used."""

from collections.abc import Callable
from pathlib import Path

from batch.journal.journal import Journal


def _html(journal: Journal, path: Path) -> None:
    from batch.views import html

    html.write(journal, path)


def _markdown(journal: Journal, path: Path) -> None:
    from batch.views import markdown

    markdown.write(journal, path)


def _junit(journal: Journal, path: Path) -> None:
    from batch.views import junit

    junit.write(journal, path)


REPORTS: dict[str, Callable[[Journal, Path], None]] = {".html": _html, ".md": _markdown, ".xml": _junit}
