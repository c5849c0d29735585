"""The policy `anthropic`: the Messages API."""

import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

import evoh
from evoh_llm import content_blocks
from evoh_llm.conversations import call_from
from evoh_llm.faults import Fault, Kind
from evoh_llm.options import Positive
from evoh_llm.service import ServicePolicy

SMALLEST_BUDGET = 1024

_Count = Annotated[int, Meta(ge=0)] | None
_FINISH: dict[str | None, Literal["stop", "length", "refusal"]] = {"max_tokens": "length", "refusal": "refusal"}
_NO_ADAPTIVE_THINKING = re.compile(r"claude-(3|[a-z]+-4-([0-5]\b|2025))")


class _Usage(Struct):
    input_tokens: _Count = None
    cache_read_input_tokens: _Count = None
    cache_creation_input_tokens: _Count = None
    output_tokens: _Count = None


class _Billed(Struct):
    usage: _Usage | None = None


class _StopDetails(Struct):
    category: str | None = None


class _Message(Struct):
    content: list[dict[str, Any]] | None
    stop_reason: str | None = None
    stop_details: _StopDetails | None = None


@dataclass(kw_only=True)
class AnthropicPolicy(ServicePolicy):
    """Claude, or a model on any server that speaks the Messages API."""

    api_key_env: evoh.Operational[str | None] = "ANTHROPIC_API_KEY"
    """The environment variable that holds the key. A server named by `base_url` may need none."""
    max_tokens: Positive = 4096
    """The longest reply, thinking included. The API requires it."""
    thinking: bool | Annotated[int, Meta(ge=SMALLEST_BUDGET)] | None = None
    """False is off, true lets the model choose how long to think, and a number is a budget in tokens."""
    effort: str | None = None
    """Sent as `output_config.effort`, such as `low` or `high`."""

    sdk = "anthropic"
    path = "/v1/messages"
    models_path = "/v1/models"
    valid_call_id = re.compile(r"[A-Za-z0-9_-]+")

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

    def may_think(self) -> bool:
        return bool(self.thinking)

    def takes_preferences(self) -> bool:
        """Newer models refuse a temperature, and may think unasked."""
        return False

    def write(self, request: evoh.Request) -> dict[str, Any]:
        return content_blocks.write_prompt(request.prompt) | {
            "max_tokens": request.max_tokens,
            "temperature": request.temperature,
            "stop_sequences": [each for each in request.stop if each.strip()] or None,
            "thinking": self._thinking(),
            "output_config": {"effort": self.effort} if self.effort else None,
        }

    def read(self, body: bytes) -> evoh.Reply:
        message = msgspec.json.decode(body, type=_Message)
        if message.stop_reason == "model_context_window_exceeded":
            raise Fault(Kind.PROMPT_TOO_LONG, "ran out of context before the reply was finished.")
        blocks = msgspec.convert(message.content or [], list[content_blocks.Block])
        calls = tuple(call_from(block.name, block.input, block.id) for block in blocks if block.type == "tool_use")
        return evoh.Reply(
            "".join(block.text for block in blocks if block.type == "text"),
            reasoning="".join(block.thinking for block in blocks if block.type == "thinking"),
            finish=_FINISH.get(message.stop_reason, "stop"),
            tool_calls=() if message.stop_reason == "schema_enforcement_failed" else calls,
            blocks=content_blocks.to_keep(message.content or []),
        )

    def read_usage(self, body: bytes) -> evoh.Usage:
        usage = msgspec.json.decode(body, type=_Billed, strict=False).usage or _Usage()
        return evoh.Usage(
            input_tokens=usage.input_tokens or 0,
            cached_tokens=usage.cache_read_input_tokens or 0,
            cache_write_tokens=usage.cache_creation_input_tokens or 0,
            output_tokens=usage.output_tokens or 0,
        )

    def refusal_reason(self, body: bytes) -> str:
        details = msgspec.json.decode(body, type=_Message).stop_details
        return f"category {details.category}" if details and details.category else "no category given"

    def tidy(self, sent: evoh.Request, reply: evoh.Reply) -> evoh.Reply:
        uncached = not reply.usage.cached_tokens + reply.usage.cache_write_tokens
        # A conversation soon grows long enough.
        if sent.situation and sent.prompt.system and not sent.prompt.messages and self.hosted and uncached:
            self._quirks.warn("the instructions are too short for this model's cache, so each turn pays for them.")
        return reply

    def _thinking(self) -> dict[str, Any] | None:
        if budget := self._budget():
            return {"type": "enabled", "budget_tokens": budget}
        return None if self.thinking is None else {"type": "adaptive" if self.thinking else "disabled"}

    def _budget(self) -> int | None:
        """Models up to 4.5 cannot choose how long to think, so `thinking: true` gives them half of `max_tokens`."""
        if self.thinking is True:
            return max(self.max_tokens // 2, SMALLEST_BUDGET) if _NO_ADAPTIVE_THINKING.search(self.model) else None
        return self.thinking or None
