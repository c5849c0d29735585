"""What the hosted APIs refuse in a conversation. Each function gives the 400's message, or None.

The rules and their wording follow the SDKs' types and errors that the APIs' users have reported.
"""

import hashlib
import json
import re

NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
THINKING = ("thinking", "redacted_thinking")
COMBINATORS = {"oneOf", "anyOf", "allOf"}


def unmarked(value):
    """Without the marks for the cache, which a signature does not cover."""
    if isinstance(value, dict):
        return {key: unmarked(inner) for key, inner in value.items() if key != "cache_control"}
    return [unmarked(inner) for inner in value] if isinstance(value, list) else value


def signature(body, messages_before, blocks_before, thinking=""):
    """It binds a thinking block to the instructions, the tools, the earlier messages and its place in its reply."""
    bound = [body.get("system"), body.get("tools"), messages_before, blocks_before, thinking]
    return hashlib.sha256(json.dumps(unmarked(bound), sort_keys=True).encode()).hexdigest()


def anthropic_objection(body):
    return next(_anthropic(body), None)


def openai_objection(body):
    return next(_openai(body), None)


def _anthropic(body):
    has_budget = body.get("thinking", {}).get("type") == "enabled"
    if has_budget and body["thinking"]["budget_tokens"] >= body["max_tokens"]:
        yield "`max_tokens` must be greater than `thinking.budget_tokens`"
    if "tool_choice" in body and not body.get("tools"):
        yield "tool_choice may only be specified while providing tools"
    if has_budget and body.get("tool_choice", {}).get("type") in ("any", "tool"):
        yield "Thinking may not be enabled when tool_choice forces tool use."
    if json.dumps(body).count('"cache_control":') > 4:
        yield "A maximum of 4 blocks with cache_control may be provided."
    for number, tool in enumerate(body.get("tools", ())):
        if not NAME.fullmatch(tool["name"]) or tool["input_schema"].get("type") != "object":
            yield f"tools.{number}.custom: Input is not a valid tool"
        if COMBINATORS & tool["input_schema"].keys():
            yield f"tools.{number}.custom.input_schema: input_schema does not support oneOf, allOf, or anyOf at the top"
    messages, used, awaited = body["messages"], set(), []
    if [each["role"] for each in messages] != ["user", "assistant"] * (len(messages) // 2) + ["user"]:
        yield "messages: the conversation must start and end with a user message, and take turns"
    for number, message in enumerate(messages):
        content = message["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        if not blocks:
            yield f"messages.{number}: all messages must have non-empty content"
        if sorted(results) != sorted(awaited) or any(each["type"] != "tool_result" for each in blocks[: len(results)]):
            yield f"messages.{number}: each `tool_use` id must have one `tool_result` block immediately after"
        if blocks[-1]["type"] in THINKING:
            yield f"messages.{number}: The final block in an assistant message cannot be `thinking`."
        awaited = [block["id"] for block in blocks if block["type"] == "tool_use"]
        if has_budget and awaited and number == len(messages) - 2 and blocks[0]["type"] not in THINKING:
            yield f"messages.{number}.content.0.type: Expected `thinking` or `redacted_thinking`"
        for place in range(len(blocks)):
            for objection in _anthropic_block(body, number, blocks, place, used):
                yield f"messages.{number}.content.{place}: {objection}"


def _anthropic_block(body, number, blocks, place, used):
    block = blocks[place]
    fields = {
        "text": {"text", "cache_control"},
        "thinking": {"thinking", "signature"},
        "redacted_thinking": {"data"},
        "tool_use": {"id", "name", "input", "cache_control"},
        "tool_result": {"tool_use_id", "content", "is_error", "cache_control"},
    }
    if block.keys() - {"type"} - fields.get(block["type"], set()):
        yield "Extra inputs are not permitted"
    if block["type"] == "text" and not block["text"].strip():
        yield "text content blocks must contain non-whitespace text"
    if block["type"] == "tool_use":
        if block["id"] in used or not re.fullmatch(r"[a-zA-Z0-9_-]+", block["id"]):
            yield "`tool_use` ids must be unique, and match the pattern '^[a-zA-Z0-9_-]+$'"
        if not NAME.fullmatch(block["name"]) or not isinstance(block["input"], dict):
            yield "`name` must match its pattern, and `input` must be a valid dictionary"
        used.add(block["id"])
    if block["type"] in THINKING:
        right = signature(body, body["messages"][:number], blocks[:place], block.get("thinking", ""))
        if block.get("signature", block.get("data")) != right:
            yield "Invalid `signature` in `thinking` block. The block is bound to a different conversation."


def _openai(body):
    if {"tool_choice", "parallel_tool_calls"} & body.keys() and not body.get("tools"):
        yield "'tool_choice' and 'parallel_tool_calls' are only allowed when 'tools' are specified."
    if body.get("tools") == [] or ("stream_options" in body and not body.get("stream")):
        yield "'tools' cannot be empty, and 'stream_options' is only allowed when 'stream' is enabled."
    for function in (tool["function"] for tool in body.get("tools", ())):
        schema = function["parameters"]
        if not NAME.fullmatch(function["name"]) or "properties" not in schema or COMBINATORS & schema.keys():
            yield f"Invalid schema for function '{function['name']}'."
    used, awaited = set(), []
    for number, message in enumerate([*body["messages"], {"role": "end"}]):
        if message["role"] == "tool":
            if message["tool_call_id"] not in awaited:
                yield f"messages[{number}]: role 'tool' must be a response to a preceding message with 'tool_calls'."
            awaited.remove(message["tool_call_id"])
            continue
        if awaited:
            yield "A message with 'tool_calls' must be followed by tool messages responding to each 'tool_call_id'."
        is_empty = message["role"] == "assistant" and not (message["content"] or message.get("tool_calls"))
        if is_empty or message.get("tool_calls") == []:
            yield f"messages[{number}] must have either 'content' or 'tool_calls'."
        for call in message.get("tool_calls", ()):
            if not call["id"] or call["id"] in used or not NAME.fullmatch(call["function"]["name"]):
                yield f"messages[{number}].tool_calls: an id is empty or repeated, or a name is invalid."
            try:  # vLLM and llama.cpp parse them for the chat template.
                json.loads(call["function"]["arguments"]).items()
            except (ValueError, AttributeError):
                yield "Failed to parse tool call arguments as JSON."
            used.add(call["id"])
            awaited.append(call["id"])
