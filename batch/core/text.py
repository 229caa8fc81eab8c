"""Small things done to text in more than one place."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

from batch.core.errors import Refused

# Control characters drive a terminal, direction marks reorder a line, and a lone surrogate cannot be encoded.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# CI runners obey log lines such as `::error::x` and `##[error]x`.
_CI_COMMAND = re.compile(r"(?m)^(\s*:)(?=:)|(##)(?=(?:vso)?\[)")

compact_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode
ascii_json = json.JSONEncoder(separators=(",", ":")).encode


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def digest_of_json(value: object) -> str:
    return digest(ascii_json(value).encode())


def encoding_of(data: bytes, most: int | None = None) -> str | None:
    """Judged by the first `most` bytes. None for data that is not text."""
    import chardet

    guesses = chardet.detect_all(
        data,
        ignore_threshold=True,
        max_bytes=most or len(data) or 1,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        prefer_superset=True,
        compat_names=False,
        exclude_encodings=["utf-7"],
    )
    # A few accented letters fit several code pages equally, and Windows-1252 is by far the commonest.
    best = max(guesses, key=lambda guess: guess["confidence"] + 0.02 * (guess["encoding"] == "cp1252"))["encoding"]
    # A log full of colour codes looks binary to chardet.
    return "utf-8" if data.isascii() and b"\0" not in data and best in (None, "cp1252") else best


def read_text(path: Path, what: str) -> str:
    """A file that the user wrote, with LF line ends. `what` names it in errors."""
    try:
        data = path.read_bytes()
        return data.decode(encoding_of(data) or "utf-8").replace("\r\n", "\n").replace("\r", "\n")
    except OSError as error:
        raise Refused(f"Cannot read the {what} {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise Refused(f"The {what} {path} is not text. Save it as UTF-8.") from None


def printable(text: str) -> str:
    """Text that stays text in a terminal and in a CI log."""
    text = _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))
    return _CI_COMMAND.sub(lambda match: match[0] + "\\", text)


def one_line(text: str, width: int = 200) -> str:
    line = " ".join(text[: width * 4].split())
    return line if len(line) <= width else line[: width - 1] + "…"


def keep_ends(text: str, size: int) -> str:
    if len(text) <= size:
        return text
    half = size // 2
    return f"{text[:half]}\n[... {len(text) - 2 * half:,} characters left out ...]\n{text[-half:]}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def dollars(cost: float | None) -> str:
    if cost is None:
        return "cost unknown"
    return f"${cost:,.2f}" if cost >= 0.1 or cost == 0 else f"${cost:.4f}" if cost >= 0.0001 else "<$0.0001"


MASK = "[key hidden]"
DEEPEST = 100


def masked(text: str, secrets: list[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, MASK)
    return text


def decode(text: str, deepest: int = DEEPEST) -> Any:
    """JSON that a model wrote. ValueError unless every later step can hold it: validator, journal, table and server."""
    try:
        value = json.loads(text)
        check_depth(value, deepest)
        compact_json(value).encode()  # Refuses NaN and infinity.
    except RecursionError:
        raise ValueError(f"it is nested more than {DEEPEST} deep") from None
    except UnicodeEncodeError:
        raise ValueError("it holds half of a surrogate pair, which is not text") from None
    return value


def check_depth(value: Any, deepest: int = DEEPEST) -> None:
    level = [value]
    for _ in range(deepest + 1):
        if not (containers := [each for each in level if isinstance(each, dict | list)]):
            return
        level = [child for each in containers for child in (each.values() if isinstance(each, dict) else each)]
    raise ValueError(f"it is nested more than {DEEPEST} deep")
