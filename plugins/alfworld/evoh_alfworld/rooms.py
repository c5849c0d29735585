"""The rooms of generated games: a floor plan cut down to size, and where things tend to lie in it."""

import random
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache

from evoh_alfworld.materials import materials

LAMP = "DeskLamp"
APPLIANCES = {"clean": "SinkBasin", "heat": "Microwave", "cool": "Fridge"}

_LAMP_STANDS = ("Desk", "SideTable", "Dresser", "Shelf", "DiningTable", "CoffeeTable")
# Things, and their usual homes from the likeliest down. The same in every room, so that what is learned carries over.
_HABITS = {
    "Egg Lettuce Tomato Potato": "Fridge CounterTop DiningTable SinkBasin",
    "Apple Bread WineBottle Glassbottle": "CounterTop DiningTable Fridge",
    "Fork Spoon Knife ButterKnife Spatula Ladle": "CounterTop Drawer DiningTable SinkBasin",
    "Plate Bowl Cup": "Cabinet CounterTop DiningTable Shelf",
    "Mug": "CoffeeMachine CounterTop Desk Cabinet",
    "Pan Pot Kettle": "StoveBurner CounterTop Cabinet",
    "SaltShaker PepperShaker": "DiningTable CounterTop Cabinet",
    "SoapBar Cloth DishSponge": "BathtubBasin SinkBasin CounterTop Toilet",
    "SoapBottle SprayBottle Candle TissueBox": "CounterTop Toilet Cabinet Shelf",
    "ToiletPaper": "ToiletPaperHanger Toilet Cabinet",
    "Pillow Laptop Book": "Bed Sofa ArmChair Desk",
    "RemoteControl Newspaper Box": "Sofa CoffeeTable ArmChair SideTable",
    "Pen Pencil CD AlarmClock CellPhone": "Desk SideTable Dresser Drawer",
    "KeyChain CreditCard Watch": "SideTable Drawer Dresser CoffeeTable",
    "Statue Vase WateringCan": "Shelf Dresser SideTable CoffeeTable",
}
_HOMES = {thing: homes.split() for things, homes in _HABITS.items() for thing in things.split()}
_HOME_WEIGHTS = (24, 9, 4, 2)  # Any other type of receptacle that fits has weight 1.


@dataclass(frozen=True)
class Receptacle:
    id: str
    kind: str
    location: str


@dataclass(frozen=True)
class Room:
    receptacles: tuple[Receptacle, ...]
    spots: dict[str, dict[Receptacle, float]]
    """For each type of portable thing in the room, the receptacles that take it and how likely each is."""
    lamp_stands: tuple[Receptacle, ...]
    has_lamp: bool


@lru_cache(maxsize=512)
def build_room(plan: int, max_receptacles: int) -> Room:
    """A plan's room. Its furniture is the same in every game, as in the official ones."""
    poses, types = materials().floor_plan(plan)
    receptacles = _trim(_furniture(poses, types), max_receptacles, random.Random(plan))
    spots = {thing: _spots(thing, receptacles) for thing in types}
    return Room(
        receptacles=tuple(receptacles),
        spots={thing: places for thing, places in spots.items() if places},
        lamp_stands=tuple(place for place in receptacles if place.kind in _LAMP_STANDS),
        has_lamp=LAMP in types,
    )


def _furniture(poses: dict[str, list[float]], types: list[str]) -> list[Receptacle]:
    receptacles = []
    for thor_id, (x, z, rotation, horizon) in sorted(poses.items()):
        first, *position = thor_id.split("|")
        kind = position.pop() if position[-1].endswith("Basin") else first
        receptacles.append(
            _receptacle(kind, "|".join(position), f"{x * 4:.0f}|{z * 4:.0f}|{rotation // 90:.0f}|{horizon}")
        )
    # A plan gives no pose for some furniture, such as stove burners. That gets a location of its own.
    placed = {receptacle.kind for receptacle in receptacles}
    unplaced = [kind for kind in types if kind in materials().holds and kind not in placed]
    receptacles += [_receptacle(kind, "0", f"99|{number}") for number, kind in enumerate(unplaced)]
    return [receptacle for receptacle in receptacles if receptacle.kind in materials().holds]


def _receptacle(kind: str, position: str, pose: str) -> Receptacle:
    thor_id = f"{kind.removesuffix('Basin')}|{position}|{kind}" if kind.endswith("Basin") else f"{kind}|{position}"
    return Receptacle(_mangle(thor_id), kind, _mangle(f"loc|{pose}"))


def _mangle(thor_id: str) -> str:
    return thor_id.replace("|", "_bar_").replace("-", "_minus_").replace("+", "_plus_").replace(".", "_dot_")


def _trim(receptacles: list[Receptacle], limit: int, rng: random.Random) -> list[Receptacle]:
    """Keep the appliances, then favour roomy furniture and variety over a tenth drawer."""
    seen: Counter[str] = Counter()
    priority = {}
    for receptacle in rng.sample(receptacles, len(receptacles)):
        seen[receptacle.kind] += 1
        essential = receptacle.kind in APPLIANCES.values() and seen[receptacle.kind] == 1
        roominess = len(materials().holds[receptacle.kind]) + 20
        priority[receptacle] = (essential, roominess * rng.uniform(0.6, 1.4) / seen[receptacle.kind] ** 1.5)
    return sorted(receptacles, key=priority.__getitem__, reverse=True)[:limit]


def _spots(thing: str, receptacles: list[Receptacle]) -> dict[Receptacle, float]:
    fitting = [place for place in receptacles if thing in materials().holds[place.kind]]
    copies = Counter(place.kind for place in fitting)
    weights = dict(zip(_HOMES.get(thing, ()), _HOME_WEIGHTS, strict=False))
    return {place: weights.get(place.kind, 1) / copies[place.kind] for place in fitting}
