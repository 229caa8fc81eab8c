"""System call filters, for what namespaces and Landlock leave open."""

import errno
import os
import platform
import signal
import socket
import struct
from collections.abc import Iterable, Mapping
from functools import cache

from batch.sandbox.backends.base import Unavailable
from batch.sandbox.backends.calls import ARCHITECTURES, GUARDED, numbers, redirected

_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT, _SECOND_ARGUMENT, _THIRD_ARGUMENT = 0, 4, 16, 24, 32
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_ALLOW, _ASK_SUPERVISOR, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_DENY = _FAIL | errno.EPERM
_X32 = 0x40000000
_AF_NETLINK = 16
_CHATTR = (0x40086602, 0x401C5820)  # FS_IOC_SETFLAGS, FS_IOC_FSSETXATTR
_IPC = "shmget shmat shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl mq_open mq_unlink"


def require_known_machine() -> None:
    if platform.machine() not in ARCHITECTURES:
        raise Unavailable(f"there is no system call filter for {platform.machine()}")


@cache
def for_bubblewrap(network: bool) -> bytes:
    """A network namespace holds in these families, but not a connection to a socket file."""
    rules = {} if network else _sockets(socket.AF_INET, socket.AF_INET6, _AF_NETLINK)
    return _program(rules, first_unknown=_X32)


@cache
def for_landlock(network: bool) -> bytes:
    rules = _sockets(socket.AF_INET, socket.AF_INET6, _AF_NETLINK) if network else _sockets()
    rules |= _all([*redirected(), *GUARDED], _ASK_SUPERVISOR)
    rules |= _all(_IPC.split(), _DENY)
    # Programs do without these when told that the system lacks them.
    rules |= _all(["openat2", "utime", "utimes", "futimesat"], _FAIL | errno.ENOSYS)
    rules |= _all([name for name in numbers() if name.endswith("xattr")], _FAIL | errno.EOPNOTSUPP)
    rules["rt_sigaction"] = _on_sigchld()
    rules["ioctl"] = [_step(_LOAD, _SECOND_ARGUMENT), *_choose(_CHATTR, _DENY, _ALLOW)]
    rules["prlimit64"] = [_step(_LOAD, _FIRST_ARGUMENT), *_choose([0], _ALLOW, _DENY)]  # A limit can kill the runner.
    return _program(rules, first_unknown=numbers()["setxattrat"])


@cache
def for_approved() -> bytes:
    """The calls that can change a file are passed up, and nothing else is held back."""
    changing = [name for name in redirected() if not any(word in name for word in ("stat", "access", "readlink"))]
    rules = _all([*changing, *GUARDED], _ASK_SUPERVISOR) | _all(["openat2", "io_uring_setup"], _FAIL | errno.ENOSYS)
    for name, flags in (("open", _SECOND_ARGUMENT), ("openat", _THIRD_ARGUMENT)):
        rules[name] = [_step(_LOAD, flags), _step(_AND, _WRITING), *_choose([0], _ALLOW, _ASK_SUPERVISOR)]
    rules["rt_sigaction"] = _on_sigchld()
    return _filter(rules, first_unknown=_X32)


def _on_sigchld() -> list[bytes]:
    return [_step(_LOAD, _FIRST_ARGUMENT), *_choose([signal.SIGCHLD], _ASK_SUPERVISOR, _ALLOW)]


def _sockets(*families: int) -> dict[str, list[bytes]]:
    # One of a pair of datagram sockets can still send to any socket file.
    kinds = _choose([socket.SOCK_STREAM, socket.SOCK_SEQPACKET], _ALLOW, _DENY)
    return {
        "socket": [_step(_LOAD, _FIRST_ARGUMENT), *_choose(families, _ALLOW, _DENY)],
        "socketpair": [_step(_LOAD, _SECOND_ARGUMENT), _step(_AND, 0xF), *kinds],
    }


def _program(rules: Mapping[str, list[bytes]], first_unknown: int) -> bytes:
    # Keyrings hold keys, and a ring can open sockets without a system call.
    return _filter({**rules, **_all(["add_key", "request_key", "keyctl", "io_uring_setup"], _DENY)}, first_unknown)


def _filter(rules: Mapping[str, list[bytes]], first_unknown: int) -> bytes:
    steps = [_step(_LOAD, _ARCHITECTURE), _step(_IF_EQUAL, ARCHITECTURES[platform.machine()], 1, 0)]
    steps += [_step(_RETURN, _DENY), _step(_LOAD, _NUMBER)]
    steps += [_step(_IF_AT_LEAST, first_unknown, 0, 1), _step(_RETURN, _FAIL | errno.ENOSYS)]
    for name, number in numbers().items():
        if name in rules:
            steps += _when(number, rules[name])
    return b"".join([*steps, _step(_RETURN, _ALLOW)])


def _all(names: Iterable[str], verdict: int) -> dict[str, list[bytes]]:
    return {name: [_step(_RETURN, verdict)] for name in names}


def _choose(values: Iterable[int], verdict: int, otherwise: int) -> list[bytes]:
    return [*(step for value in values for step in _when(value, [_step(_RETURN, verdict)])), _step(_RETURN, otherwise)]


def _when(value: int, steps: list[bytes]) -> list[bytes]:
    return [_step(_IF_EQUAL, value, 0, len(steps)), *steps]


def _step(operation: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", operation, skip_if_true, skip_if_false, value)
