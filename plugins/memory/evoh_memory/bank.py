"""The skill bank file of EvoHarness-RL, a superset of SkillRL's. Unknown keys are kept and written back."""

import difflib
import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from evoh import InputError, read_text, unknown, warn, write_json

T = TypeVar("T")

BANK_FILE = "bank.json"
BANK_VERSION = 1
MAX_BANK_BYTES = 500_000_000

GENERAL, BY_TASK, MISTAKES, PRIORS = "general_skills", "task_specific_skills", "common_mistakes", "search_priorities"
CATEGORIES = (GENERAL, BY_TASK, MISTAKES, PRIORS)
BY_QUERY = "query_type_skills"
"""What SkillRL's bank for search calls its task-specific skills."""

SKILL_KEYS = ("skill_id", "title", "principle", "when_to_apply")
MISTAKE_KEYS = ("mistake_id", "description", "how_to_avoid", "why_it_happens")

PRIOR_PREFIX = "prior:"


class Lesson(msgspec.Struct, omit_defaults=True):
    """One entry of a bank, here and in its history.

    A skill has a title, a principle and when to apply it. A mistake has a description, how to avoid it and why it
    happens. A search prior's title is its thing, and its advice lists the places.
    """

    id: str
    title: str = ""
    advice: str = msgspec.field(name="text", default="")
    context: str = ""
    usage: int | None = None
    """None in a file that keeps no counts."""
    extra: dict[str, Any] = {}
    pinned: bool = False
    """A person wants it kept as it is. Consolidation and eviction leave it alone."""
    category: str = ""
    task_type: str = ""
    places: dict[str, int] = {}
    """A search prior's places, the likeliest first, with how often the thing was found at each."""

    @property
    def text(self) -> str:
        return f"{self.title} {self.advice} {self.context}"


class Removal(msgspec.Struct, omit_defaults=True):
    """An entry that a person removed or rewrote, so that it is not learned again. Only hashes of its words are kept."""

    id: str
    title: str = ""
    text: str = ""
    task_type: str = ""
    hashes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        same_title = [f"{self.task_type}\0{self.title}"] if self.title else []
        wordings = [f"{self.title} {self.text}", *same_title] if self.title or self.text else []
        plain = (" ".join(each.casefold().split()).rstrip(".!") for each in wordings)
        self.hashes += tuple(hashlib.sha256(each.encode()).hexdigest()[:24] for each in plain)
        self.title = self.text = self.task_type = ""


@dataclass
class Bank:
    general: list[Lesson] = field(default_factory=list)
    by_task: dict[str, list[Lesson]] = field(default_factory=dict)
    mistakes: list[Lesson] = field(default_factory=list)
    priors: dict[str, list[str]] = field(default_factory=dict)
    """Each thing's places, most likely first."""
    notes: list[str] = field(default_factory=list)
    meta: dict[str, Any] = field(default_factory=dict)
    extra: dict[str, Any] = field(default_factory=dict)
    pinned_priors: list[str] = field(default_factory=list)
    """The things whose lists of places a person wants kept as they are."""
    removals: list[Removal] = field(default_factory=list)
    by_task_section: str = BY_TASK
    """The name under which the file holds `by_task`."""

    def shelves(self) -> Iterator[tuple[str, str, list[Lesson]]]:
        """Each list of lessons, with its category and its task type if it has one."""
        yield GENERAL, "", self.general
        yield from ((BY_TASK, task_type, lessons) for task_type, lessons in self.by_task.items())
        yield MISTAKES, "", self.mistakes

    def lessons(self, category: str | None = None) -> list[Lesson]:
        return [lesson for name, _, lessons in self.shelves() if category in (None, name) for lesson in lessons]


def load_bank(path: Path) -> Bank:
    """Read a bank file, or the `bank.json` in a folder."""
    path = path / BANK_FILE if path.is_dir() else path
    text = read_text(path, MAX_BANK_BYTES)
    try:
        data = json.loads(text, object_pairs_hook=_without_repeats)
        msgspec.json.encode(data)
        bank = _bank_from(_typed(data, dict[str, Any], "the file"))
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a usable skill bank: {error}") from None
    if unused := [name for name, section in bank.extra.items() if name != "metadata" and _has_entries(section)]:
        warn(
            f"{path} has entries under {', '.join(map(repr, unused))}, which no agent will see. "
            f"Only these sections are read: {', '.join(CATEGORIES)}."
        )
    return bank


def _has_entries(section: Any) -> bool:
    """Whether it is shaped like a list of lessons or like lists by task type, and not like a name or a date."""
    parts = section.values() if isinstance(section, dict) else [section]
    return any(isinstance(part, list | dict) and part for part in parts)


def save_bank(bank: Bank, path: Path) -> None:
    """Write a bank file, or `bank.json` in a folder. Sections that SkillRL lacks are written only when in use."""
    data: dict[str, Any] = {
        GENERAL: [_written(lesson, SKILL_KEYS) for lesson in bank.general],
        bank.by_task_section: {
            name: [_written(each, SKILL_KEYS) for each in lessons] for name, lessons in bank.by_task.items()
        },
        MISTAKES: [_written(lesson, MISTAKE_KEYS) for lesson in bank.mistakes],
    }
    corrections = {"pinned_priors": bank.pinned_priors, "removals": bank.removals}
    meta = bank.meta | {key: value for key, value in corrections.items() if value}
    if bank.priors or bank.notes or meta:
        data |= {PRIORS: bank.priors, "notes": bank.notes, "meta": meta}
    write_json(path / BANK_FILE if path.is_dir() else path, data | bank.extra)


def _bank_from(data: dict[str, Any]) -> Bank:
    known = (*CATEGORIES, BY_QUERY, "notes", "meta")
    extra = {key: value for key, value in data.items() if key not in known}
    for key in extra:
        # A misspelt section would otherwise be kept but never used.
        misspelt = difflib.get_close_matches(key.lower(), known, cutoff=0.85)
        if misspelt or (data.keys().isdisjoint(known) and key != "metadata"):
            raise unknown("section", key, known)
    by_task: dict[str, list[Lesson]] = {}
    for section in (BY_TASK, BY_QUERY):
        for name, items in _typed(data.get(section) or {}, dict[str, Any], section).items():
            by_task.setdefault(name, []).extend(_lessons(items, SKILL_KEYS, f"{section}.{name}"))
    bank = Bank(
        general=_lessons(data.get(GENERAL), SKILL_KEYS, GENERAL),
        by_task=by_task,
        by_task_section=BY_QUERY if BY_QUERY in data and BY_TASK not in data else BY_TASK,
        mistakes=_lessons(data.get(MISTAKES), MISTAKE_KEYS, MISTAKES),
        priors=_typed(data.get(PRIORS) or {}, dict[str, list[str]], PRIORS),
        notes=_typed(data.get("notes") or [], list[str], "notes"),
        meta=_typed(data.get("meta") or {}, dict[str, Any], "meta"),
        extra=extra,
    )
    bank.pinned_priors = _typed(bank.meta.pop("pinned_priors", []), list[str], "meta.pinned_priors")
    bank.removals = _typed(bank.meta.pop("removals", []), list[Removal], "meta.removals")
    if (version := bank.meta.get("version", BANK_VERSION)) not in (BANK_VERSION, str(BANK_VERSION)):
        raise ValueError(f"it has format version {version}, and this evoh reads {BANK_VERSION}. Upgrade evoh.")
    if repeated := [name for name, count in Counter(lesson.id for lesson in bank.lessons()).items() if count > 1]:
        raise ValueError(f"two entries have the id {repeated[0]!r}. Give one another.")
    return bank


def _lessons(items: Any, keys: tuple[str, ...], where: str) -> list[Lesson]:
    lessons = []
    for index, item in enumerate(_typed(items or [], list[dict[str, Any]], where)):
        place = f"{where}[{index}]"
        if missing := [key for key in keys[:3] if key not in item]:
            raise ValueError(f"{place} has no {missing[0]!r}. An entry has {', '.join(keys)}.")
        name, title, advice, context = (_typed(item.get(key) or "", str, f"{place}.{key}") for key in keys)
        usage = item.get("usage_count")
        usage = None if usage is None else _typed(usage, int, f"{place}.usage_count")
        pinned = _typed(item.get("pinned") or False, bool, f"{place}.pinned")
        extra = {key: value for key, value in item.items() if key not in (*keys, "usage_count", "pinned")}
        lessons.append(Lesson(name, title, advice, context, usage, extra, pinned))
    return lessons


def _written(lesson: Lesson, keys: tuple[str, ...]) -> dict[str, Any]:
    entry: dict[str, Any] = dict(zip(keys, (lesson.id, lesson.title, lesson.advice, lesson.context), strict=True))
    if lesson.usage is not None:
        entry["usage_count"] = lesson.usage
    if lesson.pinned:
        entry["pinned"] = True
    return entry | lesson.extra


def _typed(value: Any, kind: type[T], where: str) -> T:
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(f"in {where}: {error}.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        ((repeated, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {repeated!r} stands twice in one object. Merge the two.")
    return fields
