"""Search priors: for each kind of thing, the places where it was found, the likeliest first."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from evoh import Edit, Entry, Finding
from evoh_memory.bank import BANK_VERSION, PRIOR_PREFIX, PRIORS, Bank
from evoh_memory.index import KeywordIndex
from evoh_memory.keywords import names_meant

MAX_PLACES = 32


class Counts(msgspec.Struct):
    """The counters that the authors' bank format has no field for. They are saved under `meta`."""

    version: int = BANK_VERSION
    updates: int = 0
    last_id: int = 0
    prior_hits: dict[str, dict[str, int]] = {}
    prior_usage: dict[str, int] = {}


class Rejected(Exception):
    """An edit that the bank's rules do not allow. The message is logged with it."""


class Priors:
    """Keeps `bank.priors` and their counts. A prior's id is "prior:egg", and an edit's text is "fridge, sink"."""

    def __init__(self, bank: Bank, counts: Counts, capacity: int) -> None:
        self._counts, self._capacity = counts, capacity
        self._pinned = {_plain(thing) for thing in bank.pinned_priors}
        self._removed_ids = {removal.id for removal in bank.removals}
        self._index: KeywordIndex[str] | None = None  # Built by the first search after a change.
        listed: dict[str, list[str]] = {}
        for thing, places in bank.priors.items():
            listed.setdefault(_plain(thing), []).extend(map(_plain, places))
        saved_hits, counts.prior_hits = counts.prior_hits, {}
        self.places: dict[str, list[str]] = {}
        bank.priors = self.places
        # People reorder the places by hand, so the counts are made to follow the listed order.
        for thing, places in listed.items():
            ranks = {place: rank for rank, place in enumerate(reversed(places))}
            self._set_places(thing, places, saved_hits.get(thing) or ranks)

    def search(self, query: str, top: int) -> list[str]:
        """The things that the query names: first by a keyword, then in another spelling, such as "desk lamp"."""
        if self._index is None:
            self._index = KeywordIndex(self.places, str)
        return list(dict.fromkeys([*self._index.search(query, top), *names_meant(query, self.places)]))[:top]

    def entries(self) -> Iterator[Entry]:
        for thing, places in self.places.items():
            hits = {place: str(count) for place, count in self._counts.prior_hits[thing].items()}
            yield Entry(PRIOR_PREFIX + thing, PRIORS, ", ".join(places), hits, self._usage(thing))

    def count_recall(self, name: str) -> None:
        if (thing := name.removeprefix(PRIOR_PREFIX)) in self.places:
            self._counts.prior_usage[thing] = self._usage(thing) + 1

    def count_finding(self, finding: Finding, task_id: str) -> list[Edit]:
        """Count that a thing was found at a place. That is an edit only if it changes the list of places."""
        thing, found_at = _plain(finding.thing), _plain(finding.place)
        if self._is_fixed(thing):
            return []
        before = self.places.get(thing)
        edits = self._make_room() if before is None else []
        hits = dict(self._counts.prior_hits.get(thing, {}))
        hits[found_at] = hits.get(found_at, 0) + 1
        self._set_places(thing, sorted(hits, key=lambda place: -hits[place]), hits)
        if (places := self.places[thing]) != before:
            text = ", ".join(places)
            edits.append(Edit("update" if before else "add", PRIORS, PRIOR_PREFIX + thing, text, evidence=(task_id,)))
        return edits

    def apply(self, edit: Edit) -> list[Edit]:
        """Carry out an edit, after any eviction that it needs. Raises `Rejected`."""
        thing = _plain(edit.entry.removeprefix(PRIOR_PREFIX))
        named = [_plain(place) for place in edit.text.split(",") if place.strip()]
        known, evicted = self.places.get(thing, []), []
        if self._is_fixed(thing):
            raise Rejected(f"a person pinned or removed the prior for {thing!r}")
        if not thing or edit.op == "merge" or (not known and edit.op != "add"):
            raise Rejected(f"there is no prior for {thing!r} to {edit.op}")
        if edit.op in ("remove", "evict"):
            if named and not set(named) & set(known):
                raise Rejected(f"{thing!r} is not listed there")
            places = [place for place in known if place not in named] if named else []
        elif not named:
            raise Rejected("it names no place")
        else:
            evicted = [] if known else self._make_room()
            places = named if edit.op == "update" else [*known, *named]
        self._set_places(thing, places, self._counts.prior_hits.get(thing, {}))
        return [*evicted, replace(edit, category=PRIORS, entry=PRIOR_PREFIX + thing)]

    def _set_places(self, thing: str, places: list[str], hits: dict[str, int]) -> None:
        places = list(dict.fromkeys(places))[:MAX_PLACES]
        if bool(places) != (thing in self.places):
            self._index = None
        if places:
            self.places[thing] = places
            falling = sorted((hits.get(place, 0) for place in places), reverse=True)
            self._counts.prior_hits[thing] = dict(zip(places, falling, strict=True))
        else:
            for table in (self.places, self._counts.prior_hits, self._counts.prior_usage):
                table.pop(thing, None)

    def _make_room(self) -> list[Edit]:
        """Evict the least used priors, the oldest first, until one more fits. Pinned ones take no room."""
        if len(self.places) < self._capacity:
            return []
        things = sorted((thing for thing in self.places if thing not in self._pinned), key=self._usage)
        evicted = things[: max(0, len(things) + 1 - self._capacity)]
        for thing in evicted:
            self._set_places(thing, [], {})
        return [Edit("evict", PRIORS, PRIOR_PREFIX + thing) for thing in evicted]

    def _is_fixed(self, thing: str) -> bool:
        """Whether a person pinned this prior, or removed it."""
        return thing in self._pinned if thing in self.places else PRIOR_PREFIX + thing in self._removed_ids

    def _usage(self, thing: str) -> int:
        return self._counts.prior_usage.get(thing, 1)


def _plain(name: str) -> str:
    """People and models write "Mug" where an environment writes "mug"."""
    return name.strip().lower()
