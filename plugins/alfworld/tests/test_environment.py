import os
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

import evoh
from evoh_alfworld.doctor import check_data, check_stock_engine
from evoh_alfworld.environment import AlfWorld

WALKTHROUGH = [
    *("go to countertop 2", "take mug 1 from countertop 2", "go to microwave 1"),
    *("heat mug 1 with microwave 1", "go to shelf 1", "move mug 1 to shelf 1"),
]


@pytest.mark.parametrize("engine", ["fast", pytest.param("stock", marks=pytest.mark.slow)])
def test_an_episode_keeps_refusal_score_and_winning_apart(tmp_path, write_game, odd_kitchen, engine):
    write_game(tmp_path / "train" / "pick_heat_then_place_in_recep-Mug" / "trial", odd_kitchen, solvable=True)
    with closing(AlfWorld(data=str(tmp_path), engine=engine)) as environment:
        first = environment.reset(*environment.tasks("train"), seed=0)
        refused = environment.step("dance")
        steps = [environment.step(command) for command in WALKTHROUGH]
    assert first.objective == "put a hot mug in shelf."
    assert (refused.text, refused.accepted, refused.admissible) == ("Nothing happens.", False, first.admissible)
    assert all(step.accepted for step in steps)
    assert [(step.score, step.won, step.ended) for step in steps] == [(0, False, False)] * 5 + [(1, True, True)]


def test_only_the_stock_engine_asks_for_recycled_processes():
    fast, stock = (AlfWorld(games="generated", engine=engine).describe() for engine in ("fast", "stock"))
    assert (fast.isolated, fast.recycle_after) == (False, None)
    assert stock.isolated
    assert stock.recycle_after
    assert fast.fingerprint == stock.fingerprint != AlfWorld(games="generated", max_objects=9).describe().fingerprint


def test_the_instructions_use_the_grammar_of_the_games(official_folder):
    environment = AlfWorld(data=official_folder)
    current = "help" in environment.reset(environment.tasks("valid_seen")[0], 0).admissible
    instructions = environment.describe().instructions
    assert ("move OBJECT to RECEPTACLE" in instructions) == current
    assert ("put OBJECT in/on RECEPTACLE" in instructions) != current


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"engine": "stok"}, "Did you mean 'stock'"),
        ({"games": "generate"}, "Did you mean 'generated'"),
        ({"max_receptacles": 4}, "env.max_receptacles must be from 5"),
        ({"train_games": 0}, "env.train_games must be from 1"),
    ],
)
def test_a_bad_option_is_explained(options, message):
    with pytest.raises(evoh.InputError, match=message):
        AlfWorld(**options)


def test_an_unknown_split_lists_near_matches():
    with pytest.raises(evoh.InputError, match="Did you mean 'valid_seen'"):
        AlfWorld(games="generated").tasks("valid-seen")


def test_without_the_alfworld_package_the_stock_engine_says_what_to_install(monkeypatch):
    monkeypatch.setattr("evoh_alfworld.stock._idle", [])
    monkeypatch.setitem(sys.modules, "alfworld.agents.environment.alfred_tw_env", None)
    environment = AlfWorld(games="generated", engine="stock", train_games=1)
    with pytest.raises(evoh.InputError, match="pip install alfworld"):
        environment.reset(environment.tasks("train")[0], 0)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_stock_engine_leaves_the_process_as_it_found_it(tmp_path, monkeypatch):
    def planner_copies():
        return {line.split()[5] for line in Path("/proc/self/maps").read_text().splitlines() if "libdownward" in line}

    monkeypatch.setattr("evoh_alfworld.stock._idle", [])
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.delenv("ALFWORLD_DATA", raising=False)
    copies, argv = planner_copies(), list(sys.argv)
    for number in range(4):
        with closing(AlfWorld("generated", "stock", train_games=4, max_receptacles=5, max_objects=4)) as environment:
            environment.reset(environment.tasks("train")[number], 0)
    assert len(planner_copies() - copies) == 1
    assert not list(tmp_path.iterdir())
    assert sys.argv == argv
    assert "ALFWORLD_DATA" not in os.environ


def test_the_doctor_tells_good_absent_and_misplaced_data_apart(game_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("ALFWORLD_DATA", str(game_folder))
    assert check_data().ok
    assert "6 train, 6 valid_seen, 6 valid_unseen" in check_data().detail
    monkeypatch.setenv("ALFWORLD_DATA", str(tmp_path / "absent"))
    assert check_data().ok is False
    monkeypatch.delenv("ALFWORLD_DATA")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert check_data().ok is None


@pytest.mark.slow
def test_the_doctor_plays_the_stock_engine(monkeypatch):
    assert check_stock_engine().ok
    monkeypatch.setattr("evoh_alfworld.fast._MID_ROOM", "You see {}.")
    assert check_stock_engine().ok is False
