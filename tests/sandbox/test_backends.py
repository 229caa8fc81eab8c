"""Choosing a backend, and the parts that all of them share."""

import asyncio
import os
import pwd
import site
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
import uvloop

from batch.core.errors import Refused
from batch.sandbox.backends import Unconfined, choose_backend, landlock, seatbelt
from batch.sandbox.backends.base import Unavailable
from batch.sandbox.backends.layout import lay_out
from batch.sandbox.backends.probe import prove
from batch.sandbox.environment import sandbox_env
from batch.sandbox.process import capture
from tests.support.confined import PYTHON, Box, eventually, put, sleepers

linux = pytest.mark.skipif(sys.platform != "linux", reason="these backends are Linux's")
FAILING = "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1"
NOT_CONFINING = '#!/bin/sh\nwhile [ "$1" != /bin/sh ]; do shift; done; exec "$@"'


@pytest.fixture
def box(tmp_path, home):
    return Box(Unconfined(), tmp_path, home)


def use_bwrap(script, box, monkeypatch):
    if script:
        put(box.folder / "bin/bwrap", script, 0o755)
    monkeypatch.setenv("PATH", str(box.folder / "bin"))


@linux
@pytest.mark.parametrize("script", [None, FAILING, NOT_CONFINING], ids=["missing", "failing", "not confining"])
def test_without_a_working_bwrap_landlock_is_chosen(box, monkeypatch, script):
    try:
        landlock.Landlock()
    except Unavailable as reason:
        pytest.skip(str(reason))
    use_bwrap(script, box, monkeypatch)
    assert uvloop.run(choose_backend(box.policy())).name == "landlock"


@linux
def test_with_no_backend_the_refusal_gives_each_reason_and_the_fix(box, monkeypatch):
    use_bwrap(FAILING, box, monkeypatch)
    monkeypatch.setattr(landlock, "_version", lambda: 4)
    with pytest.raises(Refused, match=r"(?s)bubblewrap: .*uid map.*landlock: .*version 4.*sysctl.*--tools files"):
        uvloop.run(choose_backend(box.policy()))


def test_the_proof_finds_every_fault_of_a_backend_that_does_not_confine(box):
    with pytest.raises(Unavailable, match=r"change a file.*read a hidden file, signal the runner, reach the network"):
        uvloop.run(prove(Unconfined(), box.policy(env={"TMPDIR": str(box.scratch)})))


def test_the_environment_keeps_toolchains_and_drops_all_else(monkeypatch):
    for name in ("JAVA_HOME", "OPENAI_API_KEY", "GH_TOKEN", "CARGO_REGISTRY_TOKEN", "SSH_AUTH_SOCK", "ANYTHING"):
        monkeypatch.setenv(name, "marked")
    assert [name for name, value in sandbox_env().items() if value == "marked"] == ["JAVA_HOME"]


def test_seatbelt_gets_paths_as_parameters_with_the_deeper_last(box):
    odd = str(put(box.view / 'a") (allow default').relative_to(box.view))
    layout = lay_out(box.policy(hidden=(f"{box.real}/{odd}",)), remaps=False)
    _, profile, *parameters = seatbelt.arguments(layout, network=False)
    names = {path: name for name, _, path in (each.partition("=") for each in parameters[1::2])}

    def place(rule, path):
        return profile.index(f'({rule} file-read* file-write* (subpath (param "{names[str(path)]}")))')

    assert place("allow", box.view) < place("deny", box.view / odd)
    assert place("deny", box.real) > profile.index("(allow file-read-metadata)")
    assert "(allow file-read*)" not in profile and "/usr" in names
    assert "allow default" not in profile and "network" not in profile
    assert profile.count("(") == profile.count(")")


def captured(*argv, limit=1000, env=None):
    return capture(argv, cwd="/", env=env or {"PATH": os.environ["PATH"]}, limit=limit)


def test_capture_gives_exact_stdout_apart_from_stderr():
    script = "cat; printf '\\377\\r\\n'; echo problem >&2; exit 3"
    assert uvloop.run(captured("sh", "-c", script, limit=3)) == (3, b"\xff\r\n", "problem\n")
    assert uvloop.run(captured("/usr/bin/env", env={"PYTHONHOME": "é"})) == (0, "PYTHONHOME=é\n".encode(), "")


def test_capture_raises_if_the_program_is_missing_or_prints_too_much():
    with pytest.raises(FileNotFoundError, match="no-such-program"):
        uvloop.run(captured("no-such-program"))
    for argv in (["yes"], ["echo", "x" * 1000]):
        with pytest.raises(OSError, match="more than 1,000 bytes"):
            uvloop.run(captured(*argv))


@linux
def test_a_cancelled_capture_leaves_no_process_or_descriptor(box):
    async def cancel():
        task = asyncio.create_task(captured("sh", "-c", f"setsid sleep {box.mark} & sleep {box.mark}"))
        await asyncio.to_thread(eventually, lambda: len(sleepers(box.mark)) == 2)
        task.cancel()
        await asyncio.wait([task])
        return len(os.listdir("/proc/self/fd"))

    async def twice():
        assert await cancel() >= await cancel()

    uvloop.run(twice())
    assert sleepers(box.mark) == []


@linux
def promises_hold_for_an_ordinary_user():
    nobody, root = pwd.getpwnam("nobody"), Path(__file__).parents[2]
    user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": [], "cwd": "/", "text": True}
    env = {"PATH": "/usr/bin:/bin", "PYTHONPATH": os.pathsep.join([str(root), *site.getsitepackages()])}
    for python in (PYTHON, "/usr/bin/python3"):
        with suppress(OSError):
            if not subprocess.run([python, "-c", "import batch, pytest, uvloop"], env=env, **user).returncode:
                break
    else:
        pytest.skip("the user `nobody` has no Python that can import the tests")
    with tempfile.TemporaryDirectory() as temporary, tempfile.TemporaryDirectory(dir="/var/lib") as in_sight:
        for folder in (temporary, in_sight):
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
        env |= {"SANDBOX_TEST_FOLDER": in_sight, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        flags = ["-q", "--noconftest", "-p", "no:cacheprovider", f"--basetemp={temporary}/t"]
        suites = sorted(root.glob("tests/contracts/test_sandbox*.py"))
        done = subprocess.run([python, "-m", "pytest", *flags, *suites], env=env, capture_output=True, **user)
    assert done.returncode == 0, done.stdout + done.stderr


# For anyone else the conformance tests have shown it already, and there is nothing to skip.
if os.getuid() == 0:
    test_the_promises_hold_for_an_ordinary_user = promises_hold_for_an_ordinary_user
