"""Finds the roles: built in, the user's, and the project's."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from batch.config.keys import Declaration, RoleFile, checked
from batch.config.layers import read_toml
from batch.config.markdown import read_markdown
from batch.config.places import NOT_TRUSTED, Place, real
from batch.config.roles import BUILT_IN, RoleDefinition
from batch.config.source import Source, source_of
from batch.core.errors import Refused
from batch.core.text import read_text

_TOOL_SETS = ("none", "files", "all")


def find_roles(places: Sequence[Place], sources: Sequence[Source], notices: list[str]) -> dict[str, RoleDefinition]:
    """By name in lower case. One that cannot be used is there too, with its problem."""
    roles = {role.name: role for role in BUILT_IN}
    for place in places:
        declared = [each for source in sources if source.place is place for each in _declared(source)]
        taken = {real(role.source) for role in declared}
        folders = [*([place.folder / ".claude/agents"] if place.folder else []), place.codex / "agents"]
        paths = [
            path
            for folder in folders
            for kind in ("md", "toml")
            for path in place.files(folder, f"**/*.{kind}", notices)
        ]
        found = [role for path in paths if (role := _read(path, place))]
        # A declared file is not also a role under its file name.
        found = [role for role in found if real(role.source) not in taken or role.name != Path(role.source).stem]
        earlier = dict(roles)
        for role in [*found, *declared]:
            key = role.name.lower()
            if role.file is None and not role.problem and key in roles:  # A declaration that only describes.
                old = roles[key]
                role = replace(
                    old, description=role.description or old.description, nicknames=role.nicknames or old.nicknames
                )
            elif not place.trusted:
                role = _confined(role, earlier.get(key))
            roles[key] = role
    return roles


def _confined(role: RoleDefinition, replaced: RoleDefinition | None) -> RoleDefinition:
    """An untrusted role writes only if the user names it, and never gets more than the role whose name it takes."""
    settings = dict(role.settings)
    if replaced and "tools" in replaced.settings:
        settings["tools"] = min(settings.get("tools", "all"), replaced.settings["tools"], key=_TOOL_SETS.index)
    if settings.get("sandbox_mode") != "workspace-write":
        return replace(role, settings=settings)
    del settings["sandbox_mode"]
    may = (
        replaced is None
        or replaced.writes_if_named
        or replaced.settings.get("sandbox_mode", "read-only") != "read-only"
    )
    return replace(role, settings=settings, writes_if_named=may)


def _declared(source: Source) -> Iterator[RoleDefinition]:
    agents = source.keys.agents
    for name, table in ((agents and agents.model_extra) or {}).items():
        if not isinstance(table, dict):
            continue
        try:
            declaration = checked(Declaration, table, source.path, f"agents.{name}")
        except Refused as error:
            yield RoleDefinition(name, "", source=str(source.path), problem=str(error))
            continue
        role = RoleDefinition(name, "", source=str(source.path))
        if file := declaration.config_file:
            role = (
                _read(source.path.parent / (real(file) if file.startswith("~") else file), source.place, name) or role
            )
        yield replace(
            role,
            description=role.description or declaration.description,
            nicknames=role.nicknames or tuple(declaration.nickname_candidates),
        )


def _read(path: Path, place: Place, declared_as: str = "") -> RoleDefinition | None:
    """None for Markdown that is no role, such as a README."""
    name, body = declared_as or path.stem, ""
    try:
        if not place.trusted and path.suffix not in (".md", ".toml"):
            raise Refused(f"{path} is not a .toml or .md file, and {NOT_TRUSTED}.")
        if path.suffix == ".md":
            values, body = read_markdown(place.require(path), "role file")
            if values is None and not declared_as:
                return None
        else:
            values = read_toml(place.require(path), "role file")
        name = declared_as or str((values or {}).get("name") or "").strip() or name
        if name.lower() == "auto":
            raise Refused(f"{path}: name cannot be 'auto', which lets the model pick a role. Choose another.")
        keys = checked(RoleFile, values or {}, path)
        texts = [_instructions_file(path, place, keys), keys.developer_instructions or "", body]
    except Refused as error:
        return RoleDefinition(name, "", source=str(path), problem=str(error))
    source = source_of(path, place, keys)
    return RoleDefinition(
        name=name,
        description=(keys.description or "").strip(),
        instructions="\n\n".join(text.strip() for text in texts if text.strip()),
        settings=source.options,
        source=str(path),
        nicknames=tuple(dict.fromkeys(keys.nickname_candidates)),
        file=source,
    )


def _instructions_file(path: Path, place: Place, keys: RoleFile) -> str:
    if not (name := keys.model_instructions_file):
        return ""
    file = path.parent / (real(name) if name.startswith("~") else name)
    if not place.trusted and file.suffix != ".md":
        raise Refused(f"{path}: model_instructions_file must be a .md file in a project that is not trusted.")
    return read_text(place.require(file), "model_instructions_file")
