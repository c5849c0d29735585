"""The records of a bank's history: what each saved change did to its entries."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from evoh import Edit
from evoh_memory.bank import Lesson

Author = Literal["person", "consolidator", "program"]


class Difference(Struct, frozen=True):
    """One entry before and after a change. None means that it was not in the bank."""

    id: str
    before: Lesson | None
    after: Lesson | None


class Change(Struct, frozen=True):
    """One line of `history.jsonl`. Changes are numbered by their line, from 1."""

    time: str
    by: Author
    summary: str
    differences: list[Difference]
    edits: list[Edit] = []
    """What the consolidator proposed, with its evidence, and the evictions that followed."""
    version: int = 1


def differences(before: Mapping[str, Lesson], after: Mapping[str, Lesson]) -> list[Difference]:
    """The entries that were added, changed or removed."""
    pairs = ((name, before.get(name), after.get(name)) for name in {**before, **after})
    return [Difference(name, old, new) for name, old, new in pairs if not same_content(old, new)]


def same_content(one: Lesson | None, other: Lesson | None) -> bool:
    """Counts make no history, since every recall changes them."""
    parts = ("category", "advice", "title", "context", "task_type", "pinned")
    return all(getattr(one, part, None) == getattr(other, part, None) for part in parts)
