"""The options that the policies `openai` and `anthropic` share, and what can be told from them without a call."""

import os
import re
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar
from urllib.parse import urlsplit

from msgspec import Meta

import evoh
from evoh_llm.connection import INSTALL, has_sdk, read_key
from evoh_llm.retirement import retirement_notice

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
class ServiceOptions(evoh.Policy):
    """An option left at None is not sent."""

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
    """Seconds to wait for the whole of one reply."""
    retries: evoh.Operational[Annotated[int, Meta(ge=0)] | None] = None
    """Further tries of a failed call. By default 15 after a rate limit or an overload, and 5 after other faults."""
    stream: evoh.Operational[bool] = False
    """Ask for each reply as a stream, for a server that only streams or a proxy that drops a silent connection."""

    remote = supports_messages = supports_tools = True
    sdk: ClassVar[str]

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

    @property
    def hosted(self) -> bool:
        """Whether calls go to the SDK maker's own API."""
        return not self._url or urlsplit(self._url).hostname == f"api.{self.sdk}.com"

    def price(self, usage: evoh.Usage) -> float | None:
        if (prices := self.prices) is None:
            return None
        return (
            usage.input_tokens * prices.input
            + usage.cached_tokens * (prices.input if prices.cached is None else prices.cached)
            + usage.cache_write_tokens * (prices.input if prices.cache_write is None else prices.cache_write)
            + usage.output_tokens * prices.output
        ) / 1e6

    def address(self) -> str:
        # A gateway may choose the model by the key.
        return self.sdk if self.hosted else f"{str(self._url).rstrip('/')} {self.api_key_env}"

    def check(self) -> None:
        if not has_sdk(self.sdk):
            raise evoh.InputError(f"The policy {self.sdk!r} needs the packages {self.sdk} and aiohttp. {INSTALL}")
        if not read_key(self.api_key_env) and not self._url:
            variable = self.api_key_env or "the variable that api_key_env names"
            raise evoh.InputError(f"{self.model} needs a key in {variable}. For your own server, set base_url instead.")

    def warnings(self) -> list[str]:
        notice = retirement_notice(self.model) if self.hosted else None
        return [f"{notice} Choose another model, or an experiment whose name ends in -current."] if notice else []
