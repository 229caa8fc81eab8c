"""What the rows of a job share on one machine: the real tree, a sandbox, and a temporary folder of copies."""

import asyncio
import itertools
import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from batch.core.changes import TEMPORARY
from batch.core.errors import Refused
from batch.core.paths import homes, within
from batch.sandbox.backends import Backend, Unconfined, choose_backend
from batch.sandbox.backends.toolchains import is_mixed
from batch.sandbox.policy import Mount, Policy
from batch.sandbox.process import capture
from batch.workspace.checkout import Clone, Repository
from batch.workspace.secrets import credentials
from batch.workspace.secrets.lookout import Found, Lookout
from batch.workspace.secrets.sight import Sight
from batch.workspace.tree import Tree, repository_of
from batch.workspace.view import Scan, View, scan

# It waits for the end of its stdin, so it also cleans up after a SIGKILL.
_JANITOR = 'cat; rm -rf "$0" || { sleep 1; chmod -R u+rwx "$0"; rm -rf "$0"; }'
_SYSTEM_GITCONFIG = "/etc/gitconfig"


class WorkspacePool:
    def __init__(self, tree: Tree, env: Mapping[str, str], outside_env: Mapping[str, str]) -> None:
        self.tree, self.env, self.outside_env = tree, env, outside_env
        self.backend: Backend = Unconfined()
        self.guard: Backend = Unconfined()  # Keeps rows that have no sandbox from writing to what they borrow.
        self.repository: Repository | None = None
        self.covered: tuple[str, ...] = ()  # More folders that commands must not see,
        self.keys: tuple[str, ...] = ()  # and files.
        self._stand_ins: dict[bytes, str] = {}
        self._checkouts: dict[str, Tree] = {}
        self._spare: list[View] = []
        self._numbers = itertools.count()
        self._janitor: subprocess.Popen[bytes] | None = None
        self._cleaning: set[asyncio.Task[object]] = set()

    async def prove_sandbox(self, *, private: bool) -> None:
        self.backend = self.guard = await self._prove(private)

    async def prove_guard(self) -> None:
        with suppress(Refused):
            self.guard = await self._prove(private=True)

    async def _prove(self, private: bool) -> Backend:
        source = self.new_folder() if private else self.tree.root
        return await choose_backend(Policy(Mount(source, self.tree.root, private), self.new_folder(), self.env))

    def close(self) -> None:
        if self._janitor and self._janitor.stdin:
            self._janitor.stdin.close()
            with suppress(subprocess.TimeoutExpired):  # Large copies go after we have.
                self._janitor.wait(0.5)

    def new_path(self) -> str:
        return f"{self._folder}/{next(self._numbers)}"

    def new_folder(self) -> str:
        os.mkdir(path := self.new_path())
        return path

    def new_scratch(self) -> str:
        """A row's HOME, with links to what is revealed in the user's, since programs look for their settings there."""
        scratch, home = self.new_folder(), Tree(homes()[0])
        for path in sorted(self.sight.revealed):
            if (name := home.relative(path)) not in (None, ".", ".gitconfig"):
                place = f"{scratch}/{name}"
                if os.path.realpath(place) == place:
                    os.makedirs(os.path.dirname(place), exist_ok=True)
                    os.symlink(path, place)
        return scratch

    def discard(self, folder: str) -> None:
        self._checkouts.pop(folder, None)
        with suppress(OSError):  # Most are empty.
            return os.rmdir(folder)
        removing = capture(["sh", "-c", _JANITOR, folder], cwd="/", env=os.environ, limit=2**20)
        self._cleaning.add(task := asyncio.create_task(removing))
        task.add_done_callback(self._cleaning.discard)
        return None

    def borrow_view(self) -> View:
        return self._spare.pop() if self._spare else View(self.new_path())

    def give_back(self, view: View) -> None:
        self._spare.append(view)

    def look(self) -> Found:
        """What is out of sight now, in all that a command is shown of the user's files."""
        found = self._lookout.look(self.tree.root, *self.beside)
        found.hidden.update(f"{self.tree.root}/{name}" for name in self.tree.own)
        if (top := repository_of(self.tree.root)) and self.sight.hides_history(top):
            shared = credentials.git_folders(top)[1]
            found.hidden.update([f"{shared}/objects", *credentials.borrowed_objects(shared)])
        if (clean := credentials.cleaned(_SYSTEM_GITCONFIG)) is not None:
            found.stand_ins[os.path.realpath(_SYSTEM_GITCONFIG)] = clean
        return found

    def revealed_outside(self, path: str) -> str | None:
        """Its real path, if it leads out of the workspace to something that is revealed."""
        if self.sight.revealed and "\0" not in path:
            real = os.path.realpath(os.path.join(self.tree.root, path))
            if not self.tree.relative(real) and any(within(real, each) for each in self.sight.revealed):
                return self.tree.resolve(path)
        return None

    def stand_in(self, data: bytes) -> str:
        if data not in self._stand_ins:
            Path(path := self.new_path()).write_bytes(data)
            self._stand_ins[data] = path
        return self._stand_ins[data]

    def to_copy(self, found: Found, *, share_packages: bool) -> Scan:
        """The real tree as a row's copy should have it."""
        root = self.tree.root
        toolchains = [name for name in map(self.tree.relative, found.toolchains) if name]
        if root in found.hidden:
            return Scan(folders={""})
        wanted = scan(root, found.names_in(root).union(toolchains), share_packages=share_packages)
        wanted.shared += toolchains
        for name in self.hidden:  # One may have appeared during the scan.
            wanted.files.pop(name, None)
        return wanted

    def tree_of(self, clone: Clone) -> Tree:
        if (folder := os.path.dirname(clone.root)) not in self._checkouts:
            sight = self.tree.sight and self.sight.of_checkout(clone.root, clone.repository.top)
            self._checkouts[folder] = Tree(clone.workspace, sight=sight)
        return self._checkouts[folder]

    def in_sight(self) -> Iterator[str]:
        """Each file that a command can read, apart from the system, toolchains and .git. Packages come as a folder."""
        found = self.look()
        tops = {self.tree.root, *self.beside}
        waiting = [top for top in tops if not credentials.is_git_folder(top)]
        left_out = Found({*found.hidden, *found.toolchains, *tops}, found.stand_ins)
        yield from (path for path in {*found.linked_packages} if not any(within(path, top) for top in tops))
        while waiting:
            if (top := waiting.pop()) in found.hidden or credentials.is_git_folder(os.path.dirname(top)):
                continue
            listed = scan(top, left_out.names_in(top))
            yield from (os.path.join(top, name) for name in listed.files) if os.path.isdir(top) else [top]
            for path in (os.path.join(top, name) for name in listed.shared):
                if path.endswith("/.codex"):
                    waiting.append(path)
                elif not path.endswith("/.git"):
                    yield path

    @property
    def hidden(self) -> frozenset[str]:
        """What no command sees of the workspace as it is now, by name."""
        return self.look().names_in(self.tree.root)

    @cached_property
    def sight(self) -> Sight:
        if self.tree.sight:
            return self.tree.sight
        sight = Sight(self.tree.root)
        sight.settled = frozenset()  # A node is sent nothing that is hidden.
        return sight

    @cached_property
    def survey(self) -> Scan:
        """The real tree when a command first needed it."""
        return scan(self.tree.root, self.hidden)

    @cached_property
    def beside(self) -> list[str]:
        """What commands are shown beyond the workspace."""
        return [*self.for_git, *(path for path in self.sight.revealed if not self.tree.relative(path))]

    @cached_property
    def for_git(self) -> list[str]:
        """Without the rest of the repository, git would report it all as deleted. One of dot files stays hidden."""
        top = repository_of(self.tree.root)
        if top is None or (top != self.tree.root and is_mixed(top)):
            return []
        own, shared = credentials.git_folders(top)
        if not credentials.is_git_folder(shared) or not within(own, shared):
            return []
        return [path for path in (top, shared, *credentials.borrowed_objects(shared)) if not self.tree.relative(path)]

    @cached_property
    def _lookout(self) -> Lookout:
        return Lookout(self.sight)

    @cached_property
    def _folder(self) -> str:
        folder = os.path.realpath(tempfile.mkdtemp(prefix="spawn-agents-", suffix=TEMPORARY))
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self._janitor = subprocess.Popen(  # type: ignore[call-overload]
            ["sh", "-c", _JANITOR, folder], stdin=subprocess.PIPE, cwd="/", start_new_session=True, **quiet
        )
        return folder
