"""Makes a conversation and its tools acceptable to a service, whatever the model wrote in its earlier replies.

A message's form depends only on the messages before it. So each request starts with the one before it, which prompt
caches and Anthropic's thinking signatures both need.
"""

import json
import re
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import replace

from evoh import Message, Prompt, Tool, ToolCall

Json = dict[str, Any]
TokenCount = Annotated[int, Meta(ge=0)] | None

BREAKPOINT: Json = {"prompt_cache_breakpoint": {"mode": "explicit"}}
"""In both of OpenAI's APIs, the end of a prefix that is to be cached."""
NO_REPLY = "(no reply)"
LONGEST_NAME = 64
SHORT_ID = re.compile(r"[A-Za-z0-9]{9}")
"""The only call ids that Mistral takes. The replacements below fit it."""
MOST_CHARACTERS_REPEATED = 1000

_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")
_REFUSED_AT_THE_TOP = ("oneOf", "anyOf", "allOf", "enum", "const", "not")


def acceptable(prompt: Prompt, valid_id: re.Pattern[str]) -> Prompt:
    """The prompt as it is sent. The record keeps what the model really wrote."""
    messages = tuple(_acceptable_messages(prompt.messages, valid_id))
    return replace(prompt, messages=messages, tools=tuple(map(_acceptable_tool, prompt.tools)))


def with_opening(prompt: Prompt, opening: str) -> Prompt:
    """The prompt with this text at the start of its first message."""
    if not prompt.messages:
        return replace(prompt, text=opening + prompt.text)
    first, *rest = prompt.messages
    return replace(prompt, messages=(replace(first, text=opening + first.text), *rest))


def kept_for(protocol: str, message: Message) -> Any:
    """What this protocol's policy stored in a reply's `blocks`, or None. Other policies' blocks mean nothing to it."""
    return next((block[protocol] for block in message.blocks if protocol in block), None)


def call_from(name: str | None, arguments: Any, call_id: str | None) -> ToolCall:
    """A call in a response. Servers give its arguments as JSON text, as an object, or not at all."""
    if not isinstance(arguments, str):
        arguments = "" if arguments is None else json.dumps(arguments, ensure_ascii=False)
    return ToolCall(name or "", arguments if arguments.strip() else "{}", call_id or "")


def _acceptable_messages(messages: Sequence[Message], valid_id: re.Pattern[str]) -> Iterator[Message]:
    """Some servers number the calls of every reply from 0, and others refuse an id that comes twice."""
    used: set[str] = set()
    awaited: defaultdict[str, deque[str]] = defaultdict(deque)
    for message in messages:
        if message.tool_calls:
            calls = []
            for call in message.tool_calls:
                new_id, number = call.id, len(used)
                while new_id in used or not valid_id.fullmatch(new_id):
                    new_id, number = f"r{number:08d}", number + 1
                used.add(new_id)
                awaited[call.id].append(new_id)
                calls.append(_acceptable_call(call, new_id))
            yield replace(message, tool_calls=tuple(calls))
        elif message.role == "tool" and awaited[message.call_id]:
            yield replace(message, call_id=awaited[message.call_id].popleft())
        elif message.role == "assistant" and not message.text.strip():
            yield replace(message, text=NO_REPLY)
        else:
            yield message


def _acceptable_call(call: ToolCall, call_id: str) -> ToolCall:
    """Servers check the names and parse the arguments of past calls too. The call's result says what was wrong."""
    name = _NOT_IN_A_NAME.sub("_", call.name)[:LONGEST_NAME] or "unnamed"
    try:
        call.parse()
    except ValueError:
        quoted = {"invalid_json": call.arguments[:MOST_CHARACTERS_REPEATED]}
        return ToolCall(name, json.dumps(quoted, ensure_ascii=False), call_id)
    return call_from(name, call.arguments, call_id)


def _acceptable_tool(tool: Tool) -> Tool:
    """Both hosted APIs refuse some keywords at the top of a schema, so the model reads those in the description."""
    schema = {"type": "object", "properties": {}} | tool.parameters
    moved = {keyword: schema.pop(keyword) for keyword in _REFUSED_AT_THE_TOP if keyword in schema}
    more = f" The arguments must also fit this JSON schema: {json.dumps(moved, ensure_ascii=False)}" if moved else ""
    return Tool(tool.name, (tool.description + more).strip(), schema)
