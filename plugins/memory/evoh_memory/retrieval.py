"""Ranks texts against a query, by BM25 or by embeddings.

A retriever is a string: "bm25", or the name or folder of a sentence-transformers model. Models and vectors are kept
once per process, so a method holds only that string and stays cheap to copy.
"""

import functools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from evoh import InputError

BM25 = "bm25"
CACHED_VECTORS = 20_000

_WORD = re.compile(r"[^\W_]+")


class Match(NamedTuple):
    position: int
    """Where the text is in the list that was searched."""
    score: float


def search(query: str, texts: Sequence[str], retriever: str, min_cosine: float | None = None) -> list[Match]:
    """Rank the texts, best first and the earlier of equals first.

    BM25 leaves out texts that share no word with the query. Embeddings leave out those below `min_cosine`.
    """
    if not texts:
        return []
    if retriever == BM25:
        matches = [Match(*pair) for pair in enumerate(_bm25(query, texts)) if pair[1] > 0]
    else:
        scores = (cosine(query, text, retriever) for text in texts)
        matches = [Match(*pair) for pair in enumerate(scores) if min_cosine is None or pair[1] >= min_cosine]
    return sorted(matches, key=lambda match: -match.score)


def cosine(first: str, second: str, model: str) -> float:
    """The cosine of two texts' embeddings."""
    return float(_embed(model, first) @ _embed(model, second))


def _bm25(query: str, texts: Sequence[str]) -> list[float]:
    from rank_bm25 import BM25Plus

    documents = [_WORD.findall(text.lower()) for text in texts]
    if not any(documents):
        return []
    # With no delta this is BM25 with a positive IDF. Okapi's is zero or less in a memory of one or two entries.
    return [float(score) for score in BM25Plus(documents, delta=0).get_scores(_WORD.findall(query.lower()))]


@functools.lru_cache(maxsize=CACHED_VECTORS)
def _embed(model: str, text: str) -> Any:
    # One text at a time: padding changes the last digits, and a batch's contents would depend on the order of workers.
    return _load(model).encode(text, normalize_embeddings=True, show_progress_bar=False)


@functools.cache
def _load(model: str) -> Any:
    instead = f"Or set method.retriever={BM25}, which needs no model."
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError:
        raise InputError(
            f"Retrieval with {model} needs sentence-transformers: pip install sentence-transformers. {instead}"
        ) from None
    try:
        # On the CPU, so that a policy keeps the whole of its GPU.
        return SentenceTransformer(model, device="cpu")
    except (OSError, ValueError) as error:
        reason = (str(error).splitlines() or [type(error).__name__])[0]
        raise InputError(f"Cannot load the embedding model {model!r}: {reason} Check its name. {instead}") from None
