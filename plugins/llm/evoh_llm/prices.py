"""What a call costs: at the prices that the user gave, or at the model's list prices."""

import datetime
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from evoh import Usage

Price = Annotated[float, Meta(ge=0)]
Tariff = Callable[[Usage], float]
"""The dollars of one call."""


@dataclass(frozen=True)
class Prices:
    """Dollars for a million tokens. `cached` and `cache_write` default to `input`."""

    input: Price
    output: Price
    cached: Price | None = None
    cache_write: Price | None = None

    def of(self, usage: Usage) -> float:
        return (
            usage.input_tokens * self.input
            + usage.cached_tokens * (self.input if self.cached is None else self.cached)
            + usage.cache_write_tokens * (self.input if self.cache_write is None else self.cache_write)
            + usage.output_tokens * self.output
        ) / 1e6


@functools.cache
def list_prices(model: str, url: str) -> Tariff | None:
    """From the list inside the package genai-prices, or None if that lacks the model at this address."""
    if not url.startswith("https://"):
        return None
    import genai_prices

    midnight = datetime.datetime.now(datetime.UTC).replace(hour=0, minute=0, second=0, microsecond=0)

    def dollars(usage: Usage, hour: int) -> float:
        counts = genai_prices.Usage(
            input_tokens=usage.tokens - usage.output_tokens,
            cache_read_tokens=usage.cached_tokens,
            cache_write_tokens=usage.cache_write_tokens,
            output_tokens=usage.output_tokens,
        )
        when = midnight.replace(hour=hour)
        return float(
            genai_prices.calc_price(counts, model, provider_api_url=url, genai_request_timestamp=when).total_price
        )

    try:
        # Some services charge by the time of day. With the dearest hour, no sum depends on the clock.
        dearest = max(range(24), key=lambda hour: dollars(Usage(1000, output_tokens=1000), hour))
    except LookupError:
        return None
    return functools.partial(dollars, hour=dearest)
