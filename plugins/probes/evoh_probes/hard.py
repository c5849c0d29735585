"""The environment `probe-hard`: probes that a reward can fall short on, with test games that training never saw."""

import itertools
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from msgspec import Meta

from evoh import EnvironmentInfo, Task, derive_seed
from evoh_probes.environment import IN_VIEW, INSTRUCTIONS, NEEDS_STORE, Optimum, Scenes
from evoh_probes.games import COLOURS, Game, doubt_game, price_game, progress_game

PROBES = ("price", "doubt", "delay")
TOLD, OVERHEARD = "told", "overheard"
NAMES = ("Ada", "Ben", "Cy", "Dot", "Eve", "Finn", "Gus", "Hal")
ROOMS = ("attic", "barn", "cellar", "garden", "hall", "kitchen", "loft", "shed")

_DIAGONALS = {"test": (0, 1), "holdout": (2, 3), "train": (4, 5, 6, 7)}
"""A game belongs to one person in one room. Each split has every person and every room, in pairs of its own."""
_RUMOURS = 4
"""Without a label, one rumour in so many is wrong."""


@dataclass
class HardProbe(Scenes):
    """Calls that differ in price, a store that is sometimes wrong, and a long delay between a call and its use."""

    needs: Literal["price", "doubt", "delay", "all"] = "all"
    """One probe, or all three mixed. `all` adds splits such as `test-price` and `holdout-price`."""
    delay: Annotated[int, Meta(ge=1, le=50)] = 4
    """Chores between borrowing the key and returning it."""
    chatter: Annotated[int, Meta(ge=0, le=200)] = 8
    """Words of small talk that come with the parcel's place in the price probe, and that `replay` repeats."""

    def __post_init__(self) -> None:
        probes = PROBES if self.needs == "all" else (self.needs,)
        self._probes_by_split: dict[str, Sequence[str]] = dict.fromkeys(_DIAGONALS, probes)
        if self.needs == "all":
            self._probes_by_split |= {f"{part}-{probe}": (probe,) for part in ("test", "holdout") for probe in PROBES}

    @staticmethod
    def optimum(probe: str) -> Optimum:
        guess = 1 / len(COLOURS)
        if probe == "price":
            return Optimum(success=1.0, calls=1.0, success_without_store=guess)
        return Optimum(1 - 0.5 / _RUMOURS if probe == "doubt" else 1.0, 0.5, 0.5 + 0.5 * guess)

    def describe(self) -> EnvironmentInfo:
        return EnvironmentInfo(
            splits=tuple(self._probes_by_split),
            instructions=INSTRUCTIONS,
            families=(IN_VIEW, NEEDS_STORE, TOLD, OVERHEARD),
            belief="probe",
            teacher="probe",
            resume="restart",
            isolated=False,
        )

    def tasks(self, split: str) -> Sequence[Task]:
        """Every game once. An id such as "test-delay/017-delay" numbers the split's people, colours and families."""
        pairs = len(NAMES) * len(_DIAGONALS[split.partition("-")[0]])
        return [
            Task(f"{split}/{number:03}-{probe}", split, _families(probe)[number % 2])
            for number in range(pairs * len(COLOURS) * 2)
            for probe in self._probes_by_split[split]
        ]

    def game(self, task: Task) -> Game:
        number, _, probe = task.id.rpartition("/")[2].partition("-")
        part = task.split.partition("-")[0]
        pair, place = divmod(int(number) // 2, len(COLOURS))
        diagonal, person = list(itertools.product(_DIAGONALS[part], range(len(NAMES))))[pair]
        rng, colour = random.Random(derive_seed("hard probe", part, number, probe)), COLOURS[place]
        if probe == "price":
            game = price_game(colour, task.family == OVERHEARD, self.chatter, rng)
        elif probe == "delay":
            game = progress_game(colour, task.family == NEEDS_STORE, self.delay)
        else:
            game = doubt_game(colour, _rumour(part, pair, place, task.family), task.family == NEEDS_STORE)
        return replace(game, objective=f"{NAMES[person]}, {ROOMS[(person + diagonal) % len(ROOMS)]}: {game.objective}")


def _families(probe: str) -> tuple[str, str]:
    return (TOLD, OVERHEARD) if probe == "price" else (IN_VIEW, NEEDS_STORE)


def _rumour(part: str, pair: int, place: int, family: str) -> str:
    """For each person and room, the rumour is wrong about one colour of the four, or about two where a label helps."""
    rng = random.Random(derive_seed("hard probe rumours", part, pair, family))
    wrong = rng.sample(range(len(COLOURS)), len(COLOURS) // _RUMOURS * (1 if family == NEEDS_STORE else 2))
    return COLOURS[(place + rng.randrange(1, len(COLOURS)) * (place in wrong)) % len(COLOURS)]
