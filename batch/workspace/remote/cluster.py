"""The nodes of a Dask cluster, as they come and go."""

import asyncio
import logging
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from typing import Any

import distributed

from batch.core.errors import JobStopped, Refused, RowFailed, WorkspaceLost
from batch.core.slot import Slot
from batch.core.text import count, one_line
from batch.workspace.base import Permissions, Workspace
from batch.workspace.checkout import Clone
from batch.workspace.pool import WorkspacePool
from batch.workspace.remote.link import Link
from batch.workspace.remote.node import key_files
from batch.workspace.remote.upload import Upload
from batch.workspace.remote.workspace import RemoteWorkspace
from batch.workspace.view import PROTECTED

_CONNECT_SECONDS = 5
_ANSWER_SECONDS = 60
_NO_NODE_SECONDS = 10
_LOOK_SECONDS = 0.5
_TICK = 0.05
_dask: Any = distributed  # Its asynchronous interface has no types.


@dataclass(frozen=True)
class ClusterNeeds:
    """What a job asks of its nodes."""

    sources: Sequence[str]  # The files that define the job, which commands may read.
    command_env: Callable[[dict[str, str]], dict[str, str]]  # From a node's own variables.
    width: int
    copies: bool
    prepares: bool


class Cluster:
    def __init__(self, address: str, needs: ClusterNeeds, warn: Callable[[str], None]) -> None:
        self._address, self._needs, self._warn = address, needs, warn
        self._links: dict[str, Link] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._alone_since: float | None = None
        self._started = False

    async def open(self, pool: WorkspacePool, stack: AsyncExitStack) -> None:
        """Returns when every node that is there now has proved its sandbox, or failed to."""
        await self._connect(stack)
        tree = pool.tree
        sources = {tree.relative(path) for path in self._needs.sources}
        keys = filter(None, map(tree.relative, key_files(self._client.security)))
        self._source = Upload(pool, {*tree.own, *(tree.unlisted - sources), *keys})
        try:
            await self._source.gather()
        except RowFailed as failure:
            raise Refused(f"{failure.message}. Check the repository with `git fsck`.") from None
        self._start(self._watch())
        with suppress(JobStopped):
            while not self._links or any(not (link.sandbox or link.lost.done()) for link in self._links.values()):
                await self._wait()
        reasons = [
            f"{link.address} is not used: {link.lost.result()}" for link in self._links.values() if link.lost.done()
        ]
        if not self._ready():
            advice = f"Start one with `dask worker {self._address}`."
            raise Refused("\n".join([f"The cluster at {self._address} has no node to use.", *(reasons or [advice])]))
        self._started = True
        for line in [*(f"The node {reason}" for reason in reasons), *await self._notes()]:
            self._warn(line)

    def describe(self) -> str:
        ready = self._ready()
        sandboxes = " and ".join(sorted({link.sandbox for link in ready}))
        return f"{sandboxes} on {count(len(ready), 'node')}, {count(sum(link.size for link in ready), 'slot')}"

    async def workspace(self, permissions: Permissions, clone: Clone | None, slot: Slot) -> Workspace:
        with slot.deadline.paused():
            while not (ready := self._ready()):
                await self._wait()
        link = min(ready, key=lambda link: (link.rows + 1) / link.size)
        workspace = RemoteWorkspace(link, self._source, permissions, clone, slot.deadline)
        try:
            await workspace.open()
        except BaseException:
            await workspace.close()
            raise
        return workspace

    async def _connect(self, stack: AsyncExitStack) -> None:
        # Dask prints tracebacks and tables of versions for what is reported here in one line.
        warnings.filterwarnings("ignore", category=_dask.versions.VersionMismatchWarning)
        logger = logging.getLogger("distributed")
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)
        try:
            self._client = _dask.Client(
                self._address, asynchronous=True, set_as_default=False, timeout=_CONNECT_SECONDS
            )
            stack.push_async_callback(self._close)
            await asyncio.wait_for(self._client, _CONNECT_SECONDS + 1)
        except Exception as error:
            cause = one_line(str(error.__cause__ or error), 300) or "it does not answer"
            raise Refused(
                f"The Dask scheduler at {self._address} cannot be reached: {cause}. Check that it is running, the "
                "address, and for tls:// the certificates: docs/how-to/use-a-cluster.md shows how."
            ) from None

    async def _close(self) -> None:
        for task in self._tasks:
            task.cancel()
        for link in self._links.values():
            link.drop("the job has ended")
        await asyncio.gather(*self._tasks, return_exceptions=True)
        with suppress(Exception):
            await asyncio.wait_for(self._client.close(), _CONNECT_SECONDS)

    def _ready(self) -> list[Link]:
        return [link for link in self._links.values() if link.sandbox and not link.lost.done()]

    async def _wait(self) -> None:
        if any(not link.lost.done() for link in self._links.values()):
            self._alone_since = None  # One is being readied, which takes a while with a long history.
        elif self._alone_since is None:
            self._alone_since = time.monotonic()
        elif time.monotonic() - self._alone_since > _NO_NODE_SECONDS:
            raise JobStopped(f"no node is left in the cluster at {self._address}; start one, and run the job again")
        await asyncio.sleep(_TICK)

    async def _watch(self) -> None:
        while True:
            try:
                slots = await asyncio.wait_for(self._client.nthreads(), _ANSWER_SECONDS)
            except Exception:  # Without a scheduler no node can be reached.
                slots = {}
            for address in self._links.keys() - slots.keys():
                self._links.pop(address).drop("it has left the cluster")
            for address, size in slots.items():
                if (old := self._links.get(address)) is None or (old.sandbox and old.lost.done() and not old.unfit):
                    self._links[address] = link = Link(self._client, address, size, self._source)
                    self._start(self._serve(link))
            await asyncio.sleep(_LOOK_SECONDS)

    async def _serve(self, link: Link) -> None:
        try:
            await link.join(self._needs.command_env, self._needs.copies)
            self._alone_since = None
        except WorkspaceLost:
            pass
        except Exception as error:
            link.drop(one_line(repr(error), 1000), unfit=True)
        reason = await asyncio.shield(link.lost)
        if self._started and (link.sandbox or link.unfit):
            self._warn(f"The node {link.address} is not used{' any more' if link.sandbox else ''}: {reason}")

    async def _notes(self) -> list[str]:
        notes, most = [], self._needs.width
        if most < (slots := sum(link.size for link in self._ready())):
            notes.append(f"The nodes have {slots} slots, and {count(most, 'row')} can work at once. Raise -j.")
        shared = (await asyncio.to_thread(lambda: self._source.pool.survey)).shared
        packages = [name for name in shared if name.rpartition("/")[2] not in PROTECTED]
        if packages and not self._needs.prepares:
            names = ", ".join(sorted(packages)[:5])
            notes.append(f"Nodes do not get {names}: commands use what is installed there, or what --prepare installs.")
        if outside := [path for path in self._source.pool.sight.revealed if not self._source.pool.tree.relative(path)]:
            notes.append(f"Nodes do not get {outside[0]}, which is outside the workspace: only read_file opens it.")
        return notes

    def _start(self, work: Any) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
