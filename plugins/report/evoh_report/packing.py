"""Chooses the episodes whose full records fit in the page, and compresses them."""

import base64
import itertools
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import msgspec

from evoh import Episode, InputError
from evoh_report.stages import Played, StageData

T = TypeVar("T")
ERRORS_FIRST = 20
MISSES_BEFORE_FULL = 20


def pack(value: object) -> str:
    """JSON, deflated, in base 64. No character of that can end a script element."""
    return base64.b64encode(zlib.compress(msgspec.json.encode(value), 5)).decode()


def pack_episodes(stages: Iterable[StageData], room: int) -> dict[tuple[StageData, Played], str]:
    """Take from each stage in turn until `room` bytes are used, so that small evaluations go in whole."""
    queues = [[(stage, played) for played in _by_priority(stage)] for stage in dict.fromkeys(stages)]
    packed = {}
    misses = 0
    for stage, played in _in_turn(queues):
        if (episode := _read(stage, played)) is None:
            continue
        text = pack(episode)
        if len(text) <= room:
            room -= len(text)
            packed[stage, played] = text
        elif (misses := misses + 1) == MISSES_BEFORE_FULL:
            break
    return packed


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
    return episode if (episode.task_id, episode.repeat, episode.update) == played.key else None
