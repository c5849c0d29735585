import json
import os

import pytest

from evoh_alfworld.gamefile import GameFile
from evoh_alfworld.generator import Generator

# A kitchen with the oddities of the official games. The two countertops share a location, the apple lies on both and
# also on the shelf, the plate holds the knife, and no fact mentions Mug_bar_9.
ODD_KITCHEN = """
(define (problem odd) (:domain alfred)
(:objects
  agent1 - agent
  AppleType - otype  MugType - otype  KnifeType - otype  ButterKnifeType - otype  PlateType - otype
  DeskLampType - otype
  CounterTopType - rtype  ShelfType - rtype  FridgeType - rtype  MicrowaveType - rtype
  SinkType - rtype  SinkBasinType - rtype
  Apple_bar_1 - object  Apple_bar_2 - object  Mug_bar_1 - object  Mug_bar_9 - object  Knife_bar_1 - object
  Plate_bar_1 - object  DeskLamp_bar_1 - object
  CounterTop_bar_1 - receptacle  CounterTop_bar_2 - receptacle  Shelf_bar_1 - receptacle  Fridge_bar_1 - receptacle
  Microwave_bar_1 - receptacle  Sink_bar_1_bar_SinkBasin - receptacle
  loc_bar_0 - location  loc_bar_1 - location  loc_bar_2 - location  loc_bar_3 - location  loc_bar_4 - location
  loc_bar_5 - location)
(:init
  (atLocation agent1 loc_bar_0) ; the middle of the room
  (receptacleType CounterTop_bar_1 CounterTopType) (receptacleAtLocation CounterTop_bar_1 loc_bar_1)
  (receptacleType CounterTop_bar_2 CounterTopType) (receptacleAtLocation CounterTop_bar_2 loc_bar_1)
  (receptacleType Shelf_bar_1 ShelfType) (receptacleAtLocation Shelf_bar_1 loc_bar_2)
  (receptacleType Fridge_bar_1 FridgeType) (receptacleAtLocation Fridge_bar_1 loc_bar_3) (openable Fridge_bar_1)
  (receptacleType Microwave_bar_1 MicrowaveType) (receptacleAtLocation Microwave_bar_1 loc_bar_4)
  (openable Microwave_bar_1)
  (receptacleType Sink_bar_1_bar_SinkBasin SinkBasinType) (receptacleAtLocation Sink_bar_1_bar_SinkBasin loc_bar_5)
  (canContain CounterTopType AppleType) (canContain CounterTopType KnifeType) (canContain CounterTopType MugType)
  (canContain CounterTopType PlateType) (canContain CounterTopType DeskLampType) (canContain FridgeType AppleType)
  (canContain ShelfType MugType)
  (objectType Apple_bar_1 AppleType) (pickupable Apple_bar_1) (cleanable Apple_bar_1) (heatable Apple_bar_1)
  (coolable Apple_bar_1) (sliceable Apple_bar_1) (objectAtLocation Apple_bar_1 loc_bar_1)
  (inReceptacle Apple_bar_1 CounterTop_bar_1) (inReceptacle Apple_bar_1 CounterTop_bar_2)
  (inReceptacle Apple_bar_1 Shelf_bar_1)
  (objectType Apple_bar_2 AppleType) (pickupable Apple_bar_2) (sliceable Apple_bar_2) (isCool Apple_bar_2)
  (inReceptacle Apple_bar_2 Fridge_bar_1) (objectAtLocation Apple_bar_2 loc_bar_3)
  (objectType Mug_bar_1 MugType) (pickupable Mug_bar_1) (isReceptacleObject Mug_bar_1) (heatable Mug_bar_1)
  (inReceptacle Mug_bar_1 CounterTop_bar_1) (objectAtLocation Mug_bar_1 loc_bar_1)
  (objectType Plate_bar_1 PlateType) (pickupable Plate_bar_1) (isReceptacleObject Plate_bar_1)
  (inReceptacle Plate_bar_1 CounterTop_bar_2) (objectAtLocation Plate_bar_1 loc_bar_1)
  (objectType Knife_bar_1 KnifeType) (pickupable Knife_bar_1) (inReceptacleObject Knife_bar_1 Plate_bar_1)
  (inReceptacle Knife_bar_1 CounterTop_bar_2) (objectAtLocation Knife_bar_1 loc_bar_1)
  (objectType DeskLamp_bar_1 DeskLampType) (toggleable DeskLamp_bar_1) (pickupable DeskLamp_bar_1)
  (inReceptacle DeskLamp_bar_1 Microwave_bar_1) (objectAtLocation DeskLamp_bar_1 loc_bar_4))
(:goal (and (exists (?r - receptacle) (exists (?o - object)
  (and (heatable ?o) (objectType ?o MugType) (receptacleType ?r ShelfType) (isHot ?o) (inReceptacle ?o ?r)))))))
"""


@pytest.fixture
def odd_kitchen():
    return GameFile("odd-kitchen", "", "", ODD_KITCHEN, "put a hot mug in shelf").written_out()


@pytest.fixture
def write_game():
    def write(folder, game, **extra):
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / "game.tw-pddl"
        path.write_text(json.dumps(game.as_json() | extra))
        return path

    return write


@pytest.fixture
def game_folder(tmp_path, write_game):
    """A data folder in the official layout, with six generated games in each split."""
    folder = tmp_path / "jeux de données"
    generator = Generator(train_games=6, valid_games=6, max_receptacles=6, max_objects=6)
    for split in ("train", "valid_seen", "valid_unseen"):
        for task_id in generator.task_ids(split):
            write_game(folder / "json_2.1.1" / task_id, generator.game(task_id), solvable=True)
    return folder


@pytest.fixture(params=["ALFWORLD_DATA", "ALFWORLD_DATA_PUT"])
def official_folder(request):
    """The official games, in each grammar."""
    return os.environ.get(request.param) or pytest.skip(f"{request.param} is not set")
