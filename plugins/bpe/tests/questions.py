"""A measure of Belief: show it results, ask `track ID FIELD`, and check each answer against values known otherwise."""

import json
import statistics
from typing import Any, NamedTuple

import evoh

BRIEFING = evoh.Briefing(evoh.Task("t", "train"), evoh.Observation("", "migrate"), evoh.EnvironmentInfo(("train",)))
WRAPPERS = {
    "bare": lambda text: text,
    "shell": lambda text: json.dumps({"stdout": text, "stderr": "", "exit_code": 0}),
    "mcp": lambda text: json.dumps({"content": [{"type": "text", "text": text}], "isError": False}),
}


class Question(NamedTuple):
    name: str
    field: str
    value: Any
    result: str
    """The result that gave the latest value."""
    older: tuple = ()


class Marks(NamedTuple):
    asked: int
    wrong: list
    longest: int
    median_share: float

    def __str__(self):
        right = f"{self.asked - len(self.wrong)} of {self.asked} right"
        return f"{right}, the longest {self.longest} characters, the median {self.median_share:.2f} of its result"


def tracker(*steps, **options):
    belief = evoh.create("store", "general-belief", **options).open(BRIEFING)
    for action, text in steps:
        belief.watch(action, evoh.Observation(text if isinstance(text, str) else json.dumps(text)))
    return lambda query: belief.act("track", query).text


def current(answer):
    """The lines that are not marked, without their sources."""
    lines = [line for line in answer.splitlines() if not line.startswith(("[replaced", "[older", "More:", "Not "))]
    return [line.rpartition(" (step ")[0] for line in lines]


def leaves(value):
    if isinstance(value, dict | list) and value:
        return [leaf for each in (value.values() if isinstance(value, dict) else value) for leaf in leaves(each)]
    return [value if isinstance(value, str) else json.dumps(value)]


def holds(line, value):
    return all(leaf in line or json.dumps(leaf, ensure_ascii=False)[1:-1] in line for leaf in leaves(value))


def is_right(question, answer):
    """The first unmarked line has every leaf of the latest value, and no other unmarked line has an older one."""
    first, *others = current(answer) or [""]
    stale = [old for old in question.older if old != question.value]
    others = [line for line in others if question.field in line and not holds(line, question.value)]
    return holds(first, question.value) and not any(holds(line, old) for line in others for old in stale)


def mark(episodes, wrap=WRAPPERS["bare"]):
    """Each episode is its steps and its questions. An answer's size is compared with the result without a wrapper."""
    answers = []
    for steps, questions in episodes:
        track = tracker(*((action, wrap(text)) for action, text in steps))
        answers += [(each, track(f"{each.name} {each.field}")) for each in questions]
    wrong = [(each.name, each.field, each.value, answer) for each, answer in answers if not is_right(each, answer)]
    share = statistics.median(len(answer) / len(each.result) for each, answer in answers)
    return Marks(len(answers), wrong, max(len(answer) for _, answer in answers), share)
