"""Which files of this machine the nodes get, and their bytes in parcels."""

import hashlib
import io
import os
import stat
from collections.abc import Collection, Iterator, Mapping
from typing import BinaryIO, NamedTuple

from batch.workspace.remote.cache import FOLDER, FileEntry, Piece, of_bytes
from batch.workspace.secrets.lookout import Found, Lookout
from batch.workspace.tree import Tree
from batch.workspace.view import PROTECTED, Scan, Stamp, scan, stamp

_PARCEL = 4 * 2**20


class Item(NamedTuple):
    entry: FileEntry
    source: str | bytes = b""  # A path, or the content itself.


Items = dict[str, Item]


def made_of(data: bytes) -> Item:
    return Item(FileEntry(stat.S_IFREG | 0o644, of_bytes(data)), data)


def item_at(path: str) -> Item | None:
    """None for a pipe or a device, and for a file that has gone or is not the user's to read."""
    try:
        status = os.lstat(path)
        if stat.S_ISLNK(status.st_mode):
            return Item(FileEntry(stat.S_IFLNK, of_bytes(target := os.fsencode(os.readlink(path)))), target)
        if stat.S_ISREG(status.st_mode):
            with open(path, "rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            return Item(FileEntry(status.st_mode, digest, status.st_mtime_ns), path)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        pass
    return None


class Lister:
    """Lists a folder again and again, reading only the files that have changed."""

    def __init__(self, tree: Tree, left_out: Collection[str] = (), *, checkout: bool = False) -> None:
        self._tree, self._left_out, self._checkout = tree, left_out, checkout
        self._known: dict[str, tuple[Stamp, Item | None]] = {}
        self._lookout = Lookout(tree.sight) if tree.sight else None
        self.hidden: set[str] = set()
        self.items: Items = {}
        self.packages: list[str] = []  # Virtualenvs and node_modules, which are made for this machine.

    def refresh(self) -> None:
        root = self._tree.root
        left_out = self._look()
        found = Scan() if root in self.hidden else scan(root, left_out, share_packages=not self._checkout)
        for folder in (name for name in found.shared if os.path.basename(name) == ".codex"):
            inside = scan(f"{root}/{folder}", [name.removeprefix(f"{folder}/") for name in left_out]).files
            found.files |= {f"{folder}/{name}": each for name, each in inside.items()}
        known = {}
        for name in found.files.keys() - self._look():  # Again, for one that appeared during the scan.
            now, earlier = found.files[name], self._known.get(name)
            known[name] = earlier if earlier and earlier[0] == now else (now, item_at(f"{root}/{name}"))
        items = {name: item for name, (_, item) in known.items() if item}
        self.items = items | dict.fromkeys(found.folders - {""}, Item(FOLDER))
        self.packages = sorted(name for name in found.shared if os.path.basename(name) not in PROTECTED)
        self._known = known

    def _look(self) -> frozenset[str]:
        found = self._lookout.look(self._tree.root) if self._lookout else Found()
        self.hidden = found.hidden
        return found.names_in(self._tree.root).union(self._left_out, self._tree.own)

    def is_current(self, name: str) -> bool:
        return stamp(self._tree.root, name) == (self._known[name][0] if name in self._known else None)


def parcels(items: Mapping[str, Item], have: set[str], sent_as: dict[str, str]) -> Iterator[list[Piece]]:
    """What is not in `have`. A file may have changed since it was listed, so `sent_as` gets its true digest."""
    parcel: list[Piece] = []
    size, packed = 0, set[str]()
    for name, (entry, source) in items.items():
        if entry == FOLDER or entry.digest in have or entry.digest in packed:
            continue
        sent_as[name] = ""
        for piece in _pieces(source):
            parcel.append(piece)
            sent_as[name] = piece.digest
            if (size := size + len(piece.data)) >= _PARCEL:
                yield parcel
                parcel, size = [], 0
        packed.add(sent_as[name])
    if parcel:
        yield parcel


def _pieces(source: str | bytes) -> Iterator[Piece]:
    try:
        file: BinaryIO = io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb", opener=_no_link)  # noqa: SIM115
    except OSError:  # It is no longer a file, which the next listing will show.
        return
    with file:
        whole, first, more = hashlib.sha256(), True, True
        while more:
            whole.update(data := file.read(_PARCEL))
            more = len(data) == _PARCEL
            yield Piece(data, first, "" if more else whole.hexdigest())
            first = False


def _no_link(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW)
