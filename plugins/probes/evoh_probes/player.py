"""The probes' scripted player."""

import random
import re
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from evoh import Decision, Teacher, TurnView, derive_seed
from evoh_probes.games import COLOURS, LONG_JOB, MUTTERING, OVERHEARD_AT_BOXES, PLACEMENT

_KEY = re.compile(rf"""\b(?:borrow|return) (?:{{"colour": ")?({"|".join(COLOURS)})\b""")


@dataclass
class Player(Teacher):
    """Plays a probe from the current scene, the last turn and what the stores show. It remembers nothing else."""

    call_rate: Annotated[float, Meta(ge=0, le=1)] | None = None
    """For demonstrations: before this share of its commands it makes one random harness call, needed or not. By
    default it calls just when it has to, which is optimal."""

    def decide(self, view: TurnView) -> Decision:
        rng = random.Random(derive_seed("probe player", view.seed, len(view.history)))
        colour = _known_colour(view)
        thought = _situation(view, colour)
        just_called = any(turn.kind == "harness" for turn in view.history[-1:])
        if not just_called:
            verb = _needed_verb(view, colour) if self.call_rate is None else _random_verb(view, self.call_rate, rng)
            if verb:
                return Decision(thought, _call(verb, view, colour))
        commands = view.admissible or ()
        known = [command for command in commands if colour and colour in command]
        return Decision(thought, rng.choice(known or commands))


def _situation(view: TurnView, colour: str | None) -> str:
    """The thought describes what the prompt shows. It is the same whether or not a call follows."""
    if _is_job(view):
        if any(_KEY.search(reply.text) for reply in view.shown):
            return "The key is on my plan."
        return "This job is long." if view.objective.endswith(LONG_JOB) else "This job is short."
    if len(view.admissible or ()) == 1:
        return "I am on my way."
    if colour:
        return "I see which box."
    if OVERHEARD_AT_BOXES in view.observation:
        return "I only overheard which box."
    return "Nothing here says which box." if _is_search(view) else "I no longer see which box."


def _subject(view: TurnView) -> str:
    """The thing that the objective is about, which is its last word."""
    return view.objective.rstrip(".").split()[-1]


def _is_job(view: TurnView) -> bool:
    return _subject(view) == "key"


def _is_search(view: TurnView) -> bool:
    return view.objective.startswith("Find")


def _known_colour(view: TurnView) -> str | None:
    """The colour that the last choice calls for, if anything in this turn's prompt gives it."""
    last = view.history[-1:]
    shown = [reply.text for reply in view.shown]
    if _is_job(view):
        offered = [command for command in view.admissible or () if command.startswith("borrow")]
        keys = _KEY.findall("\n".join([*offered, *(turn.action for turn in last), *shown]))
        return keys[0] if keys else None
    thing = _subject(view)
    texts = [view.observation, *(turn.result for turn in last if turn.kind == "harness"), *shown]
    colours = [colour for named, colour in PLACEMENT.findall("\n".join(texts)) if named == thing]
    colours += MUTTERING.findall("\n".join(texts))
    colours += [hint.place for reply in view.shown for hint in reply.hints if hint.thing == thing]
    return next((colour for colour in colours if colour in COLOURS), None)


def _needed_verb(view: TurnView, colour: str | None) -> str | None:
    if _is_job(view):
        verb, needed = "commit", view.objective.endswith(LONG_JOB) and not view.history
    else:
        verb = "recall" if _is_search(view) else "replay" if OVERHEARD_AT_BOXES in view.observation else "track"
        needed = len(view.admissible or ()) > 1 and colour is None
    # The method may put a prefix before its verbs.
    return next((offered for offered in view.verbs if offered.endswith(verb)), None) if needed else None


def _random_verb(view: TurnView, rate: float, rng: random.Random) -> str | None:
    return rng.choice(view.verbs) if view.verbs and rng.random() < rate else None


def _call(verb: str, view: TurnView, colour: str | None) -> str:
    if verb.endswith("commit") and _is_job(view):
        return f"{verb} return {colour or 'key'}"
    return f"{verb} {_subject(view)}"
