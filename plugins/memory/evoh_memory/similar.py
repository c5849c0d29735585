"""Finds the texts that share most of their keywords with another, without comparing every pair."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable

from evoh_memory.keywords import keywords


class SimilarTexts:
    """An index for `keywords.similarity(a, b) >= threshold`, by prefix filtering.

    Two texts of ten keywords that are 70% alike must share two of their five rarest words. So a text is indexed under
    the pairs of those words, and a search reads only the few texts that share a pair. `corpus` says which words are
    rare. It changes the speed, never the results.
    """

    def __init__(self, threshold: float, corpus: Iterable[str]) -> None:
        self._threshold = threshold
        self._frequency = Counter(word for text in corpus for word in keywords(text))
        self._words: list[frozenset[str]] = []
        self._holders: dict[tuple[str, ...], list[int]] = {}

    def add(self, text: str) -> None:
        """Index a text under the next position, counted from 0."""
        words = keywords(text)
        for key in self._keys(words):
            self._holders.setdefault(key, []).append(len(self._words))
        self._words.append(words)

    def first_like(self, text: str) -> int | None:
        """The position of the earliest indexed text that is alike."""
        words = keywords(text)
        candidates = {position for key in self._keys(words) for position in self._holders.get(key, ())}
        for position in sorted(candidates):
            other = self._words[position]
            shared = len(words & other)
            if shared / (len(words) + len(other) - shared) >= self._threshold:
                return position
        return None

    def _keys(self, words: frozenset[str]) -> list[tuple[str, ...]]:
        # The margin keeps 0.7 * 10, which is a little over 7 in floating point, from being rounded up to 8.
        must_share = math.ceil(self._threshold * len(words) - 1e-9)
        rarest = sorted(words, key=lambda word: (self._frequency[word], word))[: len(words) - must_share + 2]
        # A text so short that one shared word is enough is indexed under single words too.
        singles = [(word,) for word in rarest] if must_share <= 1 else []
        return [*itertools.combinations(rarest, 2), *singles]
