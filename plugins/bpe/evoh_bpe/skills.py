"""The bank's contents under its rules: capacity, usage counts, and which edits are allowed."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from evoh import Edit, Entry, InputError
from evoh_bpe.masking import mask_values
from evoh_bpe.priors import Counts, Priors, Rejected
from evoh_bpe.tool_output import identifiers
from evoh_memory.bank import BY_TASK, GENERAL, MISTAKES, PRIOR_PREFIX, PRIORS, Bank, Lesson, load_bank
from evoh_memory.index import KeywordIndex

MAX_TEXT_CHARACTERS = 2_000
MAX_SOURCES, MAX_SOURCE_CHARACTERS = 5, 200
SHORTEST_CODE = 3
"""A shorter number in a query is taken for an instance number, as in "egg 12"."""

_ID_PREFIXES = {GENERAL: "gen", BY_TASK: "task", MISTAKES: "err"}

_Shelf = tuple[str, str]
"""A category and, for task-specific skills, a task type."""


class Skills:
    """A bank in use. Lessons are held by id, so that an edit takes the same time in a bank of any size."""

    def __init__(self, capacity: int, protected_after: int, path: Path | None = None) -> None:
        self._capacity, self._protected_after = capacity, protected_after
        self._bank = load_bank(path) if path else Bank()
        try:
            self.counts = msgspec.convert(self._bank.meta, Counts, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(f"{path} is not a usable skill bank: in meta: {error}.") from None
        self.priors = Priors(self._bank, self.counts, capacity)
        self._removed_ids = {removal.id for removal in self._bank.removals}
        self._shelves: dict[_Shelf, dict[str, Lesson]] = {}
        self._shelf_of: dict[str, _Shelf] = {}
        self._wordings: Counter[tuple[str, str, str]] = Counter()
        self._indexes: dict[str, KeywordIndex[Lesson]] = {}  # Built by the first search after a change.
        for category, task_type, lessons in self._bank.shelves():
            self._shelves[category, task_type] = {}
            for lesson in lessons:
                self._put(lesson, (category, task_type))

    def lessons(self, category: str) -> list[Lesson]:
        return [each for (name, _), shelf in self._shelves.items() if name == category for each in shelf.values()]

    def size(self, category: str) -> int:
        if category == PRIORS:
            return len(self.priors.places)
        return sum(len(shelf) for (name, _), shelf in self._shelves.items() if name == category)

    def search(self, category: str, query: str, top: int) -> list[Lesson]:
        """The lessons of a category that share the most keywords with the query, after those with a code of it.

        A code is a token such as "503" or "E1102", whose digits the keywords leave out.
        """
        if category not in self._indexes:
            self._indexes[category] = KeywordIndex(self.lessons(category), lambda lesson: lesson.text)
        found = self._indexes[category].search(query, top)
        if codes := {token for token in identifiers(query.lower()) if len(token) >= SHORTEST_CODE}:
            exact = [each for each in self.lessons(category) if codes.intersection(identifiers(each.text.lower()))]
            found = [*exact, *(each for each in found if each not in exact)]
        return found[:top]

    def saved(self) -> Bank:
        """The bank as it would be written now."""
        bank = self._bank
        bank.general, bank.mistakes = self.lessons(GENERAL), self.lessons(MISTAKES)
        bank.by_task = {kind: list(shelf.values()) for (name, kind), shelf in self._shelves.items() if name == BY_TASK}
        bank.meta |= msgspec.to_builtins(self.counts)
        return bank

    def entries(self) -> list[Entry]:
        found = []
        for category, task_type, lessons in self.saved().shelves():
            for lesson in lessons:
                fields = {"title": lesson.title, "context": lesson.context, "task_type": task_type}
                found.append(Entry(lesson.id, category, lesson.advice, fields, _usage(lesson)))
        return [*found, *self.priors.entries()]

    def count_recalls(self, ids: Iterable[str]) -> None:
        for name in ids:
            if name in self._shelf_of:
                lesson = self._find(name)
                lesson.usage = _usage(lesson) + 1
            else:
                self.priors.count_recall(name)

    def apply(self, edit: Edit, source: str) -> list[Edit]:
        """Carry an edit out, with any eviction that it causes, or return it with the reason for its rejection."""
        if edit.op == "skip" or edit.rejected:
            return [edit]
        self._indexes.clear()
        try:
            if any(len(text) > MAX_TEXT_CHARACTERS for text in (edit.text, edit.entry, *edit.fields.values())):
                raise Rejected(f"a text is longer than {MAX_TEXT_CHARACTERS} characters")
            if edit.category == PRIORS or edit.entry.startswith(PRIOR_PREFIX):
                return self.priors.apply(edit)
            made = self._add(edit, source) if edit.op == "add" else [self._change(edit)]
            if not source and edit.op in ("add", "update"):
                self._keep_evidence(made[-1])
            return made
        except Rejected as reason:
            return [replace(edit, rejected=str(reason))]

    def _add(self, edit: Edit, source: str) -> list[Edit]:
        if edit.category not in _ID_PREFIXES:
            raise Rejected(f"there is no category {edit.category!r}")
        if not edit.text.strip():
            raise Rejected("it has no text")
        title, context = edit.fields.get("title", ""), edit.fields.get("context", "")
        if self._wordings[edit.category, title, edit.text]:
            raise Rejected("the bank already has this entry")
        task_type = (edit.fields.get("task_type") or "any") if edit.category == BY_TASK else ""
        self._refuse_if_removed(title, edit.text, task_type)
        evicted = self._make_room(edit.category)
        name = self._new_id(edit.category)
        extra = {"source_split": source} if source else {}
        self._put(Lesson(name, title, edit.text, context, 1, extra), (edit.category, task_type))
        return [*evicted, replace(edit, entry=name)]

    def _change(self, edit: Edit) -> Edit:
        """Remove, update or merge into an existing lesson."""
        lesson = self._find(edit.entry)
        category = self._shelf_of[lesson.id][0]
        if pinned := [name for name in (edit.entry, *edit.merged) if self._find(name).pinned]:
            raise Rejected(f"a person pinned {pinned[0]}")
        if edit.op in ("remove", "evict"):
            recalls = _usage(lesson) - 1  # Usage starts at 1.
            if recalls >= self._protected_after:
                raise Rejected(f"it has been recalled {recalls} times")
            self._remove(lesson)
            return replace(edit, category=category)
        title = edit.fields.get("title") or lesson.title
        if edit.text and edit.text != lesson.advice:
            self._refuse_if_removed("", f"{title} {edit.text}", "")
        if edit.op == "merge":
            self._fold_into(lesson, [self._find(name) for name in dict.fromkeys(edit.merged) if name != lesson.id])
        self._wordings[category, lesson.title, lesson.advice] -= 1
        lesson.title, lesson.advice = title, edit.text or lesson.advice
        lesson.context = edit.fields.get("context") or lesson.context
        self._wordings[category, lesson.title, lesson.advice] += 1
        return replace(edit, category=category)

    def _fold_into(self, lesson: Lesson, others: list[Lesson]) -> None:
        if {self._shelf_of[other.id][0] for other in others} != {self._shelf_of[lesson.id][0]}:
            raise Rejected("a merge needs other entries of the same category")
        for other in others:
            lesson.usage = _usage(lesson) + _usage(other) - 1
            self._remove(other)

    def _make_room(self, category: str) -> list[Edit]:
        """Evict the least used lessons, the oldest first, until one more fits. Pinned ones take no room."""
        if self.size(category) < self._capacity:
            return []
        lessons = sorted((each for each in self.lessons(category) if not each.pinned), key=_usage)
        evicted = lessons[: max(0, len(lessons) + 1 - self._capacity)]
        for lesson in evicted:
            self._remove(lesson)
        return [Edit("evict", category, lesson.id) for lesson in evicted]

    def _new_id(self, category: str) -> str:
        while True:
            self.counts.last_id += 1
            name = f"{_ID_PREFIXES[category]}_{self.counts.last_id:03d}"
            if name not in self._shelf_of and name not in self._removed_ids:
                return name

    def _put(self, lesson: Lesson, shelf: _Shelf) -> None:
        self._shelves.setdefault(shelf, {})[lesson.id] = lesson
        self._shelf_of[lesson.id] = shelf
        self._wordings[shelf[0], lesson.title, lesson.advice] += 1

    def _remove(self, lesson: Lesson) -> None:
        shelf = self._shelf_of.pop(lesson.id)
        del self._shelves[shelf][lesson.id]
        self._wordings[shelf[0], lesson.title, lesson.advice] -= 1

    def _find(self, name: str) -> Lesson:
        if name not in self._shelf_of:
            raise Rejected(f"there is no entry {name!r}")
        return self._shelves[self._shelf_of[name]][name]

    def _keep_evidence(self, edit: Edit) -> None:
        """A lesson learned outside a run carries its own source, since no run's `edits.jsonl` has it."""
        if evidence := [
            text[:MAX_SOURCE_CHARACTERS] for text in edit.evidence if edit.text not in (text, mask_values(text))
        ]:
            self._find(edit.entry).extra["source"] = evidence[:MAX_SOURCES]

    def _refuse_if_removed(self, title: str, text: str, task_type: str) -> None:
        for removal in self._bank.removals:
            if removal.covers(title, text, task_type):
                raise Rejected(f"a person removed this lesson, as {removal.id}")


def _usage(lesson: Lesson) -> int:
    return 1 if lesson.usage is None else lesson.usage
