"""Run llama.cpp's server as a child process for the length of a run."""

import json
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from batch.core.errors import Refused
from batch.llm.local.files import model_file

# Each slot holds a whole context in memory. Further requests wait in the server's queue.
MAX_SLOTS = 2
REPLY_TOKENS = 1_024


@dataclass(frozen=True)
class LocalServer:
    base_url: str
    api_key: str = field(repr=False)


@contextmanager
def serve(model: str, slots: int, say: Callable[[str], None]) -> Iterator[LocalServer]:
    """Serve `model` on loopback, to `slots` callers at once, until the block or this process ends."""
    path = model_file(model, say)
    say(f"Starting the local model {path.name}.")
    api_key = secrets.token_urlsafe(32)
    settings = {"path": str(path), "api_key": api_key, "slots": min(slots, MAX_SLOTS), "reply_tokens": REPLY_TOKENS}
    with tempfile.TemporaryFile() as log, _spawn(log) as child:
        try:
            assert child.stdin and child.stdout
            child.stdin.write(json.dumps(settings).encode() + b"\n")
            address = child.stdout.readline().decode().strip()
            if not address:
                raise Refused(_why_not(path, child.wait(), log))
            yield LocalServer(f"{address}/v1", api_key)
        finally:
            child.kill()


def _spawn(log: IO[bytes]) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        # -P keeps this folder and the user's off the import path.
        [sys.executable, "-P", Path(__file__).with_name("child.py")],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=log,
        # Ctrl-C is for the runner, which decides when the model is no longer needed.
        start_new_session=True,
    )


def _why_not(path: Path, status: int, log: IO[bytes]) -> str:
    log.seek(0)
    lines = log.read().decode(errors="replace").strip().splitlines()
    reason = lines[0] if lines else f"its process ended with status {status}"
    return (
        f"llama.cpp could not serve {path}: {reason}. "
        "If the file is damaged, delete it and get it again; if memory is short, free some or use a smaller model."
    )
