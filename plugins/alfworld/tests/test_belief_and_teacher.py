import os
import random
import re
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


KITCHEN = (
    "Looking quickly around you, you see a countertop 1, a microwave 1, a toaster 1, a fridge 1, and a sinkbasin 1.",
    "On the countertop 1, you see a potato 1, a pot 1, a pan 2, a butterknife 1, a remotecontrol 1, and a desklamp 1.",
    "On the toaster 1, you see nothing.",
    "You arrive at microwave 1. The microwave 1 is closed.",
)


@pytest.mark.parametrize(
    ("query", "answer"),
    [
        ("microwave", "microwave 1 (closed) has not been searched."),
        ("toaster 1", "toaster 1 is empty."),
        ("sink", "sinkbasin 1 has not been searched."),
        ("potatoes", "potato 1 is at countertop 1."),
        ("pot?", "pot 1 is at countertop 1."),
        ("pot, pan", "pot 1 is at countertop 1. pan 2 is at countertop 1."),
        ("Pan2 and pot", "pot 1 is at countertop 1. pan 2 is at countertop 1."),
        ("pot, egg", "pot 1 is at countertop 1. No egg has been seen."),
        ("pan 1", "No pan 1 has been seen."),
        ("Where have I seen the remote control?", "remotecontrol 1 is at countertop 1."),
        ("lamp 1", "desklamp 1 is at countertop 1."),
        ("knives", "No knives has been seen."),
        ("what am I holding", "You hold nothing."),
        ("unicorn", "No unicorn has been seen."),
    ],
)
def test_track_answers_what_was_asked(query, answer):
    assert belief_after(*KITCHEN)[0].act("track", query).text == f"{answer} Searched: countertop 1, toaster 1."


def test_track_does_not_deny_what_it_has_dropped():
    crowd = f"On the shelf 1, you see {', '.join(f'a cup {number}' for number in range(1, 49))}."
    belief, _ = belief_after("On the stoveburner 1, you see a pot 2.", crowd)
    assert belief.act("track", "pot 2").text.startswith("pot 2 was seen, but its place has been dropped")
    assert belief.act("track", "stoveburner").text.startswith("Some of what was at stoveburner 1 has been dropped")
    assert "1 older things have been dropped" in belief.act("track", "world").text


@pytest.mark.parametrize("capacity", [3, 48])
def test_track_never_denies_a_name_that_the_agent_has_read(capacity):
    environment, rng = evoh.create("environment", "alfworld", games="generated", train_games=6), random.Random(0)
    for task in environment.tasks("train"):
        belief, names = evoh.create("store", "alfworld", capacity=capacity), set()
        observation = environment.reset(task, 0)
        for _ in range(60):
            belief.watch("", observation)
            names.update(re.findall(r"[a-z]+ \d+", observation.text))
            observation = environment.step(rng.choice(observation.admissible))
        assert [name for name in names if "has been seen" in belief.act("track", name).text] == []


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


def test_lookup_thoughts_say_what_the_command_list_shows_and_change_no_action(tmp_path):
    def turns(thoughts):
        teacher = {"policy.teacher": {"name": "alfworld", "thoughts": thoughts}}
        result = evoh.evaluate(GENERATED, teacher, limit=24, out=tmp_path / thoughts)
        return [(episode.objective, turn) for episode in evoh.read_episodes(result.folder) for turn in episode.turns]

    looked_up = turns("lookup")
    assert [turn.action for _, turn in looked_up] == [turn.action for _, turn in turns("prose")]
    answers = set()
    for objective, turn in looked_up:
        thought = evoh.read_reply(turn.reply).thought
        if turn.verb == "take":
            assert turn.action.startswith(f"take {thought} from ")
        elif thought:
            assert thought.split() in [[word, "no"] for word in objective.rstrip(".").split()]
        answers.add(thought.partition(" ")[2])
    assert {"", "no", "1", "2"} <= answers
