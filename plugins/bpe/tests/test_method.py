from dataclasses import dataclass

import pytest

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


class Plugin:
    @evoh.hookimpl
    def evoh_policies(self):
        return {"types": Types}

    @evoh.hookimpl
    def evoh_stores(self):
        return {"shouting": Shouting}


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
