"""The job's one SQLite file, which holds all of its state: opening it, holding it, and its sections."""

import os
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from batch.core.errors import Refused, suggest
from batch.journal import migration
from batch.journal.browsing import Browsing
from batch.journal.database import Database, journal_path, lock_path
from batch.journal.edits import EditHistory
from batch.journal.outputs import Outputs
from batch.journal.results import Results
from batch.journal.reuse import ReuseQueries
from batch.journal.rows import Rows
from batch.journal.runs import Runs
from batch.journal.specs import Specs
from batch.journal.steering import Steering
from batch.journal.transcripts import Transcripts

FORMAT = 2
_APPLICATION = 0x53504147


class Journal:
    """Each section is a module of this folder. `get` and `set` are for the job's own values, such as its schema."""

    def __init__(self, db: Database) -> None:
        self._db, self.output = db, db.output
        self.get, self.set, self.is_running = db.get, db.set, db.is_running
        self.transaction, self.writing, self.snapshot = db.transaction, db.writing, db.snapshot
        self.runs = Runs(db)
        self.specs = Specs(db)
        self.rows = Rows(db)
        self.reuse = ReuseQueries(db)
        self.transcripts = Transcripts(db)
        self.edits = EditHistory(db)
        self.results = Results(db)
        self.steering = Steering(db)
        self.outputs = Outputs(db)
        self.browsing = Browsing(db)

    def migrate(self) -> None:
        """Call it inside a transaction, so that a kill or a refusal leaves the journal as it was."""
        if self._db.value("PRAGMA user_version") < FORMAT:
            migration.from_format_1(self._db)
            self._db.execute(f"PRAGMA user_version = {FORMAT}")

    def adopt_old_attempts(self) -> None:
        """Call it once an input is loaded."""
        migration.adopt_old_attempts(self._db)


@contextmanager
def open_journal(output: Path) -> Iterator[Journal]:
    """An existing job, during its run or after it."""
    output = Path(os.path.realpath(str(output).removesuffix(".journal")))
    path = journal_path(output)
    if not path.is_file():
        near = suggest(output.name, (each.stem for each in output.parent.glob("*.journal")))
        raise Refused(f"There is no job at {output}: {path.name} does not exist. Give a job's output file.{near}")
    with closing(_connect(path)) as connection:
        db = Database(output, connection)
        if _is_blank(db) or not Runs(db).latest():
            raise Refused(f"The job at {output} has not loaded its input yet. Run it, or try again in a moment.")
        if db.value("PRAGMA user_version") == FORMAT:
            yield Journal(db)
        else:
            with scratch_journal(output, connection) as copy:
                yield copy


@contextmanager
def hold_journal(output: Path) -> Iterator[Journal]:
    """The job's journal, made if need be, for this run alone. A job that never started leaves nothing."""
    import filelock

    path = journal_path(output)
    # Not at once: `status` takes the lock for a moment to see whether it is free.
    lock = filelock.FileLock(lock_path(output), timeout=0.3, mode=0o600)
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
        with closing(_connect(path)) as connection:
            journal = _ready(Database(output, connection))
            try:
                yield journal
            finally:
                unused = not journal.runs.latest()
    finally:
        if unused:
            path.unlink()
        lock_path(output).unlink(missing_ok=True)
        lock.release()


@contextmanager
def scratch_journal(output: Path, original: sqlite3.Connection | None = None) -> Iterator[Journal]:
    """A copy in today's format, which is thrown away."""
    with closing(sqlite3.connect("", isolation_level=None)) as connection:
        if journal_path(output).is_file():
            with closing(_connect(journal_path(output))) as real:
                real.backup(connection)
        with (journal := _ready(Database(output, connection, original))).transaction():
            journal.migrate()
        yield journal


def _connect(path: Path) -> sqlite3.Connection:
    try:
        db = sqlite3.connect(path, isolation_level=None, timeout=60)
        db.execute("PRAGMA synchronous = FULL")
        db.execute("PRAGMA secure_delete = OFF")  # Some builds have it on, which slows the reloading of a large input.
        db.execute("SELECT count(*) FROM sqlite_schema")
    except sqlite3.Error as error:
        raise Refused(f"Cannot open the journal {path}: {error}. Mend that, or choose another output.") from None
    return db


def _is_blank(db: Database) -> bool:
    if not db.value("SELECT count(*) FROM sqlite_schema"):
        return True
    path = journal_path(db.output)
    if db.value("PRAGMA application_id") != _APPLICATION:
        raise Refused(f"{path} is not a spawn-agents journal. Move it away, or choose another output.")
    if (version := db.value("PRAGMA user_version")) > FORMAT:
        raise Refused(f"{path} has format {version}, from a newer spawn-agents. Upgrade to open it.")
    return False


def _ready(db: Database) -> Journal:
    if _is_blank(db):
        db.execute("PRAGMA journal_mode = WAL")
        with db.transaction():
            migration.create_tables(db)
            db.set("job_id", str(uuid.uuid4()))
            db.execute(f"PRAGMA application_id = {_APPLICATION}")
            db.execute(f"PRAGMA user_version = {FORMAT}")
    return Journal(db)
