"""Messages and tools in the form that chat templates and other trainers take."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import evoh

THINK, END_THINK = "<think>", "</think>"


class Message(NamedTuple):
    """An assistant's `content` starts with its thinking. A tool's message answers the call `call_id`."""

    role: str
    content: str
    tool_calls: tuple[evoh.ToolCall, ...] = ()
    call_id: str = ""

    def as_dict(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"role": self.role, "content": self.content}
        if self.tool_calls:
            fields["tool_calls"] = [_call_as_dict(call) for call in self.tool_calls]
        if self.call_id:
            fields["tool_call_id"] = self.call_id
        return fields


def messages_of(prompt: evoh.Prompt) -> tuple[Message, ...]:
    rest = (Message(each.role, with_thinking(each), each.tool_calls, each.call_id) for each in prompt.all_messages)
    return (Message("system", prompt.system), *rest) if prompt.system else tuple(rest)


def with_thinking(reply: evoh.Reply | evoh.Message) -> str:
    """The reply's text, after any reasoning that came apart from it."""
    if reply.reasoning and END_THINK not in reply.text:
        # Reasoning from a channel may quote the closing tag, after which an action that it drafts would be answer.
        return f"{THINK}{reply.reasoning.replace(END_THINK, '')}{END_THINK}{reply.text}"
    return reply.text


def thinking_apart(text: str) -> tuple[str, str]:
    """The reasoning without its tags, and the answer. Thinking that never closed counts as the answer."""
    thinking, answer = evoh.split_thinking(text)
    if not thinking.endswith(END_THINK):
        return "", text
    return thinking.replace(THINK, "", 1).removesuffix(END_THINK).strip(), answer.strip()


def reply_parts(text: str) -> tuple[str, str]:
    """As `thinking_apart`, but a think block within the answer is left there, with whatever precedes it."""
    return ("", text) if 0 < text.lstrip().find(THINK) < text.lstrip().find(END_THINK) else thinking_apart(text)


def for_tool_template(messages: Sequence[Message]) -> list[dict[str, Any]]:
    """With the reasoning in a field of its own, so that the template decides where it stands and how long it stays."""
    conversation, names = [], {}
    for message in messages:
        fields = message.as_dict()
        if message.role == "assistant":
            reasoning, fields["content"] = reply_parts(message.content)
            # Templates know it by one of these two names.
            fields |= {"reasoning_content": reasoning, "thinking": reasoning} if reasoning else {}
            names = {call.id: call.name for call in message.tool_calls}
        elif message.role == "tool":
            fields["name"] = names.get(message.call_id, "")
        conversation.append(fields)
    return conversation


def tool_schemas(tools: Sequence[evoh.Tool]) -> list[dict[str, Any]]:
    functions = ({"name": tool.name, "description": tool.description, "parameters": tool.parameters} for tool in tools)
    return [{"type": "function", "function": function} for function in functions]


def _call_as_dict(call: evoh.ToolCall) -> dict[str, Any]:
    try:
        arguments = call.parse()
    except ValueError:
        # Templates take only an object, and the model should still see what it wrote.
        arguments = {"malformed": call.arguments}
    function = {"name": call.name or "unreadable", "arguments": arguments}
    return {"type": "function", "function": function} | ({"id": call.id} if call.id else {})
