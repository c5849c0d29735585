"""A step may replace the objective, and the stores follow it."""

import asyncio
import json

import pytest
from msgspec.structs import replace

import evoh
from evoh_bpe import Stores

BRIEFING = evoh.Briefing(evoh.Task("t", "train"), evoh.Observation("", "wash the mug"), evoh.EnvironmentInfo(()))


def after_a_new_objective(store):
    opened = store.open(BRIEFING)
    opened.watch("wash mug", evoh.Observation("Done.", "heat the egg"))
    opened.watch("look", evoh.Observation("A kitchen."))
    return opened.view().text


@pytest.mark.parametrize("name", ["progress", "long-plan"])
def test_an_empty_plan_shows_the_present_objective(name):
    assert after_a_new_objective(evoh.create("store", name)) == "heat the egg (open)"


def test_the_hints_are_for_the_present_objective(tmp_path):
    (tmp_path / "bank.json").write_text(json.dumps({"search_priorities": {"mug": ["shelf"], "egg": ["fridge"]}}))
    store = evoh.create("store", "experience")
    store.load(tmp_path)
    assert after_a_new_objective(store) == "egg is often at fridge"


@pytest.mark.parametrize(
    ("score", "won", "outcomes"), [(1, False, [True, False]), (0, False, [False, False]), (0, True, [True, True])]
)
def test_each_objective_has_its_own_commands_and_outcome(score, won, outcomes):
    given = []

    class Listens(evoh.Consolidator):
        async def consolidate(self, evidence, entries, models):
            given.extend((each.objective, each.actions, each.won) for each in evidence)
            return []

    session = Stores().begin("wash the mug")
    for action in ("take mug", "wash mug", "take egg"):
        session.watch(action, "Done.")
    episode = session.end(won=won)
    episode.turns[1] = replace(episode.turns[1], new_objective="heat the egg", score=score)
    store = evoh.create("store", "experience")
    store.consolidator = Listens()
    asyncio.run(store.learn([episode], None))
    assert given == [
        ("wash the mug", ("take mug", "wash mug"), outcomes[0]),
        ("heat the egg", ("take egg",), outcomes[1]),
    ]
