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
from batch.sandbox.own_files import own_files_in_place
from batch.sandbox.policy import Command, Mount, Policy, Ran
from batch.sandbox.room import require_room
from batch.sandbox.search import search
from batch.sandbox.site import Site
from batch.sandbox.tree import LARGEST_FILE, Tree
from batch.sandbox.view import PROTECTED, View, in_packages, scan
from batch.sandbox.workspace import Purpose, Terms

T = TypeVar("T")


class LocalWorkspace:
    def __init__(self, site: Site, terms: Terms, clone: Clone | None = None) -> None:
        self._site, self._terms, self._clone = site, terms, clone
        self._draft = Draft(Tree(clone.workspace) if clone else site.tree)
        self._private = terms.writes if clone else (terms.writes or terms.prepared) and not terms.in_place
        self._scratch = ""
        self._borrowed: View | None = None
        self._packages: list[str] | None = None  # Folders of the real tree that the row sees read-only.
        self._in_place: dict[str, Change] = {}
        self._before_check: list[Change] | None = None
        self._thread: asyncio.Future[Any] | None = None
        self._lock = asyncio.Lock()

    async def read(self, path: str) -> tuple[str, bytes | None]:
        async with self._turn():
            real = self._site.tree
            name = self._draft.tree.resolve(real.relative(path) or path)
            if self._is_package(name) or (not self._clone and real.is_secret(name)):
                return name, real.read(real.resolve(name))
            return name, (self._draft if self._private else self._draft.source).read(name)

    async def search(self, pattern: str, glob: str) -> str:
        glob = self._site.tree.relative(glob) or glob
        # Not in the copy, where the ignore rules of the folders above and of git itself are missing.
        changes = (await self.changes())[0] if self._private else []
        edited = {each.name: _searched(each.after) if each.after else None for each in changes}
        return await asyncio.to_thread(search, self._draft.source, pattern, glob, edited)

    async def write(self, name: str, data: bytes) -> None:
        shared = self._private and not self._terms.prepared and in_packages(self._site.tree.root, name)
        if not self._terms.writes or self._draft.is_protected(name) or shared:
            raise ToolError(f"{name} cannot be changed by workers.")
        async with self._turn():
            try:
                if self._private:
                    return self._draft.write(name, data)
                require_writable(name, old := load(self._draft.source.root, name))
                land(self._draft.source.root, [Change(name, old, new := File.of(data, old.mode if old else NEW_MODE))])
                self._in_place[name] = replace(self._in_place.get(name, Change(name, old, None)), after=new)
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
            policy = self._policy(purpose, env)
            if self._private or self._clone:
                if purpose is Purpose.CHECK:
                    self._before_check = (await self._off_loop(self._draft.changes))[0]
                if self._draft.view:
                    self._draft.view.touch()
                ran = require_room(await self._run(command, policy))
                if purpose is Purpose.PREPARE:
                    await self._off_loop(self._draft.start_here)
                elif self._terms.writes and self._private and purpose in (Purpose.WORK, Purpose.APPROVED):
                    self._draft.task = command.task
                    self._draft.keep.update(self._site.tree.relative(path) or path for path in command.keep)
                    ran = replace(ran, dropped=await self._off_loop(self._draft.news))
                return ran
        return require_room(await self._run(command, policy))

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
        site, share = self._site, not self._terms.prepared
        hidden, _ = site.hidden, site.around  # Both are worked out here, off the event loop.
        self._scratch = self._scratch or site.new_folder()
        shared = []
        if self._private and not self._draft.view:
            wanted = scan(
                self._draft.source.root, () if self._clone else hidden, share_packages=share and not self._clone
            )
            self._borrowed = site.borrow_view()
            self._draft.move_into(self._borrowed, wanted)
            shared = wanted.shared
        self._packages = self._lend_packages(share) if self._clone else shared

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
                shutil.copytree(f"{self._site.tree.root}/{name}", place, symlinks=True)
        return lent

    def _is_package(self, name: str) -> bool:
        return any(name.startswith(f"{folder}/") for folder in self._packages or ())

    def _policy(self, purpose: Purpose, env: Mapping[str, str]) -> Policy:
        site, real = self._site, self._site.tree.root
        confined = self._terms.confined and purpose is not Purpose.APPROVED
        own_copy = self._private or self._clone is not None
        mounts = [Mount(f"{real}/{name}", f"{real}/{name}") for name in self._packages or ()]
        if self._clone:
            mounts += self._clone.mounts(copied=self._private)
        else:
            mounts += [Mount(path, path) for path in site.around[0]]
        writable = (own_copy or not confined) and not (purpose is Purpose.LOOK and self._terms.writes)
        hidden = () if own_copy or not confined else tuple(f"{real}/{name}" for name in site.hidden)
        hidden += site.around[1] if confined and not self._clone else ()
        return Policy(
            workspace=Mount(self._draft.tree.root, real, writable),
            scratch=self._scratch,
            env={**(site.env if confined else site.outside_env), **env},
            mounts=tuple(mount if confined else replace(mount, writable=True) for mount in mounts),
            hidden=hidden + site.keys,
            network=self._terms.network or purpose is Purpose.PREPARE,
            confined=confined,
            covered=(os.path.dirname(self._scratch), *site.covered),
        )

    async def _run(self, command: Command, policy: Policy) -> Ran:
        backend = self._site.backend if self._terms.confined else Unconfined()
        if self._clone and not policy.confined and self._terms.confined:
            self._clone.disarm()
        mounts = backend.remaps and (policy.confined or backend.name == "bubblewrap")
        with (
            own_files_in_place(command, policy, self._site) as (command, policy),
            nullcontext() if mounts else _links_for_mounts(policy),
        ):
            return await backend.run(command, policy)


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
