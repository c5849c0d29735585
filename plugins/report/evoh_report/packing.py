"""Chooses the episodes whose full records fit in the page, and compresses them."""

import base64
import itertools
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec

from evoh import Episode, InputError
from evoh_report.paging import Page, abridged, outline_of, pages_of
from evoh_report.readable import readable
from evoh_report.stages import Played, StageData

T = TypeVar("T")
ERRORS_FIRST = 20
MISSES_BEFORE_FULL = 20
MOST_TURNS_UNPAGED = 100
MOST_BYTES_UNPAGED = 200_000
BYTES_PER_LINE = 20
"""What a record or a page adds to the file beside its own text."""


def pack(value: object) -> str:
    """JSON, deflated, in base 64. No character of that can end a script element."""
    return base64.b64encode(zlib.compress(msgspec.json.encode(value), 5)).decode()


@dataclass
class Packed:
    """One episode in the page: its whole record or, if it is long, its outline and the pages that fit, by number."""

    record: str
    pages: dict[int, str] = field(default_factory=dict)
    whole: bool = True

    @property
    def size(self) -> int:
        return sum(len(text) + BYTES_PER_LINE for text in (self.record, *self.pages.values()))


def pack_episodes(stages: Iterable[StageData], room: int) -> dict[tuple[StageData, Played], Packed]:
    """Take from each stage in turn until `room` bytes are used, so that small evaluations go in whole.

    A long episode goes in with its long texts shortened. Any room left at the end then restores them, page by page.
    """
    queues = [[(stage, played) for played in _by_priority(stage)] for stage in dict.fromkeys(stages)]
    packed = {}
    misses = 0
    for stage, played in _in_turn(queues):
        if (episode := _read(stage, played)) is None:
            continue
        entry = _pack_episode(episode, room)
        if entry.size <= room:
            room -= entry.size
            packed[stage, played] = entry
        elif (misses := misses + 1) == MISSES_BEFORE_FULL:
            return packed
    for (stage, played), entry in packed.items():
        if not entry.whole and (episode := _read(stage, played)):
            others = room + entry.size
            if not _add_pages(entry, pages_of(episode), others):
                break
            room = others - entry.size
    return packed


def _pack_episode(episode: Episode, room: int) -> Packed:
    if len(episode.turns) <= MOST_TURNS_UNPAGED and len(record := pack(episode)) <= MOST_BYTES_UNPAGED:
        return Packed(record)
    entry = Packed(pack(outline_of(episode)), whole=False)
    _add_pages(entry, map(abridged, pages_of(episode)), room)
    return entry


def _add_pages(entry: Packed, pages: Iterable[Page], room: int) -> bool:
    """Add or replace pages, the first and then from the end, while the entry fits in `room`. Say whether all did."""
    numbered = list(enumerate(pages))
    for number, page in [*numbered[:1], *reversed(numbered[1:])]:
        text = pack(page)
        if entry.size + len(text) + BYTES_PER_LINE - len(entry.pages.get(number, "")) > room:
            return False
        entry.pages[number] = text
    return True


def _by_priority(stage: StageData) -> list[Played]:
    """A few errors, then an even spread over updates. Every run prefers the same games, so that they can be paired."""
    errors = stage.errors[:ERRORS_FIRST]
    updates = defaultdict(list)
    for played in sorted(set(stage.played) - set(errors), key=_game_order):
        updates[played.update].append(played)
    order = sorted(updates, key=lambda update: zlib.crc32(str(update).encode()))
    return [*errors, *_in_turn([updates[update] for update in order])]


def _game_order(played: Played) -> tuple[bool, int, int, str, int]:
    return played.log == "attempts", zlib.crc32(played.task.encode()), played.repeat, played.log, played.offset


def _in_turn(queues: Sequence[Sequence[T]]) -> Iterator[T]:
    return (each for layer in itertools.zip_longest(*queues) for each in layer if each is not None)


def _read(stage: StageData, played: Played) -> Episode | None:
    """None if a run that is still going has rewritten the file since it was scanned."""
    try:
        episode: Episode = getattr(stage.folder, played.log).at(played.offset)
    except (msgspec.DecodeError, UnicodeDecodeError, InputError, FileNotFoundError):
        return None
    return readable(episode) if (episode.task_id, episode.repeat, episode.update) == played.key else None
