"""What generated games are made of, read from the files of the installed `alfworld` package."""

import json
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

from evoh import InputError
from evoh_alfworld.goals import FAMILIES


@dataclass(frozen=True)
class Materials:
    """Types keep ALFWorld's spelling, such as `CounterTop`."""

    folder: Path
    domain: str
    grammar: str
    sentences: dict[str, list[str]]
    """The task sentence templates of each family."""
    plans: dict[str, list[int]]
    """The numbers of the floor plans in which each family can be set."""
    held_out: frozenset[int]
    holds: dict[str, frozenset[str]]
    """What each type of fixed receptacle takes."""
    traits: dict[str, frozenset[str]]
    """The types of which each PDDL predicate holds."""

    def floor_plan(self, number: int) -> tuple[dict[str, list[float]], list[str]]:
        """A plan's receptacles with the pose from which each is reached, and the types of thing found in it."""
        stem = self.folder / "gen" / "layouts" / f"FloorPlan{number}"
        poses, types = (json.loads(Path(f"{stem}-{part}.json").read_bytes()) for part in ("openable", "objects"))
        return poses, sorted(types)


@cache
def materials() -> Materials:
    """Load the package's data by path: importing it would create a data folder and change the process's environment."""
    spec = find_spec("alfworld")
    if spec is None or spec.origin is None:
        raise InputError(
            "Generated games are built from the alfworld package's floor plans. Run `pip install alfworld`."
        )
    folder = Path(spec.origin).parent
    constants, goals = (_load(folder / "gen" / f"{name}.py") for name in ("constants", "goal_library"))
    portable = frozenset(constants.MOVABLE_RECEPTACLES)
    holds = {
        kind: frozenset(things) for kind, things in constants.VAL_RECEPTACLE_OBJECTS.items() if kind not in portable
    }
    return Materials(
        folder=folder,
        domain=(folder / "data" / "alfred.pddl").read_text(encoding="utf-8"),
        grammar=(folder / "data" / "alfred.twl2").read_text(encoding="utf-8"),
        sentences={family: goals.gdict[name]["templates"] for family, name in FAMILIES.items()},
        plans={
            family: sorted(number for room in constants.GOALS_VALID[name] for number in constants.SCENE_TYPE[room])
            for family, name in FAMILIES.items()
        },
        held_out=frozenset(constants.TEST_SCENE_NUMBERS),
        holds=holds,
        traits={
            "pickupable": frozenset().union(*holds.values()),
            "isReceptacleObject": portable,
            "openable": frozenset(constants.OPENABLE_CLASS_LIST) - portable,
            **{trait.lower(): frozenset(kinds) for trait, kinds in constants.VAL_ACTION_OBJECTS.items()},
        },
    )


def _load(path: Path) -> ModuleType:
    spec = spec_from_file_location(f"_alfworld_{path.stem}", path)
    if spec is None or spec.loader is None or not path.is_file():
        raise InputError(f"The alfworld package lacks {path}. Run `pip install 'alfworld>=0.4.2'`.")
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
