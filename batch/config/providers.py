"""The endpoint that the user's files choose."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from batch.config.keys import Provider, Table, checked
from batch.config.options import Options
from batch.config.source import Source, last, merged, setting
from batch.core.errors import Refused, suggest
from batch.llm.endpoint import Endpoint, choose_endpoint, same_server
from batch.llm.local import is_local

_BUILT_IN = {
    "openai": {"requires_openai_auth": True},
    "ollama": {"base_url": "http://localhost:11434/v1"},
    "lmstudio": {"base_url": "http://localhost:1234/v1"},
}
_SECRET_NAME = re.compile("auth|key|token|secret|password|cookie|credential|sig|^code$", re.IGNORECASE)


def endpoint_of(options: Options, sources: Sequence[Source], required: Sequence[Source]) -> Endpoint:
    """`required` are the providers and the choice that requirements.toml makes."""
    if chooser := last(required, "model_provider"):
        endpoint = _chosen(options.model_copy(update={"base_url": None}), sources, required)
        if is_local(options.model) or (options.base_url or endpoint.url).rstrip("/") != endpoint.url:
            raise Refused(
                f"{chooser.path} forbids other servers: model_provider is {chooser.keys.model_provider!r}. "
                "Drop --base-url or --model local."
            )
        return endpoint
    return _chosen(options, sources, required)


def with_key_from(name: str, endpoint: Endpoint) -> Endpoint:
    """`api_key_env`, which outranks every other source of the key."""
    if is_local(endpoint.url):
        raise Refused("The embedded model takes no key. Drop --api-key-env, or name a server's model.")
    if name not in os.environ and (not name.isidentifier() or name in os.environ.values()):
        raise Refused("--api-key-env takes the name of a variable, not the key. Write the name without a $.")
    key, unsent = os.environ.get(name, "").strip(), (*endpoint.unsent, endpoint.key)
    return replace(endpoint, key=key, key_name=name, needs_key=True, withheld=False, unsent=unsent)


def _chosen(options: Options, own: Sequence[Source], required: Sequence[Source]) -> Endpoint:
    sources = [*own, *required]
    if is_local(options.model):
        return choose_endpoint(options.model, options.base_url, options.wire_api)
    chooser = last(sources, "model_provider")
    name = setting(sources, "model_provider", "openai")
    files = [each for each in sources if name in each.keys.model_providers]
    files = [each for each in files if each in required][-1:] or files
    plain_url = options.base_url or setting(sources, "openai_base_url")
    if name == "openai" and not files:
        return _guarded(choose_endpoint(options.model, plain_url, options.wire_api), sources)
    table = reduce(merged, [each.keys.model_providers[name] for each in files], _BUILT_IN.get(name))
    url = table.get("base_url") if isinstance(table, dict) else None
    if options.base_url and options.base_url.rstrip("/") != str(url).rstrip("/"):
        # The provider's key and headers are not for this other server.
        return _guarded(choose_endpoint(options.model, options.base_url, options.wire_api), sources)
    file = files[-1].path if files else chooser and chooser.path
    if table is None:
        known = [*_BUILT_IN, *(each for source in sources for each in source.keys.model_providers)]
        raise Refused(
            f"{file}: model_provider is {name!r}, which is not defined.{suggest(name, known)} "
            f"Add [model_providers.{name}]."
        )
    provider = checked(Provider, table, file, f"model_providers.{name}")
    try:
        endpoint = choose_endpoint(options.model, provider.base_url or plain_url, options.wire_api or provider.wire_api)
        return _equipped(endpoint, provider)
    except Refused as error:
        raise Refused(f"{file}: model_providers.{name}: {error}") from None


def _guarded(endpoint: Endpoint, sources: Sequence[Source]) -> Endpoint:
    """One of OpenAI's own keys goes to another server only if the user has set that server up for it."""
    if not endpoint.leaks_openai_key:
        return endpoint
    tables = reduce(merged, [each.keys.model_providers for each in sources], _BUILT_IN).values()
    urls = [os.environ.get("OPENAI_BASE_URL"), setting(sources, "openai_base_url")]
    urls += [table.get("base_url") for table in tables if isinstance(table, dict) and _takes_openai_key(table)]
    if any(same_server(url, endpoint.url) for url in urls if isinstance(url, str)):
        return endpoint
    return replace(endpoint, key="", needs_key=False, withheld=True)


def _takes_openai_key(provider: Table) -> bool:
    if own := provider.get("env_key") or provider.get("experimental_bearer_token"):
        return bool(own == "OPENAI_API_KEY")
    return provider.get("requires_openai_auth") is True


def _equipped(endpoint: Endpoint, provider: Provider) -> Endpoint:
    if provider.env_key:
        key = os.environ.get(provider.env_key, "").strip()
        endpoint = replace(endpoint, key=key, key_name=provider.env_key, needs_key=True)
    elif provider.experimental_bearer_token:
        endpoint = replace(endpoint, key=provider.experimental_bearer_token, key_name="experimental_bearer_token")
    elif provider.base_url and not provider.requires_openai_auth:
        endpoint = replace(endpoint, key="", key_name="the provider's env_key", needs_key=False)
    from_env = {name: os.environ.get(variable, "").strip() for name, variable in provider.env_http_headers.items()}
    headers = provider.http_headers | {name: value for name, value in from_env.items() if value}
    for name, value in headers.items():
        if not (re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) and value.isascii() and value.isprintable()):
            raise Refused(f"The header {name!r} holds a character that HTTP does not allow. Remove it.")
    named = [value for name, value in (headers | provider.query_params).items() if _SECRET_NAME.search(name)]
    timeout = provider.stream_idle_timeout_ms
    return replace(
        endpoint,
        headers=tuple((name, value.strip()) for name, value in headers.items()),
        query=tuple(provider.query_params.items()),
        private=tuple(
            re.sub(r"(?i)^(bearer|basic|token) +", "", each.strip()) for each in [*named, *from_env.values()]
        ),
        retries=endpoint.retries if provider.request_max_retries is None else provider.request_max_retries,
        timeout=timeout / 1000 if timeout else None,
    )
