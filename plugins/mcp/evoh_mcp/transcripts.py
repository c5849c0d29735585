"""Puts a framework's conversation on record as the messages and tools that its model was sent."""

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any

from evoh import InputError, Message, Prompt, Reply, Tool, ToolCall
from evoh_mcp.client import as_text


def call(name: str, arguments: object, call_id: str | None) -> Message:
    """The part of a reply that calls a tool."""
    return Message("assistant", "", tool_calls=(ToolCall(name, as_text(arguments or {}), call_id or ""),))


def prompt(system: Iterable[str | None], messages: Iterable[Message], tools: Iterable[Mapping[str, Any]]) -> Prompt:
    """Each tool has a `name`, a `description` and `parameters`. One that no chat template could offer is left out."""
    offered = []
    for tool in tools:
        with contextlib.suppress(InputError, KeyError):
            offered.append(Tool(tool["name"], tool.get("description") or "", tool["parameters"]))
    return Prompt("", joined(system), tuple(_merged(messages)), tuple(offered))


def reply(parts: Iterable[Message]) -> Reply:
    whole = next(iter(_merged(parts)), Message("assistant", ""))
    return Reply(whole.text, whole.reasoning, tool_calls=whole.tool_calls)


def joined(parts: Iterable[str | None]) -> str:
    return "\n".join(part for part in parts if part)


def _merged(parts: Iterable[Message]) -> list[Message]:
    """Some frameworks list the text and each call of one reply apart."""
    messages: list[Message] = []
    for part in parts:
        if messages and part.role == messages[-1].role == "assistant":
            last = messages.pop()
            texts = joined([last.text, part.text]), joined([last.reasoning, part.reasoning])
            part = Message("assistant", *texts, last.tool_calls + part.tool_calls)
        messages.append(part)
    return messages
