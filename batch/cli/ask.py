"""The `ask` command."""

from typing import Annotated, Any

import typer

from batch.cli.flags import with_job_flags
from batch.config.options import LIMITS, MODEL, WORKERS, Options, flag_of
from batch.views import terminal

_FOR_MANY_ROWS = ("retries", "max_failures", "apply")
_KEYS = [
    key
    for key in Options.model_fields
    if key in ("output_csv_path", "profile", "trust", "project_config")
    or (flag_of(key).group in (LIMITS, MODEL, WORKERS) and key not in _FOR_MANY_ROWS)
]


@with_job_flags(_KEYS)
def ask(
    prompt: Annotated[str, typer.Argument(metavar="PROMPT", help="What you want.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print the answer and the summary as JSON.")] = False,
    quiet: Annotated[bool, typer.Option("-q", "--quiet", help="Print only the answer and problems.")] = False,
    **flags: Any,
) -> None:
    """Ask a parent agent, which delegates and prints one answer."""
    import uvloop

    from batch import ask as asking
    from batch.cli.signals import stop_on_signals
    from batch.core.stop import StopSignal
    from batch.views.console import AskConsole

    stop_on_signals(stop_signal := StopSignal(), gentle_first=False)
    console = AskConsole(quiet=quiet, events_path=None, stdout_taken=True)
    summary, answer = uvloop.run(asking.ask(prompt, flags, console, stop_signal))
    console.finished(summary)
    if as_json:
        terminal.show_json({"answer": answer, **summary.model_dump()})
    elif answer is not None:
        terminal.show(answer)
    raise typer.Exit(summary.exit_code)
