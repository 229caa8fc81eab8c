"""What a row borrows of the user's, or of the machine's, and cannot change or take."""

import base64
import os
import socket
import threading

import pytest

from batch.workspace.pool import WorkspacePool
from batch.workspace.secrets.sight import Sight
from batch.workspace.tree import Tree
from tests.conftest import git, repository, write
from tests.contracts.test_sandbox_files import state
from tests.support.confined import PYTHON
from tests.support.scripted import report_output, run, steps
from tests.workspace import test_local as test_workspaces

backend = test_workspaces.backend
INSTALL = """
    echo new > node_modules/p/index.js; touch node_modules/p/more; chmod 600 node_modules/p/index.js
    rm -r node_modules/p; mv .venv/lib .venv/moved; echo new > {root}/.venv/pyvenv.cfg
    {python} -c 'import shutil; shutil.rmtree(".venv/lib", ignore_errors=True)'
    git branch made; git config made.by row; git commit -q --allow-empty -m made; git gc -q --prune=now
    for store in $(cat .git/objects/info/alternates); do touch $store/made; done
    echo mine > "$HOME/new" && echo edited > a.txt && cat node_modules/p/index.js
"""


@pytest.mark.parametrize(
    "options",
    [
        {"checkout": "main", "allow": "sh"},
        {"checkout": "main", "allow": "sh", "agent": "worker"},
        {"allow": "sh", "agent": "worker"},
        {"allow": "sh", "agent": "worker", "workspace": "w"},
        {"checkout": "main", "yolo": True},
        {"apply": False, "yolo": True},
    ],
    ids=["checkout", "checkout and copy", "copy", "worktree", "checkout with no sandbox", "copy with no sandbox"],
)
def test_a_command_with_the_user_s_rights_cannot_write_to_what_its_view_borrows(job, server, backend, home, options):
    repository({".gitignore": "node_modules\n.venv\n", "a.txt": "a\n"}, "r")
    git("worktree", "add", "../w", cwd="r")
    root = job.folder / (options := {"workspace": "r"} | options)["workspace"]
    for name in ("node_modules/p/index.js", ".venv/pyvenv.cfg", ".venv/lib/module"):
        write(root / name, "old\n")
    script = write(home / "install.sh", INSTALL.format(root=root, python=PYTHON))
    borrowed = [root / "node_modules", root / ".venv", job.folder / "r/.git"]
    before = list(map(state, borrowed))
    server.script = steps(run(f"sh {script}"), report_output)
    assert job.run(tools="all", **options).exit_code == 0
    assert list(map(state, borrowed)) == before
    assert job.results()[0]["output"].endswith("\nold") and (home / "new").exists()


def serve_once(listener, converse):
    def serve():
        with listener.accept()[0] as connection, connection.makefile("rb") as stream:
            converse(stream, connection.sendall)
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\nthrough")

    threading.Thread(target=serve, daemon=True).start()


@pytest.mark.parametrize("scheme", ["http", "socks5h"])
def test_a_command_uses_a_proxy_without_seeing_its_password(job, server, backend, monkeypatch, scheme):
    heard = []

    def converse(stream, send):
        if scheme != "http":
            for size, answer in ((3, b"\x05\x02"), (12, b"\x01\x00"), (10, b"\x05\x00\x00\x01" + bytes(6))):
                heard.append(stream.read(size))
                send(answer)
        heard.extend(iter(stream.readline, b"\r\n"))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        serve_once(listener, converse)
        place = f"127.0.0.1:{listener.getsockname()[1]}"
        monkeypatch.setenv("ALL_PROXY", f"{scheme}://me:hunt%40r2@{place}")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        server.script = steps(run(f"env; curl -sS --noproxy '' -x $ALL_PROXY http://{place}/"), report_output)
        job.run(tools="all", network_access=True)
    output = job.results()[0]["output"]
    assert output.endswith("through") and "hunt" not in output
    assert (base64.b64encode(b"me:hunt@r2") if scheme == "http" else b"\x02me\x07hunt@r2") in b"".join(heard)


def test_what_commands_can_read_is_listed_with_packages_as_folders(tmp_path):
    repository({".gitignore": "built\n", "top.txt": "", "w/a.txt": ""}, tmp_path / "r")
    shown = ["r/w/built/b", "r/w/.codex/notes", "r/w/.env.local", "other/c", "lone"]
    hidden = ["r/.env", "r/w/.env", "r/w/out.csv", "r/w/.codex/auth.json", "other/.env", "unnamed"]
    for name in (*shown, *hidden, "r/w/node_modules/p/i.js", "r/.venv/pyvenv.cfg"):
        write(tmp_path / name, "")
    root, revealed = f"{tmp_path}/r/w", [f"{tmp_path}/{name}" for name in ("other", "lone", "r/w/.env.local")]
    pool = WorkspacePool(Tree(root, frozenset(["out.csv"]), sight=Sight(root, revealed)), {}, {})
    listed = sorted(os.path.relpath(path, tmp_path) for path in pool.in_sight())
    assert listed == sorted([*shown, "r/.gitignore", "r/top.txt", "r/w/a.txt", "r/w/node_modules", "r/.venv"])
    assert pool.tree.files() == [".codex/notes", ".env.local", "a.txt", "node_modules/p/i.js"]
    assert {*pool.tree.not_ignored()} - {*pool.tree.files()} == {".env", ".codex/auth.json"}
