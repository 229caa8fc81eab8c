"""The files that the job has written, by which it tells them from someone else's."""

import os
from pathlib import Path

from batch.journal.database import Database


class Outputs:
    def __init__(self, db: Database) -> None:
        self._db, self._folder = db, db.output.parent

    def digests(self, path: Path) -> tuple[str | None, ...]:
        """Those that it may have if it is still as the job left it. None at all if the job never wrote it."""
        query = "SELECT digest, before FROM outputs WHERE path = ?"
        return tuple(self._db.execute(query, [os.path.relpath(path, self._folder)]).fetchone() or ())

    def paths(self) -> list[Path]:
        return [self._folder / name for (name,) in self._db.execute("SELECT path FROM outputs")]

    def record(self, path: Path, digest: str, before: str | None) -> None:
        """Just before the file is renamed into place."""
        record = (os.path.relpath(path, self._folder), digest, before)
        self._db.original.execute("REPLACE INTO outputs VALUES (?, ?, ?)", record)
