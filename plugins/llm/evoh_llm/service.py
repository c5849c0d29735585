"""What the two policies share: options, prices, and the way from a request to a checked reply."""

import os
import re
from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar
from urllib.parse import urlsplit

from msgspec import Meta
from msgspec.structs import replace

import evoh
from evoh_llm.connection import INSTALL, Connection, Misconfigured, Rejected, has_sdk, read_key

CHARACTERS_PER_TOKEN = 3
"""On the dear side, for a server that reports no usage."""

Price = Annotated[float, Meta(ge=0)]
Positive = Annotated[int, Meta(ge=1)]


@dataclass(frozen=True)
class Prices:
    """Dollars for a million tokens. `cached` and `cache_write` default to `input`."""

    input: Price
    output: Price
    cached: Price | None = None
    cache_write: Price | None = None


@dataclass(kw_only=True)
class ServicePolicy(evoh.Policy):
    """A model behind an HTTP API. An option left at None is not sent."""

    model: str
    """The model's name at the service."""
    base_url: evoh.Operational[str | None] = None
    """The server's address. By default, the SDK's own variable, and then the hosted API."""
    api_key_env: evoh.Operational[str | None] = None
    """The environment variable that holds the key."""
    max_tokens: Positive | None = None
    """The longest reply, thinking included."""
    temperature: Annotated[float, Meta(ge=0)] | None = None
    """Many reasoning models refuse it."""
    top_p: Annotated[float, Meta(gt=0, le=1)] | None = None
    """Many reasoning models refuse it."""
    preferences: bool | None = None
    """Whether to send a method's preferred temperature, length and stop strings. By default, only where it is safe."""
    extra_body: dict[str, Any] = field(default_factory=dict)
    """Further fields of the request, sent as they are."""
    prices: evoh.Operational[Prices | None] = None
    """Dollars for a million tokens: `input`, `output`, and optionally `cached` and `cache_write`."""
    timeout: evoh.Operational[Annotated[float, Meta(gt=0)]] = 300.0
    """Seconds to wait for one reply."""
    retries: evoh.Operational[Annotated[int, Meta(ge=0)]] = 5
    """Further tries after a rate limit, an overload, a timeout or a broken connection."""

    remote = True
    sdk: ClassVar[str]
    path: ClassVar[str]
    models_path: ClassVar[str]

    def __post_init__(self) -> None:
        # These messages repeat no value, since the likely mistake is a pasted key.
        if self.api_key_env is not None and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", self.api_key_env):
            raise ValueError("api_key_env takes the name of an environment variable, in capitals, and not the key.")
        self._url = self.base_url or os.environ.get(f"{self.sdk.upper()}_BASE_URL") or None
        if self._url:
            parts = urlsplit(self._url)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError("base_url must start with http:// or https:// and name a host.")
            if "@" in parts.netloc or parts.query:
                raise ValueError("base_url is recorded, so it takes no password or query. Use api_key_env for a key.")
        if not self.model.strip():
            raise ValueError("model is empty. Give the model's name at the service.")
        if taken := sorted({"model", "messages", "system", "stream"} & set(self.extra_body)):
            raise ValueError(f"extra_body cannot set {taken[0]!r}, which the policy writes itself.")
        self._connection: Connection | None = None
        self._preferences_refused = False
        self._warned: set[str] = set()

    @abstractmethod
    def takes_preferences(self) -> bool:
        """The default of `preferences`."""

    @abstractmethod
    def write(self, request: evoh.Request) -> dict[str, Any]:
        """The request's body. Its temperature and length are final, and fields that are None get dropped."""

    @abstractmethod
    def read(self, body: bytes) -> evoh.Reply:
        """Raise `ValueError` for anything that is not a whole reply."""

    def price(self, usage: evoh.Usage) -> float | None:
        if (prices := self.prices) is None:
            return None
        return (
            usage.input_tokens * prices.input
            + usage.cached_tokens * (prices.input if prices.cached is None else prices.cached)
            + usage.cache_write_tokens * (prices.input if prices.cache_write is None else prices.cache_write)
            + usage.output_tokens * prices.output
        ) / 1e6

    def check(self) -> None:
        if not has_sdk(self.sdk):
            raise evoh.InputError(f"The policy {self.sdk!r} needs the packages {self.sdk} and aiohttp. {INSTALL}")
        if not read_key(self.api_key_env) and not self._url:
            variable = self.api_key_env or "the variable that api_key_env names"
            raise evoh.InputError(f"{self.model} needs a key in {variable}. For your own server, set base_url instead.")

    async def reply(self, request: evoh.Request) -> evoh.Reply:
        if self._connection is None:
            self.check()
            self._connection = Connection(self.sdk, self.model, self._url, self.api_key_env, self.timeout, self.retries)
        connection = self._connection
        body = await self._send(connection, request)
        try:
            reply = self.read(body)
        except (ValueError, RecursionError):
            raise evoh.EpisodeError(
                f"{connection.name} sent something that is not a reply: {connection.quote(body)}\n"
                "If every call ends so, check base_url and any proxy in between."
            ) from None
        # A model that spent tokens on saying nothing has failed its turn. With none spent, the service has.
        if reply.finish == "stop" and not (reply.text.strip() or reply.reasoning or reply.usage.output_tokens):
            raise evoh.EpisodeError(f"{connection.name} sent an empty reply.")
        if reply.finish == "length":
            self._warn(f"a reply to the {request.role} was cut off. If many are malformed, raise max_tokens.")
        if reply.finish == "refusal":
            self._warn(f"the {request.role} got a refusal. It counts as a malformed reply.")
        # Not every service is sent the stop strings, or obeys them.
        return replace(reply, text=reply.text[: request.end_of(reply.text)], usage=self._billed(request, reply))

    async def close(self) -> None:
        if connection := self._connection:
            self._connection = None
            await connection.close()

    async def _send(self, connection: Connection, request: evoh.Request) -> bytes:
        wanted = self.takes_preferences() if self.preferences is None else self.preferences
        body = self._body(request, wanted and not self._preferences_refused)
        try:
            return await connection.post(self.path, body, self.models_path)
        except (Misconfigured, Rejected) as error:
            # A gateway at base_url may stand for a model that takes none of them.
            plain = self._body(request, False)
            if not any(name in str(error) for name in body if body[name] != plain.get(name)):
                raise
        self._preferences_refused = True
        self._warn("it refuses the method's sampling preferences, so they are no longer sent.")
        return await connection.post(self.path, plain, self.models_path)

    def _body(self, request: evoh.Request, preferences: bool) -> dict[str, Any]:
        if preferences:
            temperature = self.temperature if request.temperature is None else request.temperature
            request = replace(request, temperature=temperature, max_tokens=request.max_tokens or self.max_tokens)
        else:
            # Thinking would use up a short limit, so a preference may only raise ours.
            longest = self.max_tokens and max(self.max_tokens, request.max_tokens or 0)
            request = replace(request, temperature=self.temperature, max_tokens=longest, stop=())
        body = {"model": self.model, "top_p": self.top_p} | self.write(request)
        for name, value in self.extra_body.items():
            both_mappings = isinstance(value, dict) and isinstance(body.get(name), dict)
            body[name] = body[name] | value if both_mappings else value
        return {name: value for name, value in body.items() if value is not None}

    def _billed(self, request: evoh.Request, reply: evoh.Reply) -> evoh.Usage:
        usage = reply.usage
        if not usage.tokens:
            self._warn("it reports no token counts, so they are estimated from the length of the text.")
            usage = evoh.Usage(
                input_tokens=len(request.prompt.system + request.prompt.text) // CHARACTERS_PER_TOKEN,
                output_tokens=len(reply.reasoning + reply.text) // CHARACTERS_PER_TOKEN,
            )
        return replace(usage, dollars=self.price(usage) or 0.0)

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            evoh.say(f"warning: {self.model}: {message}")
