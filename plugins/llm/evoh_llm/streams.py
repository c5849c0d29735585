"""Joins the events of a streamed reply into the body that the same reply has when it is not streamed."""

import re

import msgspec

from evoh_llm.conversations import Json
from evoh_llm.faults import Fault, Kind

_END_OF_EVENT = re.compile(rb"\r?\n\r?\n")
_NO_ID = (None, "", "null")
_TEXTS_OF_A_MESSAGE = ("refusal", "reasoning", "reasoning_content")


def whole_body(stream: bytes) -> bytes:
    """An error among the events becomes the body's error. A stream that stops before its end raises `Fault`."""
    try:
        events = _events(stream)
        types = {str(event.get("type")).partition(".")[0] for event in events}
        join = _message if "message_start" in types else _response if "response" in types else _completion
        body, finished = join(events)
    except (ValueError, RecursionError, LookupError, TypeError, AttributeError):
        raise Fault(Kind.NOT_A_REPLY, "sent a stream of events that is not a reply.", lost=True) from None
    if error := next(filter(None, map(_error_of, events)), None):
        body["error"] = error
    elif not finished:
        raise Fault(Kind.BROKEN, "broke off its stream before the end of the reply.", lost=True)
    return msgspec.json.encode(body)


def _events(stream: bytes) -> list[Json]:
    """An event counts once a blank line has ended it, so a torn last one is left out."""
    events = []
    for event in _END_OF_EVENT.split(stream)[:-1]:
        data = b"\n".join(line[5:] for line in event.splitlines() if line.startswith(b"data:")).strip()
        if data and data != b"[DONE]":
            events.append(msgspec.json.decode(data, type=Json))
    return events


def _error_of(event: Json) -> object:
    """The Responses API and older SGLang send the error as the event itself."""
    return event.get("error") or (event if "error" in (event.get("type"), event.get("object")) else None)


def _response(events: list[Json]) -> tuple[Json, bool]:
    """The last event holds the whole response, though some gateways leave the output to the events before it."""
    ends = ("response.completed", "response.incomplete", "response.failed")
    response: Json = next((event["response"] for event in events if event.get("type") in ends), {})
    items = [event["item"] for event in events if event.get("type") == "response.output_item.done"]
    return response | {"output": response.get("output") or items}, bool(response)


def _completion(chunks: list[Json]) -> tuple[Json, bool]:
    message: Json = {}
    parts: list[Json] = []
    calls: list[Json] = []
    latest: dict[int | None, Json] = {}
    finish = usage = None
    for chunk in chunks:
        usage = chunk.get("usage") or usage
        for choice in chunk.get("choices") or ():
            if choice.get("index"):
                continue
            finish, delta = choice.get("finish_reason") or finish, choice.get("delta") or {}
            for name in _TEXTS_OF_A_MESSAGE:
                if delta.get(name) is not None:
                    message[name] = message.get(name, "") + delta[name]
            content = delta.get("content") or []
            parts += [{"type": "text", "text": content}] if isinstance(content, str) else content
            if delta.get("extra_content"):
                message.setdefault("extra_content", delta["extra_content"])
            for detail in delta.get("reasoning_details") or ():
                _add_detail(message.setdefault("reasoning_details", []), detail)
            for fragment in delta.get("tool_calls") or ():
                _add_fragment(calls, latest, fragment)
    only_text = all(part["type"] == "text" for part in parts)
    message |= {"content": "".join(part["text"] for part in parts) if only_text else parts, "tool_calls": calls}
    choices = [{"message": message, "finish_reason": finish}]
    fingerprint = chunks[0].get("system_fingerprint") if chunks else None
    return {"choices": choices, "usage": usage, "system_fingerprint": fingerprint}, bool(finish)


def _add_fragment(calls: list[Json], latest: dict[int | None, Json], fragment: Json) -> None:
    index, function = fragment.get("index"), fragment.get("function") or {}
    call = latest.get(index)
    if call is None or (function.get("name") and _starts_another(call, fragment)):
        call = latest[index] = {"id": fragment.get("id"), "function": {"name": "", "arguments": ""}}
        calls.append(call)
    call["function"]["name"] = call["function"]["name"] or function.get("name") or ""
    arguments = function.get("arguments") or ""
    call["function"]["arguments"] += (
        arguments if isinstance(arguments, str) else msgspec.json.encode(arguments).decode()
    )
    if fragment.get("extra_content"):
        call["extra_content"] = fragment["extra_content"]


def _starts_another(call: Json, fragment: Json) -> bool:
    """Fragments name their call by `index`, but Gemini, Mistral and Ollama may give all calls the same one.

    A new id then starts a call. Without ids, so do arguments that come after whole ones.
    """
    if fragment.get("id") not in _NO_ID:
        return bool(fragment["id"] != call["id"])
    try:
        msgspec.json.decode(call["function"]["arguments"])
    except ValueError:
        return False
    return bool(fragment["function"].get("arguments"))


def _add_detail(details: list[Json], piece: Json) -> None:
    """OpenRouter sends the text of one reasoning block in pieces, and then its signature."""
    last = details[-1] if details else {}
    if "data" in piece or any(last.get(name) != piece.get(name) for name in ("type", "index")):
        details.append(piece)
        return
    for name, value in piece.items():
        if value:
            last[name] = (last.get(name) or "") + value if name in ("text", "summary") else value


def _message(events: list[Json]) -> tuple[Json, bool]:
    message: Json = {"usage": {}}
    blocks: dict[int, Json] = {}
    for event in events:
        match event.get("type"):
            case "message_start":
                message["usage"] = event["message"].get("usage") or {}
            case "content_block_start":
                blocks[event["index"]] = event["content_block"]
            case "content_block_delta":
                block = blocks[event["index"]]
                for name in event["delta"].keys() & {"text", "thinking", "signature", "partial_json"}:
                    block[name] = block.get(name, "") + event["delta"][name]
            case "message_delta":
                message |= event["delta"]
                message["usage"] |= {name: n for name, n in (event.get("usage") or {}).items() if n is not None}
    for block in blocks.values():
        if arguments := block.pop("partial_json", ""):
            block["input"] = arguments  # As text, since it may be cut off or malformed.
    return message | {"content": list(blocks.values())}, bool(message.get("stop_reason"))
