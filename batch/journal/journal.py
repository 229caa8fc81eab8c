"""The job's one SQLite file: opening it, holding it, and its settings."""

import fcntl
import json
import os
import sqlite3
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from batch.core.errors import Refused, suggest
from batch.journal.migration import create_tables, from_format_1

FORMAT = 2
_APPLICATION = 0x53504147


class Journal:
    def __init__(self, output: Path, db: sqlite3.Connection, original: sqlite3.Connection | None = None) -> None:
        self.output, self.db = output, db
        # An older journal is read from a migrated copy. What must last is written here, to tables that it has too.
        self.original = original or db

    def migrate(self) -> None:
        """Call it inside a transaction, so that a kill or a refusal leaves the journal as it was."""
        if self.value("PRAGMA user_version") < FORMAT:
            from_format_1(self)
            self.db.execute(f"PRAGMA user_version = {FORMAT}")

    def get(self, key: str, default: Any = None) -> Any:
        found = self.value("SELECT value FROM meta WHERE key = ?", key)
        return default if found is None else json.loads(found)

    def set(self, key: str, value: Any) -> None:
        self.db.execute("REPLACE INTO meta VALUES (?, ?)", (key, json.dumps(value)))

    def value(self, query: str, *parameters: Any) -> Any:
        found = self.db.execute(query, parameters).fetchone()
        return found and found[0]

    def records(self, query: str, *parameters: Any) -> Iterator[sqlite3.Row]:
        cursor = self.db.cursor()
        cursor.row_factory = sqlite3.Row
        return cursor.execute(query, parameters)

    @contextmanager
    def transaction(self, begin: str = "BEGIN IMMEDIATE") -> Iterator[None]:
        self.db.execute(begin)
        with self.db:
            yield

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Several queries see one state of a job that may be running."""
        with nullcontext() if self.db.in_transaction else self.transaction("BEGIN"):
            yield

    def counts(self) -> Counter[str]:
        """Rows by status."""
        return Counter(dict(self.db.execute("SELECT status, count(*) FROM rows GROUP BY status").fetchall()))

    def stale_count(self) -> int:
        return int(self.value("SELECT count(*) FROM rows WHERE status = 'pending' AND earlier IS NOT NULL"))

    def some_ids(self) -> str:
        """For a message about an id that is not there."""
        return ", ".join(each for (each,) in self.db.execute("SELECT item_id FROM rows ORDER BY idx LIMIT 5"))

    def is_running(self) -> bool:
        try:
            with _lock_path(self.output).open("rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)  # Shared, so that two who ask do not see each other.
        except FileNotFoundError:
            return False
        except BlockingIOError:
            return True
        return False


def journal_path(output: Path) -> Path:
    return Path(f"{output}.journal")


def journal_files(output: Path) -> list[Path]:
    return [Path(f"{journal_path(output)}{ending}") for ending in ("", "-wal", "-shm", "-journal", "-lock")]


@contextmanager
def open_journal(output: Path) -> Iterator[Journal]:
    """An existing job, during its run or after it."""
    output = Path(os.path.realpath(str(output).removesuffix(".journal")))
    path = journal_path(output)
    if not path.is_file():
        near = suggest(output.name, (each.stem for each in output.parent.glob("*.journal")))
        raise Refused(f"There is no job at {output}: {path.name} does not exist. Give a job's output file.{near}")
    with closing(_connect(path)) as db:
        journal = Journal(output, db)
        if _is_blank(journal) or not journal.value("SELECT count(*) FROM runs"):
            raise Refused(f"The job at {output} has not loaded its input yet. Run it, or try again in a moment.")
        if journal.value("PRAGMA user_version") == FORMAT:
            yield journal
        else:
            with scratch_journal(output) as copy:
                yield Journal(output, copy.db, db)


@contextmanager
def hold_journal(output: Path) -> Iterator[Journal]:
    """The job's journal, made if need be, for this run alone. A job that never started leaves nothing."""
    import filelock

    path = journal_path(output)
    # Not at once: `status` takes the lock for a moment to see whether it is free.
    lock = filelock.FileLock(_lock_path(output), timeout=0.3, mode=0o600)
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise Refused(f"Another run holds the job {output}. Wait for it to end, or choose another output.") from None
    except OSError as error:
        raise Refused(f"Cannot write in {output.parent}: {error.strerror}. Choose another output.") from None
    unused = False
    try:
        # Private: it holds transcripts, and whoever can write to it can steer the job.
        with suppress(FileExistsError):
            path.touch(mode=0o600, exist_ok=False)
        with closing(_connect(path)) as db:
            journal = _ready(Journal(output, db))
            try:
                yield journal
            finally:
                unused = not journal.value("SELECT count(*) FROM runs")
    finally:
        if unused:
            path.unlink()
        _lock_path(output).unlink(missing_ok=True)
        lock.release()


@contextmanager
def scratch_journal(output: Path) -> Iterator[Journal]:
    """A copy in today's format, which is thrown away."""
    with closing(sqlite3.connect("", isolation_level=None)) as db:
        if journal_path(output).is_file():
            with closing(_connect(journal_path(output))) as real:
                real.backup(db)
        with (journal := _ready(Journal(output, db))).transaction():
            journal.migrate()
        yield journal


def _lock_path(output: Path) -> Path:
    return journal_files(output)[-1]


def _connect(path: Path) -> sqlite3.Connection:
    try:
        db = sqlite3.connect(path, isolation_level=None, timeout=60)
        db.execute("PRAGMA synchronous = FULL")
        db.execute("PRAGMA secure_delete = OFF")  # Some builds have it on, which slows the reloading of a large input.
        db.execute("SELECT count(*) FROM sqlite_schema")
    except sqlite3.Error as error:
        raise Refused(f"Cannot open the journal {path}: {error}. Mend that, or choose another output.") from None
    return db


def _is_blank(journal: Journal) -> bool:
    if not journal.value("SELECT count(*) FROM sqlite_schema"):
        return True
    path = journal_path(journal.output)
    if journal.value("PRAGMA application_id") != _APPLICATION:
        raise Refused(f"{path} is not a spawn-agents journal. Move it away, or choose another output.")
    if (version := journal.value("PRAGMA user_version")) > FORMAT:
        raise Refused(f"{path} has format {version}, from a newer spawn-agents. Upgrade to open it.")
    return False


def _ready(journal: Journal) -> Journal:
    if _is_blank(journal):
        journal.db.execute("PRAGMA journal_mode = WAL")
        with journal.transaction():
            create_tables(journal.db)
            journal.set("job_id", str(uuid.uuid4()))
            journal.db.execute(f"PRAGMA application_id = {_APPLICATION}")
            journal.db.execute(f"PRAGMA user_version = {FORMAT}")
    return journal
