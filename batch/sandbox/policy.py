"""What one command may see and do, and how it ended."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from batch.sandbox.changes import File


@dataclass(frozen=True)
class Mount:
    source: str
    target: str  # Where the command sees it. Inside the workspace, an empty file or folder is already there.
    writable: bool = False


@dataclass(frozen=True)
class Policy:
    """All paths are absolute, with links resolved."""

    workspace: Mount  # The user's tree on itself, or a row's private copy of it on the tree's real path.
    scratch: str  # The row's own folder for temporary files and HOME. It lasts from one command to the next.
    env: Mapping[str, str]
    mounts: tuple[Mount, ...] = ()  # Over the workspace or beside it. Of two that hold a path, the deeper decides.
    hidden: tuple[str, ...] = ()  # Existing files and folders, by the path that the command would use.
    network: bool = False
    confined: bool = True  # False for an approved command: it has the user's rights, and should still see the copy.
    covered: tuple[str, ...] = ()  # More folders of which only the mounts in them are in sight.
    stand_ins: Mapping[str, str] = field(default_factory=dict)  # From a file, to the one that is shown in its place.
    denied: tuple[str, ...] = ()  # Paths and patterns to hide among the system's folders and toolchains too.
    virtualenvs: tuple[str, ...] = ()  # The Python behind each is a toolchain.

    @property
    def borrowed(self) -> list[str]:
        """What not even an approved command may write."""
        return [mount.source for mount in self.mounts if not mount.writable]


@dataclass(frozen=True)
class OwnFile:
    """A program or script as the user had it when the run began. Paths start at the workspace, and may leave it."""

    word: str  # As it stands in the command,
    written: str  # as a path unless it is found on PATH,
    name: str  # and with links followed.
    links: tuple[str, ...]  # Those that were followed.
    file: File


@dataclass(frozen=True)
class Command:
    argv: tuple[str, ...]
    timeout: float
    workdir: str = "."  # Relative to the workspace.
    stdin: bytes | None = None
    task: str = ""  # An ignored file that it writes is an edit if this text names it,
    keep: tuple[str, ...] = ()  # or one of these paths does.
    own_files: tuple[OwnFile, ...] = ()  # What it runs in place of the row's versions.


@dataclass(frozen=True)
class Ran:
    exit_code: int | None  # None if it was stopped.
    output: str  # stdout and stderr together, capped.
    stopped: str = ""  # Why, in words for the worker: the timeout, or too much output.
    dropped: str = ""  # In words for the worker: what it wrote that will not be kept.
