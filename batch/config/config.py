"""Reads Codex's files for one workspace. Nothing here writes, or starts a program."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import permutations
from pathlib import Path

from batch.config.guidance import Skill, find_skills
from batch.config.keys import ConfigFile, EnvPolicy, Table, checked
from batch.config.layers import Layer, read_toml
from batch.config.options import Options
from batch.config.places import NOT_TRUSTED, Place, own_places, project_places
from batch.config.requirements import Requirements, read_requirements
from batch.config.role_files import find_roles
from batch.config.roles import RoleDefinition
from batch.config.rules import Rule, read_rules
from batch.config.source import NO_HOOKS, Source, is_off, last, merged, source_of
from batch.core.errors import Refused, suggest


@dataclass(frozen=True)
class Config:
    workspace: Path
    places: list[Place]
    sources: list[Source]  # Lowest first.
    requirements: list[Requirements]
    roles: dict[str, RoleDefinition]
    rules: list[Rule]
    skills: list[Skill]
    notices: list[str]

    @property
    def layers(self) -> list[Layer]:
        unasked = [{"on_approval": "fail"} for each in self.requirements if each.forbids_asking]
        return [*(source.options for source in self.sources), *unasked]

    def sources_with(self, role: RoleDefinition | None) -> list[Source]:
        return [*self.sources, role.file] if role and role.file else self.sources

    def is_off(self, feature: str, role: RoleDefinition | None) -> bool:
        required = any(each.keys.features.get(feature) is False for each in self.requirements)
        return required or is_off(self.sources_with(role), feature)

    def max_depth(self, role: RoleDefinition | None) -> int:
        tables = [agents for each in self.sources_with(role) if (agents := each.keys.agents)]
        if self.is_off("multi_agent", role) or any(each.enabled is False for each in tables):
            return 0
        return next((each.max_depth for each in reversed(tables) if each.max_depth is not None), 1)


def read_config(workspace: Path, options: Options) -> Config:
    notices: list[str] = []
    system, user = places = list(own_places())
    sources = [each for place in places for each in _config_file(place, notices)]
    sources += _profile(options.profile, user, sources)
    if options.project_config:
        projects = {path: each for source in sources for path, each in source.keys.projects.items()}
        for place in project_places(workspace, options.trust, projects):
            if place.folder != user.folder and place.codex != user.codex:
                places.append(place)
                sources += _config_file(place, notices)
    sources += _config_file(system, notices, "managed_config.toml")
    hooks = [place.codex / "hooks.json" for place in places]
    notices += [f"Ignored {path}: {NO_HOOKS}." for path in hooks if os.path.isfile(path)]
    notices += [notice for source in sources for notice in source.notices]
    paths = [place.codex / "requirements.toml" for place in (system, user)]
    requirements = [read_requirements(path) for path in paths if os.path.lexists(path)]
    rules = [rule for each in requirements for rule in each.rules]
    rules += [rule for place in places for rule in _rules(place, notices)]
    notices += [notice for each in requirements for notice in each.notices]
    if denier := next((each for each in requirements if each.deny_read), None):
        why = f"a command outside the sandbox could read what {denier.path} denies"
        notices += [f"Ignored the allow rules in {each.source}: {why}." for each in rules if each.decision == "allow"]
        rules = [rule for rule in rules if rule.decision != "allow"]
    roles = find_roles(places, sources, notices)
    return Config(workspace, places, sources, requirements, roles, rules, find_skills(places, notices), notices)


def environment(base: dict[str, str], sources: Sequence[Source]) -> dict[str, str]:
    """An untrusted policy is applied after the others and not merged with them, so that it can only take away."""
    policies = [(each.place.trusted, policy) for each in sources if (policy := each.keys.shell_environment_policy)]
    if not policies:
        return base
    tables = [policy.model_dump(exclude_unset=True) for trusted, policy in policies if trusted]
    table = reduce(_merged_policy, tables, Table())
    for policy in [EnvPolicy(**table), *(policy for trusted, policy in policies if not trusted)]:
        base = policy.applied(base)
    return {"PATH": os.defpath} | base


def _merged_policy(lower: Table, higher: Table) -> Table:
    """`filters` and the two lists say the same, so a layer that uses one form replaces the other."""
    for form, other in permutations([{"filters"}, {"exclude", "include_only"}]):
        if form & higher.keys():
            lower = {key: value for key, value in lower.items() if key not in other}
    return Table(merged(lower, higher))


def _config_file(place: Place, notices: list[str], name: str = "config.toml") -> list[Source]:
    path = place.codex / name
    return [_source(path, place)] if place.has(path, notices) else []


def _source(path: Path, place: Place) -> Source:
    return source_of(path, place, checked(ConfigFile, read_toml(path, "configuration file"), path))


def _profile(name: str | None, user: Place, sources: list[Source]) -> list[Source]:
    chooser = None if name else last(sources, "profile")
    if not (name := chooser.keys.profile if chooser else name):
        return []
    files = {path.name.removesuffix(".config.toml"): path for path in user.files(user.codex, "*.config.toml", [])}
    found = [
        source_of(each.path, each.place, checked(ConfigFile, each.keys.profiles[name], each.path, f"profiles.{name}"))
        for each in sources
        if name in each.keys.profiles
    ]
    if name in files:
        found.append(_source(files[name], user))
    if not found:
        known = [*files, *(each for source in sources for each in source.keys.profiles)]
        place = f"{chooser.path}: profile: " if chooser else ""
        raise Refused(
            f"{place}There is no profile {name!r}.{suggest(name, known)} Write it in {user.codex / name}.config.toml."
        )
    return found


def _rules(place: Place, notices: list[str]) -> list[Rule]:
    rules = [
        rule for path in place.files(place.codex / "rules", "*.rules", notices) for rule in read_rules(path, notices)
    ]
    if place.trusted:
        return rules
    notices += [
        f"Ignored the allow rules in {each.source}: {NOT_TRUSTED}." for each in rules if each.decision == "allow"
    ]
    return [rule for rule in rules if rule.decision != "allow"]
