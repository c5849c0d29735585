from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

import evoh


@dataclass
class Types(evoh.Policy):
    actions: tuple[str, ...]

    async def reply(self, request):
        played = len(request.situation.view.history)
        return evoh.Reply(f"<action>{self.actions[min(played, len(self.actions) - 1)]}</action>")


class Shouting(evoh.Store):
    verbs = (evoh.Verb("shout", "words", "repeats them."),)

    def act(self, verb, argument):
        return evoh.StoreReply(argument.upper())

    def view(self):
        return evoh.StoreReply("")


@dataclass
class Tally(Shouting):
    """Remembers how many episodes it has learned from."""

    step: int = 1
    count = 0

    def act(self, verb, argument):
        return evoh.StoreReply(str(self.count))

    async def learn(self, episodes, models):
        self.count += self.step * len(episodes)
        return []

    def sizes(self):
        return {"episodes": self.count}

    def save(self, folder):
        (folder / "bank.json").write_text(str(self.count))

    def load(self, path):
        self.count = int((path / "bank.json").read_text())


class Plugin:
    @evoh.hookimpl
    def evoh_policies(self):
        return {"types": Types}

    @evoh.hookimpl
    def evoh_stores(self):
        return {"shouting": Shouting, "tally": Tally}


@pytest.fixture
def play(tmp_path):
    def play(actions, *overrides):
        settings = {
            "env.games": "generated",
            "policy": {"name": "types", "actions": actions},
            "max_steps": len(actions),
        }
        with evoh.use_plugin(Plugin()):
            evoh.evaluate(settings, *overrides, limit=1, out=tmp_path, report=False)
        return next(evoh.read_episodes(tmp_path)).turns

    return play


CALLS = ["commit[find it]", "Recall: egg", "track world", "note a thought", "look"]


def test_each_call_costs_a_step_and_leaves_the_environment_alone(play):
    turns = play(CALLS)
    assert [turn.kind for turn in turns] == ["harness"] * 4 + ["environment"]
    assert len({turn.observation for turn in turns}) == len({turn.prompt.system for turn in turns}) == 1
    assert "Steps used: 4 of 5\nPlan: find it (open)\nHints: Nothing is known of that.\n" in turns[4].prompt.text
    assert turns[0].changes["progress"] == "find it (open)"


def test_belief_is_shown_only_through_track(play):
    turns = play(["look", "track world", "look", "look"])
    assert ["Searched:" in turn.prompt.text.rpartition("\nResult")[2] for turn in turns[:3]] == [False, False, True]


@pytest.mark.parametrize(
    ("store", "verbs"), [("belief", ["track"]), ("progress", ["commit"]), ("experience", ["recall", "note"])]
)
def test_a_removed_store_leaves_the_instructions_and_its_actions_are_invalid(play, store, verbs):
    turns = play(CALLS, f"method.{store}=null")
    assert [turn.verb for turn in turns if turn.kind == "invalid"] == verbs
    assert not any(verb in turns[0].prompt.system for verb in verbs)


def test_a_name_swaps_a_store(play):
    turn = play(["shout hello"], "method.progress=shouting")[0]
    assert turn.result == "HELLO"
    assert "shout [words]: repeats them." in turn.prompt.system


@pytest.mark.parametrize(("mode", "shown"), [("always_on", True), ("env_only", False)])
def test_the_other_modes_offer_no_actions(play, mode, shown):
    turns = play(CALLS, f"method.mode={mode}")
    assert [turn.kind for turn in turns] == ["invalid"] * 4 + ["environment"]
    assert [f"\n{title}: " in turns[0].prompt.text for title in ("Known", "Plan", "Hints")] == [shown] * 3


def test_free_calls_are_capped(play):
    assert len(play(["track world"] * 3, "method.free_calls=2")) == 5


@pytest.mark.parametrize("action", ["commit", "note []", "note " + "x" * 2001, "recall; x"], ids=lambda text: text[:9])
def test_a_bad_call_is_an_invalid_turn(play, action):
    assert play([action])[0].kind == "invalid"


def test_a_fourth_store_brings_its_verb_beside_the_others(play):
    turns = play(["shout hello", *CALLS], "method.extra_stores.voice=shouting")
    assert [turn.kind for turn in turns] == ["harness"] * 5 + ["environment"]
    assert turns[0].result == "HELLO"


def test_a_fourth_store_keeps_its_own_memory_beside_the_bank(tmp_path):
    config = {
        "env.games": "generated",
        "method.extra_stores.tally": {"name": "tally", "step": 10},
        "stages.collect.limit": 3,
        "stages.evaluate": {"memory": "collect", "limit": 1, "policy": {"name": "types", "actions": ["shout it"]}},
    }
    with evoh.use_plugin(Plugin()):
        evoh.run(config, out=tmp_path, report=False)
    stages = evoh.open_run(tmp_path)
    assert next(iter(stages["evaluate"].episodes)).turns[0].result == "30"
    assert "search_priorities" in (stages["collect"].memory / "bank.json").read_text()


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("method.extra_stores.belief=shouting", "cannot be called 'belief'"),
        ("method.extra_stores={../up: shouting}", "cannot be called '../up'"),
        ("method.extra_stores.second=progress", "Two stores own the action 'commit': progress and second"),
        ("method.hidden=[beleif]", "'belief'"),
        ("method.emptied=[map]", "method.emptied"),
        ("method.prefix='h:'", "method.prefix cannot be"),
    ],
)
def test_bad_store_settings_are_refused(play, setting, message):
    with pytest.raises(evoh.InputError, match=message):
        play(["look"], setting)


def test_an_emptied_store_stays_callable_and_tells_nothing(play):
    turns = play(CALLS, "method.emptied=[belief, progress, experience]")
    assert [(turn.kind, turn.result) for turn in turns[:4]] == [("harness", "Nothing.")] * 4
    assert "track [object]" in turns[4].prompt.system
    assert "Plan:" not in turns[4].prompt.text


def test_with_a_prefix_a_plain_verb_reaches_the_environment(play):
    turns = play(["commit -m fix", "/commit fix it", "/push"], "method.prefix=/")
    assert [turn.result for turn in turns] == ["Nothing happens.", "fix it (open)", "Nothing happens."]
    assert "- /commit [subgoal]" in turns[0].prompt.system
    assert "`/track [world]`" in turns[0].prompt.system


def test_the_scripted_teacher_plays_the_same_under_a_prefix(tmp_path):
    def actions(prefix):
        out = tmp_path / f"prefix-{len(prefix)}"
        evoh.evaluate({"env.games": "generated", "method.prefix": prefix}, limit=6, out=out, report=False)
        return sorted(turn.action.removeprefix(prefix) for each in evoh.read_episodes(out) for turn in each.turns)

    assert actions("/") == actions("")


@pytest.mark.parametrize("comparison", ["ablations", "ablations-small"])
def test_the_shipped_no_belief_rows_lose_track_and_keep_the_priors(tmp_path, comparison):
    [path] = (Path(__file__).parents[3] / "experiments").rglob(f"{comparison}.yaml")
    row = yaml.safe_load(path.read_text())["rows"]["no-belief"]
    changes = {key: value for key, value in row.items() if key.startswith("method.")}
    evoh.run({"env.games": "generated", "stages.collect.limit": 8}, changes, out=tmp_path, report=False)
    collect = evoh.open_run(tmp_path)["collect"]
    turns = [turn for episode in collect.episodes for turn in episode.turns]
    assert not any("track" in turn.prompt.system or turn.verb == "track" for turn in turns)
    assert sum(len(turn.findings) for turn in turns) >= 8
    assert evoh.read_json(collect.memory / "bank.json", dict)["search_priorities"]


def test_the_inference_ablation_loses_information_and_adds_no_invalid_turn(tmp_path):
    result = evoh.compare("ablations-inference-small", limit=12, out=tmp_path, report=False)
    for row in result.table.rows:
        stages = evoh.open_run(result.folder / row.runs[0].folder)
        turns = [turn for episode in stages["evaluate-valid_unseen"].episodes for turn in episode.turns]
        assert "invalid" not in {turn.kind for turn in turns}
        hinted = any(turn.store_reply and turn.store_reply.hints for turn in turns)
        assert hinted == (row.name != "empty-experience")
