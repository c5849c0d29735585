"""The policy `anthropic`: the Messages API."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

import evoh
from evoh_llm.service import Positive, ServicePolicy

_Count = Annotated[int, Meta(ge=0)] | None
_FINISH: dict[str | None, Literal["stop", "length", "refusal"]] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
}


class _Block(Struct):
    type: str
    text: str = ""
    thinking: str = ""


class _Usage(Struct):
    input_tokens: _Count = None
    cache_read_input_tokens: _Count = None
    cache_creation_input_tokens: _Count = None
    output_tokens: _Count = None


class _Message(Struct):
    content: list[_Block] | None
    stop_reason: str | None = None
    usage: _Usage | None = None


@dataclass(kw_only=True)
class AnthropicPolicy(ServicePolicy):
    """Claude, or a model on any server that speaks the Messages API."""

    api_key_env: evoh.Operational[str | None] = "ANTHROPIC_API_KEY"
    """The environment variable that holds the key. A server named by `base_url` may need none."""
    max_tokens: Positive = 4096
    """The longest reply, thinking included. The API requires it."""
    thinking: bool | Annotated[int, Meta(ge=1024)] | None = None
    """False is off, true lets the model choose how long to think, and a number is a budget in tokens."""
    effort: str | None = None
    """Sent as `output_config.effort`, such as `low` or `high`."""

    sdk = "anthropic"
    path = "/v1/messages"
    models_path = "/v1/models"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.thinking, bool | None) and self.thinking >= self.max_tokens:
            raise ValueError(f"thinking={self.thinking} counts towards max_tokens={self.max_tokens}. Raise max_tokens.")

    def takes_preferences(self) -> bool:
        """Newer models refuse a temperature, and may think unasked."""
        return False

    def write(self, request: evoh.Request) -> dict[str, Any]:
        # The mark goes on the fixed block. On the request it would fall on the last one, which changes every turn.
        system = {"type": "text", "text": request.prompt.system, "cache_control": {"type": "ephemeral"}}
        return {
            "system": [system] if request.prompt.system.strip() else None,
            "messages": [{"role": "user", "content": request.prompt.text}],
            "max_tokens": request.max_tokens,
            "temperature": request.temperature,
            "stop_sequences": [each for each in request.stop if each.strip()] or None,
            "thinking": self._thinking(),
            "output_config": {"effort": self.effort} if self.effort else None,
        }

    def read(self, body: bytes) -> evoh.Reply:
        message = msgspec.json.decode(body, type=_Message)
        blocks, usage = message.content or [], message.usage or _Usage()
        return evoh.Reply(
            "".join(block.text for block in blocks if block.type == "text"),
            reasoning="".join(block.thinking for block in blocks if block.type == "thinking"),
            finish=_FINISH.get(message.stop_reason, "stop"),
            usage=evoh.Usage(
                input_tokens=usage.input_tokens or 0,
                cached_tokens=usage.cache_read_input_tokens or 0,
                cache_write_tokens=usage.cache_creation_input_tokens or 0,
                output_tokens=usage.output_tokens or 0,
            ),
        )

    def _thinking(self) -> dict[str, Any] | None:
        if self.thinking is None:
            return None
        if isinstance(self.thinking, bool):
            return {"type": "adaptive" if self.thinking else "disabled"}
        return {"type": "enabled", "budget_tokens": self.thinking}
