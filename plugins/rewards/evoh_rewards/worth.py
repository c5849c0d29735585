"""A term that asks the policy itself what a harness call's answer was worth."""

import math
import re
from collections.abc import Sequence

from msgspec.structs import replace

from evoh import Count, Episode, Models, Prompt, Turn, gather

_TITLE_ALONE = re.compile(r"[^\n:]*:\s*")
NO_ANSWER = "(nothing)"
"""Stands in a message that held only the answer, since templates refuse an empty one."""


async def answer_worth(episode: Episode, models: Models, within: Count = 10) -> list[float]:
    """By turn: for each harness call of a win, how much a later command owed to its answer, from 0 to 1.

    The policy wrote `open red` with a chance of 0.9. With the answer of `track parcel` cut from that prompt it would
    have had 0.25, so the call earns 1 - 0.25 / 0.9. The `within` commands after a call are tried, as long as their
    prompts show its answer. A command pays only the call that it owes most, and a call keeps only its best.
    """
    paid = [0.0] * len(episode.turns)
    if not episode.won:
        return paid
    turns = episode.turns
    questions = [
        (call, later, without)
        for call, turn in enumerate(turns)
        if turn.kind == "harness"
        for later in _commands_after(turns, call)[:within]
        if (without := _without_answer(turns[later].prompt, turns, call))
    ]
    shares = await gather(_owed(models, episode.role, turns[later], without) for _, later, without in questions)
    for later in {later for _, later, _ in questions}:
        share, call = max((share, call) for share, (call, at, _) in zip(shares, questions, strict=True) if at == later)
        paid[call] = max(paid[call], share)
    return paid


async def _owed(models: Models, role: str, turn: Turn, without: Prompt) -> float:
    shown, cut = await gather(models.log_probability(role, prompt, turn.reply) for prompt in (turn.prompt, without))
    return 1 - math.exp(min(0.0, cut - shown))


def _commands_after(turns: Sequence[Turn], call: int) -> list[int]:
    """The first turn of each later reply that gave a command. That turn holds the reply's prompt."""
    firsts = (index - turn.call_index for index, turn in enumerate(turns) if turn.kind == "environment")
    return [first for first in dict.fromkeys(firsts) if first > call]


def _without_answer(prompt: Prompt, turns: Sequence[Turn], index: int) -> Prompt | None:
    """The prompt less what this call added to it, or None if it shows none of that."""
    call, before = turns[index], turns[index - turns[index].call_index].prompt
    views = {store: view for turn in turns[:index] for store, view in turn.changes.items() if view in before.whole_text}
    # A store that the call changed goes back to what it showed before, so that only the change is paid for.
    answers = {call.result: ""} | {view: views.get(store, "") for store, view in call.changes.items()}
    texts = [message.text for message in prompt.messages] + [prompt.text]
    original = list(texts)
    for answer in filter(str.strip, answers):
        # What stood in the prompt before the call is not its doing, so asking twice earns nothing.
        added = sum(text.count(answer) for text in texts) - sum(each.text.count(answer) for each in before.all_messages)
        for _ in range(added):
            if places := [place for place, text in enumerate(texts) if answer in text]:
                texts[places[-1]] = _replace_last(texts[places[-1]], answer, answers[answer])
    if texts == original:
        return None
    messages = tuple(
        message if text == message.text else replace(message, text=text or NO_ANSWER)
        for message, text in zip(prompt.messages, texts, strict=False)
    )
    return replace(prompt, text=texts[-1], messages=messages)


def _replace_last(text: str, answer: str, earlier: str) -> str:
    """A section that held nothing else goes with its title."""
    head, _, tail = text.rpartition(answer)
    start, newline, line = head.rpartition("\n")
    if not earlier and _TITLE_ALONE.fullmatch(line) and tail[:1] in ("", "\n"):
        return start + tail if newline else tail[1:]
    return head + earlier + tail
