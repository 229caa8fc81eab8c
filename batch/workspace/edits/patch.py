"""A row's changes as a patch that `git apply` takes."""

import difflib
import io
import os
import re
from collections.abc import Iterable, Iterator

from batch.core.changes import Change, File
from batch.workspace.edits.lines import is_quick_to_compare, lines_of

_LARGEST_SHOWN = 2**20


def patch_of(changes: Iterable[Change]) -> Iterator[bytes]:
    for change in changes:
        yield from _lines(change.name, change.before, change.after)


def diff_to_show(changes: Iterable[Change], most: int) -> str:
    """For a person: at most about `most` bytes, and nothing of large files."""
    shown = bytearray()
    for change in changes:
        size = max(file.size for file in (change.before, change.after) if file)
        if size > _LARGEST_SHOWN or len(shown) > most:
            shown += _head(change.name, change.before, change.after) + b"[%d bytes, not shown]\n" % size
        else:
            shown += b"".join(patch_of([change]))
    return shown.decode(errors="replace")


def _lines(name: str, before: File | None, after: File | None) -> Iterator[bytes]:
    if before and after and before.is_link != after.is_link:
        yield from _lines(name, before, None)
        before = None
    yield _head(name, before, after)
    names = (_quoted(f"a/{name}") if before else b"/dev/null", _quoted(f"b/{name}") if after else b"/dev/null")
    for line in _hunks(before, after, names):
        yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"


def _head(name: str, before: File | None, after: File | None) -> bytes:
    head = b"diff --git %s %s\n" % (_quoted(f"a/{name}"), _quoted(f"b/{name}"))
    if before is None or after is None:
        return head + b"%s file mode %s\n" % (b"new" if after else b"deleted", _mode(before or after))
    return head + (b"old mode %s\nnew mode %s\n" % (_mode(before), _mode(after))) * (_mode(before) != _mode(after))


def _hunks(before: File | None, after: File | None, names: tuple[bytes, bytes]) -> Iterator[bytes]:
    if before and after and max(before.size, after.size) <= 8 * _LARGEST_SHOWN:
        old, new = lines_of(before), lines_of(after)
        if is_quick_to_compare(old, new):
            yield from difflib.diff_bytes(difflib.unified_diff, old, new, *names)
            return
    counts = [sum(1 for _ in _stream(file)) for file in (before, after)]
    if any(counts) and not (before and after and before.digest == after.digest):
        yield b"--- %s\n+++ %s\n" % names
        yield b"@@ -%s +%s @@\n" % tuple(b"1" if n == 1 else b"%d,%d" % (n > 0, n) for n in counts)
        yield from (b"-" + line for line in _stream(before))
        yield from (b"+" + line for line in _stream(after))


def _stream(file: File | None) -> io.BytesIO:
    return io.BytesIO(file.data if file else b"")


def _mode(file: File | None) -> bytes:
    return b"120000" if file and file.is_link else b"100755" if file and file.mode & 0o100 else b"100644"


def _quoted(name: str) -> bytes:
    raw = os.fsencode(name)
    escaped = re.sub(rb'[\x00-\x1f"\\]', lambda match: b"\\%03o" % match[0][0], raw)
    return raw if escaped == raw and b" " not in raw else b'"%s"' % escaped
