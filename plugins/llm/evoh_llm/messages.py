"""The Messages API: content blocks, with signed thinking and marks for the prompt cache."""

import itertools
from collections.abc import Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct

from evoh import Message, Prompt, Reply, Usage
from evoh_llm.conversations import Json, TokenCount, call_from, kept_for
from evoh_llm.faults import Fault, Kind

PATH = "/v1/messages"

_THINKING = ("thinking", "redacted_thinking")
_CACHED = {"cache_control": {"type": "ephemeral"}}
_FINISH: dict[str | None, Literal["stop", "length", "refusal"]] = {"max_tokens": "length", "refusal": "refusal"}


class _Block(Struct):
    type: str
    text: str = ""
    thinking: str = ""
    id: str | None = None
    name: str | None = None
    input: Any = None


class _Usage(Struct):
    input_tokens: TokenCount = None
    cache_read_input_tokens: TokenCount = None
    cache_creation_input_tokens: TokenCount = None
    output_tokens: TokenCount = None


class _Billed(Struct):
    usage: _Usage | None = None


class _StopDetails(Struct):
    category: str | None = None


class _Message(Struct):
    content: list[Json] | None
    stop_reason: str | None = None
    stop_details: _StopDetails | None = None


def write_prompt(prompt: Prompt) -> Json:
    """The request's `tools`, `system` and `messages`, which the service caches in this order.

    Only what the next prompt repeats is marked for the cache, since writing to it costs more than plain input.
    """
    tools = [
        {"name": each.name, "description": each.description, "input_schema": each.parameters} for each in prompt.tools
    ]
    system = _text(prompt.system)
    for last_fixed in (system or tools)[-1:]:
        last_fixed |= _CACHED
    messages = _conversation(prompt) if prompt.messages else [{"role": "user", "content": prompt.text}]
    return {"tools": tools or None, "system": system or None, "messages": messages}


def read(body: bytes) -> Reply:
    message = msgspec.json.decode(body, type=_Message)
    if message.stop_reason == "model_context_window_exceeded":
        raise Fault(Kind.PROMPT_TOO_LONG, "ran out of context before the reply was finished.")
    blocks = msgspec.convert(message.content or [], list[_Block])
    calls = tuple(call_from(block.name, block.input, block.id) for block in blocks if block.type == "tool_use")
    return Reply(
        "".join(block.text for block in blocks if block.type == "text"),
        reasoning="".join(block.thinking for block in blocks if block.type == "thinking"),
        finish=_FINISH.get(message.stop_reason, "stop"),
        tool_calls=() if message.stop_reason == "schema_enforcement_failed" else calls,
        blocks=_to_keep(message.content or []),
    )


def read_usage(body: bytes) -> Usage:
    usage = msgspec.json.decode(body, type=_Billed, strict=False).usage or _Usage()
    return Usage(
        input_tokens=usage.input_tokens or 0,
        cached_tokens=usage.cache_read_input_tokens or 0,
        cache_write_tokens=usage.cache_creation_input_tokens or 0,
        output_tokens=usage.output_tokens or 0,
    )


def refusal_reason(body: bytes) -> str:
    details = msgspec.json.decode(body, type=_Message).stop_details
    return f"category {details.category}" if details and details.category else "no category given"


def _to_keep(content: Sequence[Json]) -> tuple[Json, ...]:
    """A reply's `blocks`: its thinking as it came, and where its text and calls stood in between.

    The text and the calls themselves are in the `Reply`, where a stop string may cut one and the loop may rename one.
    """
    has_answer = any(block["type"] == "tool_use" or block.get("text", "").strip() for block in content)
    if not has_answer or not any(block["type"] in _THINKING for block in content):
        return ()
    layout = []
    for block in content:
        if block["type"] in _THINKING:
            layout.append(block)
        elif block["type"] == "text":
            layout.append({"type": "text", "characters": len(block.get("text", ""))})
        elif block["type"] == "tool_use":
            layout.append({"type": "tool_use"})
    return ({"anthropic": layout},)


def _conversation(prompt: Prompt) -> list[Json]:
    sides = itertools.groupby(prompt.messages, lambda message: "assistant" if message.role == "assistant" else "user")
    messages: list[Json] = [
        {"role": role, "content": [block for message in group for block in _blocks(message)]} for role, group in sides
    ]
    # The earlier mark is where the last request ended. The service looks only 20 blocks back from the later one.
    for message in [each for each in messages if each["role"] == "user" and each["content"]][-2:]:
        message["content"][-1] |= _CACHED
    if last := _text(prompt.text):
        if messages[-1]["role"] == "user":
            messages[-1]["content"] += last
        else:
            messages.append({"role": "user", "content": last})
    return messages


def _blocks(message: Message) -> list[Json]:
    if message.role == "tool":
        result: Json = {"type": "tool_result", "tool_use_id": message.call_id, "content": message.text}
        return [result | {"is_error": True} if message.is_error else result]
    text = message.text
    calls: list[Json] = [
        {"type": "tool_use", "id": call.id, "name": call.name, "input": call.parse()} for call in message.tool_calls
    ]
    blocks: list[Json] = []
    for kept in kept_for("anthropic", message) or ():
        if kept["type"] == "text":
            blocks += _text(text[: kept["characters"]])
            text = text[kept["characters"] :]
        elif kept["type"] == "tool_use":
            blocks, calls = blocks + calls[:1], calls[1:]
        else:
            blocks.append(kept)
    # The API takes no message that ends in thinking. That was cut off, and may have no signature.
    while blocks and blocks[-1]["type"] in _THINKING:
        blocks.pop()
    return blocks + _text(text) + calls


def _text(text: str) -> list[Json]:
    """The API refuses a block of blank text."""
    return [{"type": "text", "text": text}] if text.strip() else []
