"""One SDK client. It sends a request once, within limits on time and size, and returns the response as it came."""

import asyncio
import contextlib
import importlib
import os
import re
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import msgspec

import evoh
from evoh_llm.faults import Fault, Kind, quote
from evoh_llm.streams import whole_body

INSTALL = 'Add the extra [llm] with: pip install "aiohttp" "anthropic>=2.25,<3" "openai>=3.76,<4"'
SECONDS_TO_CONNECT = 10.0
MOST_MEGABYTES, MOST_MEGABYTES_STREAMED = 16, 64
"""The largest response that is read. A reply of 128,000 tokens takes about one megabyte, or 40 as events."""
SHORTEST_SECRET = 8
"""Shorter keys are placeholders, such as vLLM's "EMPTY", and would match ordinary text."""

# These headers describe this machine. No service needs them, and the SDKs copy every header several times a call.
_PLATFORM_HEADERS = [
    f"X-Stainless-{name}" for name in ("Lang", "Package-Version", "OS", "Arch", "Runtime", "Runtime-Version", "Async")
]


@dataclass(frozen=True)
class Response:
    status: int
    body: bytes
    """With the API key removed, if the service repeated it. The events of a stream are joined."""
    wait: float | None
    """The seconds in its `Retry-After` header."""


class _Model(msgspec.Struct):
    id: str


class _Models(msgspec.Struct):
    data: list[_Model]


class _TooLarge(Exception):
    pass


def has_sdk(sdk: str) -> bool:
    return all(find_spec(name) for name in (sdk, "aiohttp"))


def read_key(variable: str | None) -> str:
    key = os.environ.get(variable, "").strip() if variable else ""
    if not re.fullmatch(r"[!-~]*", key):
        raise evoh.InputError(f"{variable} has a space or an unusual character in it. Copy the key again.")
    return key


class Connection:
    """The SDK signs and sends. Its retries are off: they miss errors sent with status 200, and hide billed tries."""

    def __init__(self, sdk: str, base_url: str | None, variable: str | None, timeout: float) -> None:
        import httpx2

        self._sdk: Any = importlib.import_module(sdk)
        self._response = httpx2.Response
        self._timeout = timeout
        self._key = read_key(variable)
        self._turnstile = asyncio.Lock()
        self.has_answered = False
        self._client = self._sdk.AsyncClient(
            api_key=self._key or "none",
            base_url=base_url,
            timeout=httpx2.Timeout(None, connect=min(timeout / 2, SECONDS_TO_CONNECT)),
            max_retries=0,
            # The size limit counts bytes as they arrive, so they must not be compressed.
            default_headers=dict.fromkeys(_PLATFORM_HEADERS, self._sdk.omit) | {"Accept-Encoding": "identity"},
            # The default transport and typed replies cost enough CPU to hold back 64 episodes on a quick server.
            http_client=self._sdk.DefaultAioHttpClient(event_hooks={"response": [_size_limit()]}),
        )
        self.url = str(self._client.base_url).rstrip("/")

    async def post(self, path: str, body: dict[str, Any]) -> Response:
        """Raise `Fault` if no whole response arrives. The SDK's errors hold the key, so none is chained to ours."""
        # Send one request for each pass of the event loop. Otherwise all are built before any is written, and their
        # replies come back together: the server then idles while we work, and we idle while it does.
        async with self._turnstile:
            await asyncio.sleep(0)
        try:
            async with asyncio.timeout(self._timeout):
                content = msgspec.json.encode(body)
                response = await self._client.post(self.url + path, content=content, cast_to=self._response)
        except self._sdk.APIStatusError as error:
            response = error.response
        except (self._sdk.APIConnectionError, TimeoutError, _TooLarge) as error:
            raise self._transport_fault(error) from None
        content = whole_body(response.content) if _is_stream(response) else response.content
        return Response(response.status_code, self._without_key(content), _retry_after(response.headers))

    async def served_models(self, path: str) -> list[str]:
        try:
            async with asyncio.timeout(SECONDS_TO_CONNECT):
                response = await self._client.get(path, cast_to=self._response)
            return [model.id for model in msgspec.json.decode(self._without_key(response.content), type=_Models).data]
        except (self._sdk.APIError, ValueError, TimeoutError, _TooLarge):
            return []

    async def close(self) -> None:
        await self._client.close()

    def _without_key(self, data: bytes) -> bytes:
        return data.replace(self._key.encode(), b"[key]") if len(self._key) >= SHORTEST_SECRET else data

    def _transport_fault(self, error: Exception) -> Fault:
        import aiohttp

        cause: BaseException = error
        while cause.__cause__ and not isinstance(cause, aiohttp.ClientError | TimeoutError | _TooLarge):
            cause = cause.__cause__
        detail = quote(self._without_key(str(cause).encode()))
        if isinstance(cause, _TooLarge):
            return Fault(Kind.ENDLESS, f"sent more than {cause} MB, the limit for one reply.", lost=True)
        if isinstance(cause, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
            return Fault(Kind.BROKEN if self.has_answered else Kind.UNREACHABLE, f"cannot be reached: {detail}")
        if isinstance(cause, TimeoutError):
            return Fault(Kind.TIMEOUT, f"gave no reply within {self._timeout:g} s", lost=True)
        return Fault(Kind.BROKEN, f"broke the connection: {detail}", lost=isinstance(cause, aiohttp.ClientPayloadError))


def _is_stream(response: Any) -> bool:
    return bool(response.is_success and response.headers.get("content-type", "").startswith("text/event-stream"))


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, seconds in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        with contextlib.suppress(KeyError, ValueError):
            if (wait := float(headers[name]) * seconds) >= 0:
                return wait
    return None


def _size_limit() -> Any:
    """An httpx response hook that raises `_TooLarge` while the body is read, whatever the status."""
    import httpx2

    class Limited(httpx2.AsyncByteStream):
        def __init__(self, stream: httpx2.AsyncByteStream, megabytes: int) -> None:
            self._stream, self._megabytes = stream, megabytes

        async def __aiter__(self) -> AsyncIterator[bytes]:
            size = 0
            async for chunk in self._stream:
                size += len(chunk)
                if size > self._megabytes * 1_000_000:
                    raise _TooLarge(self._megabytes)
                yield chunk

        async def aclose(self) -> None:
            await self._stream.aclose()

    async def hook(response: Any) -> None:
        response.stream = Limited(response.stream, MOST_MEGABYTES_STREAMED if _is_stream(response) else MOST_MEGABYTES)

    return hook
