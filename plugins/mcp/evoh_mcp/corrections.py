"""A person's changes to a bank. Each is saved under the folder's lock, with a line of history."""

import itertools
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

import evoh
from evoh_memory.bank import (
    BANK_FILE,
    BY_TASK,
    GENERAL,
    PRIOR_PREFIX,
    PRIORS,
    Bank,
    Lesson,
    Removal,
    load_bank,
    save_bank,
)
from evoh_memory.folder import SharedFolder
from evoh_memory.history import Change, Item, items_of, same_content, thing_key

MAX_TEXT_CHARACTERS = 2_000


def folder_of(path: Path) -> SharedFolder:
    path = path.expanduser()
    if path.is_file() and path.name != BANK_FILE:
        raise evoh.InputError(f"A bank's history is kept in its folder. Copy {path} into a folder as {BANK_FILE}.")
    return SharedFolder(path.parent if path.is_file() else path)


def correct(path: Path, change: Callable[[Bank], str], *, create: bool = False) -> Change:
    """Load the bank, apply `change`, which returns its summary, and save."""
    folder = folder_of(path)
    if not create and not folder.has_memory():
        raise evoh.InputError(f"There is no bank in {folder.path}.")
    with folder.locked():
        bank = load_bank(folder.path) if folder.has_memory() else Bank()
        summary = change(bank)
        return folder.commit(lambda draft: save_bank(bank, draft), "person", summary)


def find(bank: Bank, name: str) -> Item:
    items = items_of(bank)
    if name not in items:
        raise evoh.unknown("entry", name, items, "`evoh bank list` and `evoh bank search` print the ids.")
    return items[name]


def add(bank: Bank, item: Item) -> str:
    """The item's id is chosen here."""
    taken = items_of(bank)
    if item.task_type and item.category != BY_TASK:
        raise evoh.InputError(f"Only {BY_TASK} have a task type. Add --category {BY_TASK}.")
    if item.category == PRIORS:
        if not item.title.strip():
            raise evoh.InputError('A search prior needs its thing, as in: "shelf, drawer" --title mug.')
        name = PRIOR_PREFIX + thing_key(item.title)
        if name in taken:
            raise evoh.InputError(f"The bank has {name} already. Change it with `evoh bank edit`.")
    else:
        used = taken.keys() | {removal.id for removal in bank.removals}
        name = next(name for number in itertools.count(1) if (name := f"own_{number:03d}") not in used)
    task_type = (item.task_type or "any") if item.category == BY_TASK else ""
    _put(bank, name, None, _checked(replace(item, id=name, task_type=task_type, pinned=True)))
    return f"added {name}"


def edit(bank: Bank, name: str, fields: dict[str, str]) -> str:
    item = find(bank, name)
    if item.category == PRIORS and fields.keys() != {"text"}:
        raise evoh.InputError('Only the places of a search prior can change, as in: "shelf, drawer".')
    _put(bank, name, item, _checked(replace(item, **fields, pinned=True)))
    return f"edited {name}"


def remove(bank: Bank, name: str) -> str:
    _put(bank, name, find(bank, name), None)
    return f"removed {name}"


def set_pin(bank: Bank, name: str, pinned: bool) -> str:
    item = find(bank, name)
    _put(bank, name, item, replace(item, pinned=pinned))
    return f"{'pinned' if pinned else 'unpinned'} {name}"


def revert(bank: Bank, change: Change, number: int, force: bool) -> str:
    """What comes back after a change that no person made is pinned, or the next consolidation would redo that."""
    items = items_of(bank)
    moved = [each.id for each in change.differences if not same_content(items.get(each.id), each.after)]
    if moved and not force:
        raise evoh.InputError(
            f"{', '.join(moved[:5])} changed again after change {number}. Revert that first, or add --force."
        )
    for difference in change.differences:
        restored = difference.before
        if restored and change.by != "person":
            restored = replace(restored, pinned=True)
        _put(bank, difference.id, items.get(difference.id), restored)
    return f"reverted change {number}"


def _put(bank: Bank, name: str, current: Item | None, item: Item | None) -> None:
    """Set or delete one entry. The wording that it replaces is listed as removed, so that it is not learned again."""
    old, new = _as_removal(current), _as_removal(item)
    bank.removals = [removal for removal in bank.removals if removal != new]
    if old and old != new and old not in bank.removals:
        bank.removals.append(old)
    if name.startswith(PRIOR_PREFIX):
        _put_prior(bank, name.removeprefix(PRIOR_PREFIX), item)
    else:
        _put_lesson(bank, name, item)


def _as_removal(item: Item | None) -> Removal | None:
    if item is None:
        return None
    return Removal(item.id) if item.category == PRIORS else Removal(item.id, item.title, item.text, item.task_type)


def _put_prior(bank: Bank, thing: str, item: Item | None) -> None:
    bank.priors = {each: places for each, places in bank.priors.items() if thing_key(each) != thing}
    bank.pinned_priors = [each for each in bank.pinned_priors if thing_key(each) != thing]
    if item:
        bank.priors[thing] = _places(item.text)
        if item.pinned:
            bank.pinned_priors.append(thing)


def _put_lesson(bank: Bank, name: str, item: Item | None) -> None:
    """A lesson that is replaced keeps its place, since the order breaks ties in recall and in eviction."""
    new = [Lesson(name, item.title, item.text, item.context, item.usage, item.extra, item.pinned)] if item else []
    for _, _, shelf in bank.shelves():
        for position, lesson in enumerate(shelf):
            if lesson.id == name:
                shelf[position : position + 1] = new
                return
    if item and item.category == BY_TASK:
        bank.by_task.setdefault(item.task_type, []).extend(new)
    elif item:
        (bank.general if item.category == GENERAL else bank.mistakes).extend(new)


def _checked(item: Item) -> Item:
    if not (_places(item.text) if item.category == PRIORS else item.text.strip()):
        raise evoh.InputError("An entry needs a text. To delete one, use `evoh bank remove`.")
    if max(map(len, (item.text, item.title, item.context))) > MAX_TEXT_CHARACTERS:
        raise evoh.InputError(f"An entry's text, title and context hold at most {MAX_TEXT_CHARACTERS:,} characters.")
    return item


def _places(text: str) -> list[str]:
    return [thing_key(place) for place in text.split(",") if place.strip()]
