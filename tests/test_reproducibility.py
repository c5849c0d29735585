"""The same config plays the same games in the same way, and the record says what they were."""

import json
from collections import Counter

import pytest
import yaml

import evoh

GENERATED = ["env.games=generated", "report=false"]


def played(folder):
    return list(evoh.read_episodes(folder))


@pytest.mark.parametrize(("workers", "batch"), [(1, 1), (3, 4), (128, 140)])
def test_each_game_is_played_once_a_repeat_whatever_the_workers_and_the_batch(corridor, workers, batch):
    settings = {"env.size": 7, "method.online": True, "method.batch": batch}
    folder = evoh.run({"stages": {"collect": {"repeats": 2}}}, *corridor, settings, workers=workers).folder
    episodes = played(folder / "collect")
    assert Counter((each.task_id, each.repeat) for each in episodes) == {
        (f"train/{number}", repeat): 1 for number in range(7) for repeat in range(2)
    }
    assert len({each.seed for each in episodes}) == 14


def test_a_games_seed_depends_on_the_runs_seed_and_not_on_the_batch(corridor, tmp_path):
    def seeds(name, *overrides):
        folder = evoh.evaluate(*corridor, "method.online=true", *overrides, out=tmp_path / name).folder
        return {each.task_id: each.seed for each in played(folder)}

    small = seeds("small", "method.batch=1", "workers=1")
    assert seeds("large", "method.batch=5", "workers=16") == small
    assert set(seeds("other", "seed=1").values()).isdisjoint(small.values())


def test_an_evaluation_leaves_the_bank_as_it_was_and_skills_name_their_split(tmp_path):
    stages = {"collect": {"limit": 6}, "evaluate": {"memory": "collect"}}
    result = evoh.run({"stages": stages}, *GENERATED, limit=3, out=tmp_path)
    before, after = (json.loads((tmp_path / name / "memory" / "bank.json").read_text()) for name in stages)
    assert after == before
    assert not result.summary.learned
    assert {skill["source_split"] for skills in before["task_specific_skills"].values() for skill in skills} == {
        "train"
    }


def test_one_game_run_alone_gives_the_text_that_it_gave_among_others(tmp_path):
    among_others = played(evoh.evaluate(*GENERATED, limit=3, out=tmp_path / "all").folder)[-1]
    assert played(evoh.evaluate(*GENERATED, task=among_others.task_id, out=tmp_path / "one").folder) == [among_others]


def test_a_recorded_game_replays_on_the_command_line(evoh_command, tmp_path):
    (episode,) = played(evoh.evaluate(*GENERATED, limit=1, out=tmp_path / "run").folder)
    actions = "".join(f"{turn.action}\n" for turn in episode.turns)
    done = evoh_command("play", *GENERATED, f"task={episode.task_id}", "--json", input=actions)
    _, *states = map(json.loads, done.stdout.splitlines())
    assert [state["observation"] for state in states] == [turn.result for turn in episode.turns]
    assert states[-1]["won"]


def test_the_config_records_the_data_and_the_plugins_versions(tmp_path):
    def provenance(game_seed):
        folder = evoh.evaluate(*GENERATED, f"env.game_seed={game_seed}", limit=1, out=tmp_path / str(game_seed)).folder
        return yaml.safe_load((folder / "config.yaml").read_text())["provenance"]

    one, other = provenance(0), provenance(1)
    assert one["data"] != other["data"]
    assert one["plugins"]["evoh"]
    assert one["plugins"]["alfworld"]


def test_each_edit_names_the_split_that_it_was_learned_from(corridor):
    stages = {"collect": {"limit": 2}, "evaluate": {"memory": "collect", "learn": True}}
    run = evoh.open_run(evoh.run({"stages": stages}, *corridor).folder)
    assert [{edit.split for edit in stage.edits} for stage in run.values()] == [{"train"}, {"valid"}]
