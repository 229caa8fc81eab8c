"""One node, as the command that the user ran sees it."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from batch.core.errors import Refused, ToolError, WorkspaceLost
from batch.core.text import one_line
from batch.workspace.remote import node
from batch.workspace.remote.cache import FileEntry, Manifest
from batch.workspace.remote.files import Items, parcels
from batch.workspace.remote.upload import Upload

_TIDY_SECONDS = 5
T = TypeVar("T")


class Link:
    def __init__(self, client: Any, address: str, slots: int, source: Upload) -> None:
        self.address, self.size, self.slots = address, slots, asyncio.Semaphore(slots)
        self.rows = 0
        self.sandbox = ""  # Set once it is ready for rows.
        self.lost: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self.unfit = False  # It is there, and trying it again would end the same way.
        self.numbers = itertools.count()
        self._client, self._source = client, source
        self._ticket: Any = None
        self._has: set[str] = set()
        self._mirrored: Manifest = {}
        self._mirrored_from: Items | None = None
        self._sending = asyncio.Lock()

    async def join(self, env_of: Callable[[dict[str, str]], dict[str, str]], private: bool) -> None:
        theirs, env = await self._reach(self._run(node.greet))
        if theirs != node.version():
            raise self.drop("it has another version of spawn-agents; install the same one there", unfit=True)
        [self._ticket] = await self._reach(self._client.scatter([0], workers=[self.address], hash=False, direct=False))
        tree = replace(self._source.pool.tree, sight=None)  # It is sent nothing that is hidden.
        sandbox = await self.call("begin", tree, self._source.inside, env_of(env), private)
        await self.call("surround", await self.send(self._source.around))
        self.sandbox = sandbox

    def drop(self, reason: str, *, unfit: bool = False) -> WorkspaceLost:
        if not self.lost.done():
            self.unfit = unfit
            self.lost.set_result(reason)
            if self._ticket:
                self._ticket.release()
        return WorkspaceLost(f"the node {self.address} was lost: {self.lost.result()}")

    async def call(self, method: str, *arguments: Any) -> Any:
        number = next(self.numbers)
        try:
            answer = await self._reach(self._run(node.answer, self._ticket.key, number, method, arguments))
        except asyncio.CancelledError:
            if method not in ("cancel", "close"):
                await self.tidy("cancel", number)
            raise
        if isinstance(answer.error, ToolError | RuntimeError):
            raise answer.error
        if answer.error:
            reason = str(answer.error)
            reason = reason.rpartition(" Or pass --tools")[0] if isinstance(answer.error, Refused) else reason
            raise self.drop(one_line(reason, 1000), unfit=not isinstance(answer.error, ConnectionError))
        return answer.value

    async def tidy(self, method: str, number: int) -> None:
        """A node that cannot be told will clean up when the job ends."""
        with suppress(WorkspaceLost, TimeoutError):
            await asyncio.wait_for(self.call(method, number), _TIDY_SECONDS)

    async def send(self, items: Items) -> Manifest:
        """Sends the contents that the node lacks."""
        return await self._in_turn(lambda: self._send(items))

    async def mirror(self) -> None:
        """Makes the node's copy of the workspace as it was last listed."""
        if self._mirrored_from is not self._source.lister.items:
            await self._in_turn(self._mirror)

    async def _mirror(self) -> None:
        if (items := self._source.lister.items) is self._mirrored_from:
            return
        if items != self._mirrored_from:
            listing = await self._send(items)
            changed = {name: entry for name, entry in listing.items() if self._mirrored.get(name) != entry}
            await self.call("mirror", changed, list(self._mirrored.keys() - listing.keys()))
            self._mirrored = listing
        self._mirrored_from = items

    async def _send(self, items: Items) -> Manifest:
        sent_as: dict[str, str] = {}
        waiting = parcels(items, self._has, sent_as)
        while parcel := await asyncio.to_thread(lambda: next(waiting, None)):
            await self.call("put", parcel)
        self._has.update(sent_as.values())
        listing: dict[str, FileEntry] = {name: item.entry for name, item in items.items() if name not in sent_as}
        return listing | {name: items[name].entry._replace(digest=sent) for name, sent in sent_as.items() if sent}

    async def _in_turn(self, transfer: Callable[[], Awaitable[T]]) -> T:
        """Other rows rely on what the node is known to have, so a row that is cancelled leaves its transfer running."""

        async def locked() -> T:
            async with self._sending:
                return await transfer()

        task = asyncio.create_task(locked())
        task.add_done_callback(lambda _: task.cancelled() or task.exception())
        return await asyncio.shield(task)

    async def _run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return (await self._client.run(function, *arguments, workers=[self.address]))[self.address]

    async def _reach(self, request: Awaitable[Any]) -> Any:
        asking = asyncio.ensure_future(request)
        try:
            await asyncio.wait([asking, self.lost], return_when=asyncio.FIRST_COMPLETED)
            if asking.done():
                return asking.result()
        except Exception as error:  # Dask has many ways to say that a connection broke.
            if self._ticket or isinstance(error, OSError):
                raise self.drop(f"it cannot be reached ({type(error).__name__})") from None
            reason = f"it lacks this version of spawn-agents ({one_line(str(error), 200)}); install it there"
            raise self.drop(reason, unfit=True) from None
        finally:
            asking.cancel()
        raise self.drop("")
