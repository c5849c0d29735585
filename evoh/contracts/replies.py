"""The think/action reply format that every method shares."""

import re

from msgspec import Struct

from evoh.contracts.records import Reply

MAX_ACTION_CHARACTERS = 10_000

_ACTION = re.compile(r"<action>((?:(?!</?action>).)*)</action>", re.DOTALL | re.IGNORECASE)
_THINK_OPEN = re.compile(r"<think>", re.IGNORECASE)
_THINK_CLOSE = re.compile(r"</think>", re.IGNORECASE)


class Decision(Struct, frozen=True):
    """A thought and an action. The action is empty when a reply had no readable one."""

    thought: str
    action: str


def write_reply(decision: Decision) -> str:
    """The reply that `read_reply` reads back as this decision."""
    return f"<think>{decision.thought}</think><action>{decision.action}</action>"


def read_reply(reply: Reply) -> Decision:
    """Read any text as a decision. An action tag that is only quoted inside the reasoning is not the action."""
    text = reply.text
    if closing := _THINK_CLOSE.search(text):
        # The first action: a chat model may go on to invent the next observation and act on that.
        thought, action = text[: closing.start()], _ACTION.search(text, closing.end())
    elif reply.reasoning.strip():
        # The service has taken the thinking out, so this is what followed it.
        thought, action = "", _ACTION.search(text)
    else:
        action = next(reversed(list(_ACTION.finditer(text))), None)
        still_reasoning = bool(_THINK_OPEN.search(text)) or reply.finish == "length"
        if action and still_reasoning and text[action.end() :].strip():
            action = None
        thought = text[: action.start()] if action else text
    command = action[1].strip() if action else ""
    thought = _THINK_OPEN.sub("", thought, count=1).strip() or reply.reasoning.strip()
    return Decision(thought, command if len(command) <= MAX_ACTION_CHARACTERS else "")
