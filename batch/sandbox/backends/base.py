"""What every backend offers."""

from typing import Protocol

from batch.sandbox.policy import Command, CommandResult, Policy


class Backend(Protocol):
    name: str
    remaps: bool  # Whether a Mount can appear at another path.

    async def run(self, command: Command, policy: Policy) -> CommandResult:
        """Cancelling it kills the command and everything that it started."""


class Unavailable(Exception):
    """This backend cannot be used here. The message says why."""
