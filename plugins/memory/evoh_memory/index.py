"""An inverted index that ranks as `by_overlap` does, without reading every item for each query."""

from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from evoh_memory.keywords import keywords

T = TypeVar("T")


class KeywordIndex(Generic[T]):
    """A set of items is held as an integer whose bit N stands for item N, so one operation covers every item."""

    def __init__(self, items: Iterable[T], text_of: Callable[[T], str]) -> None:
        self._items = list(items)
        self._holders: dict[str, int] = {}
        for position, item in enumerate(self._items):
            bit = 1 << position
            for word in keywords(text_of(item)):
                self._holders[word] = self._holders.get(word, 0) | bit

    def search(self, query: str, top: int) -> list[T]:
        """The items that share the most keywords with the query, and at least one. Ties keep their order."""
        # levels[N] is the set of items that share more than N of the keywords seen so far.
        levels: list[int] = []
        for word in keywords(query):
            rising = self._holders.get(word, 0)
            for depth, level in enumerate(levels):
                levels[depth], rising = level | rising, level & rising
            if rising:
                levels.append(rising)
        found: list[T] = []
        higher = 0
        for level in reversed(levels):
            tied, higher = level ^ higher, level
            while tied and len(found) < top:
                first = tied & -tied
                found.append(self._items[first.bit_length() - 1])
                tied ^= first
        return found
