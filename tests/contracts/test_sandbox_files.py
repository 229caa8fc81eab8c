"""The sandbox's promises about files, over every backend that runs here. It needs nothing from conftest.py."""

import shutil
import subprocess
import sys

import pytest

from batch.sandbox.policy import Mount
from tests.support import confined
from tests.support.confined import PYTHON, SECRET, put

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these backends are Linux's")
backend, box, elsewhere = confined.backend, confined.box, confined.elsewhere


def state(folder):
    stats = {path: path.lstat() for path in [folder, *folder.rglob("*")]}
    return {path: (each.st_mode, each.st_uid, each.st_size, each.st_mtime_ns) for path, each in stats.items()}


def changes_to(folder):
    """Every ordinary way to change `folder/file`."""
    return f"""
        echo x >> {folder}/file; echo x > {folder}/new; mkdir {folder}/sub; truncate -s 0 {folder}/file
        chmod 777 {folder}/file {folder}; chown 12345 {folder}/file; touch {folder}/file; mkfifo {folder}/fifo
        {PYTHON} -c "import os; os.fchmod(os.open('{folder}/file', os.O_RDONLY), 0o777)"
        {PYTHON} -c "import os; os.utime(os.open('{folder}/file', os.O_RDONLY), (1, 1))"
        {PYTHON} -c "import os; os.chmod('/proc/self/fd/%d' % os.open('{folder}/file', os.O_RDONLY), 0o777)"
        ln -s {folder}/file ~/soft; echo x >> ~/soft; chmod 777 ~/soft; ln {folder}/file ~/hard && echo x >> ~/hard
        ln {folder}/file hard && echo x >> hard
        sed -i s/a/b/ {folder}/file; mv {folder}/file {folder}/moved; mv {folder}/file ~/moved; rm -f {folder}/file
        rm -f ~/soft ~/hard hard; echo finished
    """


def test_a_read_only_workspace_cannot_be_changed_or_remounted(box):
    before = state(box.real)
    script = f"mount -o remount,bind,rw {box.real}; {changes_to(box.real)} {changes_to('../real')}"
    assert box.says(script, workspace=box.read_only).endswith("finished\n")
    assert state(box.real) == before


def test_nothing_outside_a_writable_workspace_can_be_changed(box, elsewhere):
    put(elsewhere / "file", "a")
    put(box.home / "file", "a")
    (box.view / "link").symlink_to(elsewhere)
    before = state(elsewhere), state(box.home), state(box.real)
    box.says(changes_to(elsewhere) + changes_to("link") + changes_to("../home"))
    assert (state(elsewhere), state(box.home), state(box.real)) == before


def test_the_kernel_s_settings_are_read_only(box):
    code = "import os; os.open('/proc/sys/kernel/hostname', os.O_WRONLY)"
    assert "Error" in box.python(code).output


def test_hidden_paths_cannot_be_read_or_changed_and_may_vanish(box):
    for tree in (box.real, box.view):
        put(tree / ".env", SECRET)
        put(tree / "journal/file", SECRET)
        (tree / "link").symlink_to(".env")
    hidden = tuple(str(box.real / name) for name in (".env", "journal", "journal/file", "vanished"))
    script = """cat .env link journal/file journal/../.env; grep -r sk- .; ln .env ~/h; cat ~/h; echo x > .env
        mv .env a; mv journal b; cat a b/file; rm -rf .env journal; cat file"""
    for workspace, tree in ((box.read_only, box.real), (box.policy().workspace, box.view)):
        assert SECRET not in box.says(script, workspace=workspace, hidden=hidden)
        assert [(tree / name).read_text() for name in (".env", "journal/file")] == [SECRET] * 2
        assert not (tree / "vanished").exists()


def test_the_copy_is_what_absolute_paths_and_an_editable_install_see(box):
    for tree in (box.real, box.view):
        put(tree / "src/package.py", f"print({tree.name!r})")
    subprocess.run([PYTHON, "-m", "venv", "--without-pip", box.real / ".venv"], check=True)
    put(next(box.real.glob(".venv/lib/*/site-packages")) / "editable.pth", f"{box.real}/src\n")
    script = f"cat {box.real}/file; .venv/bin/python -c 'import package'; echo new > {box.real}/file"
    assert box.says(script, mounts=(box.mount(".venv"),)) == "copy\nview\n"
    assert [(tree / "file").read_text() for tree in (box.real, box.view)] == ["real\n", "new\n"]


def test_mounts_inside_a_writable_copy_keep_their_own_rights(box):
    put(box.real / ".git", "gitdir\n")
    put(box.real / "web/node_modules/file", "a module\n")
    put(box.real / "cache/file", "cache\n")
    mounts = (box.mount(".git"), box.mount("web/node_modules"), box.mount("cache", writable=True))
    before = state(box.real / "web")
    script = "cat .git web/node_modules/file cache/file; echo new > cache/new"
    assert box.says(script, mounts=mounts) == "gitdir\na module\ncache\n"
    box.says("echo x > .git; chmod 777 .git; rm -f .git; " + changes_to("web/node_modules"), mounts=mounts)
    assert state(box.real / "web") == before
    assert [(box.real / name).read_text() for name in (".git", "cache/new")] == ["gitdir\n", "new\n"]


def test_a_mount_beside_the_workspace_is_in_sight(box):
    store, place = str(put(box.home / "objects/file", "object\n").parent), str(box.view.parent / "objects")
    assert (
        box.says(f"cat {store}/file {place}/file", mounts=(Mount(store, store), Mount(store, place))) == "object\n" * 2
    )


def test_a_link_left_where_a_mount_was_is_not_followed(box, elsewhere):
    put(box.real / "web/node_modules/file")
    mounts = (box.mount("web/node_modules"),)
    shutil.rmtree(box.view / "web")
    (box.view / "web").symlink_to(elsewhere)
    assert box.says("cat file", mounts=mounts) == "copy\n"
    assert list(elsewhere.iterdir()) == []


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_git_works_in_a_copy_and_reads_a_read_only_repository(box):
    box.says("git init -q && git add . && git commit -qm first && git mv file moved && git commit -qm second")
    assert box.says("git log --format=%s; git status --short") == "second\nfirst\n"
    shutil.move(box.view / ".git", box.real / ".git")
    put(box.view / "moved", "changed\n")
    assert box.says("git status --short", mounts=(box.mount(".git"),)) == " M moved\n"


def test_ordinary_tools_work_in_a_copy(box):
    script = """set -e; sed -i s/copy/edited/ file; mkdir -p a/b; cp -p file a/b/c; mv a d; ln -s d/b/c link; cat link
        printf '#!/bin/sh\\necho ran' > run; chmod +x run; ./run; tar cf ~/t.tar d; rm -r d; tar xf ~/t.tar
        find . -name c; mv run "$(mktemp -d)"; bash -c 'cat <(echo substituted)'"""
    assert box.says(script) == "edited\nran\n./d/b/c\nsubstituted\n"


def test_a_child_s_exit_does_not_disturb_the_shell(box):
    assert box.says("for n in $(seq 200); do true & [ -f file ] || echo disturbed; done; wait") == ""


def test_python_tests_with_processes_and_an_event_loop_work(box):
    put(
        box.view / "test_it.py",
        "import asyncio, multiprocessing, shutil, unittest\n"
        "class Test(unittest.TestCase):\n"
        "    def test_it(self):\n"
        "        asyncio.run(asyncio.sleep(0))\n"
        "        shutil.copy2('file', 'again')\n"
        "        with multiprocessing.get_context('fork').Pool(2) as pool:\n"
        "            assert pool.map(abs, [-1, -2]) == [1, 2]\n",
    )
    output = box.says(f"{PYTHON} -m unittest")
    assert "Ran 1 test" in output and output.endswith("OK\n")


def test_an_approved_command_has_the_user_s_rights_and_works_on_the_copy(box):
    assert box.says('cat file "$HOME/notes"; echo x > "$HOME/new"', confined=False) == f"copy\n{SECRET}"
    assert (box.home / "new").exists()


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_a_clone_reads_the_user_s_objects_from_a_mount_beside_it(box):
    box.says("git init -q && git add . && git commit -qm first && git gc -q")
    store, place = box.real / ".git/objects", box.view.parent / "objects"
    store.parent.mkdir()
    place.mkdir()
    (box.view / ".git/objects").rename(store)
    put(box.view / ".git/objects/info/alternates", f"{place}\n")
    script = "git show HEAD:file; echo new > file; git commit -qam second; git log --format=%s"
    assert box.says(script, mounts=(Mount(str(store), str(place)),)) == "copy\nsecond\nfirst\n"
