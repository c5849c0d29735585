"""The games and their parameters. Names, defaults and ranges are TextWorldExpress's, in snake case."""

from dataclasses import asdict, dataclass
from typing import Annotated, Literal

from msgspec import Meta

Game = Literal["cookingworld", "twc", "coin", "mapreader", "arithmetic", "sorting", "simonsays", "peckingorder"]

Rooms = Annotated[int, Meta(ge=1, le=11)]
Distractors = Annotated[int, Meta(ge=0, le=10)]

COMMANDS: dict[Game, str] = {
    "cookingworld": "To follow a recipe: read cookbook; chop, slice or dice THING while you hold the knife; cook THING "
    "in stove (to fry), in oven (to roast) or in barbeque (to grill); prepare meal in the kitchen; eat meal. Cutting "
    "or cooking an ingredient in the wrong way loses the game.",
    "twc": "To tidy up: put THING in PLACE, where such a thing usually belongs.",
    "mapreader": "`read map` shows how the rooms connect, and `task` repeats the objective.",
    "arithmetic": "Take a problem before you read it. The wrong thing in the box loses the game.",
    "simonsays": "When Simon speaks, any other command than his loses the game.",
}
"""What a model cannot guess from the admissible commands."""


@dataclass(frozen=True)
class Parameters:
    def as_text(self) -> str:
        """As the engine reads them: "numLocations=3,includeDoors=0"."""
        return ",".join(f"{_camel(name)}={int(value)}" for name, value in asdict(self).items())


@dataclass(frozen=True)
class CookingWorld(Parameters):
    num_locations: Rooms = 11
    num_ingredients: Annotated[int, Meta(ge=1, le=5)] = 3
    num_distractor_items: Distractors = 10
    include_doors: bool = True
    limit_inventory_size: bool = True


@dataclass(frozen=True)
class Commonsense(Parameters):
    num_locations: Annotated[int, Meta(ge=1, le=3)] = 3
    num_items_to_put_away: Annotated[int, Meta(ge=1, le=4)] = 4
    include_doors: bool = False
    limit_inventory_size: bool = False


@dataclass(frozen=True)
class CoinCollector(Parameters):
    num_locations: Rooms = 11
    num_distractor_items: Distractors = 0
    include_doors: bool = True
    limit_inventory_size: bool = True


@dataclass(frozen=True)
class MapReader(Parameters):
    num_locations: Annotated[int, Meta(ge=2, le=50)] = 15
    max_distance_apart: Annotated[int, Meta(ge=1, le=8)] = 4
    max_distractor_items_per_location: Annotated[int, Meta(ge=0, le=3)] = 3
    include_doors: bool = False
    limit_inventory_size: bool = False


@dataclass(frozen=True)
class SimonSays(Parameters):
    game_length: Annotated[int, Meta(ge=1, le=1000)] = 5
    num_distractors: Annotated[int, Meta(ge=0, le=5)] = 3
    memorization: bool = False


def _camel(name: str) -> str:
    first, *others = name.split("_")
    return first + "".join(word.title() for word in others)
