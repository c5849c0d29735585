import os
import re
import subprocess
import sys
from collections import Counter

import pytest

import evoh
from evoh_alfworld.game import load_game
from evoh_alfworld.generator import Generator
from evoh_alfworld.wander import Wanderer

SPLITS = ("train", "valid_seen", "valid_unseen")
SENTENCES = {
    "pick": "put a {0} in {1}|put some {0} on {1}",
    "look": "look at {0} under the {1}|examine the {0} with the {1}",
    "clean": "put a clean {0} in {1}|clean some {0} and put it in {1}",
    "heat": "put a hot {0} in {1}|heat some {0} and put it in {1}",
    "cool": "put a cool {0} in {1}|cool some {0} and put it in {1}",
    "pick2": "put two {0} in {1}|find two {0} and put them in {1}",
}


@pytest.mark.parametrize(("receptacles", "objects"), [(5, 4), (12, 16), (1000, 60)])
@pytest.mark.parametrize("split", SPLITS)
def test_games_are_in_bounds_state_their_goal_and_can_be_won(split, receptacles, objects):
    generator = Generator(3, 60, 60, receptacles, objects)
    families = Counter()
    for task_id in generator.task_ids(split):
        file = generator.game(task_id)
        game, player = load_game(file), Wanderer(file)
        player.win()
        assert [frame.won for frame in player.frames] == [False] * len(player.commands) + [True]
        assert len(game.location_of) <= receptacles
        assert sum(map(len, game.contents.values())) <= objects
        nouns = (kind.removesuffix("type") for kind in (game.goal.thing, game.goal.target))
        assert re.fullmatch(rf"({SENTENCES[game.goal.family].format(*nouns)})\.", game.objective)
        families[game.goal.family] += 1
    assert families == dict.fromkeys(SENTENCES, 10)


def test_valid_seen_has_new_goals_in_training_rooms_and_valid_unseen_has_new_rooms():
    tasks = {split: {task_id.split("/")[1] for task_id in Generator().task_ids(split)} for split in SPLITS}
    rooms = {split: {task.rsplit("-", 1)[1] for task in tasks[split]} for split in SPLITS}
    assert rooms["valid_seen"] <= rooms["train"]
    assert not tasks["valid_seen"] & tasks["train"]
    assert not rooms["valid_unseen"] & rooms["train"]


def test_games_depend_on_the_seed_but_not_on_their_count():
    few = Generator(train_games=12).task_ids("train")
    assert few == Generator(train_games=50).task_ids("train")[:12]
    assert few != Generator(seed=1, train_games=12).task_ids("train")
    with pytest.raises(evoh.InputError, match=r"env\.game_seed"):
        Generator(seed=1).game(few[0])


def test_games_are_the_same_under_any_hash_seed_and_import_no_engine():
    script = (
        "import sys; from evoh_alfworld.generator import Generator; games = Generator(valid_games=12);"
        "print([games.game(task).problem for task in games.task_ids('valid_seen')], games.fingerprint());"
        "assert not {'alfworld', 'textworld', 'numpy'} & set(sys.modules)"
    )
    first, second = (
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    )
    assert first == second


def test_where_a_thing_lies_in_training_rooms_predicts_where_it_lies_in_new_ones():
    generator = Generator(train_games=240, valid_games=120)

    def sightings(split):
        for task_id in generator.task_ids(split):
            game = load_game(generator.game(task_id))
            kinds = {game.kinds[place] for place in game.location_of}
            for place, things in game.contents.items():
                for thing in things:
                    options = sorted(kind for kind in kinds if (kind, game.kinds[thing]) in game.fits)
                    if len(options) > 1:
                        yield game.kinds[thing], game.kinds[place], options

    prior = Counter((thing, place) for thing, place, _ in sightings("train"))
    unseen = list(sightings("valid_unseen"))
    guessed = sum(place == max(options, key=lambda kind: prior[thing, kind]) for thing, place, options in unseen)
    by_chance = sum(1 / len(options) for _, _, options in unseen)
    assert guessed > 1.7 * by_chance
