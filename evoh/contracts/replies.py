"""The think/action reply format that every method shares."""

import re

from msgspec import Struct

from evoh.contracts.records import Reply

MAX_ACTION_CHARACTERS = 10_000
CUT_OFF = "That reply was cut off at its length limit. Write a shorter one."

_ACTION_TAG = re.compile(r"<(/?)action>", re.IGNORECASE)
_THINK_OPEN = re.compile(r"<think>", re.IGNORECASE)
_THINK_CLOSE = re.compile(r"</think>", re.IGNORECASE)
_BLANK_LINES = re.compile(r"\A\s*\n")


class Decision(Struct, frozen=True):
    """A thought and an action. The action is empty when a reply had no readable one."""

    thought: str
    action: str
    problem: str = ""
    """Why an action was not taken from the reply. The agent is shown this as the result of its turn."""
    for_environment: bool = False
    """The reply named the environment as the action's destination, so `Agent.handle` is not asked."""


def split_thinking(text: str) -> tuple[str, str]:
    """Split a reply into its thinking, tags included, and its answer. Joined, the two give the text back.

    `"<think>a</think>b"` gives `("<think>a</think>", "b")`. The opening tag may be missing, since some chat templates
    write it. A reply that starts a think block and never closes it has no answer. A block after an action is answer.
    """
    opening, closing = _THINK_OPEN.search(text), _THINK_CLOSE.search(text)
    if closing is None:
        return (text, "") if _THINK_OPEN.match(text.lstrip()) else ("", text)
    if opening and opening.start() < closing.start() and _ACTION_TAG.search(text, 0, opening.start()):
        return "", text
    return text[: closing.end()], text[closing.end() :]


def write_reply(decision: Decision) -> str:
    """The reply that `read_reply` reads back as this decision."""
    return f"<think>{decision.thought}</think><action>{decision.action}</action>"


def read_reply(reply: Reply) -> Decision:
    """Read any text as a decision. The action is the first one after the thinking, and it is whole or absent.

    A later action is never taken: a chat model may go on to invent the next observation and act on that.
    If the reply has tool calls, the action is the first call in its text form, and all its text is thought.
    """
    if reply.tool_calls:
        return _read_tool_call(reply)
    text = reply.text
    thinking, answer = split_thinking(text)
    if _THINK_CLOSE.search(thinking):
        thought, span = _THINK_CLOSE.sub("", thinking), _first_action(text, len(thinking))
    else:
        span = _first_action(text, 0)
        thought = text[: span[0]] if span else text
        # Without a closing tag, a reply that was cut off may be thinking that the chat template opened.
        maybe_thinking = reply.finish == "length" and thought.strip() and not reply.reasoning.strip()
        if thinking or maybe_thinking or _THINK_OPEN.search(thought):
            span = None if reply.finish == "length" else _final_action(text)
            thought = text[: span[0]] if span else text
        elif reply.reasoning.strip():
            thought = ""
    thought = _THINK_OPEN.sub("", thought, count=1).strip() or reply.reasoning.strip()
    action = _unpadded(text[span[0] + len("<action>") : span[1] - len("</action>")]) if span else ""
    if len(action) > MAX_ACTION_CHARACTERS:
        problem = f"That action has {len(action):,} characters, and the limit is {MAX_ACTION_CHARACTERS:,}. Split it."
        return Decision(thought, "", problem)
    if not span and reply.finish == "length" and _ACTION_TAG.search(answer):
        return Decision(thought, "", CUT_OFF)
    return Decision(thought, action)


def _read_tool_call(reply: Reply) -> Decision:
    thought = _THINK_OPEN.sub("", _THINK_CLOSE.sub("", reply.text)).strip() or reply.reasoning.strip()
    # A service may close the JSON of a call that was cut off, and half a command must never run.
    if reply.finish != "stop":
        return Decision(thought, "", CUT_OFF if reply.finish == "length" else "")
    call = reply.tool_calls[0]
    try:
        call.parse()
    except ValueError as error:
        return Decision(thought, "", str(error))
    return Decision(thought, call.action)


def _first_action(text: str, start: int) -> tuple[int, int] | None:
    """The span of the first action with its tags. An action may contain pairs of action tags, but no single one."""
    depth, opened = 0, start
    for tag in _ACTION_TAG.finditer(text, start):
        if not depth:
            opened = tag.start()
        depth += -1 if tag[1] else 1
        if depth <= 0:
            following = _ACTION_TAG.search(text, tag.end())
            return None if depth or (following and following[1]) else (opened, tag.end())
    return None


def _final_action(text: str) -> tuple[int, int] | None:
    """In thinking that never closed, actions are only quoted, except for one with which the model ends."""
    span = _first_action(text, 0)
    end = len(text.rstrip())
    while span and span[1] < end:
        span = _first_action(text, span[1])
    return span


def _unpadded(action: str) -> str:
    """An action of several lines, such as code, keeps the indentation of its first line."""
    return _BLANK_LINES.sub("", action.rstrip()) if "\n" in action.strip() else action.strip()
