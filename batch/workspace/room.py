"""Notices a full temporary folder, which a command may have met by writing half a file and going on."""

import errno
import os
import re
import tempfile

from batch.sandbox.policy import CommandResult

_FULL, _NEARLY_FULL = 2**16, 2**28
_COMPLAINT = re.compile("No space left on device|Disk quota exceeded|ENOSPC")


def require_room(ran: CommandResult) -> CommandResult:
    if problem := is_out_of_room(ran.output):
        raise OSError(errno.ENOSPC, problem)
    return ran


def is_out_of_room(output: str) -> str | None:
    """What to tell the user, if so. A complaint alone is not enough: a command may only have printed a log."""
    disk = os.statvfs(folder := tempfile.gettempdir())
    free = disk.f_bavail * disk.f_frsize
    is_full = (disk.f_blocks and free < _FULL) or (disk.f_files and not disk.f_favail)
    if is_full or (free < _NEARLY_FULL and _COMPLAINT.search(output)):
        return f"the temporary folder {folder} is full; make room, or name another with TMPDIR"
    return None
