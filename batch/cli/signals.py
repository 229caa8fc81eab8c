"""Turns signals into requests to stop."""

import os
import signal
from contextlib import suppress
from types import FrameType

from batch.core.errors import ExitCode
from batch.core.stop import Stop, StopSignal


def stop_on_signals(stop_signal: StopSignal, *, gentle_first: bool = True) -> None:
    interrupted = not gentle_first

    def handle(number: int, frame: FrameType | None) -> None:
        nonlocal interrupted
        code = ExitCode(128 + number)
        if not stop_signal.armed:
            raise SystemExit(code)
        gentle = number == signal.SIGINT and not interrupted
        interrupted = True
        if gentle:
            with suppress(OSError):  # Not `print`, which the signal may have come in the middle of.
                os.write(2, b"\nLetting running rows finish. Press Ctrl-C again to stop now.\n")
        stop_signal.request(Stop(f"interrupted by {code.name}", code, grace=None if gentle else 0, cancelled=True))

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, handle)
