"""The promises of the sandbox, over every backend that runs here. It needs nothing from conftest.py."""

import asyncio
import os
import pickle
import pwd
import re
import select
import socket
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import uvloop

from batch.sandbox.backends import Unconfined
from batch.sandbox.backends.bubblewrap import Bubblewrap
from batch.sandbox.backends.landlock import Landlock
from batch.sandbox.backends.probe import prove
from batch.sandbox.policy import Command, Mount
from tests.support import confined
from tests.support.confined import SECRET, eventually, put, sleepers

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these backends are Linux's")
also_unconfined = pytest.mark.parametrize("backend", [Bubblewrap, Landlock, Unconfined], indirect=True)
backend, box, elsewhere = confined.backend, confined.box, confined.elsewhere


def test_the_backend_passes_its_proof(box):
    uvloop.run(prove(box.backend, box.policy()))
    uvloop.run(prove(box.backend, box.policy(workspace=box.read_only, network=True)))


# Results


@also_unconfined
@pytest.mark.parametrize(
    ("script", "code", "output"),
    [
        ("false", 1, ""),
        ("grep absent file", 1, ""),
        ("echo permission denied; exit 1", 1, "permission denied\n"),
        ("echo out; echo err >&2; echo out", 0, "out\nerr\nout\n"),
        ("echo a > /dev/stdout; echo b > /dev/stderr; echo c > /dev/null", 0, "a\nb\n"),
        ("printf '+\\377é'", 0, "+\ufffdé"),
        ("yes | head -1", 0, "y\n"),
        ("cat", 0, ""),
    ],
)
def test_a_command_gives_its_own_exit_code_and_output(box, script, code, output):
    ran = box.sh(script)
    assert (ran.exit_code, ran.output, ran.stopped) == (code, output, "")


@also_unconfined
def test_a_signal_gives_the_shell_s_exit_code(box):
    assert box.sh("kill -9 $$").exit_code == 137


@also_unconfined
def test_arguments_stay_data(box):
    assert box.run("printf", "%s|", "$(id)", "; x", "--", "").output == "$(id)|; x|--||"


@also_unconfined
def test_what_cannot_start_is_exit_code_127_with_the_cause(box):
    for ran, cause in [
        (box.run("no-such-program"), "no-such-program"),
        (box.run("true", workdir="no-such-folder"), "no-such-folder"),
        (box.run("echo", "a\0b"), "null"),
        (box.run("echo", "x" * 300_000), "too long"),
    ]:
        assert ran.exit_code == 127 and cause in ran.output


@also_unconfined
def test_the_workdir_and_stdin_are_the_given_ones(box):
    put(box.view / "sub/inner", "inner\n")
    assert box.says("cat inner; wc -c", workdir="sub", stdin=b"x" * 300_000) == "inner\n300000\n"
    assert box.says("echo unread", stdin=b"x" * 300_000) == "unread\n"


@also_unconfined
def test_long_output_keeps_both_ends_and_says_so(box):
    whole = "".join(f"{n}\n" for n in range(1, 100_001))
    head, count, tail = re.split(r"\n\[\.+ (\S+) bytes of output left out \.+]\n", box.says("seq 100000"))
    assert whole.startswith(head) and whole.endswith(tail) and 7990 < len(head) <= len(tail) == 8000
    assert count == f"{len(whole) - len(head) - len(tail):,}"


@also_unconfined
def test_endless_output_is_stopped_in_flat_memory(box):
    tracemalloc.start()
    ran = box.run("yes")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert ran.exit_code is None and "output" in ran.stopped
    assert peak < 4 * 2**20


@also_unconfined
def test_commands_run_together_and_off_the_main_thread(box):
    async def together():
        commands = [Command(("sh", "-c", f"echo {n}"), 60) for n in range(8)]
        return await asyncio.gather(*(box.backend.run(command, box.policy()) for command in commands))

    with ThreadPoolExecutor(1) as thread:
        assert [ran.output for ran in thread.submit(uvloop.run, together()).result()] == [f"{n}\n" for n in range(8)]


# Processes


@also_unconfined
def test_a_command_ends_at_its_timeout_with_its_output_so_far(box):
    ran = box.sh(f"echo begun; setsid sleep {box.mark} & sleep {box.mark} & wait", timeout=2)
    assert (ran.exit_code, ran.output) == (None, "begun\n") and "2 s" in ran.stopped
    eventually(lambda: not sleepers(box.mark))


@also_unconfined
@pytest.mark.parametrize("is_confined", [True, False])
def test_no_process_survives_the_command(box, is_confined):
    script = f"sleep {box.mark} & (setsid sleep {box.mark} >/dev/null 2>&1 &); sleep 0.1; echo hi"
    assert box.says(script, confined=is_confined) == "hi\n"
    assert sleepers(box.mark) == []


@also_unconfined
def test_no_process_survives_a_cancel_however_early(box):
    async def cancel(ready):
        script = f"setsid sleep {box.mark} & sleep {box.mark}"
        task = asyncio.create_task(box.backend.run(Command(("sh", "-c", script), 60), box.policy()))
        await ready
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    for milliseconds in (0, 1, 2, 4, 8, 16, 32, 100):
        uvloop.run(cancel(asyncio.sleep(milliseconds / 1000)))
    uvloop.run(cancel(asyncio.to_thread(eventually, lambda: len(sleepers(box.mark)) >= 2)))
    eventually(lambda: not sleepers(box.mark))


def start_runner(box, script, **popen):
    code = "import pickle, sys, uvloop; b, c, p = pickle.load(sys.stdin.buffer); print(uvloop.run(b.run(c, p)).output)"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    runner = subprocess.Popen([sys.executable, "-c", code], cwd=Path(__file__).parents[2], **pipes, **popen)
    runner.stdin.write(pickle.dumps((box.backend, Command(("sh", "-c", script), 60), box.policy())))
    runner.stdin.flush()
    return runner


@also_unconfined
def test_no_process_survives_a_sigkill_of_the_runner(box):
    with start_runner(box, f"setsid sleep {box.mark} & sleep {box.mark}") as runner:
        eventually(lambda: len(sleepers(box.mark)) == 2)
        runner.kill()
    eventually(lambda: not sleepers(box.mark))


def test_a_command_cannot_signal_the_runner(box):
    assert box.sh(f"kill -0 {os.getpid()}").exit_code == 1
    assert box.python(f"import resource; resource.prlimit({os.getpid()}, resource.RLIMIT_CPU)").exit_code == 1


# Keys and the home directory


def test_the_runner_s_key_is_in_no_environment_and_its_stdin_is_not_shared(box):
    script = "cat; env; cat /proc/[0-9]*/environ 2>/dev/null | tr '\\0' '\\n' | grep sk-secret; echo done"
    with start_runner(box, script, env=os.environ | {"OPENAI_API_KEY": SECRET, "ODD_NAME": SECRET}) as runner:
        output = runner.stdout.read().decode()
    assert "PATH=" in output and "done" in output and SECRET not in output


def test_the_home_directories_are_out_of_sight(box):
    (box.view / "link").symlink_to(box.home / "notes")
    ways = f"{box.home}/notes link ../home/notes /proc/self/root{box.home}/notes"
    ran = box.sh(f"cat {ways}; ls -A {box.home}")
    assert SECRET not in ran.output and "notes" not in ran.output.splitlines()
    listed = box.sh(f"ls -A {pwd.getpwuid(os.getuid()).pw_dir}").output.splitlines()
    assert not {".ssh", ".config", ".bashrc", ".profile"} & set(listed)


def test_toolchains_in_the_home_work_and_their_neighbours_stay_hidden(box, monkeypatch):
    home = box.home
    put(home / "sdk/lib/data", "sdk\n")
    put(home / "sdk/bin/one", '#!/bin/sh\ncat "$(dirname "$0")/../lib/data"', 0o755)
    put(home / ".cargo/bin/two", '#!/bin/sh\ncat "$RUSTUP_HOME/settings.toml"', 0o755)
    put(home / ".rustup/settings.toml", "rustup\n")
    put(home / ".local/share/pipx/three/lib/data", "pipx\n")
    put(home / ".local/share/pipx/three/bin/three", f"#!/bin/sh\ncat {home}/.local/share/pipx/three/lib/data", 0o755)
    (put(home / ".local/bin/other").parent / "three").symlink_to(home / ".local/share/pipx/three/bin/three")
    put(home / ".local/lib/other")
    put(home / "project/bin/other")
    names = ".cargo/credentials.toml .local/share/keyring .config/gh/hosts.yml .ssh/id sdk/etc/npmrc project/keys notes"
    secrets = " ".join(str(put(home / name, SECRET)) for name in names.split())
    entries = [f"{home}/{name}" for name in ("sdk/bin", ".cargo/bin", ".local/bin", "project/bin", "bin", "")]
    monkeypatch.setenv("PATH", os.pathsep.join([*entries, os.defpath]))
    monkeypatch.delenv("RUSTUP_HOME", raising=False)
    assert box.says("one; two; three") == "sdk\nrustup\npipx\n"
    assert SECRET not in box.sh(f"cat {secrets}").output
    assert box.sh(f"touch {home}/sdk/bin/new").exit_code == 1


def test_a_virtualenv_s_base_interpreter_is_in_sight_only_if_it_is_one(box):
    put(box.home / "python/lib/python3.12/os.py", "library\n")
    put(box.home / "private/bin/key", SECRET)
    put(box.real / ".venv/pyvenv.cfg", f"home = {box.home}/python/bin\n")
    put(box.real / "venv/pyvenv.cfg", f"home = {box.home}/private/bin\n")
    output = box.sh(f"cat {box.home}/python/lib/python3.12/os.py {box.home}/private/bin/key").output
    assert output.startswith("library\n") and SECRET not in output


def test_a_workspace_inside_the_home_works(box):
    tree = str(put(box.home / "code/project/file", "mine\n").parent)
    assert box.says("cat file; pwd -P", workspace=Mount(tree, tree)) == f"mine\n{tree}\n"
    assert box.says(f"cat file {tree}/file", workspace=Mount(str(box.view), tree, True)) == "copy\ncopy\n"


def test_the_scratch_folder_is_home_and_lasts(box):
    box.says('echo kept > "$HOME/a"; echo too > "$TMPDIR/b"; echo also > /tmp/c')
    assert box.says('cat "$HOME/a" "$TMPDIR/b" /tmp/c') == "kept\ntoo\nalso\n"
    script = """set -e; cd /tmp; mkdir -p /tmp/d/e; cp c d; mv d/c /tmp/d/f; ln -s f d/l; chmod +x d/f; readlink d/l
        stat -c %s /tmp/d/f; ls /tmp/d; rm -r /tmp/d; mkfifo /tmp/p; echo piped > /tmp/p & cat /tmp/p"""
    assert box.says(script) == "f\n5\ne\nf\nl\npiped\n"
    assert (box.scratch / "a").read_text() == "kept\n"


def test_other_rows_folders_are_out_of_sight(box, elsewhere):
    others = [
        put(folder / "other/file", SECRET) for folder in (box.view.parent, elsewhere / "rows", elsewhere / "more")
    ]
    scratch = put(elsewhere / "rows/mine/file", "mine\n").parent
    script = f"cat {scratch}/file {put(elsewhere / 'open', 'open')} {' '.join(map(str, others))}"
    around = (Mount(str(elsewhere), str(elsewhere)),)
    output = box.sh(script, scratch=str(scratch), covered=(str(elsewhere / "more"),), mounts=around).output
    assert output.startswith("mine\nopen") and SECRET not in output


def test_other_processes_command_lines_are_out_of_sight(box):
    with subprocess.Popen(["sh", "-c", "read line", SECRET], stdin=subprocess.PIPE):
        script = f"sleep {box.mark} & sleep 0.2; cat /proc/[0-9]*/cmdline; cd /proc; cat */task/*/cmdline; ps -ef"
        output = box.sh(script).output
    assert box.mark in output and SECRET not in output


def test_toolchains_work_wherever_they_are_installed_and_projects_beside_them_are_out_of_sight(
    box, elsewhere, monkeypatch
):
    def tool(prefix, name, *marks):
        put(elsewhere / prefix / "lib/data", f"{name}\n")
        for mark in marks:
            put(elsewhere / prefix / mark)
        return put(elsewhere / prefix / "bin" / name, f"#!/bin/sh\ncat {elsewhere}/{prefix}/lib/data", 0o755)

    tool("homebrew", "brewed", ".git/HEAD", "Cellar/x")
    tool("conda/envs/one", "conda", "conda-meta/history")
    tool("sdk-21", "linked")
    (elsewhere / "current").symlink_to("sdk-21")
    (put(elsewhere / "links/other").parent / "linked").symlink_to(elsewhere / "current/bin/linked")
    tool("project", "script", ".git/HEAD")
    secrets = [put(elsewhere / name, SECRET) for name in ("project/notes", "conda/envs/one/.condarc", "other/notes")]
    entries = [f"{elsewhere}/{name}" for name in ("homebrew/bin", "conda/envs/one/bin", "links", "project/bin")]
    monkeypatch.setenv("PATH", os.pathsep.join([*entries, os.defpath]))
    monkeypatch.setenv("PYTHONPATH", str(elsewhere / "other"))
    assert box.says("brewed; conda; linked") == "brewed\nconda\nlinked\n"
    assert SECRET not in box.sh(f"cat {' '.join(map(str, secrets))}").output


def test_what_the_system_keeps_from_its_users_is_out_of_sight_of_root_too(box):
    assert box.says("for name in shadow passwd; do true < /etc/$name && echo $name; done 2>/dev/null") == "passwd\n"


def test_what_is_denied_in_a_toolchain_is_out_of_sight(box, monkeypatch):
    put(box.home / "sdk/lib/open", "open\n")
    put(box.home / "sdk/lib/deep/licence.dat", SECRET)
    monkeypatch.setenv("PATH", f"{put(box.home / 'sdk/bin/tool').parent}:{os.defpath}")
    output = box.sh(f"cd {box.home}/sdk/lib; cat open deep/*", denied=(f"{box.home}/**/*.dat",)).output
    assert output.startswith("open\n") and SECRET not in output


# The network


@pytest.fixture(params=["tcp", "udp", "file", "file in the workspace", "datagram file", "abstract"])
def listener(request, box):
    """A listening socket, and code that sends to it."""
    family = socket.AF_INET if request.param in ("tcp", "udp") else socket.AF_UNIX
    kind = socket.SOCK_DGRAM if request.param in ("udp", "datagram file") else socket.SOCK_STREAM
    with socket.socket(family, kind) as listener:
        if family == socket.AF_INET:
            listener.bind(("127.0.0.1", 0))
        elif request.param == "abstract":
            listener.bind(f"\0{box.mark}")
        else:
            folder = box.real if "workspace" in request.param else request.getfixturevalue("elsewhere")
            listener.bind(str(folder / "s"))
        address = repr(listener.getsockname())
        if kind == socket.SOCK_STREAM:
            listener.listen()
        make = f"socketpair(1, {kind:d})[0]" if request.param == "datagram file" else f"socket({family:d}, {kind:d})"
        send = f"connect({address})" if kind == socket.SOCK_STREAM else f"sendto(b'x', {address})"
        yield listener, f"import socket; print('tried'); socket.{make}.{send}"


def reached(listener):
    return bool(select.select([listener], [], [], 0)[0])


def test_no_listener_is_reached_unless_the_command_was_approved(box, listener):
    listener, code = listener
    for writable in (False, True):
        assert "tried\n" in box.python(code, workspace=Mount(str(box.real), str(box.real), writable)).output
    assert not reached(listener)
    box.python(code, workspace=box.read_only, confined=False)
    assert reached(listener)


@pytest.mark.parametrize("listener", ["tcp", "udp"], indirect=True)
def test_with_the_network_on_a_listener_is_reached(box, listener):
    assert box.python(listener[1], network=True).exit_code == 0
    assert reached(listener[0])


def test_name_and_certificate_files_and_proxies_come_with_the_network(box, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(put(box.home / "ca.pem", "authority\n")))
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:9")
    output = box.says('cat "$SSL_CERT_FILE"; echo $HTTPS_PROXY; cat /etc/resolv.conf', network=True)
    assert output == "authority\nhttp://127.0.0.1:9\n" + Path("/etc/resolv.conf").read_text()
    assert box.says("echo $HTTPS_PROXY$SSL_CERT_FILE") == "\n"
