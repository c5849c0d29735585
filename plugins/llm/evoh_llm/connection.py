"""One SDK client, and what each of its failures means: for one episode, or for the run."""

import asyncio
import contextlib
import importlib
import os
import re
from importlib.util import find_spec
from typing import Any

import msgspec

import evoh

INSTALL = 'Add the extra [llm] with: pip install "aiohttp" "anthropic>=2.25,<3" "openai>=3.76,<4"'
SECONDS_TO_CONNECT = 10.0
MOST_CHARACTERS_QUOTED = 400
SHORTEST_SECRET = 8
"""Shorter keys are placeholders, such as vLLM's "EMPTY", and would match ordinary text."""

# The SDKs' account of this machine. No service needs it, and every header is copied several times a call.
_PLATFORM_HEADERS = [
    f"X-Stainless-{name}" for name in ("Lang", "Package-Version", "OS", "Arch", "Runtime", "Runtime-Version", "Async")
]
_TOO_LONG = re.compile(
    r"context[_ ](length|size|window|limit)|(prompt|input) is too long|(maximum model|max_model)[_ ]len"
    r"|longer than the (model|maximum)|too many (input )?tokens",
    re.IGNORECASE,
)
_NO_CREDIT = re.compile(r"insufficient_quota|credit balance|billing_", re.IGNORECASE)
_FILTERED = re.compile(r"content[_ ](filter|policy|management)|invalid_prompt", re.IGNORECASE)
_NO_MODEL = re.compile(r"model_not_found|(invalid|unknown) model|model\b.*(not exist|not found)", re.IGNORECASE)


class Rejected(evoh.EpisodeError):
    """The service would not take this request, though it has taken others."""


class Misconfigured(evoh.InputError):
    """The service would not take this request, and has taken none."""


class _Model(msgspec.Struct):
    id: str


class _Models(msgspec.Struct):
    data: list[_Model]


def has_sdk(sdk: str) -> bool:
    return all(find_spec(name) for name in (sdk, "aiohttp"))


def read_key(variable: str | None) -> str:
    key = os.environ.get(variable, "").strip() if variable else ""
    if not re.fullmatch(r"[!-~]*", key):
        raise evoh.InputError(f"{variable} has a space or an unusual character in it. Copy the key again.")
    return key


class Connection:
    """The SDK signs, retries and obeys `Retry-After`. It does not check replies, so they are returned as bytes."""

    def __init__(
        self, sdk: str, model: str, base_url: str | None, variable: str | None, timeout: float, retries: int
    ) -> None:
        import httpx2

        self._sdk: Any = importlib.import_module(sdk)
        self._response = httpx2.Response
        self._model, self._variable, self._timeout, self._retries = model, variable, timeout, retries
        self._key = read_key(variable)
        self._answered = False
        self._turnstile = asyncio.Lock()
        self._client = self._sdk.AsyncClient(
            api_key=self._key or "none",
            base_url=base_url,
            timeout=httpx2.Timeout(timeout, connect=min(timeout, SECONDS_TO_CONNECT)),
            max_retries=retries,
            default_headers=dict.fromkeys(_PLATFORM_HEADERS, self._sdk.omit),
            # The default transport and typed replies cost enough CPU to hold back 64 episodes on a quick server.
            http_client=self._sdk.DefaultAioHttpClient(),
        )
        self._url = str(self._client.base_url).rstrip("/")
        self.name = f"{model} at {self._url}"

    async def post(self, path: str, body: dict[str, Any], models_path: str) -> bytes:
        """The SDK's errors hold the request and its key, so none is ever chained to ours."""
        # One request a pass of the event loop. Otherwise all are built before any is written, their replies come back
        # together, and the episodes fall into step: the server idles while we work, and we idle while it does.
        async with self._turnstile:
            await asyncio.sleep(0)
        try:
            response = await self._client.post(
                self._url + path, content=msgspec.json.encode(body), cast_to=self._response
            )
        except self._sdk.APIStatusError as error:
            status, text = error.status_code, error.response.text
        except self._sdk.APIConnectionError as error:
            raise self._connection_fault(error) from None
        else:
            self._answered = True
            return self._without_key(response.content)
        raise await self._status_fault(status, text, models_path)

    def quote(self, body: str | bytes) -> str:
        """The start of what a service said, on one line."""
        data = self._without_key(body.encode() if isinstance(body, str) else body)
        text = data.decode(errors="replace")
        with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
            text = str(msgspec.json.decode(data)["error"]["message"])
        return " ".join(text.split())[:MOST_CHARACTERS_QUOTED] or "(nothing)"

    async def close(self) -> None:
        await self._client.close()

    def _without_key(self, data: bytes) -> bytes:
        return data.replace(self._key.encode(), b"[key]") if len(self._key) >= SHORTEST_SECRET else data

    def _connection_fault(self, error: Exception) -> evoh.EvohError:
        import aiohttp

        cause: BaseException = error
        while cause.__cause__ and not isinstance(cause, aiohttp.ClientError):
            cause = cause.__cause__
        if isinstance(cause, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError) and not self._answered:
            return evoh.EvohError(
                f"Cannot reach {self.name}: {self.quote(str(cause))}. Start the server, or correct base_url."
            )
        if isinstance(cause, TimeoutError):
            return evoh.EpisodeError(
                f"{self.name} gave no reply within {self._timeout:g} s, after {self._retries} retries. "
                "Raise the policy's timeout, or lower workers."
            )
        return evoh.EpisodeError(f"The connection to {self.name} broke: {self.quote(str(cause))}")

    async def _status_fault(self, status: int, text: str, models_path: str) -> evoh.EvohError:
        said = f"{self.name} answered {status}: {self.quote(text)}"
        if status == 401:
            # Its message is left out, since services quote parts of the key in it.
            problem = f"refused the key in {self._variable}" if self._key else "needs a key"
            variable = self._variable or "the variable that api_key_env names"
            return evoh.InputError(f"{self.name} {problem} (401). Put a valid key in {variable} and run again.")
        if status == 402 or _NO_CREDIT.search(text):
            return evoh.EvohError(f"{said}\nThe account is out of credit. Add some, and the same command carries on.")
        if status == 403:
            return evoh.InputError(f"{said}\nCheck that the key in {self._variable} may use this model.")
        if status != 429 and (status == 413 or _TOO_LONG.search(text)):
            return evoh.PromptTooLong(f"The prompt is too long. {said}")
        if status in (408, 409, 429) or status >= 500:
            fix = " Lower workers, or raise the policy's retries." if status in (429, 503, 529) else ""
            return evoh.EpisodeError(f"{said} (after {self._retries} retries).{fix}")
        if status in (404, 405) or _NO_MODEL.search(text):
            served = await self._served_models(models_path)
            if served and self._model not in served:
                return evoh.unknown("model", self._model, served, f"Set the policy's model to one it serves. {said}")
            return evoh.InputError(
                f"{said}\nCheck the policy's model, and base_url: it ends in /v1 for `openai`, not for `anthropic`."
            )
        if self._answered or _FILTERED.search(text):
            return Rejected(said)
        return Misconfigured(f"{said}\nCorrect the policy's option that it names, or set that option to null.")

    async def _served_models(self, path: str) -> list[str]:
        options = {"max_retries": 0, "timeout": SECONDS_TO_CONNECT}
        try:
            response = await self._client.get(path, cast_to=self._response, options=options)
            return [model.id for model in msgspec.json.decode(self._without_key(response.content), type=_Models).data]
        except (self._sdk.APIError, ValueError):
            return []
