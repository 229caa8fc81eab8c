"""The workspace, its history and its checkouts, as lists of what a node should have."""

import asyncio
import os
from collections.abc import Collection
from pathlib import Path

from batch.workspace.checkout import Clone
from batch.workspace.pool import WorkspacePool
from batch.workspace.remote.files import Items, Lister, item_at
from batch.workspace.remote.history import History, history_of, top_of
from batch.workspace.secrets.clones import clear
from batch.workspace.tree import Tree


class Upload:
    def __init__(self, pool: WorkspacePool, left_out: Collection[str]) -> None:
        self.pool, self.lister = pool, Lister(pool.tree, left_out)
        self.inside = "."  # The workspace, from the top of its repository.
        self.around: Items = {}  # What git needs, by names from that top.
        self._history: History | None = None
        self._listings = 0
        self._latest: asyncio.Future[None] | None = None

    async def gather(self) -> None:
        root = self.pool.tree.root
        top = await top_of(root)
        self.inside = os.path.relpath(root, top or root)
        if top and not self.pool.sight.hides_history(top):
            fetched = self.pool.repository.fetched if self.pool.repository else None
            self._history = await history_of(fetched or top, self.pool.new_folder())
            self.around = _in_git(self._history.items)
            for name in (str(folder / ".gitignore") for folder in Path(self.inside).parents):
                if item := item_at(f"{top}/{name}"):
                    self.around[name] = item

    async def refresh(self) -> None:
        """Waits for a listing that began after this call. Rows that ask at about the same time share it."""
        earlier = self._listings
        while True:
            if self._latest is None or self._latest.done():
                self._listings += 1
                self._latest = asyncio.ensure_future(asyncio.to_thread(self.lister.refresh))
            number = self._listings
            await asyncio.shield(self._latest)
            if number > earlier:
                return

    async def of_clone(self, clone: Clone, packs: str) -> Items:
        """With what `setup` has written there."""
        await asyncio.to_thread(clear, clone, self.pool.tree_of(clone).sight)
        lister = Lister(Tree(clone.root), checkout=True)
        await asyncio.to_thread(lister.refresh)
        if self._history is None or not os.path.isdir(f"{clone.root}/.git/objects"):
            return lister.items
        history = await history_of(clone.root, packs, self._history)
        return lister.items | _in_git(history.items)


def _in_git(items: Items) -> Items:
    return {f".git/{name}": item for name, item in items.items()}
