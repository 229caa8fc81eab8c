"""Where configuration is kept, and how far each place is believed."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from batch.config.keys import Project
from batch.core.errors import Refused

SYSTEM = Path("/etc/codex")
NOT_TRUSTED = "the project is not trusted (--trust allows it)"


@dataclass(frozen=True)
class Place:
    codex: Path  # Holds config.toml, agents/, rules/ and skills/.
    folder: Path | None = None  # Holds .agents/ and .claude/.
    project: Path | None = None  # The root of the project that it is in. None for the user's and the system's.
    trusted: bool = True

    def admits(self, path: Path) -> bool:
        """An untrusted project's link must not put a private file, such as its own `.env`, before the model."""
        if self.trusted or self.project is None:
            return True
        target = real(path)
        if not target.is_relative_to(self.project) or ".git" in target.relative_to(self.project).parts:
            return False
        return target.is_dir() or target.suffix == path.suffix

    def require(self, path: Path) -> Path:
        if not self.admits(path):
            raise Refused(f"{path} leads outside the project, or to another kind of file, and {NOT_TRUSTED}.")
        if os.path.exists(path) and not os.path.isfile(path):
            raise Refused(f"{path} is not a file. Remove it.")
        return path

    def files(self, folder: Path, pattern: str, notices: list[str]) -> list[Path]:
        """Those that match in `folder`, less hidden ones and links that are not admitted."""
        if not os.path.isdir(folder):
            return []
        found = sorted(folder.glob(pattern)) if self.admits(folder) else [folder]
        shown = [path for path in found if not any(part.startswith(".") for part in path.relative_to(folder).parts)]
        return [path for path in shown if self.has(path, notices)]

    def has(self, path: Path, notices: list[str]) -> bool:
        if os.path.exists(path) and not self.admits(path):
            notices.append(f"Ignored {path}: it is a link out of the project or to a private file, and {NOT_TRUSTED}.")
            return False
        return os.path.isfile(path)


def real(path: Path | str) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))


def own_places() -> tuple[Place, Place]:
    """The system's and the user's."""
    return Place(SYSTEM), Place(real(os.environ.get("CODEX_HOME") or "~/.codex"), real("~"))


def project_places(workspace: Path, trust: bool, projects: Mapping[str, Project]) -> list[Place]:
    """From the git root down to the workspace. A folder is trusted as the nearest one above it that is listed."""
    upward = [workspace, *workspace.parents]
    root = next((folder for folder in upward if os.path.exists(folder / ".git")), workspace)
    levels = {real(path): each.trust_level for path, each in projects.items() if path.startswith(("/", "~"))}
    places, level = [], None
    for folder in reversed(upward[: upward.index(root) + 1]):
        level = levels.get(folder) or level
        places.append(Place(folder / ".codex", folder, root, trust or level == "trusted"))
    return places
