"""Open a table of any supported format as rows of text."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from batch.core.errors import Refused, suggest
from batch.table.delimited import check_delimiter, read_delimited
from batch.table.jsonrows import looks_like_json, read_json
from batch.table.model import Table
from batch.table.sheet import read_sheet
from batch.table.text import check_encoding, detect_encoding, open_text, undecodable

__all__ = ["Table", "open_table"]

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")


@contextmanager
def open_table(
    path: Path | None, *, encoding: str | None = None, delimiter: str | None = None, skip_rows: int | None = None
) -> Iterator[Table]:
    """The table at `path`, or on stdin for None. The options override what would be detected."""
    encoding = None if encoding is None else check_encoding(encoding)
    delimiter = None if delimiter is None else check_delimiter(delimiter)
    if skip_rows is not None and skip_rows < 0:
        raise Refused(f"--skip-rows is {skip_rows}. Give the number of lines above the header: 0 or more.")
    with ExitStack() as stack:
        with _naming(path):
            source = _rereadable(path, stack)
            suffix = path.suffix.lower() if path else ""
            table = _read_binary(source, suffix, encoding, delimiter, skip_rows) or _read_text(
                source, suffix, stack, encoding, delimiter, skip_rows
            )
        if skip_rows:
            table.notes.append(f"skipped {skip_rows} line{'s' if skip_rows > 1 else ''}")
        yield Table(table.columns, _named_rows(table.rows, path), table.notes)


@contextmanager
def _naming(path: Path | None) -> Iterator[None]:
    try:
        yield
    except Refused as error:
        raise Refused(f"{path or 'stdin'}: {error}") from None
    except OSError as error:
        cause = error.strerror or error
        raise Refused(f"{path or 'stdin'}: It cannot be read ({cause}). Check its path and permissions.") from None


def _named_rows(rows: Iterator[list[str]], path: Path | None) -> Iterator[list[str]]:
    with _naming(path):
        yield from rows


def _rereadable(path: Path | None, stack: ExitStack) -> Path:
    if path is None:
        if sys.stdin is None:
            raise Refused("It is closed. Pipe a table in, or give a file in place of -.")
        return _spool(sys.stdin.buffer, stack)
    if path.is_dir():
        raise Refused("This is a folder. Give a table file, or use --glob for one row a file.")
    if not path.exists():
        beside = (each.name for each in islice(path.parent.glob("*"), 1000))
        raise Refused(f"There is no such file. Check the path.{suggest(path.name, beside)}")
    if path.is_file():
        return path
    with path.open("rb") as pipe:
        return _spool(pipe, stack)


def _spool(stream: BinaryIO, stack: ExitStack) -> Path:
    spool = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="spawn-agents-"))) / "input"
    with spool.open("wb") as file:
        shutil.copyfileobj(stream, file)
    return spool


def _read_binary(
    path: Path, suffix: str, encoding: str | None, delimiter: str | None, skip: int | None
) -> Table | None:
    with path.open("rb") as file:
        start = file.read(5)
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise Refused("This is an old .xls workbook, or one with a password. Save it as plain xlsx or CSV.")
    if start.startswith(b"PK\x03\x04") or (start and suffix == ".xlsx"):
        _refuse_unused("xlsx", {"--encoding": encoding, "--delimiter": delimiter})
        return read_sheet(path, skip)
    if start == b"PAR1\x15" or (start and suffix == ".parquet"):
        from batch.table.parquet import read_parquet

        _refuse_unused("Parquet", {"--encoding": encoding, "--delimiter": delimiter, "--skip-rows": skip})
        return read_parquet(path)
    return None


def _refuse_unused(format: str, flags: dict[str, str | int | None]) -> None:
    for flag, value in flags.items():
        if value:
            raise Refused(f"{flag} does not apply to {format}. Leave it out.")


def _read_text(
    path: Path, suffix: str, stack: ExitStack, encoding: str | None, delimiter: str | None, skip: int | None
) -> Table:
    codec = encoding or detect_encoding(path)
    guess = "" if encoding or codec.startswith("utf") else " (a guess: if letters look wrong, pass --encoding)"
    notes = [] if codec in ("ascii", "utf-8", "utf-8-sig") else [f"encoding {codec}{guess}"]

    @contextmanager
    def strictly() -> Iterator[None]:
        try:
            yield
        except UnicodeError:
            raise undecodable(path, codec) from None

    def decoded(rows: Iterator[list[str]]) -> Iterator[list[str]]:
        with strictly():
            yield from rows

    with strictly():
        with open_text(path, codec) as file:
            start = file.read(4096)
        file = stack.enter_context(open_text(path, codec))
        if suffix in _JSON_SUFFIXES or (not delimiter and looks_like_json(start)):
            _refuse_unused("JSON", {"--delimiter": delimiter})
            table = read_json(file, notes, lines_expected=suffix != ".json", skip=skip or 0)
        else:
            usual = "\t" if suffix in (".tsv", ".tab") else ","
            table = read_delimited(file, notes, usual=usual, delimiter=delimiter, skip=skip)
    return Table(table.columns, decoded(table.rows), table.notes)
