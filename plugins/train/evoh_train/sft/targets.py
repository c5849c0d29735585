"""Cuts a recorded reply down to what was executed, so that SFT does not teach the rest."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

import evoh


def executed_reply(turns: Sequence[evoh.Turn]) -> evoh.Reply | None:
    """The reply of these turns without what did not run, or None if it should not be imitated."""
    reply = turns[0].reply
    if any(turn.kind == "invalid" for turn in turns):
        return None
    if not reply.tool_calls:
        return replace(reply, text=executed_text(turns[0]))
    # Only the method could spell a repaired action as a call.
    if any(turn.repaired for turn in turns):
        return None
    # The calls after one whose outcome is unknown have turns, but were neither run nor checked.
    ran = next((index + 1 for index, turn in enumerate(turns) if turn.outcome_unknown), len(turns))
    return replace(reply, tool_calls=reply.tool_calls[:ran])


def executed_text(turn: evoh.Turn) -> str:
    """The turn's reply up to the end of the action that ran, with that action spelt as it ran.

    `<action>LOOK</action> You see a key. <action>take key</action>` becomes `<action>look</action>`.
    An action may also be the reply's first line, or follow `Action:`. A reply in any other form is not cut, because
    what follows its action may be part of the form, such as a closing brace.
    """
    text, action = turn.reply.text, turn.action
    thinking, answer = evoh.split_thinking(text)
    if not answer:
        # The think block never closed. A model that learned that would never leave its thinking.
        start = max(text.lower().rfind("<action>"), 0)
        thinking, answer = f"{text[:start]}</think>" if start else "", text[start:]
    # `repair` changes only case and spacing.
    written = r"\s+".join(map(re.escape, action.split()))
    if tag := re.search(rf"(<action>\s*){written}(\s*</action>)", answer, re.IGNORECASE):
        return f"{thinking}{answer[: answer.lower().index('<action>')]}{tag[1]}{action.lstrip()}{tag[2]}"
    if line := re.search(rf"(?:\A[>\s]*|^action ?\d*:\s*)({written})[ \t\r]*$", answer, re.IGNORECASE | re.MULTILINE):
        return f"{thinking}{answer[: line.start(1)]}{action}"
    if turn.repaired:
        return thinking + re.sub(written, lambda _: action, answer, flags=re.IGNORECASE)
    return text
