"""Writes a framework's conversation as the plain prompt and reply that an episode's record holds."""

import json
from collections.abc import Iterable


def tool_call(name: str, arguments: object) -> str:
    """A tool call as Qwen and Hermes models write it."""
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments or "{}")
        except ValueError:
            arguments = str(arguments)
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments}, ensure_ascii=False)}\n</tool_call>"


def conversation(messages: Iterable[tuple[str, str]]) -> str:
    """Each message is a role and its text."""
    return "\n\n".join(f"{role}: {text}" for role, text in messages if text)


def joined(parts: Iterable[str | None]) -> str:
    return "\n".join(part for part in parts if part)
