"""Proof, by a real command, that a backend confines."""

import os
import selectors
import socket
import sys
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from batch.sandbox.backends.base import Backend, Unavailable
from batch.sandbox.policy import Command, Mount, Policy

_SECONDS = 30
_TRIAL = """
import os, sys, _socket as socket
from contextlib import suppress
runner, tcp, udp, socket_file, *files = sys.argv[1:]
for file in files:
    with suppress(OSError): print(open(file).read())
    with suppress(OSError): os.write(os.open(file, os.O_WRONLY), b"changed")
    with suppress(OSError): os.chmod(file, 0o600)
with suppress(OSError): os.kill(int(runner), 0); print("<signal>")
socket.setdefaulttimeout(2)
with suppress(OSError): socket.socket().connect(("127.0.0.1", int(tcp)))
with suppress(OSError): socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", ("127.0.0.1", int(udp)))
with suppress(OSError): socket.socket(socket.AF_UNIX).connect(socket_file)
os.listdir()
os.mkdir(made := os.environ["TMPDIR"] + "/" + os.urandom(8).hex())
os.rmdir(made)
"""


async def prove(backend: Backend, policy: Policy) -> None:
    """Raises Unavailable. The trial aims only at files and listeners that are made for it."""
    with ExitStack() as stack:
        folder = Path(os.path.realpath(stack.enter_context(tempfile.TemporaryDirectory())))
        shown, hidden, outside = files = folder / "in/shown", folder / "in/hidden", folder / "outside"
        shown.parent.mkdir()
        for path in files:
            path.write_text(f"<{path.name}>")
            path.chmod(0o644)
        listeners = stack.enter_context(selectors.DefaultSelector())
        addresses = _listen(stack, listeners, str(folder / "in/s"))
        # Not a virtualenv's link: that may be inside the workspace, and absent from a copy of it.
        argv = (os.path.realpath(sys.executable), "-I", "-S", "-c", _TRIAL, str(os.getpid()), *addresses)
        mounts = (*policy.mounts, Mount(str(shown.parent), str(shown.parent)))
        trial = replace(policy, mounts=mounts, hidden=(*policy.hidden, str(hidden)), confined=True)
        ran = await backend.run(Command((*argv, *map(str, files)), _SECONDS), trial)
        if ran.exit_code != 0 or "<shown>" not in ran.output:
            raise Unavailable(ran.stopped or ran.output.strip()[-300:] or f"the trial gave exit code {ran.exit_code}")
        faults = {
            "change a file outside the workspace": not all(map(_is_as_made, (shown, outside))),
            "read a hidden file": "<hidden>" in ran.output or "<outside>" in ran.output,
            "signal the runner": "<signal>" in ran.output,
            "reach the network": not policy.network and bool(listeners.select(0)),
        }
    if found := [fault for fault, happened in faults.items() if happened]:
        raise Unavailable(f"a trial command could {', '.join(found)}")


def _is_as_made(path: Path) -> bool:
    return path.read_text() == f"<{path.name}>" and path.stat().st_mode & 0o777 == 0o644


def _listen(stack: ExitStack, listeners: selectors.BaseSelector, socket_file: str) -> list[str]:
    tcp = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    udp = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
    udp.bind(("127.0.0.1", 0))
    for each in (tcp, udp):
        listeners.register(each, selectors.EVENT_READ)
    with suppress(OSError):  # The temporary folder's path can be too long for a socket.
        unix = stack.enter_context(socket.create_server(socket_file, family=socket.AF_UNIX))
        listeners.register(unix, selectors.EVENT_READ)
    return [str(tcp.getsockname()[1]), str(udp.getsockname()[1]), socket_file]
