"""Values for the shell to complete."""

import shlex
from contextlib import suppress
from pathlib import Path

import typer

from batch.core.errors import Refused


def item_ids(ctx: typer.Context, incomplete: str) -> list[str]:
    from batch.journal.journal import open_journal

    with suppress(Refused), open_journal(Path(ctx.params.get("output") or "none")) as journal:
        # The shell would run an id such as `$(x)`.
        return [each for each in journal.rows.ids_starting_with(incomplete, 200) if shlex.quote(each) == each]
    return []
