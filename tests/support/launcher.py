"""Chooses between a fork (see preloaded.py) and a new interpreter for a command that runs to its end."""

import atexit
import itertools
import os
import re
import socket
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

FRESH = [sys.executable, "-m", "batch"]
_SCRIPT = str(Path(__file__).with_name("preloaded.py"))
_READ_AT_START = ("PYTHON", "LC_", "LANG", "LD_", "TQDM_", "OPENAI_LOG")
# Two take turns, so that a job and its next run order their sets differently, as they do for users.
_turns = itertools.cycle(range(2))


def _start_up(environment):
    """What a process cannot take over once it has started."""
    if sys.platform != "linux":
        return None
    umask = re.findall(r"Umask:.*", Path("/proc/self/status").read_text())
    return umask, {name: value for name, value in environment.items() if name.startswith(_READ_AT_START)}


_ENVIRONMENT = dict(os.environ)
_USUAL = _start_up(_ENVIRONMENT)


def launcher(env=None, **popen):
    """The start of the command line, for these arguments of `subprocess.run`."""
    can_fork = _USUAL and popen.keys() <= {"cwd", "timeout"}
    if not can_fork or _start_up(os.environ if env is None else env) != _USUAL:
        return FRESH
    return [sys.executable, "-I", "-S", _SCRIPT, "ask", _server(next(_turns), os.readlink("/proc/thread-self/ns/net"))]


@cache
def _server(number, network):
    """One stays in the network of the thread that started it."""
    folder = tempfile.TemporaryDirectory(prefix="preloaded-", dir=_ENVIRONMENT.get("TMPDIR", "/tmp"))
    env = {name: value for name, value in _ENVIRONMENT.items() if not name.startswith("OPENAI_")}
    with socket.create_server(address := f"{folder.name}/{number}", family=socket.AF_UNIX) as listener:
        process = subprocess.Popen(
            [sys.executable, "-P", _SCRIPT, "serve", str(listener.fileno())],
            env=env | {"HOME": folder.name},
            pass_fds=[listener.fileno()],
            # Python has chosen how to buffer them by the time of the fork, so they are pipes, as the command's are.
            **dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE),
        )
    atexit.register(folder.cleanup)
    atexit.register(process.stdin.close)
    return address
