"""The connection that the journal's sections share. Nothing outside this folder gets hold of it."""

import fcntl
import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from batch.core.errors import JobStopped

JournalError = sqlite3.Error
Record = sqlite3.Row
_BATCH_ROWS, _BATCH_SIZE = 4000, 2**22


class Database:
    def __init__(
        self, output: Path, connection: sqlite3.Connection, original: sqlite3.Connection | None = None
    ) -> None:
        self.output, self.connection = output, connection
        # An older journal is read from a migrated copy. What must last is written here, to tables that it has too.
        self.original = original or connection
        self.execute, self.executemany = connection.execute, connection.executemany

    def value(self, query: str, *parameters: Any) -> Any:
        found = self.execute(query, parameters).fetchone()
        return found and found[0]

    def records(self, query: str, *parameters: Any) -> Iterator[Record]:
        cursor = self.connection.cursor()
        cursor.row_factory = Record
        return cursor.execute(query, parameters)

    def get(self, key: str, default: Any = None) -> Any:
        found = self.value("SELECT value FROM meta WHERE key = ?", key)
        return default if found is None else json.loads(found)

    def set(self, key: str, value: Any) -> None:
        self.execute("REPLACE INTO meta VALUES (?, ?)", (key, json.dumps(value)))

    @contextmanager
    def transaction(self, begin: str = "BEGIN IMMEDIATE") -> Iterator[None]:
        self.execute(begin)
        with self.connection:
            yield

    @contextmanager
    def writing(self) -> Iterator[None]:
        """A transaction while rows are at work, or a part of the one that is open."""
        if self.connection.in_transaction:
            yield
            return
        try:
            with self.transaction():
                yield
        except JournalError as error:
            raise JobStopped(f"the journal cannot be written ({error}); make room on its disk") from None

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Several queries see one state of a job that may be running."""
        with nullcontext() if self.connection.in_transaction else self.transaction("BEGIN"):
            yield

    def is_running(self) -> bool:
        try:
            with lock_path(self.output).open("rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)  # Shared, so that two who ask do not see each other.
        except FileNotFoundError:
            return False
        except BlockingIOError:
            return True
        return False


def journal_path(output: Path) -> Path:
    return Path(f"{output}.journal")


def lock_path(output: Path) -> Path:
    return Path(f"{journal_path(output)}-lock")


def journal_files(output: Path) -> list[Path]:
    return [Path(f"{journal_path(output)}{ending}") for ending in ("", "-wal", "-shm", "-journal", "-lock")]


def batches(rows: Iterable[Any], texts: int = 1) -> Iterator[list[Any]]:
    """Batches of bounded size, judged by each row's first `texts` values."""
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += len(row[0]) + len(row[texts - 1])
        if len(batch) == _BATCH_ROWS or size > _BATCH_SIZE:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
