"""A Dask cluster in network namespaces that have no route out: Dask may point a socket at a public address."""

import ctypes
import itertools
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from tests.conftest import ROOT, until

HUB = "10.77.0.1"
PATH = f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}"
_QUIET = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
# By default Dask measures itself a hundred times a second, also when it has no work.
_IDLE = {"DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False", "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "1s"}


@cache
def why_not():
    """Why namespaces cannot be made here, if they cannot."""
    if not shutil.which("ip") or os.geteuid():
        return "network namespaces need root, and `ip` from iproute2"
    try:
        with Network(tempfile.gettempdir()) as network:
            network.host()
    except subprocess.CalledProcessError as error:
        return f"network namespaces cannot be made: {error.stderr.strip()}"
    return None


def _ip(command):
    subprocess.run(["ip", *command.split()], check=True, capture_output=True, text=True)


class Network:
    """A hub for schedulers and jobs, and a host for each node. Nodes cannot see the folder `hidden`."""

    def __init__(self, hidden):
        self._hidden, self._hub = hidden, f"spawn-{os.urandom(4).hex()}"
        self._hosts, self._ports = itertools.count(2), itertools.count(8786)

    def __enter__(self):
        with ExitStack() as self._stack:
            self.folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="nodes-")))
            self._namespace(self._hub)
            for command in ("link add hub type bridge", f"addr add {HUB}/24 dev hub", "link set hub up"):
                _ip(f"-n {self._hub} {command}")
            kept = self._stack.pop_all()
        self._stack = kept
        return self

    def __exit__(self, *_):
        self._stack.close()

    @contextmanager
    def at_hub(self):
        """Moves this thread there, with what it starts. Run no job in this process: its HTTP threads would stay."""
        with open("/proc/thread-self/ns/net") as home, open(f"/run/netns/{self._hub}") as hub:
            _enter(hub)
            try:
                yield
            finally:
                _enter(home)

    def host(self):
        name = f"{self._hub}-{(number := next(self._hosts))}"
        self._namespace(name)
        _ip(f"-n {self._hub} link add to{number} type veth peer name wire netns {name}")
        _ip(f"-n {self._hub} link set to{number} master hub up")
        _ip(f"-n {name} addr add 10.77.0.{number}/24 dev wire")
        _ip(f"-n {name} link set wire up")
        return name, f"10.77.0.{number}"

    def scheduler(self, *flags, protocol="tcp"):
        port = next(self._ports)
        place = ["--host", HUB, "--port", str(port), "--protocol", protocol]
        started = self._start(self._hub, [sys.executable, "-m", "dask", "scheduler", *place, *_QUIET, *flags])
        started.address, started.sign = f"{protocol}://{HUB}:{port}", "Scheduler at"
        return started

    def node(self, scheduler, *flags, slots=2, cwd=ROOT, **variables):
        name, address = self.host()
        hiding = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', self._hidden]
        worker = [sys.executable, "-m", "dask", "worker", scheduler.address, "--host", address]
        flags = flags if "--nanny" in flags else (*flags, "--no-nanny")  # It is one process less to start.
        started = self._start(name, [*hiding, *worker, "--nthreads", str(slots), *_QUIET, *flags], cwd, variables)
        started.address, started.sign = address, "Registered to"
        return started

    def _namespace(self, name):
        _ip(f"netns add {name}")
        self._stack.callback(_ip, f"netns delete {name}")
        _ip(f"-n {name} link set lo up")

    def _start(self, namespace, command, cwd=ROOT, variables=None):
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        for name in ("tmp", "home"):
            (folder / name).mkdir()
        env = {"PATH": PATH, "HOME": f"{folder}/home", "TMPDIR": f"{folder}/tmp", **_IDLE, **(variables or {})}
        with open(folder / "log", "w") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            command = [shutil.which("ip"), "netns", "exec", namespace, *command]
            started = Started(subprocess.Popen(command, cwd=cwd, env=env, process_group=0, **streams), folder)
        self._stack.callback(started.kill)
        return started


class Started:
    def __init__(self, process, folder):
        self.process, self.folder = process, folder

    def is_up(self):
        log = (self.folder / "log").read_text()
        assert self.process.poll() is None, log
        return self.sign in log

    def kill(self):
        if self.process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def job_folders(self):
        return list(self.folder.glob("tmp/spawn-agents-*"))


def up(*started):
    until(lambda: all(each.is_up() for each in started))
    return started


def _enter(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0):
        raise OSError(ctypes.get_errno(), "setns")
