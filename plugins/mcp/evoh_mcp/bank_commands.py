"""`evoh bank`: read and correct a bank. It is safe to use while a server or an agent is learning into it."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

import msgspec
import typer

import evoh
from evoh_mcp import corrections
from evoh_memory.bank import CATEGORIES, GENERAL, load_bank
from evoh_memory.history import Change, Difference, Item, differences, items_of
from evoh_memory.retrieval import BM25
from evoh_memory.retrieval import search as ranked

Folder = Annotated[Path, typer.Argument(metavar="MEMORY", help="The bank's folder.")]
Name = Annotated[str, typer.Argument(metavar="ID", help="An entry's id, as `evoh bank list` prints it.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
_CATEGORY_HELP = f"One of {', '.join(CATEGORIES)}."


def list_entries(
    memory: Folder, category: Annotated[str | None, typer.Option(help=_CATEGORY_HELP)] = None, as_json: AsJson = False
) -> None:
    """List the entries. A star marks one that is pinned."""
    wanted = CATEGORIES if category is None else [_checked_category(category)]
    _print_items([item for item in _items(memory).values() if item.category in wanted], as_json)


def search(memory: Folder, query: str, top: Annotated[int, typer.Option(min=1)] = 20, as_json: AsJson = False) -> None:
    """Find entries by keyword, the best first."""
    items = list(_items(memory).values())
    matches = ranked(query, [f"{item.title} {item.text} {item.context}" for item in items], BM25)
    _print_items([items[match.position] for match in matches[:top]], as_json)


def show(memory: Folder, name: Name) -> None:
    """Print one entry, where it came from, and each change to it."""
    item = corrections.find(load_bank(memory.expanduser()), name)
    _print(_line(item))
    for key, value in {"uses": item.usage, **item.extra}.items():
        if value is not None:
            _print(f"  {key}: {', '.join(map(str, value)) if isinstance(value, list) else value}")
    for number, change in enumerate(corrections.folder_of(memory).history() if memory.is_dir() else (), start=1):
        if any(difference.id == name for difference in change.differences):
            _print(f"  {_heading(number, change)}")


def add(
    memory: Folder,
    text: Annotated[str, typer.Argument(help="The lesson. For a search prior, its places, separated by commas.")],
    title: Annotated[str, typer.Option(help="For a search prior, its thing.")] = "",
    context: Annotated[str, typer.Option(help="When it applies.")] = "",
    category: Annotated[str, typer.Option(help=_CATEGORY_HELP)] = GENERAL,
    task_type: Annotated[str, typer.Option(help="The task family of a task-specific skill.")] = "",
) -> None:
    """Add an entry. It is pinned."""
    item = Item("", _checked_category(category), text, title, context, task_type)
    _print_made(corrections.correct(memory, lambda bank: corrections.add(bank, item), create=True))


def edit(
    memory: Folder,
    name: Name,
    text: Annotated[str | None, typer.Argument(help="The new text.")] = None,
    title: str | None = None,
    context: str | None = None,
) -> None:
    """Rewrite an entry. It becomes pinned, and its old wording is not learned again."""
    given = {"text": text, "title": title, "context": context}
    fields = {key: value for key, value in given.items() if value is not None}
    if not fields:
        raise evoh.InputError("Give the new text, --title or --context.")
    _print_made(corrections.correct(memory, lambda bank: corrections.edit(bank, name, fields)))


def remove(memory: Folder, name: Name) -> None:
    """Remove an entry. Consolidation will not add it again."""
    _print_made(corrections.correct(memory, lambda bank: corrections.remove(bank, name)))


def pin(memory: Folder, name: Name) -> None:
    """Keep an entry as it is, through consolidation and eviction."""
    _print_made(corrections.correct(memory, lambda bank: corrections.set_pin(bank, name, True)))


def unpin(memory: Folder, name: Name) -> None:
    """Let consolidation and eviction change an entry again."""
    _print_made(corrections.correct(memory, lambda bank: corrections.set_pin(bank, name, False)))


def history(memory: Folder) -> None:
    """List the changes that touched an entry, with the numbers that `diff` and `revert` take."""
    changes = _changes(memory)
    for number, change in changes.items():
        _print(f"{_heading(number, change)} ({', '.join(each.id for each in change.differences[:8])})")
    if not changes:
        _print("No change has been recorded.")


def diff(
    memory: Folder,
    other: Annotated[Path | None, typer.Argument(help="Another bank, to compare this one with.")] = None,
    change: Annotated[int | None, typer.Option(help="A number from `evoh bank history`. By default, the last.")] = None,
) -> None:
    """Print what one change did, or what differs between two banks."""
    if other is None:
        number, found = _change(memory, change)
        _print(_heading(number, found))
        _print_differences(found.differences)
    elif change is None:
        _print_differences(differences(_items(memory), _items(other)))
    else:
        raise evoh.InputError("Name another bank or a --change, but not both.")


def revert(
    memory: Folder,
    change: Annotated[int, typer.Argument(help="A number from `evoh bank history`.")],
    force: Annotated[bool, typer.Option("--force", help="Also undo later changes to the same entries.")] = False,
) -> None:
    """Undo one change. That is a new change, which can be reverted too."""
    number, found = _change(memory, change)
    _print_made(corrections.correct(memory, lambda bank: corrections.revert(bank, found, number, force)))


def _items(memory: Path) -> dict[str, Item]:
    return items_of(load_bank(memory.expanduser()))


def _checked_category(category: str) -> str:
    if category not in CATEGORIES:
        raise evoh.unknown("category", category, CATEGORIES)
    return category


def _changes(memory: Path) -> dict[int, Change]:
    folder = corrections.folder_of(memory)
    if not folder.has_memory():
        raise evoh.InputError(f"There is no bank in {folder.path}.")
    return {number: change for number, change in enumerate(folder.history(), start=1) if change.differences}


def _change(memory: Path, number: int | None) -> tuple[int, Change]:
    changes = _changes(memory)
    number = max(changes, default=1) if number is None else number
    if number not in changes:
        raise evoh.InputError(f"{memory} has no change {number} to an entry. `evoh bank history` lists the changes.")
    return number, changes[number]


def _heading(number: int, change: Change) -> str:
    return f"{number}  {change.time}  {change.by}: {change.summary}"


def _line(item: Item) -> str:
    kind = f"{item.category}/{item.task_type}" if item.task_type else item.category
    text = ": ".join(filter(None, (item.title, item.text))) + (f" ({item.context})" if item.context else "")
    return f"{item.id}{'*' if item.pinned else ''}  {kind}  {text}"


def _print_items(items: Sequence[Item], as_json: bool) -> None:
    if as_json:
        print(msgspec.json.format(msgspec.json.encode(items)).decode())
        return
    for item in items:
        _print(_line(item))
    if not items:
        evoh.say("No entries.")


def _print_made(change: Change) -> None:
    _print(f"{change.summary[:1].upper()}{change.summary[1:]}.")
    _print_differences(change.differences)


def _print_differences(found: Iterable[Difference]) -> None:
    for difference in found:
        for sign, item in (("-", difference.before), ("+", difference.after)):
            if item:
                _print(f"{sign} {_line(item)}")


def _print(line: str) -> None:
    """One line stays one line, so that a lesson cannot pose as another entry or as a line of history."""
    print(evoh.printable(" ".join(line.splitlines())))
