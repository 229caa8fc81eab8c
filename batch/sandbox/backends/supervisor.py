"""A script that runs one program under Landlock, and answers the system calls that its filter passes up.

Landlock cannot show a folder at another path, so calls that name such a path are carried out here. This process is
under the same Landlock rules as the program, so that gives the program nothing. Nor does Landlock govern modes, owners
and times: those are changed here, on a file that is held open, and only if it is in a writable folder.

An approved command is not under Landlock. Its calls go ahead unless they would change what its copy borrows, which
guards against a mistake: the command has the user's rights.

Arguments: the descriptor of a file of settings, then the program. It starts for every command, so it does without
`signal` and `socket`, which take as long to import as Python takes to start.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import _thread
import ctypes
import errno
import marshal
import os
import stat
import struct
import sys
from contextlib import suppress

CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446
EVERY_RIGHT, FILE_RIGHTS, SIGNALS_AND_ABSTRACT_SOCKETS = 0xFFFF, 0xC007, 3
PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS, CAPABILITY_VERSION = 36, 38, 0x20080522
SET_FILTER, WITH_LISTENER, NO_INTERRUPTS = 1, 8, 32
RECEIVE, SEND, IS_WAITING, ADD_FD, SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103, 0x40082104
GO_AHEAD, AS_THE_RESULT, SAME_CPU = 1, 2, 1
AT_FDCWD, AT_SYMLINK_NOFOLLOW = -100, 0x100
PAGE, SA_RESTART = 4096, 0x10000000

Buffer = ctypes.Array[ctypes.c_char]


class Kernel:
    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None, use_errno=True)

    def __call__(self, function: str, *arguments: int | bytes | Buffer | None) -> int:
        wide = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
        if (result := int(getattr(self._libc, function)(*wide))) < 0:
            raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
        return result


class SystemCall:
    """A system call that a thread of the program is waiting in."""

    def __init__(self, kernel: Kernel, listener: int) -> None:
        self._kernel, self._listener = kernel, listener
        notice = ctypes.create_string_buffer(80)
        kernel("ioctl", listener, RECEIVE, notice)
        self._id, self._pid, self.number, *self.arguments = struct.unpack("QI4xi12x6q", notice)

    def answer(self, result: int = 0, error: int = 0, flags: int = 0) -> None:
        with suppress(OSError):  # It was killed meanwhile.
            self._kernel("ioctl", self._listener, SEND, struct.pack("QqiI", self._id, result, -error, flags))

    def answer_with_file(self, descriptor: int, flags: int) -> None:
        try:
            request = struct.pack("QIIII", self._id, AS_THE_RESULT, descriptor, 0, flags & os.O_CLOEXEC)
            self._kernel("ioctl", self._listener, ADD_FD, request)
        finally:
            os.close(descriptor)

    def read(self, address: int, size: int) -> bytes:
        buffer = ctypes.create_string_buffer(size)
        return buffer[: self._copy("process_vm_readv", buffer, address, size)]  # type: ignore[return-value]

    def write(self, address: int, buffer: Buffer, size: int) -> None:
        self._kernel("ioctl", self._listener, IS_WAITING, struct.pack("Q", self._id))
        self._copy("process_vm_writev", buffer, address, size)

    def _copy(self, function: str, buffer: Buffer, address: int, size: int) -> int:
        here, there = struct.pack("PN", ctypes.addressof(buffer), size), struct.pack("qN", address, size)
        return self._kernel(function, self._pid, here, 1, there, 1, 0)

    def text(self, address: int) -> bytes:
        text, end, _ = self.read(address, PAGE).partition(b"\0")
        if not end:
            raise OSError(errno.ENAMETOOLONG, "")
        return text

    def folder(self, descriptor: int) -> bytes:
        return b"/proc/%d/cwd" % self._pid if descriptor == AT_FDCWD else b"/proc/%d/fd/%d" % (self._pid, descriptor)

    def reachable(self, descriptor: int, path: bytes) -> bytes:
        """The name by which this process reaches what the program means."""
        if path.startswith(b"/proc/self/"):
            return path.replace(b"self", b"%d" % self._pid, 1)
        return os.path.join(self.folder(descriptor), path) if path else self.folder(descriptor)

    def paths(self, kinds: str) -> dict[int, tuple[int, bytes]]:
        """By position, each with the descriptor that it is relative to."""
        found, descriptor = {}, AT_FDCWD
        for index, (kind, value) in enumerate(zip(kinds, self.arguments, strict=False)):
            if kind == "d":
                descriptor = ctypes.c_int(value).value
            elif kind in "pl" and value:
                found[index] = descriptor, self.text(value)
        return found


class Supervisor:
    def __init__(self, kernel: Kernel, settings: bytes) -> None:
        self._kernel = kernel
        loaded = marshal.loads(settings)
        self._grants: dict[str, int] = loaded.get("grants", {})
        self._borrowed: tuple[bytes, ...] = loaded.get("borrowed", ())  # Only an approved command has these.
        self._writable: tuple[bytes, ...] = loaded.get("writable", ())  # These, those and `_moves` end with a slash.
        self._moves: list[tuple[bytes, bytes]] = loaded.get("moves", [])  # The longest first.
        self._redirected: dict[int, tuple[str, str]] = loaded["redirected"]
        self._guarded: dict[int, tuple[str, int]] = loaded["guarded"]
        self._filter: bytes = loaded["filter"]
        self._seccomp: int = loaded["seccomp"]
        self._env: dict[str, str] = loaded["env"]
        self._sizes = {"S": 144 if os.uname().machine == "x86_64" else 128, "X": 256, "R": PAGE}

    def run(self, argv: list[str]) -> int:
        self._kernel("prctl", PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # Only a descendant's memory can be read.
        self._kernel("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        rules = None
        if not self._borrowed:
            self._kernel("capset", ctypes.create_string_buffer(struct.pack("Ii", CAPABILITY_VERSION, 0)), bytes(24))
            self._kernel("syscall", RESTRICT_SELF, rules := self._ruleset(), 0)
        ours, theirs = _socket.socketpair()
        if not (child := os.fork()):
            self._become(argv, rules, theirs)
        theirs.close()
        for _, _, rights in ours.recvmsg(1, _socket.CMSG_LEN(4))[1]:
            (listener,) = struct.unpack("i", rights)
            self._kernel("ioctl", listener, SET_FLAGS, SAME_CPU)
            # This copy holds the listener until the keeper kills it. Stragglers wait, where they would print errors.
            if not os.fork():
                while True:
                    _signal.pause()
            _thread.start_new_thread(self._serve, (listener,))
        while (ended := os.wait())[0] != child:
            pass
        code = os.waitstatus_to_exitcode(ended[1])
        return code if code >= 0 else 128 - code

    def _ruleset(self) -> int:
        handled = struct.pack("QQQ", EVERY_RIGHT, 0, SIGNALS_AND_ABSTRACT_SOCKETS)
        rules = self._kernel("syscall", CREATE_RULESET, handled, len(handled), 0)
        for path, rights in self._grants.items():
            with suppress(OSError):  # What has vanished is not granted.
                file = os.open(path, os.O_PATH | os.O_NOFOLLOW)
                try:
                    rights &= EVERY_RIGHT if stat.S_ISDIR(os.fstat(file).st_mode) else FILE_RIGHTS
                    self._kernel("syscall", ADD_RULE, rules, 1, struct.pack("=Qi", rights, file), 0)
                finally:
                    os.close(file)
        return rules

    def _become(self, argv: list[str], rules: int | None, parent: _socket.socket) -> None:
        # Restricted once more, the program is in a domain of its own, and cannot signal or trace this process.
        if rules is not None:
            self._kernel("syscall", RESTRICT_SELF, rules, 0)
        for ignored_by_python in (_signal.SIGPIPE, _signal.SIGXFSZ):
            _signal.signal(ignored_by_python, _signal.SIG_DFL)
        steps = ctypes.create_string_buffer(self._filter)
        program = struct.pack("HP", len(self._filter) // 8, ctypes.addressof(steps))
        listener = self._kernel("syscall", self._seccomp, SET_FILTER, WITH_LISTENER | NO_INTERRUPTS, program)
        parent.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", listener))])
        os.execve(argv[0], argv, self._env)

    def _serve(self, listener: int) -> None:
        while True:
            with suppress(OSError):  # The caller was interrupted before it was heard.
                call = SystemCall(self._kernel, listener)
                if self._borrowed and (call.number in self._guarded or call.number in self._redirected):
                    self._keep_from_borrowed(call)
                elif call.number in self._guarded:
                    self._guard(call)
                elif call.number in self._redirected:
                    self._redirect(call)
                else:
                    self._restart_after_sigchld(call)

    def _keep_from_borrowed(self, call: SystemCall) -> None:
        name, kinds = self._redirected.get(call.number) or ("", self._guarded[call.number][0])
        with suppress(OSError):
            paths = list(call.paths(kinds).values()) or [(ctypes.c_int(call.arguments[0]).value, b"")]
            for descriptor, path in paths:
                folder, base = os.path.split(named := call.reachable(descriptor, path))
                on_the_name = "l" in kinds or name.startswith(("unlink", "rename", "symlink", "mk"))
                real = os.path.join(os.path.realpath(folder), base) if on_the_name else os.path.realpath(named)
                if (real + b"/").startswith(self._borrowed):
                    there = name.startswith("mkdir") and os.path.exists(real)
                    return call.answer(error=errno.EEXIST if there else errno.EROFS)
        return call.answer(flags=GO_AHEAD)

    def _is_a_stranger_s(self, call: SystemCall, descriptor: int, path: bytes) -> bool:
        """Whether it is the command line of a process outside the sandbox, where a password may stand."""
        if path.endswith(b"cmdline"):
            parts = os.path.realpath(call.reachable(descriptor, path)).split(b"/")
            if parts[1] == b"proc" and parts[2].isdigit():
                try:
                    os.kill(int(parts[2]), 0)
                except OSError:  # Landlock keeps signals in.
                    return True
        return False

    def _restart_after_sigchld(self, call: SystemCall) -> None:
        """A signal can interrupt a call that waits here. In dash, a child's exit would then make `[ -f x ]` false."""
        with suppress(OSError, struct.error):
            address = call.arguments[1] + 8
            (flags,) = struct.unpack("Q", call.read(address, 8))
            call.write(address, ctypes.create_string_buffer(struct.pack("Q", flags | SA_RESTART)), 8)
        call.answer(flags=GO_AHEAD)

    def _moved(self, call: SystemCall, descriptor: int, path: bytes) -> bytes | None:
        if not path.startswith(b"/"):
            if descriptor != AT_FDCWD or not path:
                return None
            path = os.readlink(call.folder(descriptor)) + b"/" + path
        plain = os.path.normpath(path) + b"/"
        for target, source in self._moves:
            if plain.startswith(target):
                moved = source + plain[len(target) :]
                return None if source == target else moved if path.endswith((b"/", b"/.")) else moved[:-1]
        return None

    def _redirect(self, call: SystemCall) -> None:
        try:
            paths = call.paths(self._redirected[call.number][1])
            if any(self._is_a_stranger_s(call, *path) for path in paths.values()):
                return call.answer(error=errno.EACCES)
            moved = {index: self._moved(call, *path) for index, path in paths.items()}
        except OSError:
            moved = {}
        if not any(moved.values()):
            return call.answer(flags=GO_AHEAD)  # Landlock decides.
        named = {index: moved[index] or call.reachable(*path) for index, path in paths.items()}
        if "open" in self._redirected[call.number][0]:
            _thread.start_new_thread(self._carry_out, (call, named))  # Opening a FIFO waits for its other end.
            return None
        return self._carry_out(call, named)

    def _carry_out(self, call: SystemCall, paths: dict[int, bytes]) -> None:
        name, kinds = self._redirected[call.number]
        values: list[int | bytes | Buffer | None] = []
        output = ctypes.create_string_buffer(PAGE)
        try:
            for index, (kind, value) in enumerate(zip(kinds, call.arguments, strict=False)):
                if kind in "dps":
                    values.append(AT_FDCWD if kind == "d" else paths.get(index) if kind == "p" else call.text(value))
                else:
                    values.append(output if kind in self._sizes else value)
            flags = call.arguments[kinds.index("p") + 1] if "open" in name else 0
            if "R" in kinds:
                values[-1] = min(call.arguments[len(kinds) - 1] & 0xFFFFFFFF, PAGE)
            elif flags & os.O_PATH:  # Such a descriptor cannot be handed over, and one for reading serves as well.
                values[-2] = flags & (os.O_DIRECTORY | os.O_NOFOLLOW) | os.O_NONBLOCK
            result = self._kernel("syscall", call.number, *values)
            for kind, address in zip(kinds, call.arguments, strict=False):
                if kind in self._sizes:
                    call.write(address, output, result if kind == "R" else self._sizes[kind])
            if name in ("open", "openat", "creat"):
                call.answer_with_file(result, flags)
            else:
                call.answer(result)
        except OSError as error:
            call.answer(error=error.errno or errno.EIO)

    def _guard(self, call: SystemCall) -> None:
        kinds, stand_in = self._guarded[call.number]
        given = list(zip(kinds, call.arguments, strict=False))
        try:
            descriptor, path = next(iter(call.paths(kinds).values()), (ctypes.c_int(call.arguments[0]).value, b""))
            follow = not path or not ("l" in kinds or dict(given).get("n", 0) & AT_SYMLINK_NOFOLLOW)
            values = [
                call.read(value, 32).ljust(32, b"\0") if kind == "t" and value else value
                for kind, value in given
                if kind in "it"
            ]
            name = self._moved(call, descriptor, path) or call.reachable(descriptor, path)
            file = os.open(name, os.O_PATH | (0 if follow else os.O_NOFOLLOW))
            try:
                held = b"/proc/self/fd/%d" % file
                if not (os.readlink(held) + b"/").startswith(self._writable):
                    raise OSError(errno.EACCES, "")
                call.answer(self._kernel("syscall", stand_in, AT_FDCWD, held, *values, 0))
            finally:
                os.close(file)
        except OSError as error:
            call.answer(error=error.errno or errno.EIO)


if __name__ == "__main__":
    try:
        with open(int(sys.argv[1]), "rb") as settings:
            supervisor = Supervisor(Kernel(), settings.read())
        os._exit(supervisor.run(sys.argv[2:]))
    except OSError as failure:
        print(f"The sandbox could not start: {failure}", file=sys.stderr, flush=True)
        os._exit(127)
