"""A row's workspace on this machine."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from batch.core.changes import NEW_MODE, NO_ROOM, Change, File, load
from batch.core.errors import ToolError
from batch.core.paths import within
from batch.sandbox.backends import Unconfined
from batch.sandbox.policy import Command, CommandResult, Mount, Policy
from batch.sandbox.proxy import relayed
from batch.workspace.base import Permissions, Purpose
from batch.workspace.checkout import Clone
from batch.workspace.edits.landing import Moved, land
from batch.workspace.edits.pending import PendingEdits, require_writable
from batch.workspace.own_files import own_files_in_place
from batch.workspace.pool import WorkspacePool
from batch.workspace.room import require_room
from batch.workspace.search import search
from batch.workspace.secrets.clones import clear, lend
from batch.workspace.secrets.lookout import Found
from batch.workspace.secrets.notes import with_notes
from batch.workspace.secrets.sight import SECRET
from batch.workspace.tree import LARGEST_FILE, Tree
from batch.workspace.view import PROTECTED, View, in_packages, scan

T = TypeVar("T")


class LocalWorkspace:
    def __init__(self, pool: WorkspacePool, permissions: Permissions, clone: Clone | None = None) -> None:
        self._pool, self._permissions, self._clone = pool, permissions, clone
        self._pending = PendingEdits(pool.tree_of(clone) if clone else pool.tree)
        self._private = (
            permissions.writes if clone else (permissions.writes or permissions.prepared) and not permissions.in_place
        )
        self._scratch = ""
        self._borrowed: View | None = None
        self._packages: list[str] | None = None  # Folders of the real tree that the row sees read-only.
        self._found = Found()  # What was out of sight when the last command began.
        self._made: set[str] = set()  # Files with the names of secrets that the row made in the real tree.
        self._in_place: dict[str, Change] = {}
        self._before_check: list[Change] | None = None
        self._thread: asyncio.Future[Any] | None = None
        self._lock = asyncio.Lock()

    async def read(self, path: str) -> tuple[str, bytes | None]:
        async with self._turn():
            real, source = self._pool.tree, self._pending.source
            path = real.relative(path) or path
            if (name := os.path.normpath(path)) in self._made and not os.path.islink(f"{real.root}/{name}"):
                return name, real.read(name)
            if revealed := self._pool.revealed_outside(path):
                return revealed, real.read(revealed)
            name = self._pending.tree.resolve(path)
            if self._is_package(name) or (self._clone and self._is_lent(name)):
                return name, real.read(real.resolve(name))
            source.require_in_sight(name, path)
            if self._clone and not self._permissions.writes and not os.path.lexists(f"{source.root}/{name}"):
                real.require_in_sight(name, path)
            return name, (self._pending if self._private else source).read(name)

    async def search(self, pattern: str, glob: str) -> str:
        glob = self._pool.tree.relative(glob) or glob
        # Not in the copy, where the ignore rules of the folders above and of git itself are missing.
        changes = (await self.changes())[0] if self._private else []
        edited = {each.name: _searched(each.after) if each.after else None for each in changes}
        return await asyncio.to_thread(search, self._pending.source, pattern, glob, edited)

    async def write(self, name: str, data: bytes) -> None:
        shared = self._private and not self._permissions.prepared and in_packages(self._pool.tree.root, name)
        if not self._permissions.writes or (self._pending.is_protected(name) and name not in self._made) or shared:
            raise ToolError(f"{name} cannot be changed by workers.")
        async with self._turn():
            try:
                if self._private:
                    return self._pending.write(name, data)
                require_writable(name, old := load(self._pending.source.root, name))
                land(
                    self._pending.source.root, [Change(name, old, new := File.of(data, old.mode if old else NEW_MODE))]
                )
                self._in_place[name] = replace(self._in_place.get(name, Change(name, old, None)), after=new)
                if self._pending.source.is_hidden(name):
                    self._made.add(name)
            except Moved:
                raise ToolError(f"{name} has just been changed by someone else. Read it again.") from None
            except OSError as error:
                if error.errno in NO_ROOM:
                    raise
                raise ToolError(f"{name} cannot be written: {error.strerror}.") from None

    async def run(self, command: Command, purpose: Purpose, env: Mapping[str, str]) -> CommandResult:
        async with self._turn():
            if self._packages is None:
                await self._off_loop(self._furnish)
            else:
                self._found = await self._off_loop(self._pool.look)
            policy = self._policy(purpose, env)
            if self._private or self._clone:
                if purpose is Purpose.CHECK:
                    self._before_check = (await self._off_loop(self._pending.changes))[0]
                if self._pending.view:
                    self._pending.view.touch()
                ran = await self._run_and_tell(command, policy, purpose)
                if purpose is Purpose.PREPARE:
                    await self._off_loop(self._pending.start_here)
                elif self._permissions.writes and self._private and purpose in (Purpose.WORK, Purpose.APPROVED):
                    self._pending.task = command.task
                    self._pending.keep.update(self._pool.tree.relative(path) or path for path in command.keep)
                    ran = replace(ran, dropped=await self._off_loop(self._pending.news))
                return ran
        return await self._run_and_tell(command, policy, purpose)

    async def changes(self) -> tuple[list[Change], list[str]]:
        if not self._permissions.writes or not self._private:
            return [change for change in self._in_place.values() if change.before != change.after], []
        async with self._turn():
            return await self._off_loop(self._pending.changes) if self._pending.view else self._pending.changes()

    async def close(self) -> None:
        if self._thread and not self._thread.done():
            if self._borrowed:
                self._borrowed.abandoned = True
        elif self._pending.view:
            self._pool.give_back(self._pending.view)
        if self._scratch:
            self._pool.discard(self._scratch)

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        """Subagents share the copy, and a link must not change between its check and its use."""
        async with self._lock:
            if self._thread and not self._thread.done():  # Its step was interrupted.
                await asyncio.shield(self._thread)
            # Not when the check ends, because after a pass nobody looks at the copy again.
            if (kept := self._before_check) is not None:
                self._before_check = None
                await self._off_loop(lambda: self._pending.undo_all_but(kept))
            yield

    async def _off_loop(self, work: Callable[[], T]) -> T:
        self._thread = thread = asyncio.ensure_future(asyncio.to_thread(work))
        return await asyncio.shield(thread)

    def _furnish(self) -> None:
        """Makes the folder that commands run in."""
        pool, clone = self._pool, self._clone
        # Where nothing can keep a command from writing to packages, it gets copies.
        share = not self._permissions.prepared and (
            self._permissions.confined or not isinstance(pool.guard, Unconfined)
        )
        self._found = pool.look()
        self._scratch = self._scratch or pool.new_scratch()
        if clone:
            clear(clone, self._pending.source.sight)
        shared = []
        if self._private and not self._pending.view:
            if clone:  # Only its git folder is mounted.
                wanted = scan(clone.workspace, share_packages=False, share=[".git"])
            else:
                wanted = pool.to_copy(self._found, share_packages=share)
            self._borrowed = pool.borrow_view()
            self._pending.move_into(self._borrowed, wanted)
            shared = wanted.shared
        self._packages = self._lend_packages(share) if clone else shared

    def _lend_packages(self, share: bool) -> list[str]:
        """Gives a checkout the user's virtualenvs and node_modules, as mounts or, if it may change them, as copies."""
        root, lent = self._pending.tree.root, []
        for name in self._pool.survey.shared:
            place = f"{root}/{name}"
            if name.rpartition("/")[2] in PROTECTED or os.path.lexists(place) or os.path.realpath(place) != place:
                continue
            if share:
                os.makedirs(place)
                lent.append(name)
            else:
                lend(f"{self._pool.tree.root}/{name}", place, self._found.hidden)
        return lent

    def _is_lent(self, name: str) -> bool:
        """Whether it is revealed, and the checkout has not been given it yet."""
        revealed = any(within(f"{self._pool.tree.root}/{name}", each) for each in self._pool.sight.revealed)
        return revealed and self._packages is None and not os.path.lexists(f"{self._pending.source.root}/{name}")

    def _is_package(self, name: str) -> bool:
        return any(name.startswith(f"{folder}/") for folder in self._packages or ())

    def _policy(self, purpose: Purpose, env: Mapping[str, str]) -> Policy:
        pool, real = self._pool, self._pool.tree.root
        confined = self._permissions.confined and purpose is not Purpose.APPROVED
        own_copy = self._private or self._clone is not None
        writable = (own_copy or not confined) and not (purpose is Purpose.LOOK and self._permissions.writes)
        mounts = self._mounts(confined) if confined or own_copy else []
        # A copy holds nothing that is hidden, but what it borrows may.
        borrowed = [mount.source for mount in mounts if mount.source == mount.target]
        borrowed = [path for path in borrowed if not within(real, path)]

        def is_shown(path: str) -> bool:
            replaced = own_copy and within(path, self._clone.repository.top if self._clone else real)
            return not replaced or any(within(path, folder) for folder in borrowed)

        stand_ins = self._found.stand_ins if confined else {}
        return Policy(
            workspace=Mount(self._pending.tree.root, real, writable),
            scratch=self._scratch,
            env={**(pool.env if confined else pool.outside_env), **env},
            mounts=tuple(mounts),
            hidden=(*filter(is_shown, self._found.hidden), *pool.keys) if confined else (),
            network=self._permissions.network or purpose is Purpose.PREPARE,
            confined=confined,
            covered=(os.path.dirname(self._scratch), *pool.covered),
            stand_ins={path: pool.stand_in(data) for path, data in stand_ins.items() if is_shown(path)},
            denied=pool.sight.denied,
            virtualenvs=tuple(self._found.virtualenvs),
        )

    def _mounts(self, confined: bool) -> list[Mount]:
        pool, clone, real = self._pool, self._clone, self._pool.tree.root
        top = clone.repository.top if clone else real
        linked = [path for path in self._found.linked_packages if not pool.sight.why_hidden(path)]
        beside = [path for path in (*pool.beside, *linked) if not within(path, top)]
        if clone:  # It has a git folder of its own.
            beside = [path for path in beside if path != clone.repository.git_dir]
        if not confined:  # Of the repository around the workspace, only git's folder is borrowed.
            beside = [path for path in beside if not within(real, path) and path not in pool.sight.revealed]
        mounts = [Mount(path, path) for path in (*(f"{real}/{name}" for name in self._packages or ()), *beside)]
        mounts += clone.mounts(copied=self._private) if clone else []
        return [mount for mount in dict.fromkeys(mounts) if not clone or mount.source not in self._found.hidden]

    async def _run(self, command: Command, policy: Policy) -> CommandResult:
        guard = self._pool.guard if policy.borrowed else Unconfined()
        backend = self._pool.backend if self._permissions.confined else guard
        if self._clone and not policy.confined and self._permissions.confined:
            self._clone.disarm()
        mounts = backend.remaps and (policy.confined or backend.name == "bubblewrap")
        with (
            own_files_in_place(command, policy, self._pool) as (command, policy),
            nullcontext() if mounts else _links_for_mounts(policy),
        ):
            if policy.confined and policy.network:
                async with relayed(policy.env) as env:
                    return await backend.run(command, replace(policy, env=env))
            return await backend.run(command, policy)

    async def _run_and_tell(self, command: Command, policy: Policy, purpose: Purpose) -> CommandResult:
        before = self._found
        ran = require_room(await self._run(command, policy))
        if self._permissions.in_place and self._permissions.writes:
            root, after = self._pool.tree.root, await asyncio.to_thread(self._pool.look)
            new = after.names_in(root) - before.names_in(root)
            self._made.update(name for name in new if self._pool.tree.why_hidden(name) == SECRET)
        if not policy.confined or not self._pool.tree.sight:  # A node does not know what it was not sent.
            return ran
        return with_notes(ran, command, purpose, self._pool.tree, before.hidden)


def _searched(file: File) -> bytes:
    return file.data if file.size <= LARGEST_FILE else b""


@contextmanager
def _links_for_mounts(policy: Policy) -> Iterator[None]:
    """Where nothing can be mounted, links stand in for the mounts inside the copy."""
    inside, links = Tree(policy.workspace.target).relative, {}
    for mount in policy.mounts if policy.workspace.source != policy.workspace.target else ():
        place = f"{policy.workspace.source}/{(name := inside(mount.target))}"
        if name and os.path.realpath(place) == place and os.path.isdir(os.path.dirname(place)):
            shutil.rmtree(place) if (is_folder := os.path.isdir(place)) else Path(place).unlink(missing_ok=True)
            os.symlink(mount.source, place)
            links[place] = is_folder
    try:
        yield
    finally:
        for place, is_folder in links.items():
            if os.path.islink(place):
                os.unlink(place)
                os.mkdir(place) if is_folder else Path(place).touch()
