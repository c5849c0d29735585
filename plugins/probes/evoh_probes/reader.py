"""The policy `probe-reader`: a stand-in for a language model that plays the Experience probe from its prompt alone."""

import random
import re
from dataclasses import dataclass

from evoh import Decision, InputError, Policy, Reply, Request, write_reply
from evoh_probes.games import BOXES, COLOURS, PLACEMENT

_GOAL = re.compile(r"^(?:Objective|Your task): (Find the (\w+))", re.MULTILINE)
_BOX_COMMAND = re.compile(rf"\bopen (?:{'|'.join(COLOURS)})\b")
_SENTENCE_END = re.compile(r"(?<=\.)\s+|\n")


@dataclass
class Reader(Policy):
    """Follows a label if one is in view, or else any advice in its prompt that names its goal and a box, or guesses.

    It is never told which method wrote the prompt. It answers in tags if the instructions ask for them.
    """

    async def reply(self, request: Request) -> Reply:
        decision = _decide(request.prompt.text, random.Random(request.seed))
        return Reply(write_reply(decision) if "<action>" in request.prompt.system else decision.action)


def _decide(prompt: str, rng: random.Random) -> Decision:
    goals = _GOAL.findall(prompt)
    if not goals:
        raise InputError(
            "The policy 'probe-reader' can only play the Experience probe. Set env=probe env.needs=experience, and "
            "give helper roles their own policy, such as roles.curator=rule-helper."
        )
    # Examples and history come first in every prompt, so the last goal and the last scene are the present ones.
    goal, thing = goals[-1]
    scene = prompt[prompt.rfind(BOXES) :].partition("\n")[0]
    if colour := dict(PLACEMENT.findall(scene)).get(thing):
        return Decision("The label says where it is.", f"open {colour}")
    return _advised(prompt, goal, rng)


def _advised(prompt: str, goal: str, rng: random.Random) -> Decision:
    """The thought quotes the line that gave the advice, and so cites any id that stands on it."""
    ruled_out: set[str] = set()
    for line in prompt.splitlines():
        for sentence in _SENTENCE_END.split(line):
            commands = _BOX_COMMAND.findall(sentence) if goal in sentence else []
            if " not " in sentence:
                ruled_out.update(commands)
            elif commands:
                return Decision(f"I follow this: {line}", commands[0])
    boxes = [f"open {colour}" for colour in COLOURS]
    return Decision("I have to guess.", rng.choice([box for box in boxes if box not in ruled_out] or boxes))
