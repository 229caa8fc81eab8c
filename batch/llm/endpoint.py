"""Which server a model is on, and how to speak to it."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from batch.core.errors import Refused
from batch.core.text import masked
from batch.llm.local import is_local

OPENAI_URL = "https://api.openai.com/v1"
_OPENAI_HOST = ".api.openai.com"
_OFFICIAL_HOSTS = (_OPENAI_HOST, ".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com")
# Other vendors start their keys with a bare "sk-" too. OpenAI's older ones hold its name in base64.
_OPENAI_KEY = re.compile(r"sk-(proj-|svcacct-|admin-|None-|.*T3BlbkFJ)")
# Servers that need no key are given words such as "ollama", which also occur in honest text.
_SHORTEST_REAL_KEY = 12


@dataclass(frozen=True)
class Endpoint:
    url: str  # For an embedded model, its name until it is served.
    wire: str  # Its name in `wires.WIRES`.
    key: str = field(default="", repr=False)
    key_name: str = "OPENAI_API_KEY"
    needs_key: bool | None = None  # Unless a provider says, the official servers do.
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    query: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    private: tuple[str, ...] = field(default=(), repr=False)  # The secrets among the headers and the query.
    unsent: tuple[str, ...] = field(default=(), repr=False)  # Keys that are for other servers, and as secret.
    withheld: bool = False  # OPENAI_API_KEY is OpenAI's own, and this server is not.
    retries: int = 4
    timeout: float | None = None  # Seconds for one try.

    @property
    def is_official(self) -> bool:
        return _is_official(self.url)

    @property
    def secrets(self) -> list[str]:
        return [secret for secret in (self.key, *self.private, *self.unsent) if len(secret) >= _SHORTEST_REAL_KEY]

    @property
    def leaks_openai_key(self) -> bool:
        return bool(_OPENAI_KEY.match(self.key)) and not f".{urlsplit(self.url).hostname}".endswith(_OPENAI_HOST)

    @property
    def why_no_key(self) -> str:
        if self.withheld:
            return f"{self.key_name} holds one of OpenAI's own keys and this server is not OpenAI's"
        return f"{self.key_name} is not set"

    @property
    def key_advice(self) -> str:
        """For a server that refuses the caller."""
        if self.key or self.private:
            return f"check {self.key_name} and what it may use"
        instead = f", or --api-key-env {self.key_name} to send that one" if self.withheld else ""
        return (
            f"no key was sent, because {self.why_no_key}; "
            f"try --api-key-env NAME with the variable that holds this server's key{instead}"
        )

    def __str__(self) -> str:
        if is_local(self.url):
            return "the embedded server"
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"

    def without_secrets(self, error: str) -> str:
        """In an error, unlike in a result, even a short key can be masked without harm."""
        return masked(error, [each for each in (self.key, *self.private) if len(each) > 3])

    def require_key(self) -> None:
        if not self.key and (self.is_official if self.needs_key is None else self.needs_key):
            raise Refused(
                f"{self.key_name} is not set. Set it to your key for {self}, or try the tool with no key by "
                "adding --model local. For another server, give --base-url."
            )
        if not (self.key.isascii() and self.key.isprintable()):
            raise Refused(f"{self.key_name} holds a character that no key has. Copy the key again.")


def choose_endpoint(model: str, base_url: str | None, wire: str | None) -> Endpoint:
    if is_local(model):
        if base_url:
            raise Refused(
                f"The model {model!r} is served by this command. Drop --base-url, or name that server's model."
            )
        return Endpoint(model, wire or "chat")
    url = (base_url or os.environ.get("OPENAI_BASE_URL") or OPENAI_URL).strip().rstrip("/")
    if not _is_http(url):
        raise Refused(f"The base URL {url!r} is not an HTTP address. Write it like http://localhost:8000/v1.")
    key = os.environ.get("OPENAI_API_KEY", "").strip()
    return Endpoint(url, wire or ("responses" if _is_official(url) else "chat"), key)


def same_server(one: str, other: str) -> bool:
    def origin(url: str) -> tuple[str, str | None, int]:
        parts = urlsplit(url.strip())
        return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)

    return _is_http(one.strip()) and _is_http(other.strip()) and origin(one) == origin(other)


def _is_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _is_official(url: str) -> bool:
    return f".{urlsplit(url).hostname}".endswith(_OFFICIAL_HOSTS)
