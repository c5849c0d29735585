"""The released rules and grammars that the fast engine implements.

The engine does not interpret a game's domain or grammar. It recognises them by digest, so that a game whose rules or
wording were edited is refused instead of being played by the wrong ones.
"""

import hashlib
import re
from dataclasses import dataclass
from functools import lru_cache

from evoh_alfworld.gamefile import TASK_SENTENCE
from evoh_alfworld.pddl import UnsupportedError, normalise


@dataclass(frozen=True)
class Rules:
    """What differs between the released domains."""

    has_help: bool
    sinks: tuple[str, ...]


@dataclass(frozen=True)
class Wording:
    """What differs between the released grammars."""

    put_command: str
    put_feedback: str
    arrives_at_location: bool
    has_help: bool


MOVE = Wording("move {} to {}", "You move the {} to the {}.", arrives_at_location=False, has_help=True)
PUT = Wording("put {} in/on {}", "You put the {} in/on the {}.", arrives_at_location=True, has_help=False)

GENERATED_RULES = Rules(has_help=True, sinks=("sinkbasintype",))
# Generated games carry no grammar to take the answer to `help` from. The benchmark aligns all but one of its lines.
_COMMANDS = (
    ("look", "look around your current location"),
    ("inventory", "check your current inventory"),
    ("go to (receptacle)", "move to a receptacle"),
    ("open (receptacle)", "open a receptacle"),
    ("close (receptacle)", "close a receptacle"),
    ("take (object) from (receptacle)", "take an object from a receptacle"),
    ("move (object) to (receptacle)", "place an object in or on a receptacle"),
    ("examine (something)", "examine a receptacle or an object"),
    ("use (object)", "use an object"),
    ("heat (object) with (receptacle)", "heat an object using a receptacle"),
    ("clean (object) with (receptacle)", "clean an object using a receptacle"),
    ("cool (object) with (receptacle)", "cool an object using a receptacle"),
    ("slice (object) with (object)", "slice an object using a sharp object"),
)
GENERATED_HELP = "Available commands:\n" + "".join(
    f"  {form + ':':<{32 if form.startswith('move') else 34}}{meaning}\n" for form, meaning in _COMMANDS
)

_RULES = {
    "e733dcfa5154f9d53cbe57f3": Rules(has_help=True, sinks=("sinkbasintype", "sinktype")),
    "915e118f4f32b4d826bf53c9": Rules(has_help=True, sinks=("sinkbasintype",)),
    "0c42dbe9f67ce2474749f02d": Rules(has_help=False, sinks=("sinkbasintype", "sinktype")),
    "b0b8259a4e11c9f45e91c181": Rules(has_help=False, sinks=("sinkbasintype",)),
}
_WORDINGS = {"af191038ff7d6ca1225e5443": MOVE, "21df8efa6d1537796ad3f430": MOVE, "37715147a9b916b8dfdefb88": PUT}

_MARKUP = re.compile(r"[;|<>\[\]#{}\\\x00-\x1f]")
_HELP = re.compile(r'Available commands:[^"]*')


@lru_cache(maxsize=8)
def recognise_rules(domain: str) -> Rules:
    """The rules of a domain, whatever its comments and layout."""
    rules = _RULES.get(_digest(normalise(domain)))
    if rules is None:
        raise UnsupportedError("rules (`pddl_domain`) that differ from those of ALFWorld's releases")
    return rules


def recognise_grammar(grammar: str) -> tuple[Wording, str]:
    """The wording of a grammar, and the task sentence in it."""
    task = TASK_SENTENCE.search(grammar)
    wording = task and _WORDINGS.get(_digest((grammar[: task.start(1)] + grammar[task.end(1) :]).strip()))
    if not task or not wording:
        raise UnsupportedError("a grammar that differs from those of ALFWorld's releases")
    if _MARKUP.search(task[1]):
        raise UnsupportedError("a task sentence with template markup or escapes")
    return wording, task[1]


def help_text(grammar: str) -> str:
    """The answer to `help`, or nothing in a grammar without that command."""
    match = _HELP.search(grammar)
    return match[0].replace("\\n", "\n") if match else ""


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:24]
