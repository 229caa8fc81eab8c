"""The commands that act on a running job."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from batch.cli.arguments import ItemId, Output
from batch.views import terminal

if TYPE_CHECKING:
    from batch.journal.journal import Journal


def send(
    output: Output,
    item_id: ItemId,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="The message.")],
    interrupt: Annotated[bool, typer.Option("--interrupt", help="Cut the worker's current step short.")] = False,
) -> None:
    """Give a running worker a message."""
    _on(output, lambda journal: journal.steering.send(item_id, text, interrupt=interrupt))


def stop(
    output: Output,
    item_id: Annotated[str | None, typer.Argument(metavar="ITEM_ID", help="Leave out to stop the job.")] = None,
) -> None:
    """Stop one row, which fails, or the job, whose running rows stay pending."""
    _on(output, lambda journal: journal.steering.stop(item_id))


def approve(
    output: Output,
    item_id: ItemId,
    always: Annotated[bool, typer.Option("--always", help="Also approve the like for the rest of the run.")] = False,
) -> None:
    """Approve what a row is waiting to do."""
    _on(output, lambda journal: journal.steering.answer(item_id, "always" if always else "yes"))


def deny(output: Output, item_id: ItemId) -> None:
    """Refuse what a row is waiting to do. Its worker is told, and goes on."""
    _on(output, lambda journal: journal.steering.answer(item_id, "no"))


def _on(output: Path, act: Callable[["Journal"], str]) -> None:
    from batch.journal.journal import open_journal

    with open_journal(output) as journal:
        terminal.tell(act(journal))
