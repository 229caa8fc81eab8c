"""Values for the shell to complete."""

import shlex
from contextlib import suppress
from pathlib import Path

import typer

from batch.core.errors import Refused


def item_ids(ctx: typer.Context, incomplete: str) -> list[str]:
    from batch.journal.journal import open_journal

    query = "SELECT item_id FROM rows WHERE item_id BETWEEN ?1 AND ?1 || char(0x10FFFF) LIMIT 200"
    with suppress(Refused), open_journal(Path(ctx.params.get("output") or "none")) as journal:
        # The shell would run an id such as `$(x)`.
        return [each for (each,) in journal.db.execute(query, [incomplete]) if shlex.quote(each) == each]
    return []
