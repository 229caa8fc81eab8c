"""The variables that a command gets. They are listed by name: a key can be called anything."""

import os
from collections.abc import Mapping

from batch.sandbox.policy import Policy

_GENERAL = "PATH HOME USER LOGNAME SHELL TMPDIR LANG LANGUAGE TZ CI SOURCE_DATE_EPOCH"
_LOCALE = "LC_ALL LC_COLLATE LC_CTYPE LC_MESSAGES LC_MONETARY LC_NUMERIC LC_TIME LOCALE_ARCHIVE"
_TOOLCHAINS = """
    VIRTUAL_ENV CONDA_PREFIX PYTHONPATH PYTHONUTF8 PYENV_ROOT PYENV_VERSION RUSTUP_HOME RUSTUP_TOOLCHAIN CARGO_HOME
    GOROOT GOPATH GOMODCACHE GOFLAGS GOTOOLCHAIN NVM_DIR NVM_BIN NODE_PATH NODENV_ROOT VOLTA_HOME RBENV_ROOT
    RBENV_VERSION GEM_HOME GEM_PATH ASDF_DIR ASDF_DATA_DIR JAVA_HOME DOTNET_ROOT CC CXX CFLAGS CXXFLAGS CPPFLAGS LDFLAGS
    CPATH LIBRARY_PATH LD_LIBRARY_PATH PKG_CONFIG_PATH DEVELOPER_DIR SDKROOT
"""
PROXIES = "HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY http_proxy https_proxy all_proxy no_proxy"
CERTIFICATES = "SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE NODE_EXTRA_CA_CERTS GIT_SSL_CAINFO"
_UNATTENDED = {
    "TERM": "dumb",
    "NO_COLOR": "1",
    "PAGER": "cat",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_OPTIONAL_LOCKS": "0",  # `git status` would try to refresh a read-only index.
    "GIT_DISCOVERY_ACROSS_FILESYSTEM": "1",  # A workspace inside a repository is a mount of its own.
}
# Version managers find their installs through HOME unless they are told.
MANAGERS = {
    "RUSTUP_HOME": ".rustup",
    "PYENV_ROOT": ".pyenv",
    "RBENV_ROOT": ".rbenv",
    "NODENV_ROOT": ".nodenv",
    "NVM_DIR": ".nvm",
    "VOLTA_HOME": ".volta",
    "ASDF_DATA_DIR": ".asdf",
    "GOMODCACHE": "go/pkg/mod",
}


def sandbox_env() -> dict[str, str]:
    names = " ".join([_GENERAL, _LOCALE, _TOOLCHAINS, PROXIES, CERTIFICATES]).split()
    return {"PATH": os.defpath} | {name: os.environ[name] for name in names if name in os.environ} | _UNATTENDED


def with_managers(env: Mapping[str, str]) -> dict[str, str]:
    home = os.path.expanduser("~")
    places = MANAGERS | {"PYTHONUSERBASE": ".local"}
    return {name: path for name, folder in places.items() if os.path.isdir(path := f"{home}/{folder}")} | dict(env)


def confined_env(policy: Policy) -> dict[str, str]:
    """The policy's variables, with HOME moved to the scratch folder and the toolchains left where they are."""
    env = with_managers(policy.env)
    # Cargo must write to its home.
    for name in ["CARGO_HOME", *([] if policy.network else f"{PROXIES} {CERTIFICATES}".split())]:
        env.pop(name, None)
    if policy.network:
        env.pop("GOMODCACHE", None)  # The user's is read-only here, and Go must be able to add to it.
        env.pop("GOPATH", None)
    return env | {"HOME": policy.scratch, "TMPDIR": policy.scratch}
