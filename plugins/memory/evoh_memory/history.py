"""The records of a bank's history: its entries in one flat form, and what each saved change did to them."""

from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct

from evoh import Edit
from evoh_memory.bank import PRIOR_PREFIX, PRIORS, Bank

Author = Literal["person", "consolidator", "program"]


class Item(Struct, frozen=True, omit_defaults=True):
    """A lesson or a search prior. A prior's title is its thing, and its text lists the places."""

    id: str
    category: str
    text: str
    title: str = ""
    context: str = ""
    task_type: str = ""
    pinned: bool = False
    usage: int | None = None
    extra: dict[str, Any] = {}

    @property
    def content(self) -> tuple[object, ...]:
        """The parts whose change makes history. The usage count is not one, since every recall changes it."""
        return self.category, self.text, self.title, self.context, self.task_type, self.pinned


class Difference(Struct, frozen=True):
    """One entry before and after a change. None means that it was not in the bank."""

    id: str
    before: Item | None
    after: Item | None


class Change(Struct, frozen=True):
    """One line of `history.jsonl`. Changes are numbered by their line, from 1."""

    time: str
    by: Author
    summary: str
    differences: list[Difference]
    edits: list[Edit] = []
    """What the consolidator proposed, with its evidence, and the evictions that followed."""
    version: int = 1


def items_of(bank: Bank) -> dict[str, Item]:
    """Every entry of the bank, by id."""
    items = [
        Item(each.id, category, each.advice, each.title, each.context, task_type, each.pinned, each.usage, each.extra)
        for category, task_type, lessons in bank.shelves()
        for each in lessons
    ]
    pinned = {thing_key(thing) for thing in bank.pinned_priors}
    for written, places in bank.priors.items():
        thing = thing_key(written)
        items.append(Item(PRIOR_PREFIX + thing, PRIORS, ", ".join(places), thing, pinned=thing in pinned))
    return {item.id: item for item in items}


def thing_key(thing: str) -> str:
    """Priors ignore case and outer spaces, so "Mug" in a hand-edited file is "mug"."""
    return thing.strip().lower()


def differences(before: Mapping[str, Item], after: Mapping[str, Item]) -> list[Difference]:
    """The entries that were added, changed or removed."""
    pairs = ((name, before.get(name), after.get(name)) for name in {**before, **after})
    return [Difference(name, old, new) for name, old, new in pairs if not same_content(old, new)]


def same_content(one: Item | None, other: Item | None) -> bool:
    if one is None or other is None:
        return one is other
    return one.content == other.content
