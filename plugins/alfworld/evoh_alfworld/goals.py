"""The goals of the six task families, written to PDDL and recognised in it."""

import re
from dataclasses import dataclass
from functools import cache

from evoh_alfworld.pddl import UnsupportedError, normalise

FAMILIES = {
    "pick": "pick_and_place_simple",
    "look": "look_at_obj_in_light",
    "clean": "pick_clean_then_place_in_recep",
    "heat": "pick_heat_then_place_in_recep",
    "cool": "pick_cool_then_place_in_recep",
    "pick2": "pick_two_obj_and_place",
}
"""Each family's short name, and the name that starts its task folders."""


@dataclass(frozen=True)
class Treatment:
    """What cleaning, heating or cooling needs and does, in the domain's words."""

    trait: str
    appliance: str
    result: str
    undoes: str | None = None


TREATMENTS = {
    "clean": Treatment("cleanable", "sinkbasintype", "isclean"),
    "heat": Treatment("heatable", "microwavetype", "ishot", undoes="iscool"),
    "cool": Treatment("coolable", "fridgetype", "iscool", undoes="ishot"),
}

_PLACED = "(and (exists (?r - receptacle) (exists ({} - object) (and {}))))"
_TYPED = "(objectType {0} <thing>) (receptacleType ?r <target>)"
_FORMULAS = {
    "pick": _PLACED.format("?o", f"(inReceptacle ?o ?r) {_TYPED.format('?o')}"),
    "look": (
        "(and (exists (?ot - object ?r - receptacle ?a - agent ?l - location)"
        " (and (objectType ?ot <target>) (toggleable ?ot) (isToggled ?ot)"
        " (receptacleAtLocation ?r ?l) (atLocation ?a ?l) (inReceptacle ?ot ?r)))"
        " (exists (?o - object ?a - agent) (and (objectType ?o <thing>) (holds ?a ?o))))"
    ),
    "pick2": _PLACED.format(
        "?o1",
        f"{_TYPED.format('?o1')} (inReceptacle ?o1 ?r)"
        f" (exists (?o2 - object) (and (not (= ?o1 ?o2)) {_TYPED.format('?o2')} (inReceptacle ?o2 ?r)))",
    ),
    **{
        verb: _PLACED.format("?o", f"({how.trait} ?o) {_TYPED.format('?o')} ({how.result} ?o) (inReceptacle ?o ?r)")
        for verb, how in TREATMENTS.items()
    },
}


@dataclass(frozen=True)
class Goal:
    """`thing` is the type of object to handle; `target` the type of its receptacle or, for `look`, of the lamp."""

    family: str
    thing: str
    target: str

    @property
    def count(self) -> int:
        """How many objects must end up in one receptacle."""
        return 2 if self.family == "pick2" else 1

    def to_pddl(self) -> str:
        return _FORMULAS[self.family].replace("<thing>", self.thing).replace("<target>", self.target)


def family_of(task_folder: str) -> str | None:
    """The family of a folder such as `pick_and_place_simple-Mug-None-Desk-308`."""
    prefix = task_folder.partition("-")[0]
    return next((family for family, name in FAMILIES.items() if name == prefix), None)


def recognise_goal(formula: str) -> Goal:
    """The goal that a normalised formula states."""
    for family, pattern in _patterns().items():
        if match := pattern.fullmatch(formula):
            return Goal(family, match["thing"], match["target"])
    raise UnsupportedError("a goal outside the six task families")


@cache
def _patterns() -> dict[str, re.Pattern[str]]:
    patterns = {}
    for family, formula in _FORMULAS.items():
        pattern = re.escape(normalise(formula))
        for slot in ("thing", "target"):
            first, *later = pattern.split(f"<{slot}>")
            pattern = first + rf"(?P<{slot}>\w+)" + f"(?P={slot})".join(later)
        patterns[family] = re.compile(pattern)
    return patterns
