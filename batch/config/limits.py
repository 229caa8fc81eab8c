"""The permission profiles and denied paths that hold for a role."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path

from batch.config.config import Config
from batch.config.layers import Layer
from batch.config.options import Options, as_flag
from batch.config.permissions import BUILT_IN, Profile, Tables, read_profile, uses_network
from batch.config.requirements import Requirements
from batch.config.roles import RoleDefinition
from batch.config.source import Source, last, merged, setting
from batch.core.errors import Refused


def denied_paths(config: Config, role: RoleDefinition | None) -> list[str]:
    required = [path for each in config.requirements for path in each.denied(config.workspace)]
    return required + [path for profile in _profiles(config, role) for path in profile.denied]


def within_profile(config: Config, role: RoleDefinition) -> RoleDefinition:
    """Puts the limits of a role's own profile among its settings, so that as a subagent it inherits no more."""
    if not (role.file and role.file.keys.default_permissions):
        return role
    try:
        profile = _read(config, role.file.keys.default_permissions, config.sources_with(role), role.file.path)
    except Refused as error:
        return replace(role, problem=str(error))
    settings: Layer = {} if profile.writes and not profile.read_only else {"sandbox_mode": "read-only"}
    settings |= {} if profile.network and not profile.limits_hosts else {"network_access": False}
    return replace(role, settings=settings | role.settings)


def check_limits(config: Config, role: RoleDefinition, options: Options, given: Sequence[str]) -> None:
    """`given` are the options that a flag or the job file sets."""
    for requirements in config.requirements:
        _check_required(config, role, options, requirements)
    overruled = [
        *given,
        *(["network_access"] if options.prepare or options.sandbox_mode == "danger-full-access" else []),
    ]
    for profile in _profiles(config, role):
        if excess := profile.excess(options, overruled):
            flags = [
                key for key in ("sandbox_mode", "network_access") if not profile.excess(options, [*overruled, key])
            ]
            other = f"overrule the profile with {as_flag(flags[0])}" if flags else "choose another default_permissions"
            raise Refused(f"The role {role.name!r} cannot run so: {profile} {excess}, or {other}.")
    source = next((each for each in reversed(config.sources_with(role)) if "network_proxy" in each.keys.features), None)
    proxy = source and source.keys.features["network_proxy"]
    if source and (proxy.get("enabled") if isinstance(proxy, dict) else proxy) and uses_network(options):
        raise Refused(
            f"{source.path}: features.network_proxy limits the network in a way that this sandbox cannot. "
            "Run without the network, or turn that feature off."
        )


def ignored_grants(config: Config, role: RoleDefinition, options: Options) -> Iterator[str]:
    chooser = last(config.sources_with(role), "default_permissions")
    for profile in _profiles(config, role):
        if chooser and profile.file != chooser.path and profile.name != chooser.keys.default_permissions:
            yield f"Workers keep to {profile}, whatever default_permissions in {chooser.path} allows."
        if grants := profile.unused(options):
            yield f"Ignored {' and '.join(grants)} in {profile}: a job gets more only by a flag, a job file or a role."


def _check_required(config: Config, role: RoleDefinition, options: Options, requirements: Requirements) -> None:
    if (allowed := requirements.allowed_profiles) is None:
        return
    sources = [each for each in config.sources_with(role) if each.place.trusted]
    names = [requirements.profile_for(setting(sources, "default_permissions")), *BUILT_IN]
    profiles = [_read(config, name, sources, requirements.path) for name in names if name and name in allowed]
    if all(profile.excess(options) for profile in profiles):
        raise Refused(
            f"{requirements.path} forbids this job: allowed_permission_profiles is [{', '.join(allowed)}], "
            f"and {profiles[0].name} {profiles[0].excess(options)}."
        )


def _profiles(config: Config, role: RoleDefinition | None) -> list[Profile]:
    """An untrusted file's choice holds beside the user's and not in its place, so that it can only take away."""
    everyone = config.sources_with(role)
    profiles = []
    for sources in ([each for each in everyone if each.place.trusted], everyone):
        chooser = last(sources, "default_permissions")
        wanted = setting(sources, "default_permissions")
        names = {each.profile_for(wanted): each.path for each in config.requirements if each.profile_for(wanted)}
        if chooser and (not names or wanted in names or not chooser.place.trusted):
            names[wanted] = chooser.path
        profiles += [_read(config, name, sources, file) for name, file in names.items() if name]
    return profiles


def _read(config: Config, name: str, sources: Sequence[Source], file: Path) -> Profile:
    tables = reduce(merged, [each.keys.permissions for each in sources], Tables())
    for requirements in reversed(config.requirements):  # The system's last, so that the user's cannot redefine one.
        tables = tables | requirements.profiles
    return read_profile(name, tables, file, config.workspace)
