import os
from collections import Counter

import pytest

import evoh
from evoh import Finding

GENERATED = {"env.games": "generated", "report": False}


def belief_after(*texts, **options):
    belief = evoh.create("store", "alfworld", **options)
    findings = [finding for text in texts for finding in belief.watch("", evoh.Observation(text))]
    return belief, findings


COUNTER = "You arrive at loc 3. On the countertop 1, you see a egg 1, a eggplant 1, and a mug 2."
TAKE = "You pick up the egg 1 from the countertop 1."


@pytest.mark.parametrize("placed", ["You move the egg 1 to the fridge 1.", "You put the egg 1 in/on the fridge 1."])
def test_belief_follows_an_object_in_both_grammars(placed):
    opened = "You open the fridge 1. The fridge 1 is open. In it, you see nothing."
    treated = ["You heat the egg 1 using the microwave 1.", "You cool the egg 1 using the fridge 1."]
    belief, findings = belief_after(COUNTER, TAKE, opened, *treated, placed)
    assert belief.act("track", "egg").text == "egg 1 (cool) is at fridge 1 (open). Searched: countertop 1, fridge 1."
    assert findings == [Finding("egg", "countertop")]


def test_belief_says_where_it_has_looked_for_what_it_has_not_seen():
    belief, _ = belief_after(COUNTER, "You arrive at drawer 1. The drawer 1 is closed.")
    assert belief.act("track", "pan").text == "No pan has been seen. Searched: countertop 1."


def test_picking_up_what_the_agent_put_down_is_no_finding():
    again = ["You move the egg 1 to the shelf 1.", "You pick up the egg 1 from the shelf 1."]
    assert belief_after(COUNTER, TAKE, *again)[1] == [Finding("egg", "countertop")]


def test_belief_forgets_the_oldest_but_not_what_is_held():
    belief, _ = belief_after(COUNTER, TAKE, "On the shelf 1, you see a cup 1, and a pan 1.", capacity=2)
    assert belief.act("track", "world").findings == (Finding("egg 1", "hand"), Finding("pan 1", "shelf 1"))


def test_the_teacher_uses_all_four_actions_and_a_bank_shortens_its_searches(tmp_path):
    stages = {"collect": {"limit": 240}, "empty": "evaluate", "banked": {"name": "evaluate", "memory": "collect"}}
    summaries = evoh.run({"stages": stages}, GENERATED, out=tmp_path).summaries
    assert set(summaries["collect"].calls_by_action) == {"commit", "recall", "track", "note"}
    assert [(each.success, each.invalid_turns) for each in summaries.values()] == [(1, 0)] * 3
    moves = {name: each.turns - each.harness_calls for name, each in summaries.items()}
    assert moves["banked"] < moves["empty"]


def test_slips_are_invalid_turns_that_change_nothing_else(tmp_path):
    def commands(rate):
        result = evoh.evaluate(
            GENERATED, {"policy.teacher": {"name": "alfworld", "slip_rate": rate}}, limit=24, out=tmp_path / str(rate)
        )
        valid = [[turn.action for turn in e.turns if turn.kind != "invalid"] for e in evoh.read_episodes(result.folder)]
        return valid, result.summary.invalid_turns

    (clean, none), (slipping, some) = commands(0), commands(0.3)
    assert slipping == clean
    assert none == 0 < some


def test_the_teacher_searches_where_the_bank_says(tmp_path):
    def first_stops(place):
        kinds = {
            e.objective for e in evoh.read_episodes(evoh.evaluate(GENERATED, limit=30, out=tmp_path / "plain").folder)
        }
        priors = {word: [place] for objective in kinds for word in objective.strip(".").split()}
        evoh.write_json(tmp_path / f"{place}.json", {"search_priorities": priors})
        result = evoh.evaluate(GENERATED, limit=30, memory=tmp_path / f"{place}.json", out=tmp_path / place)
        moves = [next(t for t in e.turns if t.kind == "environment") for e in evoh.read_episodes(result.folder)]
        return Counter(move.action for move in moves if f"go to {place} 1" in move.admissible_commands)

    for place in ("drawer", "garbagecan"):
        assert list(first_stops(place)) == [f"go to {place} 1"]


@pytest.mark.parametrize(
    "variant",
    ["belief=null", "progress=null", "experience=null", "belief=general-belief", "mode=always_on", "mode=env_only"],
)
def test_the_teacher_plays_with_any_subset_of_the_harness(tmp_path, variant):
    summary = evoh.evaluate(GENERATED, f"method.{variant}", limit=36, out=tmp_path).summary
    assert (summary.won, summary.invalid_turns) == (36, 0)


@pytest.mark.parametrize("variable", ["ALFWORLD_DATA", "ALFWORLD_DATA_PUT"])
def test_the_teacher_wins_the_official_games_from_an_empty_bank(tmp_path, variable):
    if not os.environ.get(variable):
        pytest.skip(f"Set {variable} to a folder of the official games.")
    settings = {"env.data": os.environ[variable], "split": ["valid_seen", "valid_unseen"], "report": False}
    seen, unseen = evoh.evaluate(settings, out=tmp_path).summaries.values()
    assert (seen.episodes, unseen.episodes) == (140, 134)
    assert seen.won >= 138
    assert unseen.won >= 132
