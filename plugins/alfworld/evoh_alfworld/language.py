"""Reads the sentences that the agent sees: the task, and the answers to its commands, in both grammars."""

import functools
import re
from dataclasses import dataclass

from evoh import Grammar

NAME = r"[a-z]+ \d+"
APPLIANCES = {"clean": "sinkbasin", "heat": "microwave", "cool": "fridge"}
CLOSED_KINDS = ("fridge", "microwave", "safe", "drawer", "cabinet")

GRAMMAR = Grammar(
    numbered=True,
    search_verbs=("go", "open", "close", "examine", "look", "inventory", "help"),
    finding=r"\bfound (?:the |an? )?(?P<thing>[a-z]+)(?: \d+)? (?:in|on|at) (?:the |an? )?(?P<place>[a-z]+)",
)

LISTING = re.compile(rf"(?:On the ({NAME}), you see|The ({NAME}) is open\. In it, you see) ([^.]*)\.")
SURROUNDINGS = re.compile(r"(?:around you, you see|You are facing the) ([^.]*)\.")
DOOR = re.compile(rf"The ({NAME}) is (open|closed)\.|You (close) the ({NAME})\.")
TAKEN = re.compile(rf"You pick up the ({NAME}) from the ({NAME})\.")
PLACED = re.compile(rf"You (?:move|put) the ({NAME}) (?:to|in/on) the ({NAME})\.")
TREATED = re.compile(rf"You (clean|heat|cool|turn on|turn off) the ({NAME})")

TASK = "Your task is to: "
UNSEARCHED = re.compile(rf"Not searched: ({NAME})")
DONE = re.compile(r"^Done: (.*)", re.MULTILINE)

_TREATMENTS = {"clean": "clean", "heat": "heat", "hot": "heat", "cool": "cool"}
_LOOK = re.compile(r"(?:look at|examine the) (\w+) (?:under|with) the (\w+)")
_PLACE = re.compile(
    r"(?:put|find|(clean|heat|cool)) (a|some|two) (?:(clean|hot|cool) )?(\w+) (?:and put (?:it|them) )?[io]n (\w+)"
)


@dataclass(frozen=True)
class Objective:
    """A task sentence. It has a destination or a lamp."""

    thing: str
    count: int = 1
    treatment: str = ""
    destination: str = ""
    lamp: str = ""


@functools.lru_cache(maxsize=1024)
def read_objective(sentence: str) -> Objective | None:
    if match := _LOOK.search(sentence):
        return Objective(match[1], lamp=match[2])
    if match := _PLACE.search(sentence):
        treatment = _TREATMENTS.get(match[1] or match[3], "")
        return Objective(match[4], 2 if match[2] == "two" else 1, treatment, match[5])
    return None


def chores_in(text: str) -> list[str]:
    """The sentences that state a task, in their order."""
    found = sorted((match.start(), match[0]) for pattern in (_LOOK, _PLACE) for match in pattern.finditer(text))
    return [sentence for _, sentence in found]


def search_rank(place: str) -> tuple[int, str, int]:
    """Open surfaces come first, since a door costs a second step."""
    kind, _, number = place.partition(" ")
    return CLOSED_KINDS.index(kind) if kind in CLOSED_KINDS else -1, kind, int(number)


def kind_of(name: str) -> str:
    """ "egg" for "egg 2"."""
    return name.partition(" ")[0]
