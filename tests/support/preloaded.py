"""Runs the real command in a fork of a process that has done its imports, which take a second.

Run as a script, this file is that process (`serve`), or a stand-in that has the command run with its own arguments,
folder, environment and streams (`ask`). The stand-in passes no signal on, so use it only for commands that run
to their end. It imports little, to start quickly.
"""

import _socket
import marshal
import os
import sys

# Not polars, which starts threads that a fork would lack.
_IMPORTS = ["batch.cli.app", "batch.api", "chardet", "filelock", "genai_prices.data", "openai", "pyreqwest.client"]
_STREAMS = b"".join(number.to_bytes(4, sys.byteorder) for number in range(3))


def ask(address, *arguments):
    line = _socket.socket(_socket.AF_UNIX)
    line.connect(address)
    line.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, _STREAMS)])
    line.sendall(marshal.dumps((arguments, os.getcwd(), dict(os.environ))))
    if (code := int(line.recv(16))) < 0:
        os.kill(os.getpid(), -code)
    os._exit(code)


def serve(descriptor):
    """Ends when stdin does. Returns only in a fork that is ready to be the command."""
    import gc
    import importlib
    import select
    import signal
    import socket

    gc.disable()
    for name in _IMPORTS:
        importlib.import_module(name)
    assert len(os.listdir("/proc/self/task")) == 1, "an import has started a thread"
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(fileno=int(descriptor)) as listener:
        while 0 not in select.select([0, listener], [], [])[0]:
            with listener.accept()[0] as line:
                if os.fork() == 0:
                    listener.close()
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    if command := os.fork():
                        _watch(command, line)
                    return _take_over(line)
    os._exit(0)


def _watch(command, line):
    """Sends the stand-in the command's exit code, and ends the command if the stand-in goes first."""
    import select
    import signal
    import threading

    def end_with_stand_in():
        hang_up = select.poll()
        hang_up.register(line, select.POLLHUP)
        hang_up.poll()
        os.kill(command, signal.SIGKILL)

    threading.Thread(target=end_with_stand_in, daemon=True).start()
    try:
        line.sendall(b"%d" % os.waitstatus_to_exitcode(os.waitpid(command, 0)[1]))
    finally:
        os._exit(0)


def _take_over(line):
    import socket
    import tempfile
    import time

    for number, descriptor in enumerate(socket.recv_fds(line, 1, 3)[1]):
        os.dup2(descriptor, number)
        os.close(descriptor)
    with line.makefile("rb") as request:
        sys.argv[1:], folder, environment = marshal.load(request)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    time.tzset()


if __name__ == "__main__":
    {"ask": ask, "serve": serve}[sys.argv[1]](*sys.argv[2:])
    from batch.cli.app import main

    main()
