import shutil
from collections import Counter
from dataclasses import replace

import pytest

import evoh
from evoh_alfworld.environment import AlfWorld

FAMILIES = ("pick", "look", "clean", "heat", "cool", "pick2")


def ids(data, split="valid_seen"):
    return [task.id for task in AlfWorld(data=data and str(data)).tasks(split)]


def test_tasks_are_sorted_and_carry_their_split_and_family(game_folder):
    tasks = AlfWorld(data=str(game_folder)).tasks("valid_unseen")
    root = game_folder / "json_2.1.1"
    assert [task.id for task in tasks] == sorted(str(path.relative_to(root)) for path in root.glob("valid_unseen/*/*"))
    assert [task.family for task in tasks] == ["look", "pick", "clean", "cool", "heat", "pick2"]
    assert {task.split for task in tasks} == {"valid_unseen"}


def test_a_full_download_lists_only_what_the_stock_loader_plays(game_folder, write_game, odd_kitchen):
    before, split = ids(game_folder), game_folder / "json_2.1.1" / "valid_seen"
    task = split / "pick_and_place_simple-Mug-None-Shelf-1"
    write_game(task / "unsolvable", odd_kitchen, solvable=False, walkthrough=None)
    write_game(task / "unmarked", odd_kitchen)
    (task / "no_game").mkdir()
    (split / ".DS_Store").touch()
    write_game(split / "pick_and_place_with_movable_recep-Pen-Mug-Desk-1" / "trial", odd_kitchen, solvable=True)
    write_game(split / "pick_and_place_simple-AppleSliced-None-Fridge-1" / "trial", odd_kitchen, solvable=True)
    write_game(task / "long_walkthrough", odd_kitchen, solvable=True, walkthrough=["go to shelf 1"] * 500)
    assert set(ids(game_folder)) - set(before) == {f"valid_seen/{task.name}/long_walkthrough"}


@pytest.mark.parametrize("level", ["..", "json_2.1.1", "json_2.1.1/train"])
def test_a_folder_one_level_off_finds_the_same_games(game_folder, level):
    (game_folder.parent / "another-data-set" / "train" / "cats").mkdir(parents=True)
    assert ids(game_folder / level) == ids(game_folder)


def test_the_option_wins_over_the_variable_and_that_over_the_stock_folder(game_folder, tmp_path, monkeypatch):
    expected = ids(game_folder)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("ALFWORLD_DATA", str(tmp_path / "absent"))
    assert ids(f"~/{game_folder.name}") == expected
    (tmp_path / ".cache").mkdir()
    game_folder.rename(tmp_path / ".cache" / "alfworld")
    with pytest.raises(evoh.InputError, match=r"absent \(ALFWORLD_DATA\).*evoh data alfworld.*env.games=generated"):
        ids(None)
    monkeypatch.delenv("ALFWORLD_DATA")
    assert ids(None) == expected


def test_a_wrong_folder_gets_a_message_that_names_the_cause(game_folder, tmp_path):
    trial = game_folder / "json_2.1.1" / ids(game_folder)[0]
    with pytest.raises(evoh.InputError, match=r"inside a data folder\. Set env\.data=.*json_2\.1\.1\.$"):
        ids(trial)
    with pytest.raises(evoh.InputError, match=r"it is a file.*--from"):
        ids(trial / "game.tw-pddl")
    shutil.copytree(game_folder, tmp_path / "copy")
    with pytest.raises(evoh.InputError, match=r"several sets of games.*copy"):
        ids(tmp_path)
    shutil.rmtree(game_folder / "json_2.1.1" / "train")
    with pytest.raises(evoh.InputError, match=r"No solvable.*train.*evoh data alfworld"):
        ids(game_folder, "train")


def test_a_broken_game_is_named_and_blocks_its_own_split_only(game_folder):
    path = game_folder / "json_2.1.1" / ids(game_folder, "train")[0] / "game.tw-pddl"
    path.write_bytes(path.read_bytes()[:9000])
    with pytest.raises(evoh.InputError, match="not JSON") as caught:
        ids(game_folder, "train")
    assert str(path) in str(caught.value)
    environment = AlfWorld(data=str(game_folder))
    assert "Your task" in environment.reset(environment.tasks("valid_seen")[0], 0).text


@pytest.mark.parametrize("task_id", ["train/none/trial", "train/../outside", "train", "", "/outside/x", "train/\0/x"])
def test_a_task_id_reaches_nothing_but_games(game_folder, write_game, odd_kitchen, task_id):
    write_game(game_folder / "json_2.1.1" / "outside", odd_kitchen)
    with pytest.raises(evoh.InputError, match="SPLIT/TASK/TRIAL"):
        AlfWorld(data=str(game_folder)).reset(evoh.Task(task_id, "train"), 0)


def test_the_fingerprint_follows_the_games_and_not_their_path(game_folder, tmp_path, write_game, odd_kitchen):
    same, edited, fewer = (shutil.copytree(game_folder, tmp_path / name) for name in ("same", "edited", "fewer"))
    first = ids(game_folder)[0]
    write_game(edited / "json_2.1.1" / first, odd_kitchen, solvable=True)
    shutil.rmtree(fewer / "json_2.1.1" / first)
    prints = [AlfWorld(data=str(folder)).describe().fingerprint for folder in (game_folder, same, edited, fewer)]
    assert prints[0] == prints[1]
    assert len(set(prints)) == 3


def test_a_result_is_not_reused_after_an_edit_that_keeps_a_game_s_size(game_folder, tmp_path):
    settings = {"env": {"data": str(game_folder)}, "split": "valid_seen", "report": False, "out": str(tmp_path / "run")}
    assert evoh.evaluate(settings).summary.won == evoh.evaluate(settings).summary.won == 6
    path = game_folder / "json_2.1.1" / ids(game_folder)[0] / "game.tw-pddl"
    path.write_text(path.read_text().replace("atLocation agent1 loc_bar_0", "atLocation agent1 loc_bar_1"))
    with pytest.raises(evoh.InputError, match="the files of the split valid_seen"):
        evoh.evaluate(settings)


@pytest.mark.slow
def test_a_folder_that_mixes_grammars_is_refused(game_folder, write_game, odd_kitchen):
    task_id = ids(game_folder)[0]
    older = replace(odd_kitchen, grammar=odd_kitchen.grammar.replace("move {o} to {r}", "put {o} in/on {r}"))
    write_game(game_folder / "json_2.1.1" / task_id, older, solvable=True)
    with pytest.raises(evoh.InputError, match=r"mixes grammars.*put OBJECT in/on RECEPTACLE"):
        AlfWorld(data=str(game_folder), engine="stock").reset(evoh.Task(task_id, "valid_seen"), 0)


@pytest.mark.parametrize(
    ("split", "counts"),
    [
        ("train", (790, 308, 650, 459, 533, 813)),
        ("valid_seen", (35, 13, 27, 16, 25, 24)),
        ("valid_unseen", (24, 18, 31, 23, 21, 17)),
    ],
)
def test_the_official_splits_have_their_published_sizes(official_folder, split, counts):
    tasks = AlfWorld(data=official_folder).tasks(split)
    assert Counter(task.family for task in tasks) == dict(zip(FAMILIES, counts, strict=True))
