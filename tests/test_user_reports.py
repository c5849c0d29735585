"""Things that make agent benchmarks hard to trust, checked from a user's side."""

import json
import threading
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


def test_the_table_names_the_split_the_number_of_games_their_list_and_each_family(corridor, evoh_command, tmp_path):
    lines = evoh_command("eval", *corridor, "max_steps=2").stdout.splitlines()
    games_hash = json.loads((tmp_path / "run" / "summary.json").read_text())["games_hash"]
    assert f"valid: 6 games (list {games_hash[:8]})" in lines
    # Tasks 2 and 5 need a third step.
    assert ["stage", "split", "even", "odd"] in [line.split() for line in lines]
    assert ["evaluate", "valid", "2/3", "2/3"] in [line.split() for line in lines]
    assert evoh.evaluate(*corridor, limit=5, out=tmp_path / "fewer").summary.games_hash != games_hash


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


@pytest.mark.parametrize(("refused", "warned"), [(1, False), (3, True)])
def test_a_run_whose_commands_are_mostly_refused_is_warned_of(corridor, refused, warned):
    replies = ["<action>go forward</action>"] * refused + ["<action>forward</action>"]
    summary = evoh.evaluate(*corridor, {"policy.replies": replies}).summary
    # A game needs two good steps on average.
    assert any("60% of turns were invalid" in warning for warning in summary.warnings) == warned
    assert any("invalid" in warning for warning in summary.warnings) == warned


def test_the_config_records_the_data_and_the_plugins_versions(tmp_path):
    def provenance(game_seed):
        folder = evoh.evaluate(*GENERATED, f"env.game_seed={game_seed}", limit=1, out=tmp_path / str(game_seed)).folder
        return yaml.safe_load((folder / "config.yaml").read_text())["provenance"]

    one, other = provenance(0), provenance(1)
    assert one["data"] != other["data"]
    assert one["plugins"]["evoh"]
    assert one["plugins"]["alfworld"]


SLOW_PARTS = """
import asyncio, time
import evoh

class World(evoh.Environment):
    def describe(self):
        return evoh.EnvironmentInfo(("train", "valid"), isolated=False, resume="restart")

    def tasks(self, split):
        return [evoh.Task(f"{split}/0", split)]

    def reset(self, task, seed):
        return evoh.Observation("Start.")

    def step(self, action):
        time.sleep(0.05)
        return evoh.Observation("Done.", won=True, ended=True)

class Model(evoh.Policy):
    async def reply(self, request):
        await asyncio.sleep(0.1)
        return evoh.Reply("<action>go</action>")
"""


def test_the_environments_time_and_the_models_are_reported_apart(corridor, tmp_path):
    (parts := tmp_path / "parts.py").write_text(SLOW_PARTS)
    seconds = evoh.evaluate(*corridor, f"env={parts}:World", f"policy={parts}:Model").summary.seconds
    assert seconds["environment"] >= 0.049
    assert seconds["models"] >= 0.099


STUMBLER = """
import evoh

class Stumbler(evoh.Teacher):
    def decide(self, view):
        if view.observation == "3 to go":
            raise IndexError("off the plan")
        return evoh.Decision("", "forward")
"""


def test_a_teacher_that_crashes_costs_one_game_which_is_counted_and_never_a_demonstration(corridor, tmp_path):
    (file := tmp_path / "stumbler.py").write_text(STUMBLER)
    policy = {"policy": {"name": "scripted", "teacher": f"{file}:Stumbler"}}
    result = evoh.run({"stages": {"collect": {}}}, *corridor, policy, "env.size=4", "method.batch=4")
    assert (result.summary.won, result.summary.errors) == (3, 1)
    stage = evoh.open_run(result.folder)["collect"]
    assert sorted(each.task_id for each in stage.episodes) == ["train/0", "train/1", "train/3"]
    assert [(each.task_id, "off the plan" in each.error) for each in stage.errors] == [("train/2", True)] * 3


def test_a_model_that_invents_the_next_observation_gets_one_action_a_turn(corridor):
    reply = "<think>On.</think><action>forward</action>\nYou see a gap.\n<think>Over it.</think><action>jump</action>"
    (episode,) = played(evoh.evaluate(*corridor, {"policy.replies": [reply]}, task="valid/1").folder)
    assert [(turn.action, turn.result) for turn in episode.turns] == [("forward", "1 to go"), ("forward", "0 to go")]


def test_a_collection_states_what_there_is_to_fine_tune_on(corridor, evoh_command, tmp_path):
    (tmp_path / "demos.yaml").write_text("stages: {collect: {}}\n")
    done = evoh_command("run", "demos.yaml", *corridor, "max_steps=2")
    assert "won 4 of 6" in done.stderr
    assert "The wins have 6 turns, 1.5 each" in done.stderr


def test_each_edit_names_the_split_that_it_was_learned_from(corridor):
    stages = {"collect": {"limit": 2}, "evaluate": {"memory": "collect", "learn": True}}
    run = evoh.open_run(evoh.run({"stages": stages}, *corridor).folder)
    assert [{edit.split for edit in stage.edits} for stage in run.values()] == [{"train"}, {"valid"}]


def test_the_summary_tells_runs_with_other_instructions_apart(tmp_path):
    def instructions(name, *overrides):
        result = evoh.evaluate("env.games=generated", *overrides, limit=1, report=False, out=tmp_path / name)
        return result.summary.instructions_hash

    assert instructions("a") == instructions("b", "seed=1") != instructions("c", "method.belief=null")


def test_a_slow_start_says_what_it_is_doing(corridor, monkeypatch):
    said = threading.Event()
    messages = []

    class Slow(evoh.Environment):
        def describe(self):
            said.wait(30)
            raise evoh.InputError("enough")

        tasks = reset = step = None

    class Plugin:
        @evoh.hookimpl
        def evoh_environments(self):
            return {"slow": Slow}

    monkeypatch.setattr("evoh.display.SECONDS_OF_SILENCE", 0.01)
    monkeypatch.setattr("evoh.display.say", lambda message: (messages.append(message), said.set()))
    with evoh.use_plugin(Plugin()), pytest.raises(evoh.InputError, match="enough"):
        evoh.evaluate(*corridor, "env=slow")
    assert "listing the games" in messages[0]
