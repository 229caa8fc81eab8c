"""AGENTS.md and skills: what every worker is told about the user and the project."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from batch.config.keys import Skills
from batch.config.markdown import read_markdown
from batch.config.places import Place, real
from batch.config.source import Source, setting
from batch.core.errors import Refused
from batch.core.text import digest, one_line, read_text
from batch.workspace.secrets.sight import Sight

_DOC_BYTES = 32 * 1024
_MOST_SKILL_FILES = 200


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    body: str
    path: Path
    place: Place


@dataclass(frozen=True)
class Guidance:
    """The user's words alone, so that ours around them can change without making rows stale."""

    inherited: str = ""
    agents_md: Sequence[str] = ()
    listed: Sequence[tuple[str, str, str]] = ()  # Skills: a name, a path and a description,
    included: Sequence[tuple[str, str, str]] = ()  # or a body.

    def __str__(self) -> str:
        paragraphs = [self.inherited]
        if self.agents_md:
            paragraphs += ["Instructions from AGENTS.md:", *self.agents_md]
        if self.listed:
            lines = "".join(f"\n- {name} ({path}): {description}" for name, path, description in self.listed)
            paragraphs.append(f"Skills. When one fits the task, read its file with read_file and follow it.{lines}")
        paragraphs += [f"The skill ${name}{path and f' ({path})'}:\n{body}" for name, path, body in self.included]
        return "\n\n".join(filter(None, paragraphs))


def agents_md(
    places: Sequence[Place], sources: Sequence[Source], notices: list[str], is_denied: Callable[[Path], bool]
) -> list[str]:
    room = setting(sources, "project_doc_max_bytes", _DOC_BYTES)
    # An untrusted project could name any of its files here, `.env` too.
    fallbacks = setting([each for each in sources if each.place.trusted], "project_doc_fallback_filenames", [])
    texts = []
    for place in places:
        if not place.folder or not room:
            continue
        folder = place.folder if place.project else place.codex
        paths = (folder / name for name in ("AGENTS.override.md", "AGENTS.md", *(fallbacks if place.project else ())))
        for path in (path for path in paths if place.has(path, notices) and not is_denied(path)):
            if data := read_text(path, "instructions file").strip().encode(errors="replace"):
                if len(data) > room:
                    notices.append(f"Cut {path} short, and left out any after it: raise project_doc_max_bytes.")
                texts.append(data[:room].decode(errors="ignore"))
                room = max(0, room - len(data))
                break
    return texts


def find_skills(places: Sequence[Place], notices: list[str]) -> list[Skill]:
    """The nearest of each name."""
    skills = {}
    for place in places:
        for folder in (place.codex / "skills", *([place.folder / ".agents/skills"] if place.folder else [])):
            for path in [*place.files(folder, "*/*/SKILL.md", notices), *place.files(folder, "*/SKILL.md", notices)]:
                try:
                    front, body = read_markdown(path, "skill")
                except Refused as error:
                    notices.append(f"Ignored a skill. {error}")
                    continue
                name, description = (
                    each if isinstance(each := (front or {}).get(key), str) else "" for key in ("name", "description")
                )
                name = one_line(name or path.parent.name, 100)
                skills[name] = Skill(name, one_line(description, 1024), body, path, place)
    return sorted(skills.values(), key=lambda skill: skill.name)


def enabled(skills: Sequence[Skill], sources: Sequence[Source]) -> list[Skill]:
    shown = dict.fromkeys(skills, True)
    for source in sources:
        for switch in source.keys.skills.config if isinstance(source.keys.skills, Skills) else ():
            path = switch.path and real(switch.path if switch.path[0] == "~" else source.path.parent / switch.path)
            for skill in skills:
                meant = switch.name == skill.name or path in (real(skill.path), real(skill.path.parent))
                if meant and (source.place.trusted or not switch.enabled):
                    shown[skill] = switch.enabled
    return [skill for skill in skills if shown[skill]]


def skill_guidance(
    skills: Sequence[Skill], mentions: str, readable: bool, workspace: Path | None
) -> tuple[Guidance, dict[str, Path]]:
    """What the prompt says of them, and the files to attach. `workspace` is None where rows see another revision."""
    listed, included, attachments = [], [], dict[str, Path]()
    for skill in skills:
        if workspace and real(skill.path).is_relative_to(workspace) and skill.place.project:
            told = str(real(skill.path).relative_to(workspace))
        else:
            # The digest makes a changed skill a changed prompt, as reading a changed file of the workspace would be.
            folder = f"skill:{skill.name}@{_version(files := _files(skill))}"
            attachments |= {f"{folder}/{path.relative_to(skill.path.parent)}": real(path) for path in files}
            told = f"{folder}/SKILL.md"
        if re.search(rf"(?<![\w$])\${re.escape(skill.name)}(?![\w-])", mentions):
            included.append((skill.name, told if readable else "", skill.body))
        elif readable:
            listed.append((skill.name, told, skill.description))
    return Guidance(listed=listed, included=included), attachments if readable else {}


def _files(skill: Skill) -> list[Path]:
    others = [path for path in skill.place.files(skill.path.parent, "**/*", []) if path != skill.path]
    sight = Sight(str(real(skill.path.parent)))
    for path in others:
        sight.follow(str(path))
    others = [path for path in others if not sight.why_hidden(str(real(path)))]
    texts = [
        path for path in others if path.suffix != ".pyc" and os.access(path, os.R_OK) and path.stat().st_size < 2**20
    ]
    return [skill.path, *sorted(texts, key=lambda path: len(path.parts))[:_MOST_SKILL_FILES]]


def _version(files: Sequence[Path]) -> str:
    return digest(b"".join(path.read_bytes() for path in files))[:8]
