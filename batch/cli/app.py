"""The `spawn-agents` command. Each command imports what it needs, so that the others start quickly."""

import gc
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from batch.cli import edits, reading, run, steering
from batch.cli.agents import agents
from batch.cli.ask import ask
from batch.cli.doctor import doctor
from batch.cli.help import Group, GroupedCommand
from batch.cli.mcp import mcp
from batch.cli.watch import watch
from batch.core.errors import ExitCode, Refused
from batch.views import terminal

RUN, LOOK, EDITS, STEER, SET_UP = "Run", "Look at a job", "Edits", "Steer a running job", "Set up"
_EXAMPLES = """
    spawn-agents run tickets.csv -i 'How urgent is this? {text}' --field urgency
    spawn-agents watch tickets.results.csv
    spawn-agents export tickets.results.csv report.html
    spawn-agents run --help
"""

app = typer.Typer(
    cls=Group,
    epilog=_EXAMPLES,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        terminal.show(version("spawn-agents-on-csv"))
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_version)] = False,
) -> None:
    """Run one isolated LLM agent for each row of a table.

    A job is named by its output file. Running the same command again continues it.
    """


def _add(topic: str, command: Callable[..., None], examples: str = "") -> None:
    app.command(cls=GroupedCommand, rich_help_panel=topic, epilog=examples)(command)


_add(RUN, run.run, run.EXAMPLES)
_add(RUN, ask, "spawn-agents ask 'Review this branch with one agent each for security and tests.'")
_add(RUN, mcp, "spawn-agents mcp --max-cost 5  # docs/how-to/use-over-mcp.md adds it to Codex and Claude Code.")
_add(LOOK, reading.status, "spawn-agents status audit.csv")
_add(LOOK, watch, "spawn-agents watch audit.csv")
_add(LOOK, reading.show, "spawn-agents show audit.csv 41 --follow")
_add(LOOK, reading.export, "spawn-agents export audit.csv report.html")
_add(EDITS, edits.undo, "spawn-agents undo translated.csv src/tax.py")
_add(STEER, steering.send, "spawn-agents send audit.csv 41 'Look at the migration too.'")
_add(STEER, steering.stop, "spawn-agents stop audit.csv 41")
_add(STEER, steering.approve, "spawn-agents approve audit.csv 41")
_add(STEER, steering.deny, "spawn-agents deny audit.csv 41")
_add(SET_UP, doctor, "spawn-agents doctor --base-url http://localhost:11434/v1 -m llama3.1")
app.add_typer(agents, name="agents", cls=Group, rich_help_panel=SET_UP)


def main() -> None:
    # Imports and rows make many objects and few cycles: collecting as often as usual costs a fifth of the time.
    gc.set_threshold(30_000, 5, 20)
    try:
        if any(argument.encode(errors="replace").decode() != argument for argument in sys.argv):
            raise Refused("An argument is not UTF-8. Check the terminal's locale, or put the text in a job file.")
        app(prog_name="spawn-agents")
    except (Refused, OSError) as error:
        terminal.tell(f"Error: {error}")
        sys.exit(ExitCode.REFUSED)
    finally:
        gc.freeze()  # Spares a last collection of everything on the way out.
