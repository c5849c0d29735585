"""The Responses API, without its state: each request holds the whole conversation, with its encrypted reasoning."""

from collections.abc import Iterator
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

import evoh
from evoh_llm.conversations import BREAKPOINT, Json, TokenCount, call_from, kept_for
from evoh_llm.faults import Fault, Kind

PATH = "/responses"

_KEPT_UNDER = "responses"
_INCOMPLETE: dict[str | None, Literal["length", "refusal"]] = {
    None: "length",
    "max_output_tokens": "length",
    "content_filter": "refusal",
}


class _Part(Struct):
    type: str
    text: str = ""
    refusal: str = ""


class _Item(Struct):
    type: str
    id: str | None = None
    content: list[_Part] | None = None
    phase: str | None = None
    summary: list[_Part] | None = None
    encrypted_content: str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: str | None = None

    @property
    def text(self) -> str:
        return "".join(part.text or part.refusal for part in self.content or self.summary or ())


class _Incomplete(Struct):
    reason: str | None = None


class _Response(Struct):
    output: list[_Item]
    status: str | None = None
    incomplete_details: _Incomplete | None = None

    @property
    def declined(self) -> bool:
        return any(part.type == "refusal" for item in self.output for part in item.content or ())


class _InputDetails(Struct):
    cached_tokens: TokenCount = None
    cache_write_tokens: TokenCount = None


class _Usage(Struct):
    input_tokens: TokenCount = None
    output_tokens: TokenCount = None
    input_tokens_details: _InputDetails | None = None


class _Billed(Struct):
    usage: _Usage | None = None


def write_prompt(prompt: evoh.Prompt, breakpoint: bool) -> Json:
    """The request's `input` and `tools`. `breakpoint` marks the end of the fixed part for the cache."""
    # The field `instructions` cannot carry a breakpoint.
    instructions = [{"type": "input_text", "text": prompt.system} | BREAKPOINT] if breakpoint else prompt.system
    system = [{"role": "system", "content": instructions}] if prompt.system else []
    return {
        "input": [*system, *(item for message in prompt.all_messages for item in _items(message))],
        # Unless told otherwise, this API makes a schema strict, and with that every optional argument required.
        "tools": [{"type": "function", **asdict(tool), "strict": False} for tool in prompt.tools] or None,
        # It would also keep each prompt and reply for 30 days.
        "store": False,
    }


def read(body: bytes) -> evoh.Reply:
    response = msgspec.json.decode(body, type=_Response)
    items = [item for item in response.output if item.type in ("reasoning", "message", "function_call")]
    has_final_answer = any(item.phase == "final_answer" and item.text.strip() for item in items)
    thinking, text, calls, layout = [], [], [], list[Json]()
    for item in items:
        # The API pairs reasoning with the ids of the items after it, and refuses such an id without the reasoning.
        item_id = item.id if any(kept["type"] == "reasoning" for kept in layout) else None
        if item.type == "function_call":
            calls.append(call_from(item.name, item.arguments, item.call_id))
            layout.append({"type": item.type, "id": item_id})
        elif item.type == "reasoning":
            thinking.append(item.text)
            layout += _reasoning_to_keep(item)
        elif has_final_answer and item.phase == "commentary":
            # It may hold a draft of the action, so it is thinking.
            thinking.append(item.text)
            layout.append(_message(item.text, item_id, item.phase))
        else:
            text.append(item.text)
            layout.append({"type": item.type, "id": item_id, "phase": item.phase, "characters": len(item.text)})
    return evoh.Reply(
        "".join(text),
        reasoning="\n".join(filter(None, thinking)),
        finish=_finish(response),
        tool_calls=tuple(calls),
        blocks=({_KEPT_UNDER: layout},) if calls or "".join(text).strip() else (),
    )


def read_usage(body: bytes) -> evoh.Usage:
    usage = msgspec.json.decode(body, type=_Billed, strict=False).usage or _Usage()
    details = usage.input_tokens_details or _InputDetails()
    cached, written = details.cached_tokens or 0, details.cache_write_tokens or 0
    return evoh.Usage(max((usage.input_tokens or 0) - cached - written, 0), cached, written, usage.output_tokens or 0)


def refusal_reason(body: bytes) -> str:
    return "the model declined" if msgspec.json.decode(body, type=_Response).declined else "content_filter"


def _finish(response: _Response) -> Literal["stop", "length", "refusal"]:
    reason = response.incomplete_details.reason if response.incomplete_details else None
    if response.status in (None, "completed"):
        return "refusal" if response.declined else "stop"
    if response.status == "incomplete" and reason in _INCOMPLETE:
        return _INCOMPLETE[reason]
    raise Fault(Kind.BROKEN, f"gave the reply up half way ({reason or response.status})")


def _reasoning_to_keep(item: _Item) -> list[Json]:
    """With neither its text nor its cipher, an item would be looked up by id, and nothing is stored."""
    if not (item.encrypted_content or item.content):
        return []
    kept: Json = {
        "type": item.type,
        "id": item.id,
        "summary": [{"type": part.type, "text": part.text} for part in item.summary or ()],
        "content": [{"type": part.type, "text": part.text} for part in item.content or ()] or None,
        "encrypted_content": item.encrypted_content or None,
    }
    return [{name: value for name, value in kept.items() if value is not None}]


def _items(message: evoh.Message) -> Iterator[Json]:
    if message.role == "tool":
        yield {"type": "function_call_output", "call_id": message.call_id, "output": message.text}
    elif message.role == "user":
        yield {"role": "user", "content": message.text}
    else:
        yield from _reply_items(message)


def _reply_items(message: evoh.Message) -> list[Json]:
    """The items of an earlier reply, in their order. Its text and calls come from the message, which may differ."""
    text, items = message.text, list[Json]()
    calls = [
        {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}
        for call in message.tool_calls
    ]
    for kept in kept_for(_KEPT_UNDER, message) or ():
        if kept["type"] == "function_call":
            items += [call | {"id": kept["id"]} if kept["id"] else call for call in calls[:1]]
            calls = calls[1:]
        elif "characters" in kept:
            piece, text = text[: kept["characters"]], text[kept["characters"] :]
            items += [_message(piece, kept["id"], kept["phase"])] if piece else []
        else:
            items.append(kept)
    # Reasoning that nothing follows was cut off, and is refused.
    while items and items[-1]["type"] == "reasoning":
        items.pop()
    return [*items, *([_message(text, None, None)] if text else []), *calls]


def _message(text: str, item_id: str | None, phase: str | None) -> Json:
    message: Json = {"type": "message", "role": "assistant", "content": text} | ({"phase": phase} if phase else {})
    if item_id:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        message |= {"id": item_id, "status": "completed", "content": content}
    return message
