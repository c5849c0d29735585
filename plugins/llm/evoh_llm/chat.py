"""The policy `openai`: chat completions, which vLLM, SGLang, llama.cpp and Ollama speak too."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

import evoh
from evoh_llm.service import ServicePolicy

MOST_STOP_STRINGS = 4

_Count = Annotated[int, Meta(ge=0)] | None
_FINISH: dict[str | None, Literal["stop", "length", "refusal"]] = {"length": "length", "content_filter": "refusal"}


class _Part(Struct):
    type: str = ""
    text: str = ""


class _Message(Struct):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None


class _Choice(Struct):
    message: _Message
    finish_reason: str | None = None


class _PromptDetails(Struct):
    cached_tokens: _Count = None
    cache_write_tokens: _Count = None


class _Usage(Struct):
    prompt_tokens: _Count = None
    completion_tokens: _Count = None
    prompt_tokens_details: _PromptDetails | None = None


class _Completion(Struct):
    choices: Annotated[list[_Choice], Meta(min_length=1)]
    usage: _Usage | None = None


@dataclass(kw_only=True)
class OpenAIPolicy(ServicePolicy):
    """OpenAI's models, or those of any server that speaks chat completions."""

    api_key_env: evoh.Operational[str | None] = "OPENAI_API_KEY"
    """The environment variable that holds the key. A server named by `base_url` may need none."""
    thinking: bool | None = None
    """Sets `enable_thinking` in a served model's chat template. The hosted API takes `effort` instead."""
    effort: str | None = None
    """Sent as `reasoning_effort`, such as `low` or `high`."""
    send_seed: bool = False
    """Send each call's own seed, so that a server which honours it repeats its replies."""

    sdk = "openai"
    path = "/chat/completions"
    models_path = "/models"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.thinking is not None and not self._url:
            raise ValueError("thinking is for a server named by base_url. For the hosted API, set effort.")

    def takes_preferences(self) -> bool:
        """Hosted reasoning models refuse them, and a model told to think needs room for it."""
        return bool(self._url) and not self.thinking and self.effort in (None, "none")

    def write(self, request: evoh.Request) -> dict[str, Any]:
        # Services cache a shared prefix unasked, so the fixed part only has to come first.
        system = [{"role": "system", "content": request.prompt.system}] if request.prompt.system else []
        return {
            "messages": [*system, {"role": "user", "content": request.prompt.text}],
            "max_completion_tokens": request.max_tokens,
            "temperature": request.temperature,
            "stop": list(request.stop[:MOST_STOP_STRINGS]) or None,
            "seed": request.seed if self.send_seed else None,
            "reasoning_effort": self.effort,
            "chat_template_kwargs": None if self.thinking is None else {"enable_thinking": self.thinking},
        }

    def read(self, body: bytes) -> evoh.Reply:
        completion = msgspec.json.decode(body, type=_Completion)
        choice, usage = completion.choices[0], completion.usage or _Usage()
        if choice.finish_reason in ("abort", "error"):
            raise ValueError("The server gave the reply up half way.")
        message, details = choice.message, usage.prompt_tokens_details or _PromptDetails()
        content = message.content or ""
        text = content if isinstance(content, str) else "".join(part.text for part in content if part.type == "text")
        cached, written = details.cached_tokens or 0, details.cache_write_tokens or 0
        fresh = max((usage.prompt_tokens or 0) - cached - written, 0)
        return evoh.Reply(
            message.refusal or text,
            reasoning=message.reasoning or message.reasoning_content or "",
            finish="refusal" if message.refusal else _FINISH.get(choice.finish_reason, "stop"),
            usage=evoh.Usage(fresh, cached, written, usage.completion_tokens or 0),
        )
