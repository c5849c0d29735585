"""BM25 with Lucene's rounding, so that close scores and ties fall in the reference's order."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from evoh_webshop.analysis import terms

MAX_RESULTS = 50
K1, B = np.float32(0.9), np.float32(0.4)

_ONE = np.float32(1)
_EXACT_LENGTHS = 24


class Index:
    """Ranks documents, which are given by id."""

    def __init__(self, documents: Mapping[str, str]) -> None:
        # Numbered in the order of their ids, so that a stable sort breaks ties by id.
        self._ids = sorted(documents)
        self._occurrences: dict[str, list[int]] = defaultdict(list)
        self._postings: dict[str, tuple[NDArray[np.intp], NDArray[np.float32], np.float32]] = {}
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
        totals = np.zeros(len(self._ids), dtype=np.float64)
        for term, count in Counter(terms(query)).items():
            if term in self._occurrences:
                numbers, divisors, idf = self._posting(term)
                weight = np.float32(count) * idf
                totals[numbers] += weight - weight / divisors
        matching = np.flatnonzero(totals)
        scores = totals[matching].astype(np.float32)
        best = np.argsort(-scores, kind="stable")[:MAX_RESULTS]
        return dict(zip([self._ids[number] for number in matching[best].tolist()], scores[best].tolist(), strict=True))

    def _posting(self, term: str) -> tuple[NDArray[np.intp], NDArray[np.float32], np.float32]:
        """The term's documents, `1 + tf / norm` for each, and its idf. Built on first use, to keep the start quick."""
        if term not in self._postings:
            numbers, frequencies = np.unique(self._occurrences[term], return_counts=True)
            idf = math.log(1 + (self._documents_with_terms - len(numbers) + 0.5) / (len(numbers) + 0.5))
            divisors = _ONE + frequencies.astype(np.float32) * self._inverse_norms[numbers]
            self._postings[term] = numbers, divisors, np.float32(idf)
        return self._postings[term]


def _stored_length(length: int) -> int:
    """Lucene keeps a document's length in one byte: exact when short, and otherwise to four significant bits."""
    excess = length - _EXACT_LENGTHS
    if excess < 0:
        return length
    dropped_bits = max(0, excess.bit_length() - 4)
    return _EXACT_LENGTHS + (excess >> dropped_bits << dropped_bits)
