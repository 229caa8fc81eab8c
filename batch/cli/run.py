"""The `run` command."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from batch.cli.flags import with_job_flags
from batch.config.options import OUTPUT
from batch.views import terminal

EXAMPLES = """
    # Sort tickets. The table goes to tickets.results.csv.
    spawn-agents run tickets.csv -i 'How urgent is this? {text}' \\
      --field 'urgency:low|medium|high' --max-cost 5

    # See what a job file would send, and roughly what it would cost.
    spawn-agents run job.toml --dry-run

    # Edit files in place, one file a row.
    spawn-agents run --glob 'src/**/*.py' -o done.csv --agent worker \\
      -i 'Translate the comments in {path} into English.'
"""
_COMMON = (
    "instruction",
    "fields",
    "output_csv_path",
    "model",
    "agent",
    "max_concurrency",
    "max_cost",
    "limit",
    "dry_run",
)


@with_job_flags(common=_COMMON)
def run(
    csv_path: Annotated[
        str | None, typer.Argument(metavar="INPUT", help="A table, - for stdin, or a job file (.toml).")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the summary as JSON.", rich_help_panel=OUTPUT)] = False,
    events: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Append JSON Lines events; - is stdout.", rich_help_panel=OUTPUT)
    ] = None,
    quiet: Annotated[bool, typer.Option("-q", "--quiet", help="Print only problems.", rich_help_panel=OUTPUT)] = False,
    **flags: Any,
) -> None:
    """Run a job, or continue it.

    Exit codes: 0 every row completed; 1 some failed; 2 refused before any model call; 3 an approval was needed;
    4 stopped early.
    """
    import uvloop

    from batch.api import run_here
    from batch.cli.signals import stop_on_signals
    from batch.core.stop import StopSignal
    from batch.job.job import resolve
    from batch.views.console import Console

    stop_on_signals(stop_signal := StopSignal())
    job = resolve({"csv_path": csv_path, **flags})
    console = Console(quiet=quiet, events_path=events, stdout_taken=as_json)
    summary = uvloop.run(run_here(job, console, stop_signal))
    console.finished(summary)
    if as_json:
        terminal.write(sys.stdout, terminal.as_json(summary.model_dump(), indent=None if events else 2))
    raise typer.Exit(summary.exit_code)
