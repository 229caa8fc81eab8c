"""The names that files with secrets go by, and those that only look like them."""

import os
import re
from contextlib import suppress

_NAMES = """
    .netrc _netrc .npmrc .yarnrc.yml .pypirc pip.conf .condarc .git-credentials .pgpass .my.cnf .mylogin.cnf .htpasswd
    .s3cfg .boto .dockercfg .vault-token .vault_pass .terraformrc .sentryclirc .dev.vars .secrets .flaskenv .renviron
    .mcp.json .claude.json .credentials.json credentials kubeconfig token.json local.settings.json wp-config.php
    key.properties keystore.properties id_rsa id_dsa id_ecdsa id_ed25519
"""
_SECRET_NAMES = frozenset(_NAMES.split())
_ENDINGS = (
    *(".env", ".envrc", ".pem", ".key", ".p8", ".p12", ".pfx", ".jks", ".keystore", ".ppk", ".kdbx", ".keytab"),
    *(".ovpn", ".kubeconfig", ".tfvars", ".tfvars.json", ".tfstate", ".tfstate.backup"),
)
_PATTERNS = re.compile(
    r"\.env(rc)?[-_.].*|\.\w+_history|id_(rsa|dsa|ecdsa|ed25519)[-_.].*(?<!\.pub)"
    r"|(.*[-_.])?(secrets?|credentials|client_secret.*|service[-_]?account.*|adminsdk.*)\.(json|ya?ml|toml|ini)"
)
_LIKELY = re.compile("env|_history|id_|secret|credentials|account|adminsdk").search  # Far quicker than the patterns.
SECRET_FOLDERS = frozenset((".ssh", ".gnupg", ".aws", ".azure", ".kube", ".password-store", ".secrets"))
_PATHS = (
    *("/.codex/auth.json", "/.codex/config.toml", "/.claude/settings.local.json", "/.docker/config.json"),
    *("/gh/hosts.yml", "/.m2/settings.xml", "/.bundle/config", "/composer/auth.json", "/etc/npmrc"),
)
PATH_ENDS = {"config", "FETCH_HEAD", "HEAD", *(path.rpartition("/")[2] for path in _PATHS)}
_EXAMPLE = re.compile(r"(^|[-_.])(example|sample|template|tmpl|tpl|dist)($|\.)")
_PEM_BLOCK = re.compile(rb"-----BEGIN ([A-Z0-9 ]+)-----")
_PACKAGES = ("node_modules", "site-packages", "dist-packages")


def is_named_as_secret(path: str) -> bool:
    return has_secret_name(path.rpartition("/")[2].lower()) or path.lower().endswith(_PATHS)


def is_installed(folder: str) -> bool:
    """Whether the folder holds installed packages, whose keys and certificates are public."""
    name = os.path.basename(folder)
    marks = ("modules.txt", "autoload.php", "bundle") if name == "vendor" else ("conda-meta",)
    return name in _PACKAGES or any(os.path.exists(f"{folder}/{mark}") for mark in marks)


def has_secret_name(name: str) -> bool:
    return name in _SECRET_NAMES or name.endswith(_ENDINGS) or bool(_LIKELY(name) and _PATTERNS.fullmatch(name))


def is_plain_certificate(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        kinds = _PEM_BLOCK.findall(file.read(2**22)) if path.lower().endswith((".pem", ".key")) else []
        return bool(kinds) and all(re.search(rb"CERTIFICATE|PUBLIC KEY|CRL|PARAMETERS", kind) for kind in kinds)
    return False


def is_example(path: str) -> bool:
    return bool(_EXAMPLE.search(os.path.basename(path).lower()))
