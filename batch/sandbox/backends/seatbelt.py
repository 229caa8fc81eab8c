"""macOS's sandbox, through `sandbox-exec`."""

import os

from batch.sandbox import process
from batch.sandbox.backends.base import Unavailable
from batch.sandbox.backends.layout import Access, Layout, access_in_place, lay_out
from batch.sandbox.backends.unconfined import Unconfined
from batch.sandbox.policy import Command, CommandResult, Policy

_PROGRAM = "/usr/bin/sandbox-exec"
_START = 'exec "$@"'  # The shell gives 127 for a missing program, where sandbox-exec has a code of its own.
# Of the rules that match, the last decides. kern.procargs is left out: it gives other processes' variables.
_BASE = """(version 1)
(deny default)
(allow process-exec process-fork)
(allow signal (target same-sandbox))
(allow process-info* (target same-sandbox))
(allow sysctl-read (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.cpu.") (sysctl-name-prefix "kern.os")
  (sysctl-name "kern.argmax" "kern.hostname" "kern.version" "kern.maxfilesperproc" "kern.maxproc" "kern.ngroups"
    "kern.usrstack64" "kern.secure_kernel" "sysctl.proc_cputype" "sysctl.proc_translated" "vm.loadavg"))
(allow ipc-posix-sem)
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow file-read-metadata)
(allow file-read* (literal "/") (subpath "/dev"))
(deny file-read-data (regex #"^/dev/(tty|r?disk)"))
(allow file-write-data (literal "/dev/null") (literal "/dev/zero") (subpath "/dev/fd"))"""
_APPROVED = "(version 1)\n(allow default)"
_NETWORK = """(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip "*:*"))
(allow system-socket)
(allow sysctl-read (sysctl-name-prefix "net.routetable"))
(allow mach-lookup (global-name "com.apple.trustd.agent") (global-name "com.apple.networkd")
  (global-name "com.apple.SystemConfiguration.configd")
  (global-name "com.apple.SystemConfiguration.DNSConfiguration"))"""
# Names can still be looked up in a hidden folder: resolving a path to a mount inside it needs that.
_RULES = {
    Access.NONE: "(deny file-read* file-write* {0})\n(allow file-read-metadata {0})",
    Access.READ: "(allow file-read* {0})\n(deny file-write* {0})",
    Access.WRITE: "(allow file-read* file-write* {0})",
}


class Seatbelt:
    name = "seatbelt"
    remaps = False

    def __init__(self) -> None:
        if not os.path.exists(_PROGRAM):
            raise Unavailable(f"{_PROGRAM} is missing")

    async def run(self, command: Command, policy: Policy) -> CommandResult:
        if not policy.confined and not policy.borrowed:
            return await Unconfined().run(command, policy)
        if policy.confined:
            layout = lay_out(policy, self.remaps)
            env, profile = layout.env, arguments(layout, policy.network)
        else:
            env, profile = policy.env, _profile([_APPROVED], dict.fromkeys(policy.borrowed, Access.READ))
        argv = [_PROGRAM, *profile, "/bin/sh", "-c", _START, "sh", *command.argv]
        cwd = os.path.join(policy.workspace.source, command.workdir)
        return await process.run(argv, cwd=cwd, env=env, timeout=command.timeout, stdin=command.stdin)


def arguments(layout: Layout, network: bool) -> list[str]:
    return _profile([_BASE, *([_NETWORK] if network else [])], access_in_place(layout))


def _profile(rules: list[str], access: dict[str, Access]) -> list[str]:
    """Paths are parameters, so that no file's name is read as a rule."""
    parameters = []
    for number, (path, level) in enumerate(sorted(access.items())):
        rules.append(_RULES[level].format(f'(subpath (param "P{number}"))'))
        parameters += ["-D", f"P{number}={path}"]
    return ["-p", "\n".join(rules), *parameters]
