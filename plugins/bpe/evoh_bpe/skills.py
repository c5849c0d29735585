"""The bank's contents under its rules: capacity, usage counts, and which edits are allowed."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from evoh import Edit, Entry, Finding, InputError
from evoh_memory.bank import BANK_VERSION, BY_TASK, CATEGORIES, GENERAL, MISTAKES, PRIORS, Bank, Lesson, load_bank
from evoh_memory.index import KeywordIndex

PRIOR_PREFIX = "prior:"
MAX_TEXT_CHARACTERS = 2_000
MAX_PLACES = 32
MAX_SOURCES, MAX_SOURCE_CHARACTERS = 5, 200

_ID_PREFIXES = {GENERAL: "gen", BY_TASK: "task", MISTAKES: "err"}


class Counts(msgspec.Struct):
    """What the authors' format has no field for. It is kept under `meta`."""

    version: int = BANK_VERSION
    updates: int = 0
    last_id: int = 0
    prior_hits: dict[str, dict[str, int]] = {}
    prior_usage: dict[str, int] = {}


class Rejected(Exception):
    pass


class Skills:
    """A prior's id is "prior:THING". The text of an edit to one is a list of places, separated by commas."""

    def __init__(self, capacity: int, protected_after: int, path: Path | None = None) -> None:
        self._capacity, self._protected_after = capacity, protected_after
        self.bank = load_bank(path) if path else Bank()
        # Built by the first search after a change.
        self._lesson_indexes: dict[str, KeywordIndex[Lesson]] = {}
        self._prior_index: KeywordIndex[str] | None = None
        self._pinned_priors = {_plain(thing) for thing in self.bank.pinned_priors}
        self._removed_ids = {removal.id for removal in self.bank.removals}
        try:
            self.counts = msgspec.convert(self.bank.meta, Counts, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(f"{path} is not a usable skill bank: in meta: {error}.") from None
        # The listed order is the truth, since people edit it by hand. The counts follow it.
        hits, self.counts.prior_hits = self.counts.prior_hits, {}
        priors: dict[str, list[str]] = {}
        for thing, places in self.bank.priors.items():
            priors.setdefault(_plain(thing), []).extend(map(_plain, places))
        self.bank.priors = {}
        for thing, places in priors.items():
            self._set_places(thing, places, hits.get(thing) or {p: n for n, p in enumerate(reversed(places))})

    def search(self, category: str, query: str, top: int) -> list[Lesson]:
        """The lessons of a category that share the most keywords with the query."""
        if category not in self._lesson_indexes:
            self._lesson_indexes[category] = KeywordIndex(self.bank.lessons(category), lambda lesson: lesson.text)
        return self._lesson_indexes[category].search(query, top)

    def search_priors(self, query: str, top: int) -> list[str]:
        """The things with a search prior that share the most keywords with the query."""
        if self._prior_index is None:
            self._prior_index = KeywordIndex(self.bank.priors, str)
        return self._prior_index.search(query, top)

    def saved(self) -> Bank:
        self.bank.meta |= msgspec.to_builtins(self.counts)
        return self.bank

    def entries(self) -> list[Entry]:
        found = []
        for category, task_type, lessons in self.bank.shelves():
            for lesson in lessons:
                fields = {"title": lesson.title, "context": lesson.context, "task_type": task_type}
                found.append(Entry(lesson.id, category, lesson.advice, fields, _usage(lesson)))
        for thing, places in self.bank.priors.items():
            hits = {place: str(count) for place, count in self.counts.prior_hits[thing].items()}
            found.append(Entry(PRIOR_PREFIX + thing, PRIORS, ", ".join(places), hits, self._prior_usage(thing)))
        return found

    def count_recalls(self, ids: Iterable[str]) -> None:
        lessons = {lesson.id: lesson for lesson in self.bank.lessons()}
        for name in ids:
            if lesson := lessons.get(name):
                lesson.usage = _usage(lesson) + 1
            elif (thing := name.removeprefix(PRIOR_PREFIX)) in self.bank.priors:
                self.counts.prior_usage[thing] = self._prior_usage(thing) + 1

    def count_finding(self, finding: Finding, task_id: str) -> Iterator[Edit]:
        """Count a pick-up. It is an edit only if it changes the list of places."""
        thing, found_at = _plain(finding.thing), _plain(finding.place)
        if self._prior_is_fixed(thing):
            return
        before = self.bank.priors.get(thing)
        if before is None:
            yield from self._make_room(PRIORS)
        hits = dict(self.counts.prior_hits.get(thing, {}))
        hits[found_at] = hits.get(found_at, 0) + 1
        self._set_places(thing, sorted(hits, key=lambda place: -hits[place]), hits)
        if (places := self.bank.priors[thing]) != before:
            text = ", ".join(places)
            yield Edit("update" if before else "add", PRIORS, PRIOR_PREFIX + thing, text, evidence=(task_id,))

    def apply(self, edit: Edit, source: str) -> list[Edit]:
        """Carry an edit out, with any eviction that it causes, or return it with the reason for its rejection."""
        if edit.op == "skip" or edit.rejected:
            return [edit]
        self._lesson_indexes.clear()
        try:
            if any(len(text) > MAX_TEXT_CHARACTERS for text in (edit.text, edit.entry, *edit.fields.values())):
                raise Rejected(f"a text is longer than {MAX_TEXT_CHARACTERS} characters")
            if edit.category == PRIORS or edit.entry.startswith(PRIOR_PREFIX):
                return self._edit_prior(edit)
            made = self._add(edit, source) if edit.op == "add" else [self._edit_lesson(edit)]
            if not source and edit.op in ("add", "update"):
                self._keep_evidence(made[-1])
            return made
        except Rejected as reason:
            return [replace(edit, rejected=str(reason))]

    def _add(self, edit: Edit, source: str) -> list[Edit]:
        if edit.category not in CATEGORIES:
            raise Rejected(f"there is no category {edit.category!r}")
        if not edit.text.strip():
            raise Rejected("it has no text")
        title, context = edit.fields.get("title", ""), edit.fields.get("context", "")
        if any((each.title, each.advice) == (title, edit.text) for each in self.bank.lessons(edit.category)):
            raise Rejected("the bank already has this entry")
        task_type = (edit.fields.get("task_type") or "any") if edit.category == BY_TASK else ""
        self._refuse_if_removed(title, edit.text, task_type)
        evicted = self._make_room(edit.category)
        taken, name = {lesson.id for lesson in self.bank.lessons()} | self._removed_ids, ""
        while not name or name in taken:
            self.counts.last_id += 1
            name = f"{_ID_PREFIXES[edit.category]}_{self.counts.last_id:03d}"
        if edit.category == BY_TASK:
            shelf = self.bank.by_task.setdefault(task_type, [])
        else:
            shelf = self.bank.general if edit.category == GENERAL else self.bank.mistakes
        shelf.append(Lesson(name, title, edit.text, context, 1, {"source_split": source} if source else {}))
        return [*evicted, replace(edit, entry=name)]

    def _edit_lesson(self, edit: Edit) -> Edit:
        category, shelf, lesson = self._find(edit.entry)
        if pinned := [name for name in (edit.entry, *edit.merged) if self._find(name)[2].pinned]:
            raise Rejected(f"a person pinned {pinned[0]}")
        if edit.text and edit.text != lesson.advice and edit.op in ("update", "merge"):
            self._refuse_if_removed("", f"{edit.fields.get('title') or lesson.title} {edit.text}", "")
        if edit.op in ("remove", "evict"):
            # Usage starts at 1, so the recalls are one fewer.
            if _usage(lesson) - 1 >= self._protected_after:
                raise Rejected(f"it has been recalled {_usage(lesson) - 1} times")
            shelf.remove(lesson)
            return replace(edit, category=category)
        folded = [self._find(name) for name in dict.fromkeys(edit.merged) if name != lesson.id]
        if edit.op == "merge" and (not folded or any(other != category for other, _, _ in folded)):
            raise Rejected("a merge needs other entries of the same category")
        for _, other_shelf, other in folded if edit.op == "merge" else ():
            lesson.usage = _usage(lesson) + _usage(other) - 1
            other_shelf.remove(other)
        lesson.advice = edit.text or lesson.advice
        lesson.title = edit.fields.get("title") or lesson.title
        lesson.context = edit.fields.get("context") or lesson.context
        return replace(edit, category=category)

    def _edit_prior(self, edit: Edit) -> list[Edit]:
        thing = _plain(edit.entry.removeprefix(PRIOR_PREFIX))
        named = [_plain(place) for place in edit.text.split(",") if place.strip()]
        known, evicted = self.bank.priors.get(thing), []
        if self._prior_is_fixed(thing):
            raise Rejected(f"a person pinned or removed the prior for {thing!r}")
        if not thing or edit.op == "merge" or (known is None and edit.op != "add"):
            raise Rejected(f"there is no prior for {thing!r} to {edit.op}")
        if edit.op in ("remove", "evict"):
            if named and not set(named) & set(known or ()):
                raise Rejected(f"{thing!r} is not listed there")
            places = [place for place in known or () if named and place not in named]
        elif not named:
            raise Rejected("it names no place")
        else:
            evicted = self._make_room(PRIORS) if known is None else []
            places = named if edit.op == "update" else [*(known or ()), *named]
        self._set_places(thing, places, self.counts.prior_hits.get(thing, {}))
        return [*evicted, replace(edit, category=PRIORS, entry=PRIOR_PREFIX + thing)]

    def _set_places(self, thing: str, places: list[str], hits: dict[str, int]) -> None:
        places = list(dict.fromkeys(places))[:MAX_PLACES]
        self._prior_index = None
        if places:
            self.bank.priors[thing] = places
            falling = sorted((hits.get(place, 0) for place in places), reverse=True)
            self.counts.prior_hits[thing] = dict(zip(places, falling, strict=True))
        else:
            for table in (self.bank.priors, self.counts.prior_hits, self.counts.prior_usage):
                table.pop(thing, None)

    def _make_room(self, category: str) -> list[Edit]:
        """Evict the least used entries, the oldest first, until one more fits. Pinned entries take no room."""
        if category == PRIORS:
            unpinned = (thing for thing in self.bank.priors if thing not in self._pinned_priors)
            things = sorted(unpinned, key=self._prior_usage)
            names = [PRIOR_PREFIX + thing for thing in things[: max(0, len(things) + 1 - self._capacity)]]
            for thing in things[: len(names)]:
                self._set_places(thing, [], {})
        else:
            lessons = sorted((each for each in self.bank.lessons(category) if not each.pinned), key=_usage)
            names = [lesson.id for lesson in lessons[: max(0, len(lessons) + 1 - self._capacity)]]
            for _, shelf, lesson in map(self._find, names):
                shelf.remove(lesson)
        return [Edit("evict", category, name) for name in names]

    def _keep_evidence(self, edit: Edit) -> None:
        """A lesson learned outside a run carries its own source, since no run's `edits.jsonl` has it."""
        if evidence := [text[:MAX_SOURCE_CHARACTERS] for text in edit.evidence if text != edit.text]:
            self._find(edit.entry)[2].extra["source"] = evidence[:MAX_SOURCES]

    def _refuse_if_removed(self, title: str, text: str, task_type: str) -> None:
        for removal in self.bank.removals:
            if removal.covers(title, text, task_type):
                raise Rejected(f"a person removed this lesson, as {removal.id}")

    def _prior_is_fixed(self, thing: str) -> bool:
        if thing in self.bank.priors:
            return thing in self._pinned_priors
        return PRIOR_PREFIX + thing in self._removed_ids

    def _find(self, name: str) -> tuple[str, list[Lesson], Lesson]:
        for category, _, shelf in self.bank.shelves():
            for lesson in shelf:
                if lesson.id == name:
                    return category, shelf, lesson
        raise Rejected(f"there is no entry {name!r}")

    def _prior_usage(self, thing: str) -> int:
        return self.counts.prior_usage.get(thing, 1)


def _plain(name: str) -> str:
    """People and models write "Mug" for the games' "mug"."""
    return name.strip().lower()


def _usage(lesson: Lesson) -> int:
    return 1 if lesson.usage is None else lesson.usage
