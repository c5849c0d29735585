"""A game as the fast engine holds it: checked, named and indexed. It never changes, so episodes can share it."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache

from evoh import InputError
from evoh_alfworld.dialects import (
    GENERATED_HELP,
    GENERATED_RULES,
    MOVE,
    Rules,
    Wording,
    help_text,
    recognise_grammar,
    recognise_rules,
)
from evoh_alfworld.gamefile import BrokenGameError, GameFile
from evoh_alfworld.goals import TREATMENTS, Goal, recognise_goal
from evoh_alfworld.pddl import PddlError, Problem, UnsupportedError, parse_problem

TRAITS = ("pickupable", "cleanable", "heatable", "coolable", "sliceable", "toggleable", "isreceptacleobject")
STATES = ("isclean", "ishot", "iscool", "issliced", "istoggled")

_SIGNATURES: dict[str, tuple[str, ...]] = {
    "atlocation": ("agent", "location"),
    "receptacleatlocation": ("receptacle", "location"),
    "objectatlocation": ("object", "location"),
    "inreceptacle": ("object", "receptacle"),
    "inreceptacleobject": ("object", "object"),
    "receptacletype": ("receptacle", "rtype"),
    "objecttype": ("object", "otype"),
    "cancontain": ("rtype", "otype"),
    "openable": ("receptacle",),
    "opened": ("receptacle",),
    **dict.fromkeys((*TRAITS, *STATES), ("object",)),
}
_NAMED = ("object", "receptacle", "location")
_ID = re.compile(r"([a-z0-9]+)_bar_\w*")


class UnsupportedGameError(InputError):
    """A game that the fast engine could play wrongly, and so does not play."""


@dataclass(frozen=True)
class Game:
    """Things are keyed by their PDDL ids, whose sorted order is the order in which the game lists them."""

    rules: Rules
    wording: Wording
    help: str
    objective: str
    goal: Goal
    start: str
    names: dict[str, str]
    kinds: dict[str, str]
    """The type of each object and receptacle."""
    fits: frozenset[tuple[str, str]]
    """Pairs of a receptacle type and an object type that it takes."""
    location_of: dict[str, str]
    receptacles_at: dict[str, list[str]]
    contents: dict[str, list[str]]
    objects_at: dict[str, list[str]]
    nested: dict[str, list[str]]
    """What lies in a bowl or a box. No command changes this."""
    marked: dict[str, frozenset[str]]
    """For each predicate of one argument, the things of which it holds at the start."""

    def of_kind(self, kind: str) -> list[str]:
        return sorted(thing for thing, its_kind in self.kinds.items() if its_kind == kind)

    def can_contain(self, receptacle: str, thing: str) -> bool:
        return (self.kinds.get(receptacle), self.kinds.get(thing)) in self.fits

    def can_treat(self, verb: str, thing: str, receptacle: str) -> bool:
        """Whether the receptacle can clean, heat or cool the thing."""
        how = TREATMENTS[verb]
        appliances = self.rules.sinks if verb == "clean" else (how.appliance,)
        return self.kinds.get(receptacle) in appliances and thing in self.marked[how.trait]


@lru_cache(maxsize=128)
def load_game(file: GameFile) -> Game:
    """Parse and check a game. The rollouts of a group play the same one, hence the cache."""
    try:
        return _build(file, parse_problem(file.problem))
    except PddlError as error:
        raise BrokenGameError(file.source, str(error)) from error
    except UnsupportedError as error:
        raise UnsupportedGameError(
            f"The fast engine cannot play {file.source}: it has {error}. Play it with env.engine=stock."
        ) from error


def _build(file: GameFile, problem: Problem) -> Game:
    if file.sentence:
        rules, wording, objective = GENERATED_RULES, MOVE, f"{file.sentence}."
    else:
        rules = recognise_rules(file.domain)
        wording, objective = recognise_grammar(file.grammar)
    if rules.has_help != wording.has_help:
        raise UnsupportedError("rules and a grammar from different releases")
    names = _name(_check_facts(problem), problem.types)
    facts = {predicate: problem.facts.get(predicate, []) for predicate in _SIGNATURES}
    if len(facts["atlocation"]) != 1 or list(problem.types.values()).count("agent") != 1:
        raise UnsupportedError("something other than one agent at one location")
    game = Game(
        rules=rules,
        wording=wording,
        help=GENERATED_HELP if file.sentence else help_text(file.grammar),
        objective=objective,
        goal=recognise_goal(problem.goal),
        start=facts["atlocation"][0][1],
        names=names,
        kinds=_one_each(facts["objecttype"] + facts["receptacletype"], "type"),
        fits=frozenset((receptacle, thing) for receptacle, thing in facts["cancontain"]),
        location_of=_one_each(sorted(facts["receptacleatlocation"]), "location"),
        receptacles_at=_grouped(facts["receptacleatlocation"]),
        contents=_grouped(facts["inreceptacle"]),
        objects_at=_grouped(facts["objectatlocation"]),
        nested=_grouped([pair for pair in facts["inreceptacleobject"] if pair[0] != pair[1]]),
        marked={key: frozenset(row[0] for row in facts[key]) for key in (*TRAITS, *STATES, "openable", "opened")},
    )
    _check_goal(game, problem.types)
    return game


def _check_facts(problem: Problem) -> set[str]:
    """Check every fact against its predicate's signature, and return the things that the facts mention."""
    mentioned: set[str] = set()
    for predicate, rows in problem.facts.items():
        signature = _SIGNATURES.get(predicate)
        if signature is None:
            raise UnsupportedError(f"the predicate {predicate[:60]!r} among its initial facts")
        if set(map(len, rows)) != {len(signature)}:
            raise PddlError(f"a {predicate} fact does not have {len(signature)} argument(s)")
        for expected, column in zip(signature, zip(*rows, strict=True), strict=True):
            things = set(column)
            if set(map(problem.types.get, things)) != {expected}:
                odd = min(thing for thing in things if problem.types.get(thing) != expected)
                if odd not in problem.types:
                    raise PddlError(f"a {predicate} fact mentions {odd[:100]!r}, which is not declared")
                raise UnsupportedError(f"a {predicate} fact about {odd[:100]!r}, which is not of type {expected}")
            mentioned |= things
    return mentioned


def _name(mentioned: set[str], types: dict[str, str]) -> dict[str, str]:
    """ALFWorld's names: numbers count down along the sorted ids, and skip things that no fact mentions."""
    names = {}
    counts: Counter[str] = Counter()
    for thing in sorted(mentioned, reverse=True):
        if types[thing] not in _NAMED and "_bar_" not in thing:
            continue
        match = _ID.fullmatch(thing)
        if not match:
            raise UnsupportedError(f"the id {thing[:100]!r}, which is not of the form NAME_bar_POSITION")
        noun = match[1] + "basin" if "basin" in thing else match[1]
        counts[noun] += 1
        names[thing] = f"{noun} {counts[noun]}"
    return names


def _check_goal(game: Game, types: dict[str, str]) -> None:
    goal = game.goal
    if types.get(goal.thing) != "otype" or types.get(goal.target) != ("otype" if goal.family == "look" else "rtype"):
        raise PddlError(f"its goal needs {goal.thing} and {goal.target}, which are not declared as such types")
    if len(game.of_kind(goal.thing)) < goal.count or not game.of_kind(goal.target):
        raise PddlError(f"its goal needs {goal.count} {goal.thing} and a {goal.target}, which the room lacks")


def _one_each(pairs: list[list[str]], what: str) -> dict[str, str]:
    values: dict[str, str] = {}
    for thing, value in pairs:
        if values.setdefault(thing, value) != value:
            raise UnsupportedError(f"more than one {what} for {thing[:100]!r}")
    return values


def _grouped(pairs: list[list[str]]) -> dict[str, list[str]]:
    groups: dict[str, set[str]] = {}
    for member, group in pairs:
        groups.setdefault(group, set()).add(member)
    return {group: sorted(members) for group, members in groups.items()}
