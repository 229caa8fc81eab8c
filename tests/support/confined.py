"""A workspace, a home and a row's folders, for running commands under one backend."""

import os
import pwd
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
import uvloop

from batch.sandbox.backends.base import Unavailable
from batch.sandbox.backends.bubblewrap import Bubblewrap
from batch.sandbox.backends.landlock import Landlock
from batch.sandbox.environment import sandbox_env
from batch.sandbox.policy import Command, Mount, Policy

PYTHON = os.path.realpath(sys.executable)
SECRET = "sk-secret-0123456789"


def put(path, text="", mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)
    return path


class Box:
    """`real` is the user's tree and `view` the row's copy of it. Commands run in the copy unless told otherwise."""

    def __init__(self, backend, folder, home):
        self.backend, self.folder, self.home = backend, folder, home
        self.real, self.view, self.scratch = folder / "real", folder / "rows/view", folder / "rows/scratch"
        put(self.real / "file", "real\n")
        put(self.view / "file", "copy\n")
        self.scratch.mkdir()
        self.mark = f"300.{uuid.uuid4().int % 10**9}"  # A time to sleep that no other process has.

    @property
    def read_only(self):
        return Mount(str(self.real), str(self.real))

    def policy(self, **changes):
        workspace = Mount(str(self.view), str(self.real), writable=True)
        return replace(Policy(workspace, str(self.scratch), sandbox_env()), **changes)

    def run(self, *argv, timeout=60, workdir=".", stdin=None, **changes):
        command = Command(tuple(map(str, argv)), timeout, workdir, stdin)
        return uvloop.run(self.backend.run(command, self.policy(**changes)))

    def sh(self, script, **options):
        return self.run("sh", "-c", script, **options)

    def python(self, code, **options):
        return self.run(PYTHON, "-c", code, **options)

    def says(self, script, **options):
        ran = self.sh(script, **options)
        assert ran.exit_code == 0, ran
        return ran.output

    def mount(self, name, writable=False):
        """A part of the user's tree, inside the copy."""
        source, place = self.real / name, self.view / name
        place.parent.mkdir(exist_ok=True)
        if not self.backend.remaps:
            place.symlink_to(source)
        elif source.is_dir():
            place.mkdir()
        else:
            place.touch()
        return Mount(str(source), str(source), writable)


def sleepers(mark):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if path.read_bytes() == f"sleep\0{mark}\0".encode():
                found.append(path.parent.name)
    return found


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


@pytest.fixture(scope="module", params=[Bubblewrap, Landlock])
def backend(request):
    # Only the platform is a reason to skip. A backend that starts and fails its proof is a failure.
    try:
        backend = request.param()
    except Unavailable as reason:
        pytest.skip(str(reason))
    plain = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    if request.param is Bubblewrap and subprocess.run(plain).returncode:
        pytest.skip("bwrap is blocked here")
    return backend


@pytest.fixture
def box(backend, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(put(tmp_path / "home/notes", SECRET).parent))
    return Box(backend, tmp_path, tmp_path / "home")


@pytest.fixture
def elsewhere():
    """A folder that is not in a home or a temporary folder."""
    places = [os.environ.get("SANDBOX_TEST_FOLDER", "/var/lib"), Path(__file__).parent]
    homes = (pwd.getpwuid(os.getuid()).pw_dir, "/tmp", tempfile.gettempdir())
    usable = [p for p in places if os.access(p, os.W_OK) and not any(map(Path(p).is_relative_to, homes))]
    if not usable:
        pytest.skip("set SANDBOX_TEST_FOLDER to a writable folder outside /tmp and the home directory")
    with tempfile.TemporaryDirectory(dir=usable[0]) as folder:
        yield Path(folder)
