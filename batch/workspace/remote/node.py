"""What runs in a Dask worker: a mirror of the user's files, and a real workspace for each row."""

import asyncio
import os
import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from batch.core.errors import Refused, ToolError
from batch.sandbox.environment import sandbox_env
from batch.workspace.base import Permissions
from batch.workspace.checkout import Clone, Repository
from batch.workspace.local import LocalWorkspace
from batch.workspace.pool import WorkspacePool
from batch.workspace.remote.cache import FileCache, Manifest, Piece, of_bytes
from batch.workspace.tree import Tree

_WATCH_SECONDS = 0.5
_nodes: dict[str, "Node"] = {}  # By ticket: a worker may serve several jobs.


@dataclass(frozen=True)
class NodeReply:
    """Errors travel as values, because Dask would log an exception with the call's arguments."""

    value: Any = None
    error: Exception | None = None


@cache
def version() -> str:
    """Of the code that both sides run. A release number would not tell two commits apart."""
    package = Path(__file__).parents[2]
    paths = sorted(path for folder in ("core", "sandbox", "workspace") for path in (package / folder).rglob("*.py"))
    return of_bytes(b"".join(path.read_bytes() for path in paths))[:12]


async def greet() -> tuple[str, dict[str, str]]:
    return version(), sandbox_env()


def key_files(security: Any) -> tuple[str, ...]:
    """Whoever reads these can join the cluster. A certificate's file may hold its key too."""
    names = [f"tls_{role}_{part}" for role in ("client", "scheduler", "worker") for part in ("key", "cert")]
    return tuple({os.path.realpath(path) for name in names if os.path.isfile(path := getattr(security, name) or "")})


async def answer(ticket: str, number: int, method: str, arguments: Sequence[Any], dask_worker: Any = None) -> NodeReply:
    if method == "begin":
        _nodes[ticket] = Node(ticket, dask_worker)
    if (node := _nodes.get(ticket)) is None:
        return NodeReply(error=ConnectionError("it no longer has this job"))
    if number in node.cancelled:
        return NodeReply()
    node.calls[number] = call = asyncio.create_task(getattr(node, method)(*arguments))
    await asyncio.wait([call])
    del node.calls[number]
    if call.cancelled():
        return NodeReply(error=ConnectionError("it no longer has this job"))
    try:
        return NodeReply(call.result())
    except (ToolError, Refused, OSError) as error:
        return NodeReply(error=error)
    except Exception:
        return NodeReply(error=RuntimeError(f"on a node: {traceback.format_exc()}"))


class Node:
    def __init__(self, ticket: str, worker: Any) -> None:
        self.calls: dict[int, asyncio.Task[Any]] = {}
        self.cancelled: set[int] = set()  # A cancellation can overtake its call.
        self._ticket, self._worker = ticket, worker
        self._pool = WorkspacePool(Tree("/"), {}, {})
        self._rows: dict[int, LocalWorkspace] = {}
        self._folders: dict[int, str] = {}
        self._watching = asyncio.create_task(self._watch())

    async def begin(self, users: Tree, inside: str, env: Mapping[str, str], private: bool) -> str:
        """Gives the name of the sandbox that it has proved."""
        pool = self._pool
        self._cache, self._top, self._inside = FileCache(pool.new_folder()), pool.new_folder(), inside
        os.makedirs(root := os.path.normpath(f"{self._top}/{inside}"), exist_ok=True)
        pool.tree, pool.env = replace(users, root=root), env
        # If this machine has the user's path too, a command that used it would test the wrong code.
        pool.covered, pool.keys = (users.root,), key_files(self._worker.security)
        await pool.prove_sandbox(private=private)
        return pool.backend.name

    async def put(self, pieces: Sequence[Piece]) -> None:
        await asyncio.to_thread(self._cache.put, pieces)

    async def surround(self, listing: Manifest) -> None:
        await asyncio.to_thread(self._cache.arrange, self._top, listing, ())

    async def mirror(self, changed: Manifest, removed: Sequence[str]) -> None:
        await asyncio.to_thread(self._cache.arrange, self._pool.tree.root, changed, removed)

    async def open(self, row: int, permissions: Permissions, commit: str, listing: Manifest) -> None:
        clone = None
        if commit:
            self._folders[row] = folder = self._pool.new_folder()
            clone = await asyncio.to_thread(self._clone, folder, commit, listing)
        self._rows[row] = LocalWorkspace(self._pool, permissions, clone)

    async def use(self, row: int, method: str, *arguments: Any) -> Any:
        return await getattr(self._rows[row], method)(*arguments)

    async def close(self, row: int) -> None:
        if workspace := self._rows.pop(row, None):
            await workspace.close()
        if folder := self._folders.pop(row, None):
            self._pool.discard(folder)

    async def cancel(self, number: int) -> None:
        if call := self.calls.get(number):
            call.cancel()
            await asyncio.wait([call])
        else:
            self.cancelled.add(number)

    def _clone(self, folder: str, commit: str, listing: Manifest) -> Clone:
        root, seen_at, git_dir = f"{folder}/clone", f"{folder}/objects", f"{self._top}/.git"
        self._cache.arrange(root, listing, ())
        for path in (seen_at, f"{root}/.git/objects/info", workspace := os.path.normpath(f"{root}/{self._inside}")):
            os.makedirs(path, exist_ok=True)
        Path(root, ".git/objects/info/alternates").write_text(f"{git_dir}/objects\n{seen_at}\n")
        return Clone(Repository(self._top, git_dir, "", "", {}), commit, root, workspace, seen_at, b"")

    async def _watch(self) -> None:
        """The ticket is a piece of Dask's data, which the scheduler deletes when its client goes, by whatever means."""
        try:
            while self._ticket in self._worker.data:
                await asyncio.sleep(_WATCH_SECONDS)
        finally:
            del _nodes[self._ticket]
            for call in self.calls.values():
                call.cancel()
            with suppress(asyncio.CancelledError):
                await asyncio.gather(*self.calls.values(), return_exceptions=True)
                await asyncio.to_thread(self._pool.close)
