"""The parts of --cluster that need no cluster."""

import os
import stat
import sys

import pytest

from batch import Refused
from batch.core.changes import NEW_MODE, Change, File
from batch.workspace.remote.cache import of_bytes
from batch.workspace.remote.files import Lister, parcels
from batch.workspace.remote.vetting import vetted
from batch.workspace.secrets.sight import Sight
from batch.workspace.tree import Tree
from tests.conftest import git, repository, write

TEXT = File.of(b"x", NEW_MODE)


@pytest.fixture(autouse=True)
def _no_dask(monkeypatch):
    """Outside a network namespace nothing may start a Dask client."""
    monkeypatch.setitem(sys.modules, "batch.workspace.remote.cluster", None)


def link(target):
    return File.of(target.encode(), stat.S_IFLNK)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cluster": ""}, "scheduler's address"),
        ({"cluster": "inproc://127.0.0.1:1"}, "scheduler's address"),
        ({"yolo": True}, "has no sandbox"),
        ({"agent": "worker", "allow": "gh pr view"}, "would not see what a row has edited"),
        ({"network_access": True}, "Give a tls:// address"),
        ({"prepare": "true"}, "Give a tls:// address"),
        ({"workspace": "~"}, "whole home directory"),
    ],
)
def test_what_cannot_be_right_on_a_cluster_is_refused(job, options, message):
    with pytest.raises(Refused, match=message):
        job.run(**{"tools": "all", "cluster": "127.0.0.1:1"} | options)


def test_a_missing_extra_is_refused_with_the_fix(job, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(Refused, match=r"pip install '\.\[cluster\]'"):
        job.run(tools="all", cluster="127.0.0.1:1")


def test_workers_without_commands_stay_here_and_the_user_is_told(job, caplog):
    with caplog.at_level("INFO", "batch"):
        assert job.run(cluster="127.0.0.1:1").exit_code == 0
    assert "the cluster is not used" in caplog.text


@pytest.mark.parametrize(
    ("name", "after", "applied"),
    [
        ("src/a.py", TEXT, True),
        ("src/a.py", None, True),
        ("src/link", link("../a"), True),
        *((name, TEXT, False) for name in ("../a", "/a", "a/../../b", "a//b", "./a", "", "a\0")),
        *((name, TEXT, False) for name in (".git/config", "a/.GIT/x", ".codex/x", "out.csv", "in.csv", ".env")),
        (".git/HEAD", None, False),
        ("a", File.of(b"", stat.S_IFREG | 0o4755), False),
        ("a", File.of(b"", stat.S_IFIFO), False),
        *(("link", link(target), False) for target in ("../a", "/", "new/../a", ".git", "out/a")),
    ],
)
def test_only_plain_changes_inside_the_workspace_come_back(tmp_path, name, after, applied):
    write(tmp_path / ".gitignore", ".env")
    write(tmp_path / ".env", "")
    os.symlink("..", tmp_path / "out")
    tree = Tree(str(tmp_path), frozenset(["out.csv"]), frozenset(["in.csv"]), Sight(str(tmp_path)))
    change = Change(name, None, after)
    assert vetted([change], tree) == (([change], []) if applied else ([], [name]))


def test_only_contents_that_a_node_lacks_are_sent_and_under_their_true_digest(tmp_path):
    for name, text in {"had": "had", "one": "twin", "other": "twin", "changing": "old", "going": "gone"}.items():
        write(tmp_path / name, text)
    lister, sent_as = Lister(Tree(str(tmp_path))), {}
    lister.refresh()
    write(tmp_path / "changing", "new")
    (tmp_path / "going").unlink()
    [parcel] = parcels(lister.items, {of_bytes(b"had")}, sent_as)
    assert sorted((piece.data, piece.digest) for piece in parcel) == [(x, of_bytes(x)) for x in (b"new", b"twin")]
    assert (sent_as["changing"], sent_as["going"]) == (of_bytes(b"new"), "")


def test_nodes_are_sent_what_is_in_sight_and_nothing_else(tmp_path):
    repository({"tests/server.key": "tracked", "private/plan.txt": "denied"}, tmp_path)
    for name in ("server.pem", ".npmrc", ".env", ".codex/auth.json", ".codex/notes", "deploy/.ssh/known"):
        write(tmp_path / name, "x")
    git("init", "--bare", "--template=", "mirror.git", cwd=tmp_path)
    git("remote", "add", "origin", "https://token@example.invalid/x", cwd=tmp_path / "mirror.git")
    sight = Sight(str(tmp_path), [f"{tmp_path}/.env"], [f"{tmp_path}/private"])
    (lister := Lister(Tree(str(tmp_path), sight=sight))).refresh()
    sent = {name for name, item in lister.items.items() if item.source}
    assert sent == {"tests/server.key", ".env", ".codex/notes", "mirror.git/HEAD"}
