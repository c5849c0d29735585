"""What a model's format supports, found by the round trip. No weights are loaded."""

import json
from collections.abc import Iterator
from typing import Any

import evoh
from evoh_train.chat import Chat
from evoh_train.messages import Message
from evoh_train.reading import json_type
from evoh_train.template import ASKING, TOOL, Unsupported

HARD_ARGUMENTS: dict[str, tuple[dict[str, Any], ...]] = {
    "numbers and booleans": ({"a": -7, "b": 0.5, "c": True, "d": False},),
    "null": ({"a": None},),
    "lists and objects": ({"a": [1, "x", True], "b": {"c": {"d": [[], {"e": [0.5]}]}}, "f": []},),
    "strings that look like other types": ({"a": "7", "b": "true", "c": "null", "d": '{"e": 1}', "f": ""},),
    "quotes, backslashes and line breaks": ({"a": 'it\'s "x", f(y) \\n \\'}, {"a": "\n    é 中\n\n"}),
    "the format's own tags": ({"a": "</tool_call> </think> <tool_call|> <|im_end|>"},),
    "hyphens in their names": ({"max-count": 1},),
}


def lost_arguments(chat: Chat) -> list[str]:
    """The kinds of argument that do not make the round trip."""
    return [kind for kind, examples in HARD_ARGUMENTS.items() if not all(_carries(chat, each) for each in examples)]


def thinking_form(chat: Chat) -> str:
    """Where the model thinks, at this setting of `thinking`. Empty if its format has no place for that."""
    return "a channel" if chat.has_channels else "tags" if chat.template.opening(False).around_thinking else ""


def findings(chat: Chat) -> Iterator[str]:
    template = chat.template
    if not chat.tokenizer.chat_template:
        yield "It has no chat template, so messages are joined as plain text. Train it by SFT before it plays."
    if form := thinking_form(chat):
        yield f"It thinks in {form}, from which no action runs. Leave room for that in policy.max_tokens."
    if template.has_thinking_switch:
        yield "policy.thinking=true or false switches its thinking."
    if not template.takes_system:
        yield "It takes no system message, so that text opens the user's message."
    try:
        chat.message_ids([ASKING], [TOOL])
    except Unsupported:
        return
    if not template.takes_several_calls:
        yield "It makes one call in a reply. SFT refuses a teacher's reply with more."
    if not template.takes_text_beside_calls:
        fate = "is taught as thinking" if template.opening(True).around_thinking else "is not taught"
        yield f"It writes no text beside a call. A teacher's text there {fate}."
    if lost := lost_arguments(chat):
        yield f"Calls cannot carry arguments with {'; '.join(lost)}. For those, set method.prompt.calls=text."


def _carries(chat: Chat, arguments: dict[str, Any]) -> bool:
    properties = {name: {"type": json_type(value)} for name, value in arguments.items()}
    tool = evoh.Tool("trial", "", {"type": "object", "properties": properties})
    try:
        chat.target(
            Message("assistant", "", (evoh.ToolCall(tool.name, json.dumps(arguments), "trial0001"),)), (), [tool]
        )
    except Unsupported:
        return False
    return True
