"""The commands that read a job."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from batch.cli.arguments import AsJson, ItemId, Output
from batch.views import terminal


def status(output: Output, as_json: AsJson = False) -> None:
    """Counts, spend, running rows and failures by cause."""
    from batch.journal.journal import open_journal
    from batch.views.words import status_text

    with open_journal(output) as journal:
        state = journal.runs.status()
    terminal.show_json(asdict(state)) if as_json else terminal.show(status_text(state))


def show(
    output: Output,
    item_id: ItemId,
    as_json: AsJson = False,
    follow: Annotated[bool, typer.Option("-f", "--follow", help="Keep printing until the row ends.")] = False,
) -> None:
    """One row: its prompt, turns, tool calls, diff and attempts."""
    from batch.journal.journal import open_journal
    from batch.views.follow import print_as_it_comes
    from batch.views.transcript import row_text

    with open_journal(output) as journal:
        if follow:
            return print_as_it_comes(journal, item_id, as_json=as_json)
        with journal.snapshot():
            row = journal.transcripts.of_row(item_id)
    return terminal.show_json(row) if as_json else terminal.show(row_text(row))


def export(
    output: Output,
    dest: Annotated[Path, typer.Argument(metavar="DEST", help="The file to write; its extension is the format.")],
    force: Annotated[bool, typer.Option("--force", help="Replace a file that this job did not write.")] = False,
) -> None:
    """Write the table as it stands, or a report: .html, .md or .xml."""
    from batch.journal.journal import open_journal
    from batch.run import outputs
    from batch.views.reports import REPORTS

    dest = Path(os.path.realpath(dest))
    with open_journal(output) as journal:
        outputs.check_export(dest, REPORTS)
        outputs.check_output(journal, dest, force)
        outputs.export(journal, dest, REPORTS, force=force)
    terminal.tell(f"Wrote {dest}.")
