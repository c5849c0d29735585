"""The policy `openai`: chat completions, which vLLM, SGLang, llama.cpp and Ollama speak too."""

import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import asdict

import evoh
from evoh_llm.conversations import call_from, kept_for
from evoh_llm.service import ServicePolicy

MOST_STOP_STRINGS = 4

_Count = Annotated[int, Meta(ge=0)] | None
_FINISH: dict[str | None, Literal["stop", "length", "refusal"]] = {
    "length": "length",
    "repetition": "length",  # vLLM cuts off a reply that has fallen into a loop.
    "content_filter": "refusal",
}


class _Part(Struct):
    type: str = ""
    text: str = ""


class _Function(Struct):
    name: str | None = None
    arguments: Any = None


class _Call(Struct):
    function: _Function
    id: str | None = None
    extra_content: Any = None
    """Gemini's thought signature."""


class _Message(Struct):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    reasoning_details: list[Any] | None = None
    """OpenRouter's signed or encrypted reasoning."""
    tool_calls: list[_Call] | None = None


class _Kept(Struct, omit_defaults=True):
    """What a server wants back with its reply. Each gets its reasoning under the name that it used itself."""

    reasoning_names: list[str] = []
    reasoning_details: list[Any] = []
    extra_content: list[Any] = []
    """One for each call, if any has it."""


class _Choice(Struct):
    message: _Message
    finish_reason: str | None = None


class _PromptDetails(Struct):
    cached_tokens: _Count = None
    cache_write_tokens: _Count = None


class _Usage(Struct):
    prompt_tokens: _Count = None
    completion_tokens: _Count = None
    total_tokens: _Count = None
    prompt_tokens_details: _PromptDetails | None = None


class _Billed(Struct):
    usage: _Usage | None = None


class _Completion(Struct):
    choices: Annotated[list[_Choice], Meta(min_length=1)]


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
    valid_call_id = re.compile(r".+")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.thinking is not None and not self._url:
            raise ValueError("thinking is for a server named by base_url. For the hosted API, set effort.")

    def takes_preferences(self) -> bool:
        """Hosted reasoning models refuse them, and a model told to think needs room for it."""
        return bool(self._url) and not self.thinking and self.effort in (None, "none")

    def may_think(self) -> bool:
        """Many served models think unless they are told not to."""
        if self.thinking or self.effort not in (None, "none"):
            return True
        return self.thinking is None and self.effort is None and not self.preferences

    def write(self, request: evoh.Request) -> dict[str, Any]:
        # Services cache a shared prefix unasked, so the fixed part only has to come first.
        system = [{"role": "system", "content": request.prompt.system}] if request.prompt.system else []
        return {
            "messages": [*system, *map(_written, request.prompt.all_messages)],
            "tools": [{"type": "function", "function": asdict(tool)} for tool in request.prompt.tools] or None,
            "stream_options": {"include_usage": True} if self.stream else None,
            "max_completion_tokens": request.max_tokens,
            # Ollama and TGI know only the older name, which OpenAI's reasoning models refuse.
            "max_tokens": request.max_tokens if self._quirks.ignores_limit and not self.hosted else None,
            "temperature": request.temperature,
            "stop": list(request.stop[:MOST_STOP_STRINGS]) or None,
            "seed": request.seed if self.send_seed else None,
            "reasoning_effort": self.effort,
            "chat_template_kwargs": None if self.thinking is None else {"enable_thinking": self.thinking},
        }

    def read(self, body: bytes) -> evoh.Reply:
        choice = msgspec.json.decode(body, type=_Completion).choices[0]
        message = choice.message
        content, calls = message.content or "", message.tool_calls or []
        text = content if isinstance(content, str) else "".join(part.text for part in content if part.type == "text")
        return evoh.Reply(
            message.refusal or text,
            reasoning=message.reasoning or message.reasoning_content or "",
            finish="refusal" if message.refusal else _FINISH.get(choice.finish_reason, "stop"),
            tool_calls=tuple(call_from(each.function.name, each.function.arguments, each.id) for each in calls),
            blocks=({self.sdk: kept},) if (kept := msgspec.to_builtins(_to_keep(message))) else (),
        )

    def read_usage(self, body: bytes) -> evoh.Usage:
        usage = msgspec.json.decode(body, type=_Billed, strict=False).usage or _Usage()
        details = usage.prompt_tokens_details or _PromptDetails()
        cached, written = details.cached_tokens or 0, details.cache_write_tokens or 0
        output, total = usage.completion_tokens or 0, usage.total_tokens or 0
        prompt = usage.prompt_tokens or max(total - output, 0)
        # Some services leave reasoning out of `completion_tokens`. They bill it as output, and the total shows it.
        return evoh.Usage(max(prompt - cached - written, 0), cached, written, max(output, total - prompt))

    def refusal_reason(self, body: bytes) -> str:
        refusal = msgspec.json.decode(body, type=_Completion).choices[0].message.refusal
        return "the model declined" if refusal else "content_filter"

    def tidy(self, sent: evoh.Request, reply: evoh.Reply) -> evoh.Reply:
        # A server's reasoning parser files the whole reply as reasoning if the model never closes a think block.
        if reply.finish == "stop" and reply.reasoning.strip() and not reply.text.strip() and not reply.tool_calls:
            self._quirks.warn("a finished reply came as reasoning only, so that is read as its text.")
            return evoh.Reply(reply.reasoning)
        if self.thinking is False and reply.reasoning.strip():
            self._quirks.warn("it thinks although thinking=false, so the server ignores that option. Try effort=none.")
        return reply


def _to_keep(message: _Message) -> _Kept:
    names = [name for name in ("reasoning", "reasoning_content") if getattr(message, name) is not None]
    extras = [call.extra_content for call in message.tool_calls or []]
    return _Kept(names, message.reasoning_details or [], extras if any(extras) else [])


def _written(message: evoh.Message) -> dict[str, Any]:
    written: dict[str, Any] = {"role": message.role, "content": message.text}
    if message.role == "tool":
        written["tool_call_id"] = message.call_id
    calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call in message.tool_calls
    ]
    if calls:
        written["tool_calls"] = calls
    kept = msgspec.convert(kept_for(OpenAIPolicy.sdk, message) or {}, _Kept)
    written |= dict.fromkeys(kept.reasoning_names, message.reasoning)
    if kept.reasoning_details:
        written["reasoning_details"] = kept.reasoning_details
    for call, extra in zip(calls, kept.extra_content, strict=False):
        if extra:
            call["extra_content"] = extra
    return written
