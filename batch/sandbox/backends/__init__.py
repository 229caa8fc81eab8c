"""Run one command confined, by whichever means works on this machine."""

import sys

from batch.core.errors import Refused
from batch.sandbox.backends.base import Backend, Unavailable
from batch.sandbox.backends.bubblewrap import Bubblewrap
from batch.sandbox.backends.landlock import Landlock
from batch.sandbox.backends.probe import prove
from batch.sandbox.backends.seatbelt import Seatbelt
from batch.sandbox.backends.unconfined import Unconfined
from batch.sandbox.policy import Policy

__all__ = ["Backend", "Unconfined", "choose_backend"]

_LINUX_FIX = (
    "Install bubblewrap and let it make namespaces (on Ubuntu 24.04: sudo sysctl -w "
    "kernel.apparmor_restrict_unprivileged_userns=0), or use Linux 6.12 or later."
)
_MACOS_FIX = "Start the job outside any other sandbox, or on Linux."


async def choose_backend(policy: Policy) -> Backend:
    """The first that confines a real command under this policy."""
    macos, reasons = sys.platform == "darwin", []
    kinds: list[type[Bubblewrap | Landlock | Seatbelt]] = [Seatbelt] if macos else [Bubblewrap, Landlock]
    for kind in kinds:
        try:
            backend = kind()
            await prove(backend, policy)
        except Unavailable as reason:
            reasons.append(f"  {kind.name}: {reason}\n")
        else:
            return backend
    raise Refused(
        f"Workers cannot run commands, because no sandbox works here.\n{''.join(reasons)}"
        f"{_MACOS_FIX if macos else _LINUX_FIX} Or pass --tools files, and workers will have the file tools only."
    )
