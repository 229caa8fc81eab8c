"""Compares contents line by line, and takes one change out of a file that has had others since."""

import difflib
import io
from collections.abc import Sequence
from typing import NamedTuple

from batch.sandbox.changes import File, same_content

LARGEST_TEXT = 2**24
_MOST_WORK = 8_000_000


class Hunk(NamedTuple):
    """The old lines from `start` to `end` became `lines`."""

    start: int
    end: int
    lines: Sequence[bytes]


class Overlap(Exception):
    """The lines that a change made have been changed since."""


def lines_of(file: File | None) -> list[bytes]:
    return io.BytesIO(file.data if file else b"").readlines()


def is_quick_to_compare(old: Sequence[bytes], new: Sequence[bytes]) -> bool:
    """difflib takes time in proportion to this, and would hold the whole job up for minutes."""
    return not old or not new or len(set(old) ^ set(new)) * len(old) < _MOST_WORK


def differing(old: Sequence[bytes], new: Sequence[bytes]) -> Hunk:
    """All between the lines with which both begin and end."""
    most = min(len(old), len(new))
    head = next((at for at, (one, other) in enumerate(zip(old, new, strict=False)) if one != other), most)
    tail = next((at for at in range(most - head) if old[~at] != new[~at]), most - head)
    return Hunk(head, len(old) - tail, new[head : len(new) - tail])


def taken_back(before: File | None, after: File | None, now: File | None) -> File | None:
    """`now`, less the change from `before` to `after`. Raises Overlap."""
    if same_content(now, after):
        back = before
    elif now and after and all(_is_text(file) for file in (before, after, now) if file):
        base = lines_of(after)
        data = b"".join(_merged(base, _hunks(base, lines_of(before)), _hunks(base, lines_of(now))))
        back = File.of(data, (before or after).mode) if data or before else None
    else:
        raise Overlap
    keeps_mode = back and now and after and not back.is_link and not now.is_link and now.mode != after.mode
    return back.with_mode(now.mode) if back and now and keeps_mode else back


def _is_text(file: File) -> bool:
    return not file.is_link and file.size <= LARGEST_TEXT and b"\0" not in file.data


def _hunks(old: Sequence[bytes], new: Sequence[bytes]) -> list[Hunk]:
    whole = start, end, lines = differing(old, new)
    if not is_quick_to_compare(old[start:end], lines):
        return [whole]
    steps = difflib.SequenceMatcher(None, old[start:end], lines, autojunk=len(lines) > 2000).get_opcodes()
    hunks = []
    for kind, i, j, k, m in steps:
        if kind == "replace" and j - i == m - k:  # Line for line, so that a change to one leaves the others free.
            hunks += [Hunk(start + at, start + at + 1, [line]) for at, line in enumerate(lines[k:m], i)]
        elif kind != "equal":
            hunks.append(Hunk(start + i, start + j, lines[k:m]))
    return hunks


def _merged(base: Sequence[bytes], ours: list[Hunk], theirs: list[Hunk]) -> list[bytes]:
    apart = [hunk for hunk in ours if not _follows_a_move(hunk, base, theirs)]
    if any(hunk in theirs for hunk in apart):  # What looks taken back already may only have been reformatted.
        raise Overlap
    merged: list[bytes] = []
    done = 0
    for start, end, lines in sorted([*apart, *theirs], key=lambda hunk: hunk[:2]):
        if start < done:
            raise Overlap
        merged += [*base[done:start], *lines]
        done = end
    merged += base[done:]
    if any(not line.endswith(b"\n") for line in merged[:-1]):  # A last line had no end, and is the last no more.
        return [line if line.endswith(b"\n") else line + b"\n" for line in merged[:-1]] + merged[-1:]
    return merged


def _follows_a_move(hunk: Hunk, base: Sequence[bytes], theirs: list[Hunk]) -> bool:
    """If they moved its lines, it is made in their new place."""
    block = list(base[hunk.start : hunk.end])
    if not b"".join(block).strip() or not any(each.start <= hunk.start and hunk.end <= each.end for each in theirs):
        return False
    for number, (start, end, lines) in enumerate(theirs):
        for at in range(len(lines)):
            if lines[at : at + len(block)] == block:
                theirs[number] = Hunk(start, end, [*lines[:at], *hunk.lines, *lines[at + len(block) :]])
                return True
    return False
