"""A script that runs one program, and leaves nothing of it behind when it ends or when the runner does.

Arguments: the descriptor of a socket to the runner, then the program. It starts often, so it imports little.
"""

import _signal  # type: ignore[import-not-found]
import _thread
import os
import sys
from contextlib import suppress

# The program's variables travel under other names, so that this interpreter neither obeys nor alters them.
PREFIX = "KEPT_"
PR_SET_CHILD_SUBREAPER = 36


def main(line: int, argv: list[str]) -> int:
    os.set_inheritable(line, False)
    if sys.platform == "linux":
        import ctypes

        # Orphans become children of this process, even those that left the session.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    child = os.fork() or become(line, argv)
    _thread.start_new_thread(kill_at_hang_up, (line, child))
    while (ended := os.wait())[0] != child:
        pass
    kill_group(child)
    kill_orphans()
    code = os.waitstatus_to_exitcode(ended[1])
    return code if code >= 0 else 128 - code


def become(line: int, argv: list[str]) -> int:
    os.setsid()
    for ignored_by_python in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(ignored_by_python, _signal.SIG_DFL)
    env = {name.removeprefix(PREFIX): value for name, value in os.environ.items() if name.startswith(PREFIX)}
    try:
        os.execvpe(argv[0], argv, env)
    except OSError as error:
        os.write(line, str(error.errno).encode())
    finally:
        os._exit(127)


def kill_at_hang_up(line: int, child: int) -> None:
    with suppress(OSError):
        os.read(line, 1)
    with suppress(OSError):
        os.kill(child, _signal.SIGKILL)


def kill_group(leader: int) -> None:
    with suppress(OSError):
        os.killpg(leader, _signal.SIGKILL)


def kill_orphans() -> None:
    with suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            for pid in filter(str.isdigit, os.listdir("/proc")):
                with suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as file:
                    if int(file.read().rpartition(b")")[2].split()[1]) == os.getpid():
                        os.kill(int(pid), _signal.SIGKILL)
                        kill_group(int(pid))
            os.wait()


if __name__ == "__main__":
    os._exit(main(int(sys.argv[1]), sys.argv[2:]))
