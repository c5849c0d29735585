"""Splits text into words: `keywords` for ranking by overlap, and `spell` for the full-text index."""

import functools
import itertools
import math
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")

SHORTEST_PART = 3
"""A shorter word is not looked for at the end of a longer one."""

_WORD = re.compile(r"[^\W\d_]+")
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003134f"
"""Scripts whose words are not set apart: Thai, Lao, Burmese, Khmer, Japanese, Chinese and Korean."""
_UNSPACED_RUN = re.compile(f"([{_UNSPACED}]+)")
_ASCII_TOKEN = re.compile(r"[a-z0-9]+")
# The ranges are the vowel signs of India's scripts, which `\w` leaves out.
_TOKEN = re.compile(rf"[{_UNSPACED}]|(?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])+")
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


def spell(text: str) -> str:
    """Every word and number, each between spaces, so that one text holds another just if its spelling does.

    "Orders: A-7" gives " order a 7 ". In a script without spaces, each character is a word.
    """
    if text.isascii():
        tokens = _ASCII_TOKEN.findall(text.lower())
    else:
        tokens = _TOKEN.findall(unicodedata.normalize("NFKC", text).casefold())
    return f" {' '.join([(stem(each) or each) if each[-1] in 'se' and each.isalpha() else each for each in tokens])} "


def phrases(query: str, *, filler: bool = False) -> list[str]:
    """The spelling of each word of a query. Text without spaces gives each pair of neighbouring characters."""
    pieces = []
    for word in query.split():
        for position, run in enumerate(_UNSPACED_RUN.split(word)):
            pieces += [run[start : start + 2] for start in range(max(1, len(run) - 1))] if position % 2 else [run]
    spelt = (spell(piece) for piece in pieces if filler or piece.lower() not in _FILLER)
    return list(dict.fromkeys(filter(str.strip, spelt)))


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


def by_rarity(words: Sequence[str], spellings: Sequence[str]) -> list[int]:
    """The positions of the texts that have any of these `phrases`. A rare one counts more. Ties keep their order."""
    scores: dict[int, float] = {}
    for word in words:
        holders = [position for position, spelling in enumerate(spellings) if word in spelling]
        for position in holders:
            scores[position] = scores.get(position, 0) + 1 + math.log(len(spellings) / len(holders))
    return sorted(scores, key=lambda position: (-scores[position], position))


def similarity(first: str, second: str) -> float:
    """The share of their keywords that two texts have in common."""
    one, other = keywords(first), keywords(second)
    return len(one & other) / len(one | other) if one or other else 0.0
