"""Ranking by keyword overlap."""

import functools
import re
from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")

_WORD = re.compile(r"[^\W\d_]+")
_FILLER = frozenset(
    re.findall(r"\w+", "a an and are at be for from how i in is it of on or some the them to where with")
)


@functools.lru_cache(maxsize=4096)
def keywords(text: str) -> frozenset[str]:
    """The words of a text in lower case, without numbers, filler or a plural's s."""
    return frozenset(word.removesuffix("s") for word in _WORD.findall(text.lower()) if word not in _FILLER) - {""}


def by_overlap(query: str, items: Iterable[T], text_of: Callable[[T], str], top: int) -> list[T]:
    """The items that share the most keywords with the query, and at least one. Ties keep their order."""
    wanted = keywords(query)
    scored = [(shared, item) for item in items if (shared := len(wanted & keywords(text_of(item))))]
    return [item for _, item in sorted(scored, key=lambda pair: -pair[0])[:top]]


def similarity(first: str, second: str) -> float:
    """The share of their keywords that two texts have in common."""
    one, other = keywords(first), keywords(second)
    return len(one & other) / len(one | other) if one or other else 0.0
