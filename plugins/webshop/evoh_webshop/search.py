"""BM25 with Lucene's rounding, so that close scores and ties fall in the reference's order."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from evoh_webshop.analysis import terms
from evoh_webshop.limits import MAX_RESULTS

K1, B = np.float32(0.9), np.float32(0.4)

_ONE = np.float32(1)
_EXACT_LENGTHS = 24


class Index:
    """Ranks documents, which are given by id."""

    def __init__(self, documents: Mapping[str, str]) -> None:
        # Numbered in the order of their ids, so that a stable sort breaks ties by id.
        self._ids = sorted(documents)
        self._occurrences: dict[str, list[int]] = defaultdict(list)
        # A term is scored on first use, which keeps the start quick.
        self._postings = lru_cache(maxsize=32_768)(self._score_term)
        lengths = []
        for number, name in enumerate(self._ids):
            found = terms(documents[name])
            lengths.append(len(found))
            for term in found:
                self._occurrences[term].append(number)
        self._documents_with_terms = sum(length > 0 for length in lengths)
        mean = np.float32(sum(lengths) / self._documents_with_terms if any(lengths) else 1)
        stored = np.array([_stored_length(length) for length in lengths], dtype=np.float32)
        self._inverse_norms = _ONE / (K1 * ((_ONE - B) + B * stored / mean))

    def search(self, query: str) -> dict[str, float]:
        """The ids of the best documents that hold any term of the query, best first, with their scores."""
        counts = Counter(term for term in terms(query) if term in self._occurrences)
        if not counts:
            return {}
        numbers, term_scores = zip(*(self._postings(*each) for each in counts.items()), strict=True)
        totals = np.bincount(np.concatenate(numbers), np.concatenate(term_scores))  # Adds in float64, as Lucene does.
        scores = totals.astype(np.float32)
        # A stable sort is slow, so only the documents that score at least as much as the last result take part.
        lowest = np.sort(scores)[-MAX_RESULTS:][0]
        contenders = np.flatnonzero(scores >= lowest if lowest else scores)
        best = contenders[np.argsort(-scores[contenders], kind="stable")[:MAX_RESULTS]]
        return dict(zip([self._ids[number] for number in best.tolist()], scores[best].tolist(), strict=True))

    def _score_term(self, term: str, count: int) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
        """The documents that hold a term, and what each scores when the query has the term `count` times."""
        numbers, frequencies = np.unique(self._occurrences[term], return_counts=True)
        idf = math.log(1 + (self._documents_with_terms - len(numbers) + 0.5) / (len(numbers) + 0.5))
        weight = np.float32(count) * np.float32(idf)
        return numbers, weight - weight / (_ONE + frequencies.astype(np.float32) * self._inverse_norms[numbers])


def _stored_length(length: int) -> int:
    """Lucene keeps a document's length in one byte: exact when short, and otherwise to four significant bits."""
    excess = length - _EXACT_LENGTHS
    if excess < 0:
        return length
    dropped_bits = max(0, excess.bit_length() - 4)
    return _EXACT_LENGTHS + (excess >> dropped_bits << dropped_bits)
