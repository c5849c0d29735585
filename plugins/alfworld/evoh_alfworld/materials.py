"""What generated games are made of: rooms, what furniture holds, and the task sentences. It needs no other package."""

import tomllib
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import NamedTuple

_KITCHENS, _LIVING_ROOMS, _BEDROOMS, _BATHROOMS = (list(range(first, first + 30)) for first in (1, 201, 301, 401))
_EVERY_ROOM = _KITCHENS + _LIVING_ROOMS + _BEDROOMS + _BATHROOMS

PLANS = {
    "pick": _EVERY_ROOM,
    "look": _LIVING_ROOMS + _BEDROOMS,
    "clean": _KITCHENS + _BATHROOMS,
    "heat": _KITCHENS,
    "cool": _KITCHENS,
    "pick2": _EVERY_ROOM,
}
"""The numbers of the floor plans in which each family can be set."""
HELD_OUT = frozenset(plan for plan in _EVERY_ROOM if plan % 100 <= 6)
"""The floor plans of `valid_unseen`: the first six of each type of room."""
SENTENCES = {
    "pick": ("put a {thing} in {target}", "put some {thing} on {target}"),
    "look": ("look at {thing} under the {target}", "examine the {thing} with the {target}"),
    "clean": ("put a clean {thing} in {target}", "clean some {thing} and put it in {target}"),
    "heat": ("put a hot {thing} in {target}", "heat some {thing} and put it in {target}"),
    "cool": ("put a cool {thing} in {target}", "cool some {thing} and put it in {target}"),
    "pick2": ("put two {thing} in {target}", "find two {thing} and put them in {target}"),
}
"""The two ways in which the benchmark words each family's task."""


class Furniture(NamedTuple):
    kind: str
    position: str
    spot: str
    """Where the agent stands to reach it."""


class FloorPlan(NamedTuple):
    furniture: list[Furniture]
    things: list[str]
    """The types of portable thing found in the room, and its lamp if it has one."""


@dataclass(frozen=True)
class Materials:
    """Types keep ALFWorld's spelling, such as `CounterTop`."""

    holds: dict[str, frozenset[str]]
    """What each type of fixed receptacle takes."""
    traits: dict[str, frozenset[str]]
    """The types of which each PDDL predicate holds."""
    floor_plans: dict[int, FloorPlan]


@cache
def materials() -> Materials:
    """The tables of `materials.toml`."""
    tables = tomllib.loads(files("evoh_alfworld").joinpath("materials.toml").read_text(encoding="utf-8"))
    holds = {kind: frozenset(things.split()) for kind, things in tables["holds"].items()}
    traits = {trait: frozenset(kinds.split()) for trait, kinds in tables["traits"].items()}
    return Materials(
        holds=holds,
        traits={"pickupable": frozenset().union(*holds.values()), **traits},
        floor_plans={int(number): _floor_plan(**room) for number, room in tables["rooms"].items()},
    )


def _floor_plan(things: str, furniture: str) -> FloorPlan:
    return FloorPlan([Furniture(*piece.split("@")) for piece in furniture.split()], things.split())
