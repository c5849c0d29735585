"""The options that the policies `openai` and `anthropic` share, and what can be told from them without a call."""

import functools
import os
import re
from abc import abstractmethod
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Annotated, Any, ClassVar, Literal
from urllib.parse import urlsplit

from msgspec import Meta

import evoh
from evoh_llm.connection import SHORTEST_SECRET
from evoh_llm.prices import Prices, Tariff, list_prices
from evoh_llm.retirement import retirement_notice

INSTALL = "Add the extra [llm] with: pip install aiohttp genai-prices"
AUTO = "auto"
CHANGE_THE_PRICE = frozenset({"service_tier", "speed", "inference_geo"})
"""Fields of `extra_body` with which a call does not cost its list price."""

Positive = Annotated[int, Meta(ge=1)]


def is_installed() -> bool:
    return all(find_spec(name) for name in ("aiohttp", "genai_prices"))


def read_key(variable: str | None) -> str:
    key = os.environ.get(variable, "").strip() if variable else ""
    if not re.fullmatch(r"[!-~]*", key):
        raise evoh.InputError(f"{variable} has a space or an unusual character in it. Copy the key again.")
    return key


@dataclass(kw_only=True)
class ServiceOptions(evoh.Policy):
    """An option left at None is not sent."""

    model: str
    """The model's name at the service."""
    base_url: evoh.Operational[str | None] = None
    """The server's address. By default `OPENAI_BASE_URL` or `ANTHROPIC_BASE_URL`, and then the vendor's API."""
    api_key_env: evoh.Operational[str | None] = AUTO
    """The variable that holds the key. `auto` sends the vendor's key to the vendor, and none to a `base_url`."""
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
    prices: evoh.Operational[Prices | Literal["free"] | None] = None
    """Dollars for a million tokens, or `free` for a server of your own. By default, the model's list prices."""
    timeout: evoh.Operational[Annotated[float, Meta(gt=0)]] = 300.0
    """Seconds to wait for the whole of one reply."""
    retries: evoh.Operational[Annotated[int, Meta(ge=0)] | None] = None
    """Further tries of a failed call. By default 15 after a rate limit or an overload, and 5 after other faults."""
    stream: evoh.Operational[bool] = False
    """Ask for each reply as a stream, for a server that only streams or a proxy that drops a silent connection."""

    remote = supports_messages = supports_tools = True
    vendor: ClassVar[str]
    vendors_url: ClassVar[str]
    vendors_models: ClassVar[re.Pattern[str]]

    def __post_init__(self) -> None:
        # These messages repeat no value, since the likely mistake is a pasted key.
        if self.api_key_env not in (None, AUTO) and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", str(self.api_key_env)):
            raise ValueError("api_key_env takes the name of an environment variable, in capitals, and not the key.")
        from_variable = os.environ.get(self._variable("BASE_URL"), "").strip().rstrip("/")
        self.url = (self.base_url or from_variable or self.vendors_url).rstrip("/")
        parts = urlsplit(self.url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("base_url must start with http:// or https:// and name a host.")
        if "@" in parts.netloc or parts.query:
            raise ValueError("base_url is recorded, so it takes no password or query. Use api_key_env for a key.")
        self._host = parts.hostname
        self.hosted = parts.scheme == "https" and f".{self._host}".endswith(f".api.{self.vendor}.com")
        """Whether calls go to the vendor's own API, or to one of its regions."""
        self._gets_vendors_secrets = self.hosted or self.url == from_variable
        if self.key_variable and len(key := os.environ.get(self.key_variable, "").strip()) >= SHORTEST_SECRET:
            evoh.hide(key, f"<{self.key_variable}>")
        if not self.model.strip():
            raise ValueError("model is empty. Give the model's name at the service.")
        if taken := sorted({"model", "messages", "input", "system", "stream"} & set(self.extra_body)):
            raise ValueError(f"extra_body cannot set {taken[0]!r}, which the policy writes itself.")

    @abstractmethod
    def signed(self, key: str) -> dict[str, str]:
        """The headers of a request with this key, which may be empty."""

    @property
    def key_variable(self) -> str | None:
        """The variable whose key is sent, if any."""
        if self.api_key_env == AUTO:
            return self._variable("API_KEY") if self._gets_vendors_secrets else None
        return self.api_key_env

    def account_headers(self) -> dict[str, str]:
        """What the vendor's SDK would add from the environment. They go only where the vendor's key goes unasked."""
        if not self._gets_vendors_secrets:
            return {}
        lines = (line.partition(":") for line in os.environ.get(self._variable("CUSTOM_HEADERS"), "").splitlines())
        named = {"OpenAI-Organization": "ORG_ID", "OpenAI-Project": "PROJECT_ID"} if self.vendor == "openai" else {}
        headers = {header: read_key(self._variable(name)) for header, name in named.items()}
        headers |= {name.strip(): value.strip() for name, _, value in lines}
        return {name: value for name, value in headers.items() if value}

    def price(self, usage: evoh.Usage) -> float | None:
        if isinstance(self.prices, Prices):
            return self.prices.of(usage)
        if self.prices is None:
            return self._listed(usage) if self._listed and not CHANGE_THE_PRICE & self.extra_body.keys() else None
        if self.hosted or self._listed:
            raise evoh.InputError(
                f"prices=free is for a server of your own, and {self.model} at {self.url} is paid for. Set the "
                "policy's prices to null for its list prices, or set prices.input and prices.output."
            )
        return 0.0

    def address(self) -> str:
        if self._host == f"api.{self.vendor}.com":
            return self.vendor
        # A gateway may choose the model by the key. Stored replies know `auto` by the vendor's variable.
        return f"{self.url} {self._variable('API_KEY') if self.api_key_env == AUTO else self.api_key_env}"

    def check(self) -> None:
        if not is_installed():
            raise evoh.InputError(f"The policy {self.vendor!r} needs the packages aiohttp and genai-prices. {INSTALL}")
        self.price(evoh.Usage())  # It refuses `free` for a paid service.
        if not read_key(self.key_variable) and self.hosted:
            variable = self.key_variable or "the variable that api_key_env names"
            raise evoh.InputError(f"{self.model} needs a key in {variable}. For your own server, set base_url instead.")

    def warnings(self) -> list[str]:
        notice = retirement_notice(self.model) if self.hosted else None
        return [f"{notice} Choose another model."] if notice else []

    @functools.cached_property
    def _listed(self) -> Tariff | None:
        """A gateway to one of the vendor's models is taken to charge what the vendor does."""
        if not is_installed():
            return None
        at_vendor = list_prices(self.model, self.vendors_url) if self.vendors_models.match(self.model) else None
        return list_prices(self.model, self.url) or at_vendor

    def _variable(self, name: str) -> str:
        return f"{self.vendor.upper()}_{name}"
