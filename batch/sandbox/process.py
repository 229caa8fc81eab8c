"""Start a process, cap what it prints, and leave nothing of it running."""

import asyncio
import errno
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

from batch.sandbox.policy import CommandResult

KEPT_BYTES = 16_000
MAX_BYTES = 64 * 2**20
CANNOT_START = 127
_KEEPER = str(Path(__file__).parent / "backends" / "keeper.py")
_GRACE_SECONDS = 2
_CHUNK = 2**16


class Ends:
    """The start and the end of a stream."""

    def __init__(self) -> None:
        self.size = 0
        self._head = self._tail = b""

    def add(self, data: bytes) -> bool:
        """False once the stream is too long to be worth reading."""
        room = KEPT_BYTES // 2 - len(self._head)
        self._head += data[:room]
        self._tail = (self._tail + data[room:])[-KEPT_BYTES // 2 :]
        self.size += len(data)
        return self.size <= MAX_BYTES

    def text(self) -> str:
        left_out = self.size - len(self._head) - len(self._tail)
        gap = f"\n[... {left_out:,} bytes of output left out ...]\n" if left_out else ""
        return (self._head + gap.encode() + self._tail).decode(errors="replace")


async def run(
    argv: Sequence[str],
    *,
    cwd: str,
    env: Mapping[str, str],
    timeout: float,
    stdin: bytes | None = None,
    fds: Sequence[int] = (),
    keeper: bool = True,
) -> CommandResult:
    """Only a program that takes its descendants with it, and dies with the runner, can do without the keeper."""
    output = Ends()
    try:
        async with _started(argv, cwd, env, [output.add], stdin, fds, keeper) as ended:
            await asyncio.wait([ended], timeout=timeout)
            late = not ended.done()
    except OSError as error:
        return CommandResult(CANNOT_START, f"The command could not start: {error}")
    if late:
        return CommandResult(None, output.text(), f"The command timed out after {timeout:g} s and was stopped.")
    if (code := ended.result()) is None:
        return CommandResult(
            None, output.text(), f"The command was stopped: its output passed {MAX_BYTES // 2**20} MiB."
        )
    return CommandResult(code, output.text())


async def capture(
    argv: Sequence[str], *, cwd: str | os.PathLike[str], env: Mapping[str, str], limit: int
) -> tuple[int, bytes, str]:
    """A trusted program's exit code, exact stdout and capped stderr. OSError if it cannot start or passes `limit`."""
    stdout, stderr = bytearray(), Ends()

    def keep(data: bytes) -> bool:
        stdout.extend(data)
        return len(stdout) <= limit

    async with _started(argv, os.fspath(cwd), env, [keep, stderr.add], None, (), True) as ended:
        code = await ended
    if code is None or len(stdout) > limit:
        raise OSError(f"{argv[0]} printed more than {limit if len(stdout) > limit else MAX_BYTES:,} bytes")
    return code, bytes(stdout), stderr.text()


@asynccontextmanager
async def _started(
    argv: Sequence[str],
    cwd: str,
    env: Mapping[str, str],
    sinks: Sequence[Callable[[bytes], bool]],
    stdin: bytes | None,
    fds: Sequence[int],
    keeper: bool,
) -> AsyncIterator[asyncio.Future[int | None]]:
    """Yields the exit code to come, or None if a sink has had enough. One sink gets stdout and stderr together."""
    ended: asyncio.Future[int | None] = asyncio.get_running_loop().create_future()
    program = argv[0]
    with ExitStack() as stack:
        with ExitStack() as theirs:
            pipes = [stack.enter_context(_Pipe(sink, ended)) for sink in sinks]
            for pipe in pipes:
                theirs.callback(pipe.close_inlet)
            if keeper:
                line, far = socket.socketpair()
                stack.enter_context(line).setblocking(False)
                fds = [*fds, theirs.enter_context(far).fileno()]
                argv, env = [sys.executable, "-I", "-S", _KEEPER, str(far.fileno()), *argv], _keeper_env(env)
            process = _spawn(argv, cwd, env, stdin, pipes, fds)
        exited = _wait_in_thread(process, stdin)
        exited.add_done_callback(lambda _: None if ended.done() else ended.set_result(exited.result()))
        try:
            yield ended
        finally:
            if keeper and not exited.done():
                with suppress(OSError):
                    line.shutdown(socket.SHUT_WR)
                await asyncio.wait([exited], timeout=_GRACE_SECONDS)
            if process.returncode is None:
                with suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
                await asyncio.wait([exited], timeout=_GRACE_SECONDS)
        for pipe in pipes:
            pipe.drain()
        with suppress(BlockingIOError):
            if keeper and (number := line.recv(16)):
                raise OSError(int(number), os.strerror(int(number)), program)


def _keeper_env(env: Mapping[str, str]) -> dict[str, str]:
    from batch.sandbox.backends.keeper import PREFIX

    return interpreter_env() | {PREFIX + name: value for name, value in env.items()}


def interpreter_env() -> dict[str, str]:
    """What this Python needs in order to start again."""
    return {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH") if name in os.environ}


def _spawn(
    argv: Sequence[str],
    cwd: str,
    env: Mapping[str, str],
    stdin: bytes | None,
    pipes: Sequence["_Pipe"],
    fds: Sequence[int],
) -> subprocess.Popen[bytes]:
    # Popen uses vfork. The event loop's own spawn uses fork, which slows down as the runner grows.
    try:
        return subprocess.Popen(
            argv,
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL if stdin is None else subprocess.PIPE,
            stdout=pipes[0].inlet,
            stderr=pipes[-1].inlet,
            pass_fds=fds,
            start_new_session=True,
        )
    except ValueError as error:  # A NUL or a lone surrogate in an argument.
        raise OSError(errno.EINVAL, str(error)) from error


def _wait_in_thread(process: subprocess.Popen[bytes], stdin: bytes | None) -> asyncio.Future[int]:
    """A thread of its own: long commands would fill the loop's shared pool."""
    exited: Future[int] = Future()

    def wait() -> None:
        process.communicate(stdin)
        exited.set_result(process.returncode if process.returncode >= 0 else 128 - process.returncode)

    threading.Thread(target=wait, daemon=True).start()
    return asyncio.wrap_future(exited)


class _Pipe:
    """Feeds a sink from the event loop."""

    def __init__(self, sink: Callable[[bytes], bool], ended: asyncio.Future[int | None]) -> None:
        self._sink, self._ended = sink, ended
        self._outlet, self.inlet = os.pipe()
        self._open = True

    def __enter__(self) -> "_Pipe":
        os.set_blocking(self._outlet, False)
        self._ended.get_loop().add_reader(self._outlet, self._read)
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.get_loop().remove_reader(self._outlet)
        os.close(self._outlet)

    def close_inlet(self) -> None:
        os.close(self.inlet)

    def drain(self) -> None:
        while self._open and self._read():
            pass

    def _read(self) -> bool:
        try:
            data = os.read(self._outlet, _CHUNK)
        except BlockingIOError:
            return False
        if not (data and self._sink(data)):
            self._open = False
            self._ended.get_loop().remove_reader(self._outlet)
            if data and not self._ended.done():
                self._ended.set_result(None)
        return self._open
