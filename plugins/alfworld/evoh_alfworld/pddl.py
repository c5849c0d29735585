"""Reads the PDDL problem of a game: its objects, its initial facts and the text of its goal."""

import re
from collections import defaultdict
from dataclasses import dataclass

_COMMENT = re.compile(r";[^\n]*")
_HEADER = re.compile(r"\s*\(\s*define\s*\(\s*problem\s+[^\s()]+\s*\)\s*\(\s*:domain\s+alfred\s*\)\s*\(\s*:objects\s")
_INIT = re.compile(r"\s*\(\s*:init\b")
_COST = re.compile(r"\(\s*=\s*\(\s*(?:total-cost|distance\s+\w+\s+\w+)\s*\)\s*\d+\s*\)")
_METRIC = " ( :metric minimize ( total-cost ) )"


class PddlError(ValueError):
    """Text that is not a PDDL problem."""


class UnsupportedError(ValueError):
    """Something that may be a valid game, but not one that the fast engine implements."""


@dataclass(frozen=True)
class Problem:
    """A problem in lower case, as the planner reads it."""

    types: dict[str, str]
    facts: dict[str, list[list[str]]]
    goal: str


def normalise(text: str) -> str:
    """PDDL without its comments, letter case and layout: tokens joined by single spaces."""
    return " ".join(_COMMENT.sub("", text).lower().replace("(", " ( ").replace(")", " ) ").split())


def parse_problem(text: str) -> Problem:
    """Split a problem into its sections.

    Most of a load is spent here, so the flat sections are cut with string methods and no tree is built.
    """
    text = (_COMMENT.sub("", text) if ";" in text else text).lower()
    if not text.isascii():
        raise PddlError("its problem has characters outside ASCII")
    if text.count("(") != text.count(")"):
        raise PddlError("the brackets of its problem do not balance")
    missing = [section for section in (":objects", ":init", ":goal") if section not in text]
    if missing:
        raise PddlError(f"its problem has no {missing[0]} section")
    header = _HEADER.match(text)
    if not header:
        raise UnsupportedError("a problem that does not open with the domain `alfred` and its objects")
    objects, _, rest = text[header.end() :].partition(")")
    init = _INIT.match(rest)
    if not init or "(" in objects:
        raise PddlError("its :objects section is not a list of names followed by :init")
    facts, _, goal = rest[init.end() :].partition(":goal")
    return Problem(_parse_objects(objects), _parse_facts(facts), _parse_goal(goal))


def _parse_objects(text: str) -> dict[str, str]:
    words = text.split()
    names, dashes, types = words[::3], words[1::3], words[2::3]
    if len(words) % 3 or set(dashes) != {"-"}:
        raise UnsupportedError("objects that are not declared one by one as `name - type`")
    declared = dict(zip(names, types, strict=True))
    if len(declared) < len(names):
        raise PddlError("it declares an object twice")
    return declared


def _parse_facts(text: str) -> dict[str, list[list[str]]]:
    if "=" in text:
        text = _COST.sub("", text)  # Costs guide the planner and never reach the player.
    # The text ends with the bracket that closes :init and the one that opens :goal.
    *pieces, end, opening = ["", *text.split(")")]
    if end.strip() or opening.strip() != "(":
        raise UnsupportedError("an :init section that is not a list of plain facts followed by :goal")
    facts: dict[str, list[list[str]]] = defaultdict(list)
    for piece in pieces[1:]:
        gap, _, fact = piece.partition("(")
        words = fact.split()
        if gap.strip() or not words or "(" in fact:
            raise UnsupportedError(f"an initial fact that is negated, nested or empty, near {piece.strip()[:60]!r}")
        facts[words[0]].append(words[1:])
    return dict(facts)


def _parse_goal(text: str) -> str:
    goal = normalise(text).removesuffix(" )").removesuffix(_METRIC)
    return goal.removesuffix(" )")
