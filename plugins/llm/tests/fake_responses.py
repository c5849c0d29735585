"""The Responses API for the scripted service. The SDK's own types check each request, and each response and event."""

import collections.abc
import functools
import json
import types
import typing
from dataclasses import dataclass

import typing_extensions
from openai.types import responses
from openai.types.responses import response_create_params as params

from plugins.llm.tests.fake_service import OUTPUT_TOKENS, Raw, Thought, Use, error


@dataclass
class Said:
    """A message with its phase."""

    text: str
    phase: str


def respond(server, seen):
    kind = params.ResponseCreateParamsStreaming if seen.body.get("stream") else params.ResponseCreateParamsNonStreaming
    objection = (
        next(_objections(seen.body), None) if fits(seen.body, kind) else "The request does not fit the SDK's type."
    )
    if objection:
        server.objections.append(objection)
        return error(400, objection)
    answer = server.answer(seen)
    raw = answer if isinstance(answer, Raw) else response(seen, answer)
    if seen.body.get("stream") and raw.status == 200 and isinstance(raw.body, dict):
        events = "".join(f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in _events(raw.body))
        return Raw(200, events, {"content-type": "text/event-stream"})
    return raw


def response(seen, parts, cached=0, written=0, **fields):
    usage = {"input_tokens": seen.input_tokens, "output_tokens": OUTPUT_TOKENS}
    usage["total_tokens"] = sum(usage.values())
    usage["input_tokens_details"] = {"cached_tokens": cached, "cache_write_tokens": written}
    usage["output_tokens_details"] = {"reasoning_tokens": 60}
    parts = parts if isinstance(parts, list) else [parts]
    body = {"id": "resp_1", "object": "response", "created_at": 1, "model": seen.body["model"], "status": "completed"}
    body |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "error": None, "usage": usage}
    body |= {"output": [_item(f"{seen.number}_{place}", part) for place, part in enumerate(parts)]} | fields
    responses.Response.model_validate(body)
    return Raw(200, body)


def fits(value, kind):
    """Whether JSON has this type, with no key that a `TypedDict` lacks. Pydantic would let such keys pass."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Required, typing.Annotated):
        return fits(value, arguments[0])
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, each) for each in arguments)
    if origin is typing.Literal:
        return value in arguments
    if origin in (list, collections.abc.Iterable, collections.abc.Sequence):
        return isinstance(value, list) and all(fits(each, arguments[0]) for each in value)
    if typing_extensions.is_typeddict(kind):
        fields = _fields(kind)
        required = {name for name, each in fields.items() if typing.get_origin(each) is typing.Required}
        has_keys = isinstance(value, dict) and required <= value.keys() <= fields.keys()
        return has_keys and all(fits(each, fields[name]) for name, each in value.items())
    return isinstance(value, int | float if kind is float else origin or kind)


@functools.cache
def _fields(kind):
    return typing.get_type_hints(kind, include_extras=True)


def _objections(body):
    """What the API refuses beyond its types, in the words that its users have reported."""
    items = body["input"]
    calls = [item["call_id"] for item in items if item.get("type") == "function_call"]
    if len(set(calls)) < len(calls) or calls != [item["call_id"] for item in items if "output" in item]:
        yield "No tool output found for function call."
    for item, following in zip(items, [*items[1:], {}], strict=True):
        if item.get("type") == "reasoning":
            if item.get("encrypted_content") != f"cipher of {item['id']}":
                yield f"Item with id '{item['id']}' not found. Items are not persisted when `store` is set to false."
            reply, place = item["id"].split("_")[1:]
            if not following.get("id", "").endswith(f"_{reply}_{int(place) + 1}"):
                yield f"Item '{item['id']}' of type 'reasoning' was provided without its required following item."


def _item(number, part):
    if isinstance(part, dict):
        return part
    if isinstance(part, Thought):
        summary = [{"type": "summary_text", "text": part.text}] if part.text else []
        return {
            "type": "reasoning",
            "id": f"rs_{number}",
            "summary": summary,
            "encrypted_content": f"cipher of rs_{number}",
        }
    if isinstance(part, Use):
        call = {
            "call_id": f"call_{number}" if part.id is None else part.id,
            "name": part.name,
            "arguments": part.arguments,
        }
        return {"type": "function_call", "id": f"fc_{number}", "status": "completed"} | call
    said = part if isinstance(part, Said) else Said(part, "final_answer")
    content = [{"type": "output_text", "text": said.text, "annotations": []}]
    return {
        "type": "message",
        "id": f"msg_{number}",
        "role": "assistant",
        "status": "completed",
        "phase": said.phase,
        "content": content,
    }


def _events(body):
    events = [
        (responses.ResponseCreatedEvent, {"response": body | {"status": "in_progress", "output": [], "usage": None}})
    ]
    events += [
        (responses.ResponseOutputItemDoneEvent, {"output_index": n, "item": item})
        for n, item in enumerate(body["output"])
    ]
    events.append((getattr(responses, f"Response{body['status'].title()}Event"), {"response": body}))
    for number, (kind, fields) in enumerate(events):
        event = {"type": typing.get_args(kind.model_fields["type"].annotation)[0], "sequence_number": number} | fields
        kind.model_validate(event)
        yield event
