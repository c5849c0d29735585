"""How the model of `init` is shown tools and writes calls, if its episodes have native calls."""

import json
from collections.abc import Sequence

import evoh
from evoh_train.messages import END_THINK, THINK, for_tool_template, messages_of, tool_schemas

START = "<|reply|>"
"""Starts a reply, in both of `init`'s chat templates."""
CHAT_TEMPLATE = (
    "{% if tools %}{{ tools | tojson }}{{ '\\n' }}{% endif %}"
    "{% for message in messages %}"
    "{% if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif %}"
    "{{ message.content }}"
    "{% for call in message.tool_calls %}<call>{{ call.function | tojson }}</call>{% endfor %}"
    "{% if message.role == 'assistant' %}<|end|>"
    "{% elif message.role == 'system' or (not loop.last and loop.nextitem.role == 'tool') %}{{ '\\n' }}"
    "{% else %}<|reply|>{% endif %}"
    "{% endfor %}"
)
RESPONSE_TEMPLATE = {
    "start_anchor": START,
    "fields": {
        "reasoning_content": {"open": THINK, "close": END_THINK, "content": "text"},
        "tool_calls": {
            "open": "<call>",
            "close": "</call>",
            "repeats": True,
            "content": "json",
            "transform": {"type": "function", "function": "{content}"},
        },
        "content": {"close": "<|end|>", "content": "text"},
    },
}
"""For transformers' `parse_response`."""


def offer_text(tools: Sequence[evoh.Tool]) -> str:
    """The line with which the chat template starts a prompt."""
    return json.dumps(tool_schemas(tools), ensure_ascii=False) + "\n"


def reply_text(reply: evoh.Reply) -> str:
    """The reply as the chat template writes it."""
    (message,) = for_tool_template(messages_of(evoh.Prompt("", messages=(reply.message,))))
    thinking = f"{THINK}{message['reasoning_content']}{END_THINK}" if "reasoning_content" in message else ""
    calls = (json.dumps(call["function"], ensure_ascii=False) for call in message.get("tool_calls", ()))
    return "".join([thinking, message["content"], *(f"<call>{call}</call>" for call in calls)])
