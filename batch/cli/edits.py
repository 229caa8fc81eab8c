"""The commands that act on a job's edits."""

from typing import Annotated

import typer

from batch.cli.arguments import Output
from batch.cli.completion import item_ids
from batch.core.errors import ExitCode
from batch.core.text import count, one_line
from batch.views import terminal


def undo(
    output: Output,
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="ITEM_ID...", help="Leave out for every row.", autocompletion=item_ids)
    ] = None,
    where: Annotated[
        list[str] | None, typer.Option(metavar="SQL", help="Only the rows that meet this, on the output's columns.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the table even if it was edited.")] = False,
) -> None:
    """Take rows' applied edits back. Later changes stay, and the rows become pending."""
    import uvloop

    from batch.run import undo as undoing

    undone = uvloop.run(undoing.undo(output, ids or (), where or (), terminal.tell, force=force))
    if undone.rows:
        terminal.tell(f"Took back the edits of {count(undone.rows, 'row')}, in {count(len(undone.files), 'file')}.")
    elif not undone.left:
        terminal.tell("There is nothing to take back: no edit of these rows is in the files.")
    for item_id, why in undone.left.items():
        terminal.tell(f"Left whole: {one_line(item_id, 80)}, because {why}.")
    raise typer.Exit(ExitCode.ROWS_FAILED if undone.left else ExitCode.OK)
