"""A reply's body as the server-sent events of its protocol, in pieces of three characters."""

import json


def as_events(body):
    if "content" in body:
        return "".join(f"event: {each['type']}\r\ndata: {json.dumps(each)}\r\n\r\n" for each in _message_events(body))
    return ": a comment\n\n" + "".join(f"data: {json.dumps(each)}\n\n" for each in _chunks(body)) + "data: [DONE]\n\n"


def _pieces(text):
    return [text[start : start + 3] for start in range(0, len(text), 3)]


def _chunks(body):
    [choice] = body["choices"]
    message, deltas = choice["message"], [{"role": "assistant"}]
    for name in ("reasoning_content", "content"):
        deltas += [{name: piece} for piece in _pieces(message.get(name) or "")]
    calls = list(enumerate(message.get("tool_calls", ())))
    # All calls start before any gets its arguments, so that only `index` tells their fragments apart.
    fragments = [call | {"index": index, "function": call["function"] | {"arguments": ""}} for index, call in calls]
    for index, call in calls:
        pieces = _pieces(call["function"]["arguments"])
        fragments += [{"index": index, "function": {"arguments": piece}} for piece in pieces]
    deltas += [{"tool_calls": [fragment]} for fragment in fragments]
    yield from ({"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas)
    yield {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    if "usage" in body:
        yield {"choices": [], "usage": body["usage"]}


def _message_events(body):
    yield {"type": "message_start", "message": {"content": [], "usage": body["usage"] | {"output_tokens": 1}}}
    yield {"type": "ping"}
    for index, block in enumerate(body["content"]):
        texts = {name: block[name] for name in ("text", "thinking", "signature") if name in block}
        start = block | dict.fromkeys(texts, "")
        if block["type"] == "tool_use":
            start["input"], given = {}, block["input"]
            texts["partial_json"] = given if isinstance(given, str) else json.dumps(given) if given else ""
        yield {"type": "content_block_start", "index": index, "content_block": start}
        for name, text in texts.items():
            kind = "input_json_delta" if name == "partial_json" else f"{name}_delta"
            for piece in _pieces(text):
                yield {"type": "content_block_delta", "index": index, "delta": {"type": kind, name: piece}}
        yield {"type": "content_block_stop", "index": index}
    usage = {"input_tokens": None, "output_tokens": body["usage"]["output_tokens"]}
    yield {"type": "message_delta", "delta": {"stop_reason": body["stop_reason"]}, "usage": usage}
    yield {"type": "message_stop"}
