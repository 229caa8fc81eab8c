"""What every Workspace promises: here under each backend, and on a node; on the user's tree, a copy or a checkout."""

import asyncio
import stat
from contextlib import AsyncExitStack, nullcontext

import pytest
import uvloop

from batch.core.errors import ToolError
from batch.core.slot import Deadline
from batch.sandbox.backends import Bubblewrap, Landlock
from batch.sandbox.backends.base import Unavailable
from batch.sandbox.environment import sandbox_env
from batch.sandbox.policy import Command
from batch.workspace.base import Permissions, Purpose
from batch.workspace.checkout import Repository
from batch.workspace.local import LocalWorkspace
from batch.workspace.pool import WorkspacePool
from batch.workspace.remote.link import Link
from batch.workspace.remote.upload import Upload
from batch.workspace.remote.workspace import RemoteWorkspace
from batch.workspace.secrets.sight import Sight
from batch.workspace.tree import Tree
from tests.conftest import need_bubblewrap, repository, write

FILES = {".gitignore": ".env\n*.log\n", ".codex/notes": "notes\n", "a.txt": "apple\n", "src/b.txt": "berry\n"}
SECRET = "hunter2"

pytestmark = pytest.mark.parametrize("checkout", [False, True], ids=["tree", "checkout"])
for_readers_and_writers = pytest.mark.parametrize("writes", [False, True], ids=["reader", "writer"])


class Row:
    """A workspace, without the awaiting."""

    def __init__(self, workspace, wait):
        self._workspace, self._wait = workspace, wait
        self.is_open = True

    def __getattr__(self, method):
        return lambda *arguments: self._wait(getattr(self._workspace, method)(*arguments))

    def text(self, path):
        data = self.read(path)[1]
        return None if data is None else data.decode()

    def sh(self, script, purpose=Purpose.WORK, env=None, timeout=60, **more):
        return self.run(Command(("sh", "-c", script), timeout, **more), purpose, env or {})

    def says(self, script, purpose=Purpose.WORK, **more):
        ran = self.sh(script, purpose, **more)
        assert ran.exit_code == 0, ran
        return ran.output

    def edits(self):
        """Each file's text before and after."""
        changes, refused = self.changes()
        assert refused == []
        return {each.name: tuple(side and side.data.decode() for side in (each.before, each.after)) for each in changes}

    def close(self):
        if self.is_open:
            self.is_open = False
            self._wait(self._workspace.close())


def contents(folder):
    return {path: (path.read_bytes(), path.stat().st_mode) for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def root(tmp_path):
    """The user's tree, which no test may change."""
    repository(FILES, root := tmp_path / "project")
    write(root / ".env", SECRET)
    write(tmp_path / "outside.txt", SECRET)
    before = contents(tmp_path)
    yield root
    assert contents(tmp_path) == before


@pytest.fixture(params=["bubblewrap", "landlock", pytest.param("node", marks=pytest.mark.xdist_group("cluster"))])
def open_row(request, root, checkout):
    """Opens a row with the given permissions. All of a test's rows belong to one job."""
    remote = request.param == "node"
    pool = WorkspacePool(Tree(str(root), sight=Sight(str(root))), sandbox_env(), {})
    stack, rows = AsyncExitStack(), []
    stack.callback(pool.close)

    async def check_out():
        return await (await Repository.around(str(root), None)).check_out("main", None, str(root), pool.new_folder())

    def open_row(**permissions):
        clone = runner.run(check_out()) if checkout else None
        rows.append(Row(runner.run(make(Permissions(**permissions), clone)), runner.run))
        return rows[-1]

    cluster = request.getfixturevalue("cluster") if remote else None
    with (
        request.getfixturevalue("network").at_hub() if remote else nullcontext(),
        # The threads of uvloop serve the whole process, so they must not start in the cluster's network.
        asyncio.Runner(loop_factory=None if remote else uvloop.new_event_loop) as runner,
    ):
        try:
            make = runner.run(on_a_node(pool, cluster, stack)) if remote else here(pool, request.param)
            yield open_row
            for row in rows:
                row.close()
        finally:
            runner.run(stack.aclose())


def here(pool, backend):
    if backend == "bubblewrap":
        need_bubblewrap()
    try:
        pool.backend = pool.guard = {"bubblewrap": Bubblewrap, "landlock": Landlock}[backend]()
    except Unavailable as reason:
        pytest.skip(str(reason))

    async def make(permissions, clone):
        return LocalWorkspace(pool, permissions, clone)

    return make


async def on_a_node(pool, cluster, stack):
    from distributed import Client  # Only now, in a network with no route out.

    client = await stack.enter_async_context(Client(cluster.address, asynchronous=True, set_as_default=False))
    await (upload := Upload(pool, set())).gather()
    link = Link(client, min(await client.nthreads()), 2, upload)
    stack.callback(link.drop, "the test has ended")
    await link.join(dict, private=True)

    async def make(permissions, clone):
        await (workspace := RemoteWorkspace(link, upload, permissions, clone, Deadline())).open()
        return workspace

    return make


def before_and_after_a_command(row):
    """A row's first command moves it into a folder of its own."""
    yield
    row.says("true")
    yield


@for_readers_and_writers
def test_files_are_read_and_searched_by_their_names_from_the_root(open_row, root, writes):
    row = open_row(writes=writes)
    for _ in before_and_after_a_command(row):
        for path in ("src/b.txt", "./src/../src/b.txt", f"{root}/src/b.txt"):
            assert row.read(path) == ("src/b.txt", b"berry\n")
        assert row.read("src/absent") == ("src/absent", None)
        assert row.search("apple|berry", "").splitlines() == ["a.txt:1:apple", "src/b.txt:1:berry"]
        assert row.search("e", "src/*") == row.search("e", f"{root}/src/*") == "src/b.txt:1:berry"
        assert row.edits() == {}


@for_readers_and_writers
def test_what_is_hidden_outside_or_no_file_is_a_tool_error_and_no_command_sees_it(open_row, root, checkout, writes):
    row = open_row(writes=writes)
    for _ in before_and_after_a_command(row):
        for path in ("../outside.txt", f"{root.parent}/outside.txt", "src", "a\0"):
            with pytest.raises(ToolError, match="outside" if "outside" in path else None):
                row.read(path)
        with pytest.raises(ToolError):
            row.search("(", "")
        assert SECRET not in row.search("hunter", "")
        if checkout and writes:  # The revision has no such file, and the row may make one.
            assert row.text(".env") is None
        else:
            with pytest.raises(ToolError, match="may hold secrets"):
                row.read(".env")
    assert SECRET not in row.sh(f"cat .env {root}/.env ../outside.txt {root.parent}/outside.txt").output


@for_readers_and_writers
def test_a_command_gets_its_folder_input_variables_and_history(open_row, writes):
    row = open_row(writes=writes)
    script = "cat - b.txt; echo $ROW; git log --format=%s; git status --short .; exit 3"
    ran = row.sh(script, env={"ROW": "7"}, workdir="src", stdin=b"given\n")
    assert (ran.exit_code, ran.output.split()) == (3, ["given", "berry", "7", "Start"])
    ran = row.sh("sleep 600", timeout=0.05)
    assert ran.exit_code is None and ran.stopped


def test_file_tools_and_commands_share_one_private_state(open_row):
    row = open_row(writes=True)
    row.write("a.txt", b"apricot\n")
    assert (row.text("a.txt"), row.search("^ap", "")) == ("apricot\n", "a.txt:1:apricot")
    assert row.edits() == {"a.txt": ("apple\n", "apricot\n")}
    row.says("cp a.txt made.txt; rm src/b.txt")
    assert (row.text("made.txt"), row.text("src/b.txt")) == ("apricot\n", None)
    row.write("new/c.txt", b"cherry\n")
    assert row.says("cat new/c.txt").strip() == "cherry"
    assert row.search("apricot|rry", "").split() == ["a.txt:1:apricot", "made.txt:1:apricot", "new/c.txt:1:cherry"]
    assert row.edits() == {
        "a.txt": ("apple\n", "apricot\n"),
        "made.txt": (None, "apricot\n"),
        "new/c.txt": (None, "cherry\n"),
        "src/b.txt": ("berry\n", None),
    }


def test_changes_hold_modes_and_links_and_nothing_that_is_ignored_or_as_it_was(open_row):
    row = open_row(writes=True)
    row.write("a.txt", b"for now\n")
    ran = row.sh("echo apple > a.txt; chmod +x src/b.txt; ln -s a.txt link; echo x > run.log")
    after = {change.name: change.after for change in row.changes()[0]}
    assert after.keys() == {"src/b.txt", "link"} and "run.log" in ran.dropped
    assert after["src/b.txt"].mode & stat.S_IXUSR and after["link"].is_link and after["link"].data == b"a.txt"


def test_a_link_leads_no_file_tool_out_and_is_never_applied(open_row, root):
    row = open_row(writes=True)
    row.says(f"ln -s {root.parent}/outside.txt out")
    with pytest.raises(ToolError):
        row.read("out")
    assert SECRET not in row.search("hunter", "")
    assert row.changes() == ([], ["out"])


def test_a_reader_makes_no_edits(open_row):
    row = open_row()
    with pytest.raises(ToolError, match="cannot be changed"):
        row.write("a.txt", b"x")
    row.sh("echo x > a.txt; touch made")
    assert row.edits() == {}
    assert open_row().text("a.txt") == "apple\n"


def test_a_look_sees_the_rows_edits_and_cannot_add_to_them(open_row):
    row = open_row(writes=True)
    row.write("a.txt", b"apricot\n")
    assert "apricot" in row.sh("cat a.txt; echo x > a.txt; touch made", Purpose.LOOK).output
    assert row.edits() == {"a.txt": ("apple\n", "apricot\n")}


def test_protected_files_can_only_be_read_and_an_impossible_write_is_a_tool_error(open_row):
    row = open_row(writes=True)
    for _ in before_and_after_a_command(row):
        assert row.text(".codex/notes") == "notes\n"
        for name in (".git/config", ".codex/notes", "src", "a.txt/inside"):
            with pytest.raises(ToolError):
                row.write(name, b"x")
    assert "notes" in row.sh("exec 2>/dev/null; cat .codex/notes; echo x >> .git/config; echo x > .codex/notes").output
    assert row.changes()[0] == []


def test_a_check_sees_the_edits_and_what_it_writes_is_taken_back(open_row):
    row = open_row(writes=True)
    row.write("a.txt", b"apricot\n")
    row.says("grep apricot a.txt && echo checked | tee a.txt made && rm src/b.txt", Purpose.CHECK)
    assert row.edits() == {"a.txt": ("apple\n", "apricot\n")}
    assert row.says("cat a.txt src/b.txt; test ! -e made").split() == ["apricot", "berry"]


@for_readers_and_writers
def test_what_prepare_writes_is_where_the_row_starts_and_no_edit(open_row, writes):
    row = open_row(writes=writes, prepared=True)
    row.says("echo ready | tee a.txt made", Purpose.PREPARE)
    assert (row.text("a.txt"), row.text("made"), row.edits()) == ("ready\n", "ready\n", {})
    row.says("grep ready made && echo ready > a.txt")
    assert row.edits() == {}


def test_rows_see_nothing_of_each_other_and_leave_nothing_for_the_next(open_row):
    def is_untouched(row):
        assert row.says("cat a.txt src/b.txt; ls . | grep -e made -e log; ls $HOME | grep mine; :").split() == fruit
        return row.edits() == {} and row.text("made") is None

    first, fruit = open_row(writes=True), ["apple", "berry"]
    first.write("a.txt", b"apricot\n")
    first.says("rm -r src; touch made run.log $HOME/mine")
    assert is_untouched(open_row(writes=True))
    first.says("touch made-by-check", Purpose.CHECK)
    first.close()
    assert is_untouched(open_row(writes=True))
