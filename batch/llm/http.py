"""One POST through the OpenAI SDK, to the path and with the auth headers that a wire gives."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from datetime import timedelta
from typing import Any

import httpx2
import openai
from pyreqwest.client import ClientBuilder
from pyreqwest.exceptions import BuilderError, DetailedPyreqwestError, PyreqwestError

from batch.core.errors import Refused
from batch.llm.endpoint import Endpoint
from batch.llm.faults import Fault, Remedy


class _Sdk(openai.AsyncOpenAI):
    wire_auth: dict[str, str]
    _built: httpx2.Request | None = None

    def _auth_headers(self, *_: Any, **__: Any) -> dict[str, str]:
        return self.wire_auth

    def _validate_headers(self, *_: Any, **__: Any) -> None:
        """The SDK would insist on OpenAI's way to send a key."""

    def _build_request(self, options: Any, **more: Any) -> httpx2.Request:
        """Working out the same URL and headers for every request would cost more than all else that a row needs."""
        if self._built is None:
            self._built = super()._build_request(options, **more)
            del self._built.headers["content-length"]
        return httpx2.Request("POST", self._built.url, headers=self._built.headers, stream=_Body(options.content))


class _Body(httpx2.AsyncByteStream):
    def __init__(self, data: bytes) -> None:
        self.data = data

    async def __aiter__(self) -> AsyncIterator[bytes]:
        yield self.data


class _Connections(httpx2.AsyncClient):
    """The SDK's own connection pool costs more CPU than the rest of a row, and more still with hundreds of them."""

    def __init__(self) -> None:
        # pyreqwest reads proxy settings from the environment itself.
        super().__init__(transport=httpx2.AsyncBaseTransport(), trust_env=False)
        self._target: tuple[str, list[tuple[str, str]]] | None = None
        builder = ClientBuilder().connect_timeout(timedelta(seconds=5)).follow_redirects(False).error_for_status(False)
        try:
            self._client = builder.build()
        except BuilderError as error:
            raise Refused(
                f"Cannot set up connections ({_cause(error)}). Check SSL_CERT_FILE, or install ca-certificates."
            ) from None

    async def send(self, request: httpx2.Request, **_: Any) -> httpx2.Response:
        assert isinstance(request.stream, _Body)
        self._target = self._target or (str(request.url), request.headers.multi_items())
        builder = self._client.request("POST", self._target[0]).headers(self._target[1])
        task = asyncio.current_task()
        assert task
        cancellations = task.cancelling()
        try:
            response = await builder.body_bytes(request.stream.data).build().send()
            content = bytes(await response.bytes())
        except PyreqwestError as error:
            raise httpx2.TransportError(_cause(error)) from None
        finally:
            # pyreqwest drops a cancellation that comes when its reply is ready, and with it a stop or a deadline.
            if task.cancelling() > cancellations:
                raise asyncio.CancelledError
        headers = list(response.headers.items())
        return httpx2.Response(response.status, headers=headers, stream=_Body(content), request=request)

    async def aclose(self) -> None:
        await self._client.close()


def _cause(error: PyreqwestError) -> str:
    causes = error.details["causes"] if isinstance(error, DetailedPyreqwestError) else None
    return causes[-1]["message"] if causes else error.message


class Http:
    """Serves one URL."""

    def __init__(self, endpoint: Endpoint, path: str, auth_headers: dict[str, str]) -> None:
        self._path = path
        self._sdk = _Sdk(
            base_url=endpoint.url,
            api_key="unused",
            max_retries=0,
            # The SDK's own headers are replaced only by names in its spelling.
            default_headers={name.title(): value for name, value in endpoint.headers},
            default_query=dict(endpoint.query),
            http_client=_Connections(),
        )
        self._sdk.wire_auth = auth_headers

    async def post(self, body: bytes) -> tuple[int, Mapping[str, str], bytes]:
        try:
            response = await self._sdk.post(self._path, cast_to=httpx2.Response, content=body)
        except openai.APIStatusError as error:
            return error.status_code, dict(error.response.headers.items()), await error.response.aread()
        except openai.APIConnectionError as error:
            raise Fault(Remedy.RETRY, f"connection failed: {error.__cause__}") from None
        assert isinstance(response.stream, _Body)
        return response.status_code, dict(response.headers.items()), response.stream.data

    async def close(self) -> None:
        await self._sdk.close()
