from hypothesis import given, settings
from hypothesis import strategies as st

from evoh_memory.index import KeywordIndex
from evoh_memory.keywords import by_overlap

texts = st.lists(st.sampled_from(["egg", "eggs", "mug", "pan", "sink", "the", "Key", "7"]), max_size=6).map(" ".join)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(texts, max_size=20), texts, st.integers(1, 8))
def test_the_index_ranks_as_a_full_scan_does(items, query, top):
    index = KeywordIndex(range(len(items)), items.__getitem__)
    assert index.search(query, top) == by_overlap(query, range(len(items)), items.__getitem__, top)
