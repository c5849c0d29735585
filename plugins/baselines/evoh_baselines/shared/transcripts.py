"""Episodes as text, for prompts and for memory."""

import re
from collections.abc import Sequence

from evoh import Episode, Turn

THOUGHT = "think:"
LONGEST_THOUGHT = 400

_BANNER = re.compile(r"\A\s*-=.*=-\s*")


class Transcript(str):
    """A part of a helper's prompt that may lose its middle if the prompt is too long."""


def opening(observation: str, objective: str) -> str:
    """The first observation without a TextWorld banner, and with the task if it does not state it."""
    return _with_task(_BANNER.sub("", observation).strip(), objective)


def answer(turn: Turn) -> str:
    """A turn's result, with the new task if it brought one."""
    return _with_task(turn.result, turn.new_objective)


def _with_task(text: str, objective: str) -> str:
    return text if objective.strip() in text else f"{text}\nYour task: {objective}"


def task_of(episode: Episode) -> str:
    """Every objective that the episode was given, in order."""
    return "\nThen: ".join([episode.objective, *(turn.new_objective for turn in episode.turns if turn.new_objective)])


def opening_of(episode: Episode) -> str:
    return opening(episode.turns[0].observation if episode.turns else "", episode.objective)


def steps(turns: Sequence[Turn], *, thoughts: bool) -> list[str]:
    """Each turn as `> command` and its answer, after `> think: ...` and `OK.` if it had a thought."""
    lines = []
    for turn in turns:
        if thoughts and turn.thought:
            lines += [f"> {THOUGHT} {one_line(turn.thought)[:LONGEST_THOUGHT]}", "OK."]
        if turn.kind != "thought":
            lines += [f"> {turn.action}".rstrip(), answer(turn)]
    return lines


def transcript(episode: Episode, *, thoughts: bool = True) -> Transcript:
    """What the agent saw and did. It does not say whether the episode was won."""
    return Transcript("\n".join([opening_of(episode), *steps(episode.turns, thoughts=thoughts)]))


def outcome(won: bool) -> str:
    return "success" if won else "failure"


def one_line(text: str) -> str:
    return " ".join(text.split())
