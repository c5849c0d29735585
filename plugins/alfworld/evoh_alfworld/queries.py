"""Reads which things a `track` query asks about, however a model words it."""

import re
from dataclasses import dataclass
from functools import cache

from evoh_alfworld.materials import materials

HELD = "hand"
"""The place of the object that the agent carries."""
SHORTEST_PART = 4
"""A shorter word is not looked for inside the game's compound names."""
LONGEST_NAME = 3
"""The most words that a name is written in, as in "toilet paper hanger"."""

_TOKEN = re.compile(r"[a-z]+|\d+")
_WORDS_FOR_HELD = ("hand", "hands", "inventory", "held", "holding", "carrying")
_PLURAL_ENDINGS = (("", ""), ("s", ""), ("es", ""), ("ves", "f"), ("ves", "fe"))


@dataclass(frozen=True)
class Subject:
    """One thing asked about. "lamp 2" is `Subject("lamp 2", {"desklamp", "floorlamp"}, "2")`."""

    words: str
    kinds: frozenset[str]
    number: str = ""

    def matches(self, name: str) -> bool:
        kind, _, number = name.partition(" ")
        return kind in self.kinds and self.number in ("", number)


def read_subjects(query: str, seen_kinds: set[str]) -> list[Subject]:
    """The subjects of "potatoes", "pot 2, desk lamp" or "where is the remote?". Other words are passed over."""
    tokens, known = _TOKEN.findall(query.lower()), _vocabulary() | seen_kinds
    subjects, position = [], 0
    while position < len(tokens):
        kinds, length = _kinds_at(tokens[position : position + LONGEST_NAME], known)
        end, number = position + length, ""
        if end < len(tokens) and tokens[end].isdigit() and kinds:
            end, number = end + 1, tokens[end]
        if kinds:
            subjects.append(Subject(" ".join(tokens[position:end]), kinds, number))
        position = end
    return list(dict.fromkeys(subjects))


def _kinds_at(tokens: list[str], known: frozenset[str]) -> tuple[frozenset[str], int]:
    """The kinds that the first tokens name, and how many tokens that takes. The longest name wins."""
    for length in range(len(tokens), 0, -1):
        if kinds := known & _singulars("".join(tokens[:length])):
            return kinds, length
    if tokens[0] in _WORDS_FOR_HELD:
        return frozenset({HELD}), 1
    parts = tuple(form for form in _singulars(tokens[0]) if len(form) >= SHORTEST_PART)
    return frozenset(kind for kind in known if kind.endswith(parts) or kind.startswith(parts)), 1


def _singulars(word: str) -> set[str]:
    return {word.removesuffix(plural) + singular for plural, singular in _PLURAL_ENDINGS if word.endswith(plural)}


@cache
def _vocabulary() -> frozenset[str]:
    """The game's nouns, so that "knife" is not taken for "butterknife" while no knife has been seen."""
    tables = materials()
    return frozenset(kind.lower() for kind in set(tables.holds).union(*tables.traits.values()))
