"""A file as text, in one strictly decoded encoding."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import filterfalse, zip_longest
from pathlib import Path
from typing import TextIO

from batch.core.errors import Refused
from batch.core.text import encoding_of

_SAMPLE = 200_000
_ASCII = "".join(map(chr, range(128)))
# Python knows these, but they are escape schemes, and can decode to lone surrogates.
_NOT_FOR_FILES = {"utf-7", "unicode-escape", "raw-unicode-escape", "punycode", "idna"}


def check_encoding(name: str) -> str:
    try:
        "".encode(name)
        if (known := codecs.lookup(name).name) not in _NOT_FOR_FILES:
            return known
    except (LookupError, ValueError):
        pass
    raise Refused(f"--encoding {name!r} is not a known text encoding. Try utf-8, utf-16, cp1252, gbk or shift_jis.")


def detect_encoding(path: Path) -> str:
    found = encoding_of(_sample(path), _SAMPLE)
    if found is None:
        raise Refused(
            "This is binary data, not a table. Give CSV, TSV, JSON, JSON Lines, Parquet or xlsx, uncompressed. "
            "If it is text, name its encoding with --encoding."
        )
    return codecs.lookup(found).name


def _sample(path: Path) -> bytes:
    """The lines that are not ASCII. A large file may have few of them, and only near its end."""
    with path.open("rb") as raw:
        # One byte more than is examined tells chardet that the last character may be cut.
        start = raw.read(_SAMPLE + 1)
    if b"\0" in start or b"\x1b$" in start:  # UTF-16, ISO-2022 and binary files cannot be thinned out by lines.
        return start
    sample = bytearray()
    with path.open(encoding="latin-1") as file:
        for line in filterfalse(str.isascii, file):
            sample += line[max(0, len(line) - len(line.lstrip(_ASCII)) - 100) :].encode("latin-1")
            if len(sample) > _SAMPLE:
                break
    return bytes(sample)


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    with path.open(encoding="utf-8-sig" if encoding == "utf-8" else encoding, newline="") as file:
        if encoding.endswith(("-le", "-be")) and file.read(1) != "\ufeff":
            file.seek(0)
        yield file


def undecodable(path: Path, encoding: str) -> Refused:
    where = "The text"
    try:
        with (
            path.open(encoding=encoding, errors="replace") as marked,
            path.open(encoding=encoding, errors="ignore") as dropped,
        ):
            pairs = enumerate(zip_longest(marked, dropped), 1)
            where = next((f"Line {line}" for line, (one, other) in pairs if one != other), where)
    except UnicodeError:  # UTF-16 without a byte order mark fails whatever `errors` says.
        pass
    return Refused(f"{where} is not valid {encoding}. Name the encoding with --encoding, or save the file as UTF-8.")
