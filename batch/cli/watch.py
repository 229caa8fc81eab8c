"""The command that opens the terminal view."""

import shlex
import sys

import typer

from batch.cli.arguments import Output
from batch.core.errors import Refused


def watch(output: Output) -> None:
    """Look in on a job: read live transcripts, steer workers, answer approvals."""
    from batch.journal.journal import open_journal

    if not (sys.stdin.isatty() and sys.stdout.isatty() and sys.stderr.isatty()):
        raise Refused(f"`watch` needs a terminal. Here, use: spawn-agents status {shlex.quote(str(output))}")
    with open_journal(output) as journal:
        output = journal.output

    from batch.views.watch.app import WatchApp

    (view := WatchApp(output)).run()
    raise typer.Exit(view.return_code or 0)
