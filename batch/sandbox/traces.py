"""Tells which of the job's edits to one file are still in it, whatever else has been done to the file.

Bytes that the file has had before say so exactly. Any other change is compared with each edit, by lines and by words,
so that reformatting takes nothing away. An edit is taken for gone, or for back again, only on good evidence.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise
from typing import NamedTuple

from batch.sandbox.changes import ABSENT, File, digest_of
from batch.sandbox.lines import LARGEST_TEXT, differing, lines_of

_WORD = re.compile(rb"[\w\x80-\xff]+")
_SURE = 0.9  # The share of an edit that a change must reverse.
_FEW_WORDS = 8  # A remark this short says something else once it loses a word.

Bag = Counter[bytes]


class Version(NamedTuple):
    digest: str
    is_executable: bool

    @staticmethod
    def of(file: File | None) -> "Version":
        return Version(digest_of(file), bool(file and file.mode & 0o100))


@dataclass(frozen=True)
class Edit:
    id: int
    attempt: int
    workspace: str
    before: Version
    after: Version
    undoes: Sequence[int] = ()


@dataclass
class _Difference:
    removed: Bag
    added: Bag

    @cached_property
    def words(self) -> "_Difference":
        old, new = _phrases(self.removed.elements()), _phrases(self.added.elements())
        return _Difference(_pairs_if_any(old - new), _pairs_if_any(new - old))

    @cached_property
    def unspaced(self) -> "_Difference":
        old, new = (Counter(b"".join(line.split()) for line in bag.elements()) for bag in (self.removed, self.added))
        return _Difference(old - new, new - old)

    def reversed(self) -> "_Difference":
        return _Difference(self.added, self.removed)

    def __add__(self, later: "_Difference") -> "_Difference":
        removed, added = self.removed + later.removed, self.added + later.added
        return _Difference(removed - added, added - removed)


def standing(edits: Sequence[Edit], workspace: str, now: File | None, stored: Callable[[str], File | None]) -> set[int]:
    """The ids among `edits`, which are in order. `stored` gives the bytes of a digest, if the journal has them."""
    judge = _Judge(edits, lambda digest: now if now and digest == now.digest else stored(digest))
    first = at = edits[0].before
    place, live = edits[0].workspace, 0  # Sets of edits are bits, by position.
    known, bits = {at: 0}, {edit.id: 1 << position for position, edit in enumerate(edits)}
    stops = [*((edit.workspace, edit.before) for edit in edits), (workspace, Version.of(now))]
    for position, (next_place, version) in enumerate(stops):
        if version != at:
            if next_place != place:  # Another folder has only the edits that it shows.
                at, live = first, 0
            then = known[version] if version in known else judge.after_change(at, version, live, position)
            live = judge.as_last_made(then, then & ~live, position)
            known[version] = live
        if position < len(edits):
            edit, place = edits[position], next_place
            live = live & ~sum(bits.get(each, 0) for each in edit.undoes) if edit.undoes else live | bits[edit.id]
            known[at := edit.after] = live
    return {edit.id for edit in edits if live & bits[edit.id]}


class _Change:
    """What someone else did to the file."""

    def __init__(self, old: Sequence[bytes], new: Sequence[bytes]) -> None:
        then, self._now = (_phrases([b"".join(lines)]) for lines in (old, new))
        self._lines, self._words = _between(old, new), _Difference(then - self._now, self._now - then)
        self._unspaced = self._lines.unspaced

    def brings_back(self, undoing: _Difference) -> bool:
        """Words alone may not show it, if a line much like the edit's went away in the same change."""
        lines, ours = undoing.unspaced, self._unspaced
        whole = min(_share(lines.added, ours.removed), _share(lines.removed, ours.added)) == 1
        return (whole and any(map(_WORD.search, lines.removed))) or self.reverses(undoing) == 1

    def reverses(self, edit: _Difference) -> float:
        """How much of it, from 0 to 1."""
        lines_gone, lines_back = _share(edit.added, self._lines.removed), _share(edit.removed, self._lines.added)
        if not edit.words.added and not edit.words.removed:
            return min(lines_gone, lines_back) if edit.added or edit.removed else 0
        by_words = min(_share(edit.words.added, self._words.removed), _share(edit.words.removed, self._words.added))
        if not edit.words.removed and len(edit.words.added) < _FEW_WORDS and any(map(self._is_lost, edit.words.added)):
            return max(by_words, _SURE)
        if edit.added and not lines_gone:  # They are untouched, or had been reformatted: then all its words must go.
            return by_words if by_words == 1 or edit.words.removed else 0
        return max(by_words, min(lines_gone, lines_back)) if edit.removed else by_words

    def use_up(self, edit: _Difference) -> None:
        for ours, theirs in ((edit, self._lines), (edit.words, self._words), (edit.unspaced, self._unspaced)):
            theirs.removed.subtract(ours.added)
            theirs.added.subtract(ours.removed)

    def _is_lost(self, phrase: bytes) -> bool:
        removed = self._words.removed
        return phrase not in self._now and removed[phrase] > 0 and any(removed[word] > 0 for word in phrase.split())


class _Judge:
    def __init__(self, edits: Sequence[Edit], stored: Callable[[str], File | None]) -> None:
        self._edits, self._stored = edits, stored
        self._difference = cache(self._difference_of)

    def after_change(self, old: Version, new: Version, live: int, count: int) -> int:
        """What is left of `live`, or is back, when someone has changed the file after its first `count` edits."""
        by_lines: dict[int, _Difference] = {}
        for position, edit in enumerate(self._edits[:count]):
            if edit.undoes:
                continue
            if (verdict := _plain_verdict(edit, new, bool(live >> position & 1))) is not None:
                live = live | 1 << position if verdict else live & ~(1 << position)
            elif new.digest != ABSENT and (difference := self._difference(edit.before.digest, edit.after.digest)):
                by_lines[1 << position] = difference
        old_lines, new_lines = self._lines(old.digest), self._lines(new.digest)
        if not by_lines or old_lines is None or new_lines is None:
            return live
        change = _Change(old_lines, new_lines)
        here = {bit: each for bit, each in by_lines.items() if live & bit}
        gone = {bit: each.reversed() for bit, each in by_lines.items() if not live & bit}
        suspects = sorted((here | dict(_chains(here)) | gone).items(), reverse=True)
        flipped = 0
        # The best match first, and it uses up its evidence: many rows may have added much the same line.
        for bits, difference in sorted(suspects, key=lambda each: -change.reverses(each[1])):
            if bits & ~flipped and (
                change.reverses(difference) >= _SURE if bits & live else change.brings_back(difference)
            ):
                flipped |= bits
                change.use_up(difference)
        return live ^ flipped

    def as_last_made(self, live: int, returned: int, count: int) -> int:
        """An edit that comes back counts as the latest that made the same change, as a row that ran again has."""
        edits = self._edits[:count]
        for old in (at for at in range(count) if returned >> at & 1):
            if made := self._difference(edits[old].before.digest, edits[old].after.digest):
                for new in range(count - 1, old, -1):
                    is_free = not live >> new & 1 and not edits[new].undoes
                    if is_free and self._difference(edits[new].before.digest, edits[new].after.digest) == made:
                        live ^= 1 << old | 1 << new
                        break
        return live

    def _difference_of(self, before: str, after: str) -> _Difference | None:
        old, new = self._lines(before), self._lines(after)
        return None if old is None or new is None else _between(old, new)

    def _lines(self, digest: str) -> list[bytes] | None:
        file = self._stored(digest)
        return lines_of(file) if digest == ABSENT or (file and file.size <= LARGEST_TEXT) else None


def _plain_verdict(edit: Edit, new: Version, is_live: bool) -> bool | None:
    """For what does not depend on a file's lines: that it is there, that it is not, or that it can be run."""
    if edit.after.digest == ABSENT:
        return new.digest == ABSENT
    if edit.before.digest == ABSENT and is_live:
        return new.digest != ABSENT
    if edit.before.digest == edit.after.digest and new.digest != ABSENT:
        return new.is_executable == edit.after.is_executable
    return None


def _between(old: Sequence[bytes], new: Sequence[bytes]) -> _Difference:
    start, end, lines = differing(old, new)
    removed, added = Counter(old[start:end]), Counter(lines)
    if removed == added:  # They were only put in another order, which pairs of lines show.
        removed, added = (Counter(map(b"".join, pairwise([b"", *each]))) for each in (old[start:end], lines))
    return _Difference(removed - added, added - removed)


def _chains(edits: dict[int, _Difference]) -> Iterator[tuple[int, _Difference]]:
    """Edits that rewrote each other's lines, as one: the file shows only where they began and ended."""
    chains: dict[int, _Difference] = {}
    for bits, net in edits.items():
        rewritten = [line for line in net.removed if _WORD.search(line)]
        for other in [other for other, each in chains.items() if any(line in each.added for line in rewritten)]:
            bits, net = bits | other, chains.pop(other) + net
        chains[bits] = net
    return ((bits, net) for bits, net in chains.items() if bits.bit_count() > 1)


def _share(part: Bag, whole: Bag) -> float:
    total = sum(len(item) * number for item, number in part.items())
    return sum(len(item) * min(number, max(0, whole[item])) for item, number in part.items()) / total if total else 1


def _phrases(texts: Iterable[bytes]) -> Bag:
    """Each word, and each two that follow each other."""
    found: Bag = Counter()
    for words in (_WORD.findall(text.lower()) for text in texts):
        found.update(words)
        found.update(map(b" ".join, pairwise(words)))
    return found


def _pairs_if_any(phrases: Bag) -> Bag:
    """Single words come and go with any change."""
    return Counter({phrase: number for phrase, number in phrases.items() if b" " in phrase}) or phrases
