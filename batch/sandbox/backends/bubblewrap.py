"""Linux namespaces, through `bwrap`."""

import os
import shutil
from dataclasses import replace

from batch.sandbox import process
from batch.sandbox.backends import seccomp
from batch.sandbox.backends.base import Unavailable
from batch.sandbox.backends.layout import Layout, lay_out, own_mounts, ways_through_tmp
from batch.sandbox.policy import Command, CommandResult, Mount, Policy

# This shell is process 1, so bwrap ends only when all else in the sandbox has. Its first byte tells a failure of the
# command from one of bwrap, and kills the shell if the runner died before --die-with-parent took hold.
_STARTED = "+"
_INIT = f'printf {_STARTED} || exit; cd -- "$1" || exit 127; shift; (exec "$@"); exit $?'
# The process has a session of its own already. With --new-session, an early kill of its group would miss the sandbox.
_ALWAYS = ("--unshare-pid", "--as-pid-1", "--die-with-parent")
_ATTEMPTS = 3


class Bubblewrap:
    name = "bubblewrap"
    remaps = True

    def __init__(self) -> None:
        if not (program := shutil.which("bwrap")):
            raise Unavailable("bwrap is not on PATH")
        seccomp.require_known_machine()
        self._program = os.path.abspath(program)

    async def run(self, command: Command, policy: Policy) -> CommandResult:
        # A hidden file can vanish between our look and bwrap's. The command has not started then.
        for _ in range(_ATTEMPTS):
            ran = await self._attempt(command, policy)
            if ran.stopped or ran.output.startswith(_STARTED):
                return replace(ran, output=ran.output.removeprefix(_STARTED))
            if not ran.output.startswith("bwrap: Can't"):
                break
        return CommandResult(process.CANNOT_START, ran.output)

    async def _attempt(self, command: Command, policy: Policy) -> CommandResult:
        with open(os.memfd_create("filter"), "w+b", buffering=0) as rules:
            if policy.confined:
                rules.write(seccomp.for_bubblewrap(policy.network))
                rules.seek(0)
                layout = lay_out(policy, self.remaps)
                env, fds = layout.env, [rules.fileno()]
                flags = [*_confinement(layout, policy), "--seccomp", str(rules.fileno())]
            else:
                env, fds = policy.env, []
                flags = ["--dev-bind", "/", "/", "--proc", "/proc"]
                mounts = sorted(own_mounts(policy, placed=True), key=lambda mount: len(mount.target))
                flags += [flag for mount in mounts for flag in _bind(mount)]
            workdir = os.path.join(policy.workspace.target, command.workdir)
            argv = [self._program, *_ALWAYS, *flags, "/bin/sh", "-c", _INIT, "sh", workdir, *command.argv]
            return await process.run(
                argv, cwd="/", env=env, timeout=command.timeout, stdin=command.stdin, fds=fds, keeper=False
            )


def _confinement(layout: Layout, policy: Policy) -> list[str]:
    # With its capabilities root could remount a read-only folder, and with /proc/sys change the kernel's settings.
    flags = ["--unshare-ipc", *([] if policy.network else ["--unshare-net"]), "--cap-drop", "ALL"]
    layers = [("/dev", ["--dev", "/dev"]), ("/proc", ["--proc", "/proc", "--ro-bind", "/proc/sys", "/proc/sys"])]
    layers += [(folder, _bind(Mount(folder, folder))) for folder in layout.system]
    layers += [("/tmp", _bind(Mount(policy.scratch, "/tmp", writable=True)))]
    targets = [mount.target for mount in layout.mounts]
    links = {link: target for link, target in layout.links.items() if os.path.dirname(link) != "/tmp"}
    # /tmp is the scratch folder. The way through it to a mount must not be the command's to replace with a link.
    empty = set() if "/tmp" in targets else ways_through_tmp([*targets, *links]) - {*targets}
    layers += [(folder, ["--tmpfs", folder]) for folder in empty]
    layers += [(mount.target, _bind(mount)) for mount in layout.mounts]
    layers += [(link, ["--symlink", target, link]) for link, target in links.items()]
    for path, real in layout.hidden.items():
        if os.path.isdir(real):
            layers.append((path, ["--tmpfs", path]))
            empty.add(path)
        else:  # Devices cannot be opened on such a mount.
            layers.append((path, ["--ro-bind", layout.stand_ins.get(path, "/dev/null"), path]))
    flags += [flag for _, layer in sorted(layers, key=lambda layer: len(layer[0])) for flag in layer]
    return flags + [flag for folder in (*empty, "/") for flag in ("--remount-ro", folder)]


def _bind(mount: Mount) -> list[str]:
    return ["--bind" if mount.writable else "--ro-bind", mount.source, mount.target]
