"""A row's workspace on a node."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from batch.core.changes import Change
from batch.core.errors import ToolError
from batch.core.slot import Deadline
from batch.sandbox.policy import Command, CommandResult
from batch.workspace.base import Permissions, Purpose
from batch.workspace.checkout import Clone
from batch.workspace.local import LocalWorkspace
from batch.workspace.remote.link import Link
from batch.workspace.remote.upload import Upload
from batch.workspace.remote.vetting import is_plain, vetted
from batch.workspace.secrets.notes import with_notes


class RemoteWorkspace:
    def __init__(
        self, link: Link, source: Upload, permissions: Permissions, clone: Clone | None, deadline: Deadline
    ) -> None:
        self._link, self._source, self._permissions, self._clone, self._deadline = (
            link,
            source,
            permissions,
            clone,
            deadline,
        )
        self._real = source.pool.tree
        self._files = source.pool.tree_of(clone) if clone else self._real
        self._here = LocalWorkspace(source.pool, permissions, clone)
        self._row = next(link.numbers)
        self._follows = clone is None  # Until it has a copy of its own, a row sees the files as they are now.
        link.rows += 1

    async def open(self) -> None:
        with self._deadline.paused():
            if self._clone is None:
                await self._link.call("open", self._row, self._permissions, "", {})
                return await self._catch_up()
            packs = self._source.pool.new_folder()
            try:
                listing = await self._link.send(await self._source.of_clone(self._clone, packs))
            finally:
                self._source.pool.discard(packs)
            await self._link.call("open", self._row, self._permissions, self._clone.commit, listing)
            return None

    async def read(self, path: str) -> tuple[str, bytes | None]:
        real, path = self._real, self._real.relative(path) or path
        if revealed := self._source.pool.revealed_outside(path):
            return revealed, real.read(revealed)
        if self._follows:
            here = "\0" not in path and real.relative(os.path.realpath(os.path.join(real.root, path)))
            await (self._link.mirror() if here and self._source.lister.is_current(here) else self._catch_up())
        name, data = await self._use("read", path)
        if not is_plain(name):
            raise self._link.drop(f"it gave {name!r} as the name of a file", unfit=True)
        self._files.require_in_sight(name, path)
        if data is None and self._clone and not self._permissions.writes:
            real.require_in_sight(name, path)
        if data is None and not self._clone and self._stayed_here(name):
            return name, real.read(real.resolve(name))
        return name, data

    async def search(self, pattern: str, glob: str) -> str:
        await self._catch_up()
        return str(await self._use("search", pattern, self._real.relative(glob) or glob))

    async def write(self, name: str, data: bytes) -> None:
        if self._files.is_read_only(name) or (not self._clone and self._stayed_here(name)):
            raise ToolError(f"{name} cannot be changed by workers.")
        await self._use("write", name, data)

    async def run(self, command: Command, purpose: Purpose, env: Mapping[str, str]) -> CommandResult:
        if purpose is Purpose.APPROVED:
            if self._permissions.has_own_work:
                raise ToolError(
                    "This row's files are on a node of a cluster, where nothing runs outside the sandbox. "
                    "If the command can work inside it, run it as sh -c '...' with the default permissions."
                )
            return await self._here.run(command, purpose, env)
        if purpose in (Purpose.WORK, Purpose.LOOK):  # The shell may be in another folder there.
            command = replace(command, argv=(os.path.basename(command.argv[0]), *command.argv[1:]))
        with self._deadline.paused():
            await self._link.slots.acquire()
        try:
            await self._catch_up()
            self._follows &= not self._permissions.has_own_work
            ran: CommandResult = await self._use("run", command, purpose, dict(env))
        finally:
            self._link.slots.release()
        return with_notes(ran, command, purpose, self._real, self._source.lister.hidden)

    async def changes(self) -> tuple[list[Change], list[str]]:
        if not self._permissions.writes:
            return [], []
        changes, refused = await self._use("changes")
        kept, left_out = vetted(changes, self._files)
        return kept, [*refused, *left_out]

    async def close(self) -> None:
        self._link.rows -= 1
        await self._here.close()
        await self._link.tidy("close", self._row)

    async def _use(self, method: str, *arguments: Any) -> Any:
        return await self._link.call("use", self._row, method, *arguments)

    async def _catch_up(self) -> None:
        if self._follows:
            await self._source.refresh()
            await self._link.mirror()

    def _stayed_here(self, name: str) -> bool:
        in_package = any(name.startswith(f"{folder}/") for folder in self._source.lister.packages)
        return in_package and not self._permissions.prepared
