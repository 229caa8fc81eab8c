"""Brings a journal of an earlier format up to date."""

import json
import sqlite3
from pathlib import Path
from typing import TYPE_CHECKING

import orjson

from batch.core.changes import File
from batch.journal import format1

if TYPE_CHECKING:
    from batch.journal.journal import Journal

_UNCHANGED = ("meta", "runs", "items", "outputs", "approvals", "commands")
_REBUILT = ("briefs", "rows", "attempts", "edits")
_ATTEMPT = """id, run, item_id, digest, copy, number, status, agent, step, result_json, error_kind, last_error,
              started_at, ended_at, input_tokens, output_tokens, cost_usd, context, facts, changed_files, denied,
              retired"""
_OLD_DIGESTS = "has_format_1_digests"


def from_format_1(journal: "Journal") -> None:
    """Call it inside a transaction."""
    db = journal.db
    for (index,) in db.execute("SELECT name FROM sqlite_schema WHERE type = 'index' AND sql NOT NULL").fetchall():
        db.execute(f"DROP INDEX {index}")
    for table in (*_UNCHANGED, *_REBUILT):
        db.execute(f"ALTER TABLE {table} RENAME TO old_{table}")
    create_tables(db)
    for table in _UNCHANGED:
        db.execute(f"INSERT INTO {table} SELECT * FROM old_{table}")
    _move_rows(journal)
    _move_edits(journal)
    for table in (*_UNCHANGED, *_REBUILT):
        db.execute(f"DROP TABLE old_{table}")
    journal.set(_OLD_DIGESTS, True)
    adopt_old_attempts(journal)


def create_tables(db: sqlite3.Connection) -> None:
    """One by one, since a script would end the transaction."""
    for statement in Path(__file__).with_name("schema.sql").read_text().split(";\n"):
        db.execute(statement)


def adopt_old_attempts(journal: "Journal") -> None:
    """Gives format 1's attempts the digests of today, which only their rows' cells can tell."""
    if not journal.get(_OLD_DIGESTS):
        return
    columns = journal.get("columns")
    journal.db.create_function("old_digest", 1, lambda cells: format1.row_digest(columns, cells))
    query = """SELECT digest, cells FROM rows
               WHERE copy = 0 AND old_digest(cells) IN (SELECT digest FROM attempts WHERE length(digest) = 16)"""
    journal.db.executemany(
        "UPDATE attempts SET digest = ?1, named_cells = iif(context IS NULL, ?2, NULL) WHERE digest = old_digest(?3)",
        ((digest, cells_by_name(columns, cells), cells) for digest, cells in journal.db.execute(query)),
    )
    journal.set(_OLD_DIGESTS, bool(journal.value("SELECT 1 FROM attempts WHERE length(digest) = 16")))


def cells_by_name(columns: list[str], cells: str) -> str:
    return orjson.dumps(dict(zip(columns, orjson.loads(cells), strict=True))).decode()


def _move_rows(journal: "Journal") -> None:
    from batch.journal.specs import spec_id, wording_id
    from batch.run.load import row_digester

    db = journal.db
    for spec, role, text in db.execute("SELECT * FROM old_briefs").fetchall():
        parts = json.loads(text)
        spec = spec_id(journal, role, format1.settings_in(parts))
        wording = wording_id(journal, *(parts[key] for key in format1.WORDING))
        db.execute(
            f"""INSERT INTO attempts ({_ATTEMPT}, spec, wording)
                SELECT {_ATTEMPT}, ?, ? FROM old_attempts WHERE brief = ?""",
            (spec, wording, spec),
        )
        db.execute(
            """INSERT INTO rows (idx, item_id, source_id, cells, digest, spec, selected, copy, status, attempt)
               SELECT idx, item_id, source_id, cells, digest, ?, selected, copy, status, attempt
               FROM old_rows WHERE brief = ?""",
            (spec, spec),
        )
    digest_of = row_digester(journal.get("columns", []))
    db.create_function("row_digest", 1, lambda cells: digest_of(orjson.loads(cells)))
    db.execute("UPDATE rows SET digest = row_digest(cells)")


def _move_edits(journal: "Journal") -> None:
    from batch.journal.edits import EditHistory

    journal.db.execute(
        """INSERT INTO edits (id, attempt, workspace, path, state, before_digest, before_mode, after_digest, after_mode)
           SELECT old_edits.id, attempt, json_extract(parts, '$.workspace'), path, state, before_digest, before_mode,
                  after_digest, after_mode
           FROM old_edits JOIN old_attempts ON old_attempts.id = attempt JOIN old_briefs ON old_briefs.id = brief"""
    )
    history = EditHistory(journal)
    for sides in journal.db.execute("SELECT before, after FROM old_edits"):
        for data in sides:
            if data is not None:
                history.keep(File.of(data))
