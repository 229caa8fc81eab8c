"""Writing to the user's streams, which may close at any moment."""

import json
import os
import sys
from typing import TextIO

from batch.core.text import printable


def write(stream: TextIO, text: str) -> None:
    """A closed pipe or terminal loses the text, not the job."""
    try:
        encoding = stream.encoding or "utf-8"
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def tell(text: str) -> None:
    write(sys.stderr, printable(text) + "\n")


def show(text: str) -> None:
    write(sys.stdout, printable(text) + "\n")


def as_json(value: object, indent: int | None = None) -> str:
    """ASCII, and with nothing that a CI runner would take for a command."""
    return json.dumps(value, indent=indent).replace("##[", "#\\u0023[").replace("##vso[", "#\\u0023vso[") + "\n"


def show_json(value: object) -> None:
    write(sys.stdout, as_json(value, indent=2))
