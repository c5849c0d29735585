"""Cuts a recorded reply down to what was executed, so that SFT does not teach the rest."""

import re

import evoh

_ACTION_TAG = re.compile(r"(<action>\s*)((?:(?!</?action>).)*?)(\s*</action>)", re.DOTALL | re.IGNORECASE)
_THINK_OPEN, _THINK_CLOSE = (re.compile(tag, re.IGNORECASE) for tag in ("<think>", "</think>"))


def executed_text(turn: evoh.Turn) -> str:
    """The turn's reply up to the end of the action that ran, with that action spelt as it ran.

    `<action>LOOK</action> You see a key. <action>take key</action>` becomes `<action>look</action>`.
    An action may also be the reply's first line, or follow `Action:`. A reply in any other form is not cut, because
    what follows its action may be part of the form, such as a closing brace.
    """
    text, action = turn.reply.text, turn.action
    start = _answer_start(text)
    thinking, answer = text[:start], text[start:]
    # `repair` changes only case and spacing.
    written = r"\s+".join(map(re.escape, action.split()))
    tags = list(_ACTION_TAG.finditer(answer))
    for tag in tags:
        if re.fullmatch(written, tag[2], re.IGNORECASE):
            return f"{thinking}{answer[: tags[0].start()]}{tag[1]}{action}{tag[3]}"
    if line := re.search(rf"(?:\A[>\s]*|^action ?\d*:\s*)({written})[ \t\r]*$", answer, re.IGNORECASE | re.MULTILINE):
        return f"{thinking}{answer[: line.start(1)]}{action}"
    if turn.repaired:
        return thinking + re.sub(written, lambda _: action, answer, flags=re.IGNORECASE)
    return text


def _answer_start(text: str) -> int:
    """Where the thinking ends. A think block that opens after an action belongs to an invented next turn."""
    opening, closing, action = _THINK_OPEN.search(text), _THINK_CLOSE.search(text), _ACTION_TAG.search(text)
    if not closing or (opening and action and action.start() < opening.start()):
        return 0
    return closing.end()
