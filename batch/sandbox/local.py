"""A row's workspace on this machine."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from batch.errors import ToolError
from batch.sandbox.backends import Unconfined
from batch.sandbox.changes import NEW_MODE, NO_ROOM, Change, File, load
from batch.sandbox.checkout import Clone
from batch.sandbox.draft import Draft, require_writable
from batch.sandbox.landing import Moved, land
from batch.sandbox.lookout import Found
from batch.sandbox.notes import with_notes
from batch.sandbox.own_files import own_files_in_place
from batch.sandbox.policy import Command, Mount, Policy, Ran
from batch.sandbox.proxy import relayed
from batch.sandbox.room import require_room
from batch.sandbox.search import search
from batch.sandbox.sight import SECRET
from batch.sandbox.site import Site
from batch.sandbox.tree import LARGEST_FILE, Tree, within
from batch.sandbox.view import PROTECTED, View, in_packages, scan
from batch.sandbox.workspace import Purpose, Terms

T = TypeVar("T")


class LocalWorkspace:
    def __init__(self, site: Site, terms: Terms, clone: Clone | None = None) -> None:
        self._site, self._terms, self._clone = site, terms, clone
        self._draft = Draft(site.tree_of(clone) if clone else site.tree)
        self._private = terms.writes if clone else (terms.writes or terms.prepared) and not terms.in_place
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
            real, source = self._site.tree, self._draft.source
            path = real.relative(path) or path
            if (name := os.path.normpath(path)) in self._made and not os.path.islink(f"{real.root}/{name}"):
                return name, real.read(name)
            if revealed := self._site.revealed_outside(path):
                return revealed, real.read(revealed)
            name = self._draft.tree.resolve(path)
            if self._is_package(name) or (self._clone and self._is_lent(name)):
                return name, real.read(real.resolve(name))
            source.require_in_sight(name, path)
            if self._clone and not self._terms.writes and not os.path.lexists(f"{source.root}/{name}"):
                real.require_in_sight(name, path)
            return name, (self._draft if self._private else source).read(name)

    async def search(self, pattern: str, glob: str) -> str:
        glob = self._site.tree.relative(glob) or glob
        # Not in the copy, where the ignore rules of the folders above and of git itself are missing.
        changes = (await self.changes())[0] if self._private else []
        edited = {each.name: _searched(each.after) if each.after else None for each in changes}
        return await asyncio.to_thread(search, self._draft.source, pattern, glob, edited)

    async def write(self, name: str, data: bytes) -> None:
        shared = self._private and not self._terms.prepared and in_packages(self._site.tree.root, name)
        if not self._terms.writes or (self._draft.is_protected(name) and name not in self._made) or shared:
            raise ToolError(f"{name} cannot be changed by workers.")
        async with self._turn():
            try:
                if self._private:
                    return self._draft.write(name, data)
                require_writable(name, old := load(self._draft.source.root, name))
                land(self._draft.source.root, [Change(name, old, new := File.of(data, old.mode if old else NEW_MODE))])
                self._in_place[name] = replace(self._in_place.get(name, Change(name, old, None)), after=new)
                if self._draft.source.is_hidden(name):
                    self._made.add(name)
            except Moved:
                raise ToolError(f"{name} has just been changed by someone else. Read it again.") from None
            except OSError as error:
                if error.errno in NO_ROOM:
                    raise
                raise ToolError(f"{name} cannot be written: {error.strerror}.") from None

    async def run(self, command: Command, purpose: Purpose, env: Mapping[str, str]) -> Ran:
        async with self._turn():
            if self._packages is None:
                await self._off_loop(self._furnish)
            else:
                self._found = await self._off_loop(self._site.look)
            policy = self._policy(purpose, env)
            if self._private or self._clone:
                if purpose is Purpose.CHECK:
                    self._before_check = (await self._off_loop(self._draft.changes))[0]
                if self._draft.view:
                    self._draft.view.touch()
                ran = await self._run_and_tell(command, policy, purpose)
                if purpose is Purpose.PREPARE:
                    await self._off_loop(self._draft.start_here)
                elif self._terms.writes and self._private and purpose in (Purpose.WORK, Purpose.APPROVED):
                    self._draft.task = command.task
                    self._draft.keep.update(self._site.tree.relative(path) or path for path in command.keep)
                    ran = replace(ran, dropped=await self._off_loop(self._draft.news))
                return ran
        return await self._run_and_tell(command, policy, purpose)

    async def changes(self) -> tuple[list[Change], list[str]]:
        if not self._terms.writes or not self._private:
            return [change for change in self._in_place.values() if change.before != change.after], []
        async with self._turn():
            return await self._off_loop(self._draft.changes) if self._draft.view else self._draft.changes()

    async def close(self) -> None:
        if self._thread and not self._thread.done():
            if self._borrowed:
                self._borrowed.abandoned = True
        elif self._draft.view:
            self._site.give_back(self._draft.view)
        if self._scratch:
            self._site.discard(self._scratch)

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        """Subagents share the copy, and a link must not change between its check and its use."""
        async with self._lock:
            if self._thread and not self._thread.done():  # Its step was interrupted.
                await asyncio.shield(self._thread)
            # Not when the check ends, because after a pass nobody looks at the copy again.
            if (kept := self._before_check) is not None:
                self._before_check = None
                await self._off_loop(lambda: self._draft.undo_all_but(kept))
            yield

    async def _off_loop(self, work: Callable[[], T]) -> T:
        self._thread = thread = asyncio.ensure_future(asyncio.to_thread(work))
        return await asyncio.shield(thread)

    def _furnish(self) -> None:
        """Makes the folder that commands run in."""
        site, clone = self._site, self._clone
        # Where nothing can keep a command from writing to packages, it gets copies.
        share = not self._terms.prepared and (self._terms.confined or not isinstance(site.guard, Unconfined))
        self._found = site.look()
        self._scratch = self._scratch or site.new_scratch()
        if clone:
            site.clear(clone)
        shared = []
        if self._private and not self._draft.view:
            if clone:
                wanted = scan(clone.workspace, share_packages=False)
            else:
                wanted = site.to_copy(self._found, share_packages=share)
            self._borrowed = site.borrow_view()
            self._draft.move_into(self._borrowed, wanted)
            shared = wanted.shared
        self._packages = self._lend_packages(share) if clone else shared

    def _lend_packages(self, share: bool) -> list[str]:
        """Gives a checkout the user's virtualenvs and node_modules, as mounts or, if it may change them, as copies."""
        root, lent = self._draft.tree.root, []
        for name in self._site.survey.shared:
            place = f"{root}/{name}"
            if name.rpartition("/")[2] in PROTECTED or os.path.lexists(place) or os.path.realpath(place) != place:
                continue
            if share:
                os.makedirs(place)
                lent.append(name)
            else:
                self._site.lend(f"{self._site.tree.root}/{name}", place, self._found.hidden)
        return lent

    def _is_lent(self, name: str) -> bool:
        """Whether it is revealed, and the checkout has not been given it yet."""
        revealed = any(within(f"{self._site.tree.root}/{name}", each) for each in self._site.sight.revealed)
        return revealed and self._packages is None and not os.path.lexists(f"{self._draft.source.root}/{name}")

    def _is_package(self, name: str) -> bool:
        return any(name.startswith(f"{folder}/") for folder in self._packages or ())

    def _policy(self, purpose: Purpose, env: Mapping[str, str]) -> Policy:
        site, real = self._site, self._site.tree.root
        confined = self._terms.confined and purpose is not Purpose.APPROVED
        own_copy = self._private or self._clone is not None
        writable = (own_copy or not confined) and not (purpose is Purpose.LOOK and self._terms.writes)
        mounts = self._mounts(confined) if confined or own_copy else []
        # A copy holds nothing that is hidden, but what it borrows may.
        borrowed = [mount.source for mount in mounts if mount.source == mount.target]
        borrowed = [path for path in borrowed if not within(real, path)]

        def is_shown(path: str) -> bool:
            replaced = own_copy and within(path, self._clone.repository.top if self._clone else real)
            return not replaced or any(within(path, folder) for folder in borrowed)

        stand_ins = self._found.stand_ins if confined else {}
        return Policy(
            workspace=Mount(self._draft.tree.root, real, writable),
            scratch=self._scratch,
            env={**(site.env if confined else site.outside_env), **env},
            mounts=tuple(mounts),
            hidden=(*filter(is_shown, self._found.hidden), *site.keys) if confined else (),
            network=self._terms.network or purpose is Purpose.PREPARE,
            confined=confined,
            covered=(os.path.dirname(self._scratch), *site.covered),
            stand_ins={path: site.stand_in(data) for path, data in stand_ins.items() if is_shown(path)},
            denied=site.sight.denied,
            virtualenvs=tuple(self._found.virtualenvs),
        )

    def _mounts(self, confined: bool) -> list[Mount]:
        site, clone, real = self._site, self._clone, self._site.tree.root
        top = clone.repository.top if clone else real
        linked = [path for path in self._found.linked_packages if not site.sight.why_hidden(path)]
        beside = [path for path in (*site.beside, *linked) if not within(path, top)]
        if clone:  # It has a git folder of its own.
            beside = [path for path in beside if path != clone.repository.git_dir]
        if not confined:  # Of the repository around the workspace, only git's folder is borrowed.
            beside = [path for path in beside if not within(real, path) and path not in site.sight.revealed]
        mounts = [Mount(path, path) for path in (*(f"{real}/{name}" for name in self._packages or ()), *beside)]
        mounts += clone.mounts(copied=self._private) if clone else []
        return [mount for mount in dict.fromkeys(mounts) if not clone or mount.source not in self._found.hidden]

    async def _run(self, command: Command, policy: Policy) -> Ran:
        guard = self._site.guard if policy.borrowed else Unconfined()
        backend = self._site.backend if self._terms.confined else guard
        if self._clone and not policy.confined and self._terms.confined:
            self._clone.disarm()
        mounts = backend.remaps and (policy.confined or backend.name == "bubblewrap")
        with (
            own_files_in_place(command, policy, self._site) as (command, policy),
            nullcontext() if mounts else _links_for_mounts(policy),
        ):
            if policy.confined and policy.network:
                async with relayed(policy.env) as env:
                    return await backend.run(command, replace(policy, env=env))
            return await backend.run(command, policy)

    async def _run_and_tell(self, command: Command, policy: Policy, purpose: Purpose) -> Ran:
        before = self._found
        ran = require_room(await self._run(command, policy))
        if self._terms.in_place and self._terms.writes:
            root, after = self._site.tree.root, await asyncio.to_thread(self._site.look)
            new = after.names_in(root) - before.names_in(root)
            self._made.update(name for name in new if self._site.tree.why_hidden(name) == SECRET)
        if not policy.confined or not self._site.tree.sight:  # A node does not know what it was not sent.
            return ran
        return with_notes(ran, command, purpose, self._site.tree, before.hidden)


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
