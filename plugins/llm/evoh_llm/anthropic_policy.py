"""The policy `anthropic`: how its options are spelt for each model."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, ClassVar

from msgspec import Meta

import evoh
from evoh_llm import messages
from evoh_llm.conversations import Json
from evoh_llm.options import Positive
from evoh_llm.service import Api, ServicePolicy

SMALLEST_BUDGET = 1024
API_VERSION = "2023-06-01"

_NO_ADAPTIVE_THINKING = re.compile(r"claude-(3|[a-z]+-4-([0-5]\b|2025))")
_OFF_BETWEEN_TOOLS = re.compile(r"claude-sonnet-5-5")


@dataclass(kw_only=True)
class AnthropicPolicy(ServicePolicy):
    """Claude, or a model on any server that speaks the Messages API."""

    max_tokens: Positive = 4096
    """The longest reply, thinking included. The API requires it."""
    thinking: bool | Annotated[int, Meta(ge=SMALLEST_BUDGET)] | None = None
    """False is off, true lets the model choose how long to think, and a number is a budget in tokens."""
    effort: str | None = None
    """Sent as `output_config.effort`, such as `low` or `high`."""

    vendor = "anthropic"
    vendors_url = "https://api.anthropic.com"
    vendors_models = re.compile(r"claude-")
    models_path = "/v1/models"
    valid_call_id = re.compile(r"[A-Za-z0-9_-]+")
    option_of: ClassVar[Mapping[str, str]] = {"output_config": "effort"}

    def __post_init__(self) -> None:
        super().__post_init__()
        if (budget := self._budget()) and budget >= self.max_tokens:
            raise ValueError(f"thinking={budget} counts towards max_tokens={self.max_tokens}. Raise max_tokens.")

    def check(self) -> None:
        sampling = [name for name in ("temperature", "top_p") if getattr(self, name) is not None]
        if sampling and self.hosted:
            raise evoh.InputError(f"Anthropic's API takes no {' or '.join(sampling)}. Set that option to null.")
        choice = self.extra_body.get("tool_choice")
        if self._budget() and isinstance(choice, dict) and choice.get("type") in ("any", "tool") and self.hosted:
            raise evoh.InputError(
                "Anthropic's API cannot force a tool call while the model has a budget for thinking. Remove "
                "extra_body.tool_choice, or set thinking=false."
            )
        super().check()

    def signed(self, key: str) -> dict[str, str]:
        return {"anthropic-version": API_VERSION} | ({"X-Api-Key": key} if key else {})

    def api_in_use(self) -> Api:
        return messages

    def may_think(self) -> bool:
        return bool(self.thinking)

    def takes_preferences(self) -> bool:
        """Newer models refuse a temperature, and may think unasked."""
        return False

    def write(self, request: evoh.Request) -> Json:
        return messages.write_prompt(request.prompt) | {
            "max_tokens": request.max_tokens,
            "temperature": request.temperature,
            "stop_sequences": [each for each in request.stop if each.strip()] or None,
            "thinking": self._thinking(),
            "output_config": {"effort": self.effort} if self.effort else None,
        }

    def replaceable(self, body: Json) -> set[str]:
        return {"thinking"} if body.get("thinking") == {"type": "disabled"} else set()

    def tidy(self, sent: evoh.Request, body: Json, reply: evoh.Reply) -> evoh.Reply:
        uncached = not reply.usage.cached_tokens + reply.usage.cache_write_tokens
        # A conversation soon grows long enough.
        if sent.situation and sent.prompt.system and not sent.prompt.messages and self.hosted and uncached:
            self.quirks.warn("the instructions are too short for this model's cache, so each turn pays for them.")
        return reply

    def _thinking(self) -> Json | None:
        if budget := self._budget():
            return {"type": "enabled", "budget_tokens": budget}
        if self.thinking is False:
            newer_form = "thinking" in self.quirks.refused or _OFF_BETWEEN_TOOLS.search(self.model)
            return {"type": "between_tools" if newer_form else "disabled"}
        return {"type": "adaptive"} if self.thinking else None

    def _budget(self) -> int | None:
        """Models up to 4.5 cannot choose how long to think, so `thinking: true` gives them half of `max_tokens`."""
        if self.thinking is True:
            return max(self.max_tokens // 2, SMALLEST_BUDGET) if _NO_ADAPTIVE_THINKING.search(self.model) else None
        return self.thinking or None
