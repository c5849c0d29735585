"""The Chat Completions API, with the shapes that other servers give its replies."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import asdict

import evoh
from evoh_llm.conversations import BREAKPOINT, Json, TokenCount, call_from, kept_for
from evoh_llm.faults import Fault, Kind

PATH = "/chat/completions"

_KEPT_UNDER = "openai"
_FINISH: dict[str, Literal["stop", "length", "refusal"]] = {
    "length": "length",
    "repetition": "length",  # vLLM cuts off a reply that has fallen into a loop.
    "content_filter": "refusal",
}
_FAULTS = {
    "model_length": (Kind.PROMPT_TOO_LONG, "ran out of context before the reply was finished."),  # Mistral
    "function_call_filter": (Kind.UNPARSED_CALL, "could not read the model's tool call."),  # Gemini
}


class _Part(Struct):
    type: str = ""
    text: str = ""
    thinking: "list[_Part] | str" = ""
    """Mistral's reasoning."""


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
    extra_content: Any = None
    tool_calls: list[_Call] | None = None


class _Kept(Struct, omit_defaults=True):
    """What a server wants back with its reply. Each gets its reasoning under the name that it used itself."""

    reasoning_names: list[str] = []
    reasoning_details: list[Any] = []
    reasoning_as_part: bool = False
    extra_content: list[Any] = []
    """One for each call, if any has it."""


class _Choice(Struct):
    message: _Message | None = None
    """Gemini leaves it out when a filter ends the reply."""
    finish_reason: str | None = None


class _PromptDetails(Struct):
    cached_tokens: TokenCount = None
    cache_write_tokens: TokenCount = None


class _Usage(Struct):
    prompt_tokens: TokenCount = None
    completion_tokens: TokenCount = None
    total_tokens: TokenCount = None
    prompt_tokens_details: _PromptDetails | None = None
    prompt_cache_hit_tokens: TokenCount = None
    """DeepSeek's count of cached tokens."""


class _Billed(Struct):
    usage: _Usage | None = None


class _Completion(Struct):
    choices: Annotated[list[_Choice], Meta(min_length=1)]


def write_prompt(prompt: evoh.Prompt, breakpoint: bool) -> Json:
    """The request's `messages` and `tools`. `breakpoint` marks the end of the fixed part for the cache."""
    instructions = [{"type": "text", "text": prompt.system} | BREAKPOINT] if breakpoint else prompt.system
    system = [{"role": "system", "content": instructions}] if prompt.system else []
    return {
        "messages": [*system, *map(_written, prompt.all_messages)],
        "tools": [{"type": "function", "function": asdict(tool)} for tool in prompt.tools] or None,
    }


def read(body: bytes) -> evoh.Reply:
    choice = msgspec.json.decode(body, type=_Completion).choices[0]
    if not (choice.message or choice.finish_reason):
        raise ValueError("A choice has neither a message nor a finish reason.")
    # Gemini adds the cause, as in "content_filter: PROHIBITED_CONTENT".
    finish = (choice.finish_reason or "").partition(":")[0]
    if finish in _FAULTS:
        raise Fault(*_FAULTS[finish])
    message = choice.message or _Message()
    thinking, text = _thinking_and_text(message)
    calls = message.tool_calls or []
    kept = _Kept(
        reasoning_names=[name for name in ("reasoning", "reasoning_content") if getattr(message, name) is not None],
        reasoning_details=message.reasoning_details or [],
        reasoning_as_part=bool(thinking) and isinstance(message.content, list),
        extra_content=[each.extra_content for each in calls] if any(each.extra_content for each in calls) else [],
    )
    return evoh.Reply(
        message.refusal or text,
        reasoning=message.reasoning or message.reasoning_content or thinking,
        finish="refusal" if message.refusal else _FINISH.get(finish, "stop"),
        tool_calls=tuple(call_from(each.function.name, each.function.arguments, each.id) for each in calls),
        blocks=({_KEPT_UNDER: block},) if (block := msgspec.to_builtins(kept)) else (),
    )


def read_usage(body: bytes) -> evoh.Usage:
    usage = msgspec.json.decode(body, type=_Billed, strict=False).usage or _Usage()
    details = usage.prompt_tokens_details or _PromptDetails()
    cached, written = details.cached_tokens or usage.prompt_cache_hit_tokens or 0, details.cache_write_tokens or 0
    output, total = usage.completion_tokens or 0, usage.total_tokens or 0
    prompt = usage.prompt_tokens or max(total - output, 0)
    # Some services leave reasoning out of `completion_tokens`. They bill it as output, and the total shows it.
    return evoh.Usage(max(prompt - cached - written, 0), cached, written, max(output, total - prompt))


def refusal_reason(body: bytes) -> str:
    choice = msgspec.json.decode(body, type=_Completion).choices[0]
    return "the model declined" if choice.message and choice.message.refusal else str(choice.finish_reason)


def _thinking_and_text(message: _Message) -> tuple[str, str]:
    content = message.content or ""
    if isinstance(content, list):
        return "".join(_text_of(part.thinking) for part in content if part.type == "thinking"), _text_of(content)
    match message.extra_content:
        case {"google": {"thought": True}} if content.startswith("<thought>"):
            thinking, _, text = content.removeprefix("<thought>").partition("</thought>")
            return thinking, text
    return "", content


def _text_of(parts: list[_Part] | str) -> str:
    return parts if isinstance(parts, str) else "".join(part.text for part in parts if part.type == "text")


def _written(message: evoh.Message) -> Json:
    written: Json = {"role": message.role, "content": message.text}
    if message.role == "tool":
        written["tool_call_id"] = message.call_id
    calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call in message.tool_calls
    ]
    if calls:
        written["tool_calls"] = calls
    if not (block := kept_for(_KEPT_UNDER, message)):
        return written
    kept = msgspec.convert(block, _Kept)
    written |= dict.fromkeys(kept.reasoning_names, message.reasoning)
    if kept.reasoning_details:
        written["reasoning_details"] = kept.reasoning_details
    if kept.reasoning_as_part:
        thinking = {"type": "thinking", "thinking": [{"type": "text", "text": message.reasoning}]}
        written["content"] = [thinking, *([{"type": "text", "text": message.text}] if message.text else [])]
    for call, extra in zip(calls, kept.extra_content, strict=False):
        if extra:
            call["extra_content"] = extra
    return written
