"""Ranking by keyword overlap."""

import functools
import itertools
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable
from typing import TypeVar

T = TypeVar("T")

SHORTEST_PART = 3
"""A shorter word is not looked for at the end of a longer one."""

_WORD = re.compile(r"[^\W\d_]+")
_FILLER = frozenset(
    re.findall(r"\w+", "a an and are at be for from how i in is it of on or some the them to where with")
)
_PLURAL_ENDINGS = (
    (re.compile(r"(?<!s)s$"), ""),
    (re.compile(r"(?<=^kni)ve$|(?<=^wi)ve$"), "fe"),
    (re.compile(r"(?<=el|al|ea|oa)ve$"), "f"),
    (re.compile(r"(?<=\w\w)ie$"), "y"),
    (re.compile(r"(?<=\wo|\wx|ch|sh|ss)e$"), ""),
)


@functools.lru_cache(maxsize=65_536)
def stem(word: str) -> str:
    """The same string for a noun and its plural: "potato" for "potatoes", "knife" for "knives".

    It is not always a word: "shoe" and "shoes" both give "sho".
    """
    for ending, replacement in _PLURAL_ENDINGS:
        word = ending.sub(replacement, word)
    return word


@functools.lru_cache(maxsize=4096)
def keywords(text: str) -> frozenset[str]:
    """The words of a text in lower case, without numbers, filler or plural endings."""
    return frozenset(_stems(text))


def _stems(text: str) -> list[str]:
    # Text from macOS or the web may hold accents as separate characters, or full-width letters.
    words = _WORD.findall(unicodedata.normalize("NFKC", text).lower())
    return [short for word in words if word not in _FILLER and (short := stem(word))]


def names_meant(query: str, names: Collection[str]) -> list[str]:
    """The one-word names that a query spells another way: "remotecontrol" for "remote control", "desklamp" for "lamp".

    A word that is itself one of the names is taken at its word, so "box" does not bring up "tissuebox".
    """
    words = _stems(query)
    stems = {name: stem(name) for name in names}
    known = set(stems.values())
    joined = {first + second: (first, second) for first, second in itertools.pairwise(words)}
    explained = known.union(*(parts for whole, parts in joined.items() if whole in known))
    endings = tuple(word for word in words if word not in explained and len(word) >= SHORTEST_PART)
    return [name for name, short in stems.items() if short in joined or short.endswith(endings)]


def by_overlap(query: str, items: Iterable[T], text_of: Callable[[T], str], top: int) -> list[T]:
    """The items that share the most keywords with the query, and at least one. Ties keep their order."""
    wanted = keywords(query)
    scored = [(shared, item) for item in items if (shared := len(wanted & keywords(text_of(item))))]
    return [item for _, item in sorted(scored, key=lambda pair: -pair[0])[:top]]


def similarity(first: str, second: str) -> float:
    """The share of their keywords that two texts have in common."""
    one, other = keywords(first), keywords(second)
    return len(one & other) / len(one | other) if one or other else 0.0
