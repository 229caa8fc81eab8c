"""Brings a journal of an earlier format up to date."""

import json
from pathlib import Path

import orjson

from batch.core.changes import File
from batch.journal import format1
from batch.journal.database import Database
from batch.journal.edits import EditHistory
from batch.journal.rows import cells_by_name, row_digester
from batch.journal.specs import Specs

_UNCHANGED = ("meta", "runs", "outputs", "approvals", "commands")
_REBUILT = ("briefs", "rows", "attempts", "items", "edits")
_ATTEMPT = """id, run, item_id, digest, copy, number, status, agent, step, result_json, error_kind, last_error,
              started_at, ended_at, input_tokens, output_tokens, cost_usd, context, facts, changed_files, denied,
              retired"""
_OLD_DIGESTS = "has_format_1_digests"


def from_format_1(db: Database) -> None:
    """Call it inside a transaction."""
    for (index,) in db.execute("SELECT name FROM sqlite_schema WHERE type = 'index' AND sql NOT NULL").fetchall():
        db.execute(f"DROP INDEX {index}")
    for table in (*_UNCHANGED, *_REBUILT):
        db.execute(f"ALTER TABLE {table} RENAME TO old_{table}")
    create_tables(db)
    for table in _UNCHANGED:
        db.execute(f"INSERT INTO {table} SELECT * FROM old_{table}")
    db.execute("INSERT INTO messages SELECT * FROM old_items")
    _move_rows(db)
    _move_edits(db)
    for table in (*_UNCHANGED, *_REBUILT):
        db.execute(f"DROP TABLE old_{table}")
    db.set(_OLD_DIGESTS, True)
    adopt_old_attempts(db)


def create_tables(db: Database) -> None:
    """One by one, since a script would end the transaction."""
    for statement in Path(__file__).with_name("schema.sql").read_text().split(";\n"):
        db.execute(statement)


def adopt_old_attempts(db: Database) -> None:
    """Gives format 1's attempts the digests of today, which only their rows' cells can tell."""
    if not db.get(_OLD_DIGESTS):
        return
    columns = db.get("columns")
    db.connection.create_function("old_digest", 1, lambda cells: format1.row_digest(columns, cells))
    query = """SELECT digest, cells FROM rows
               WHERE copy = 0 AND old_digest(cells) IN (SELECT digest FROM attempts WHERE length(digest) = 16)"""
    db.executemany(
        "UPDATE attempts SET digest = ?1, named_cells = iif(context IS NULL, ?2, NULL) WHERE digest = old_digest(?3)",
        ((digest, cells_by_name(columns, cells), cells) for digest, cells in db.execute(query)),
    )
    db.set(_OLD_DIGESTS, bool(db.value("SELECT 1 FROM attempts WHERE length(digest) = 16")))


def _move_rows(db: Database) -> None:
    specs = Specs(db)
    for brief, role, text in db.execute("SELECT * FROM old_briefs").fetchall():
        parts = json.loads(text)
        spec = specs.id_of(role, format1.settings_in(parts))
        wording = specs.wording_id(*(parts[key] for key in format1.WORDING))
        db.execute(
            f"""INSERT INTO attempts ({_ATTEMPT}, spec, wording)
                SELECT {_ATTEMPT}, ?, ? FROM old_attempts WHERE brief = ?""",
            (spec, wording, brief),
        )
        db.execute(
            """INSERT INTO rows (idx, item_id, source_id, cells, digest, spec, selected, copy, status, attempt)
               SELECT idx, item_id, source_id, cells, digest, ?, selected, copy, status, attempt
               FROM old_rows WHERE brief = ?""",
            (spec, brief),
        )
    digest_of = row_digester(db.get("columns", []))
    db.connection.create_function("row_digest", 1, lambda cells: digest_of(orjson.loads(cells)))
    db.execute("UPDATE rows SET digest = row_digest(cells)")


def _move_edits(db: Database) -> None:
    db.execute(
        """INSERT INTO edits (id, attempt, workspace, path, state, before_digest, before_mode, after_digest, after_mode)
           SELECT old_edits.id, attempt, json_extract(parts, '$.workspace'), path, state, before_digest, before_mode,
                  after_digest, after_mode
           FROM old_edits JOIN old_attempts ON old_attempts.id = attempt JOIN old_briefs ON old_briefs.id = brief"""
    )
    history = EditHistory(db)
    for sides in db.execute("SELECT before, after FROM old_edits"):
        for data in sides:
            if data is not None:
                history.keep(File.of(data))
