"""Writes the job's files: whole or not at all, and never over someone else's."""

import hashlib
import os
import re
import shutil
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from batch.core.changes import Change
from batch.core.errors import Refused
from batch.core.text import digest
from batch.journal.database import journal_files
from batch.journal.journal import Journal
from batch.table.write import check_format, write_table
from batch.workspace.edits.landing import sync
from batch.workspace.edits.patch import patch_of

Reports = Mapping[str, Callable[[Journal, Path], None]]  # By extension: what writes an export that is not a table.


def check_output(journal: Journal, path: Path, force: bool) -> None:
    if path.exists() and not path.is_file():
        raise Refused(f"{path} is not a file. Give the name of a file to write.")
    folder = next(parent for parent in path.parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)) or (path.exists() and not os.access(path, os.W_OK)):
        raise Refused(f"{path} cannot be written. Check the permissions, or choose another output.")
    if force or not path.exists() or not path.stat().st_size:
        return
    ours = journal.outputs.digests(path)
    if not ours or _digest(path) not in ours:
        what = "was edited since this job wrote it" if ours else "exists, and this job did not write it"
        raise Refused(f"{path} {what}. Move it away, choose another name, or replace it with --force.")


def check_export(path: Path, reports: Reports) -> None:
    try:
        if path.suffix.lower() not in reports:
            check_format(path.suffix)
    except Refused as error:
        also = f" Exports may also be {', '.join(reports)}." if reports else ""
        raise Refused(f"Cannot write {path.name}: {error}{also}") from None


def export(journal: Journal, path: Path, reports: Reports, *, force: bool) -> None:
    def write(temporary: Path) -> None:
        with journal.snapshot():
            if report := reports.get(path.suffix.lower()):
                report(journal, temporary)
                return
            results = journal.results.table()
            escape = journal.get("escape_formulas")
            write_table(temporary, path.suffix, results.columns, results.batches(), escape_formulas=escape)

    publish(journal, path, write, force=force)


def write_patches(journal: Journal, *, force: bool) -> None:
    """One for each shown result whose edits were not applied. Those of earlier results go, unless they were edited."""
    wanted = {patch_folder(journal) / _file_name(item_id): attempt for item_id, attempt in journal.edits.patches()}
    for path in (path for path in journal.outputs.paths() if path.suffix == ".patch" and path not in wanted):
        if path.is_file() and _digest(path) in journal.outputs.digests(path):
            path.unlink()
    for path, attempt in wanted.items():
        prefix = journal.get("patch_prefix", "")
        changes = [replace(change, name=prefix + change.name) for change in journal.edits.patch_of(attempt)]
        wanted_digest = hashlib.sha256()
        for line in patch_of(changes):
            wanted_digest.update(line)
        if not (path.is_file() and _digest(path) == wanted_digest.hexdigest()):
            publish(journal, path, partial(_write_patch, changes), force=force)


def _write_patch(changes: list[Change], path: Path) -> None:
    with path.open("wb") as file:
        file.writelines(patch_of(changes))


def summary_path(journal: Journal) -> Path:
    return journal.output.with_name(f"{journal.output.name}.summary.md")


def patch_folder(journal: Journal) -> Path:
    return journal.output.with_name(f"{journal.output.name}.patches")


def _file_name(item_id: str) -> str:
    """An id that had to be changed gets a digest, so that no two share a name, even where case is ignored."""
    plain = re.sub(r"[^a-z0-9._-]+", "_", item_id.lower())[:80].lstrip(".-")
    return f"{plain}.patch" if plain == item_id else f"{plain}~{digest(item_id.encode())[:8]}.patch"


def publish(journal: Journal, path: Path, write: Callable[[Path], object], *, force: bool) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = _temporary(path)
    try:
        temporary.unlink(missing_ok=True)
        write(temporary)
        sync(temporary)
        # Again, because the file may have been edited while the job ran.
        check_output(journal, path, force)
        if path.exists():
            shutil.copymode(path, temporary)
        journal.outputs.record(path, _digest(temporary), _digest(path) if path.exists() else None)
        temporary.replace(path)
        sync(path.parent)
    finally:
        temporary.unlink(missing_ok=True)


def own_files(journal: Journal, others: list[Path]) -> list[Path]:
    """Everything that this job writes or has written."""
    earlier = [path for path in journal.outputs.paths() if path.suffix != ".patch"]
    written = [Path(os.path.normpath(path)) for path in [journal.output, summary_path(journal), *others, *earlier]]
    return [*journal_files(journal.output), patch_folder(journal), *written, *map(_temporary, written)]


def _temporary(path: Path) -> Path:
    return path.with_name(f".{path.name}.tmp")  # Fixed, so the next run clears what a kill left.


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
