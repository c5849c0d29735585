import math
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evoh import InputError
from evoh_memory.retrieval import cosine, search

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def test_bm25_scores_match_the_formula():
    matches = search("Egg", ["cool a mug", "heat egg", "egg egg pan pot"], "bm25")
    idf = math.log(4 / 2)
    twice_in_four, once_in_two = 2 * 2.5 / (2 + 1.5 * (0.25 + 0.75 * 4 / 3)), 2.5 / (1 + 1.5 * (0.25 + 0.75 * 2 / 3))
    assert matches == [(2, pytest.approx(idf * twice_in_four)), (1, pytest.approx(idf * once_in_two))]


@pytest.mark.parametrize("others", [[], ["cool a mug"]])
def test_bm25_finds_a_text_in_a_very_small_memory(others):
    assert [match.position for match in search("egg", ["heat_egg", *others], "bm25")] == [0]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.text("ab !", max_size=6), st.lists(st.text("ab !", max_size=6), max_size=5))
def test_bm25_returns_just_the_texts_that_share_a_word(query, texts):
    def words(text):
        return set(text.replace("!", " ").split())

    matches = search(query, texts, "bm25")
    assert {match.position for match in matches} == {n for n, text in enumerate(texts) if words(text) & words(query)}
    assert matches == sorted(matches, key=lambda match: (-match.score, match.position))


def test_a_missing_library_names_both_fixes(monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    assert search("egg", [], "some-model") == []
    with pytest.raises(InputError, match=r"pip install sentence-transformers.*retriever=bm25"):
        search("egg", ["egg"], "some-model")


@pytest.mark.slow
def test_embeddings_rank_by_meaning_and_respect_the_threshold():
    pytest.importorskip("sentence_transformers")
    texts = ["examine the book under the lamp", "warm up an egg", "heat some eggs"]
    assert [match.position for match in search("heat some eggs", texts, MINILM)] == [2, 1, 0]
    assert [match.position for match in search("heat some eggs", texts, MINILM, min_cosine=0.5)] == [2, 1]
    assert cosine("a mug", "a mug", MINILM) == pytest.approx(1, abs=1e-5)


@pytest.mark.slow
def test_a_folder_that_holds_no_model_is_an_input_error(tmp_path):
    pytest.importorskip("sentence_transformers")
    with pytest.raises(InputError, match="Cannot load the embedding model"):
        search("egg", ["egg"], str(tmp_path))
