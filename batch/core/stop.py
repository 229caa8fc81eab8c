"""The request to stop a job early. It may come from any thread, or from a signal handler."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from batch.core.errors import ExitCode


@dataclass(frozen=True)
class Stop:
    reason: str
    exit_code: ExitCode = ExitCode.STOPPED_EARLY
    grace: float | None = None  # Seconds that running rows get; None lets them finish.
    cancelled: bool = False  # Somebody chose it, as opposed to something going wrong.

    def __post_init__(self) -> None:
        object.__setattr__(self, "reason", self.reason.encode(errors="replace").decode())  # It may quote a server.


class StopSignal:
    def __init__(self) -> None:
        self.stop: Stop | None = None
        self._listener: tuple[asyncio.AbstractEventLoop, Callable[[Stop], None]] | None = None
        self.armed = False  # From here on there may be results to keep, so a signal must not just end the process.

    def request(self, stop: Stop) -> None:
        """The first reason stands, unless a later one has a more telling exit code. The shortest grace applies."""
        if self.stop is None or _rank(stop) > _rank(self.stop):
            self.stop = stop
        if listener := self._listener:
            listener[0].call_soon_threadsafe(listener[1], stop)

    def listen(self, listener: Callable[[Stop], None] | None) -> None:
        self._listener = (asyncio.get_running_loop(), listener) if listener else None
        self.armed = True


def _rank(stop: Stop) -> int:
    return stop.exit_code if stop.exit_code > 128 else stop.exit_code == ExitCode.APPROVAL_NEEDED
