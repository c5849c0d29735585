from contextlib import closing
from dataclasses import replace

import pytest

import evoh
from evoh_alfworld.fast import FastEngine
from evoh_alfworld.stock import StockEngine

NOTHING = "Nothing happens."
# Each command with its answer. The slow test holds the stock engine to the same script.
SCRIPT = [
    ("look", "You are in the middle of a room. Looking quickly around you, you see nothing."),
    ("inventory", "You are not carrying anything."),
    ("Go to shelf 1", NOTHING),
    (" go to countertop 2\n", "You arrive at countertop 2. On the countertop 2, you see a apple 2, and a mug 1."),
    ("go to countertop 1", NOTHING),
    ("examine countertop 1", "On the countertop 1, you see a apple 2, a knife 1, and a plate 1."),
    ("examine mug 1", NOTHING),
    ("take plate 1 from countertop 1", "You pick up the plate 1 from the countertop 1."),
    ("examine plate 1", "This is a normal plate 1. In it, you see a knife 1."),
    ("take mug 1 from countertop 2", NOTHING),
    ("put plate 1 in/on countertop 2", NOTHING),
    ("move plate 1 to countertop 2", "You move the plate 1 to the countertop 2."),
    ("look", "You are facing the countertop 2, and countertop 1. Next to it, you see a plate 1."),
    ("take knife 1 from countertop 1", "You pick up the knife 1 from the countertop 1."),
    ("examine knife 1", "There's nothing special about knife 1."),
    ("slice apple 2 with knife 1", "You sliced the apple 2 with the knife 1."),
    ("go to fridge 1", "You arrive at fridge 1. The fridge 1 is closed."),
    ("slice apple 1 with knife 1", "You sliced the apple 1 with the knife 1."),
    ("go to shelf 1", "You arrive at shelf 1. On the shelf 1, you see a apple 2."),
    ("slice apple 2 with knife 1", NOTHING),
    ("move knife 1 to shelf 1", NOTHING),
    ("go to countertop 1", "You arrive at countertop 1. On the countertop 1, you see a apple 2."),
    ("move knife 1 to countertop 1", "You move the knife 1 to the countertop 1."),
    ("take apple 2 from countertop 1", "You pick up the apple 2 from the countertop 1."),
    ("examine countertop 2", "On the countertop 2, you see a apple 2, a mug 1, and a plate 1."),
    ("inventory", "You are carrying: a apple 2."),
    ("examine apple 2", "This is a sliced apple 2."),
    ("go to microwave 1", "You arrive at microwave 1. The microwave 1 is closed."),
    ("heat apple 2 with microwave 1", "You heat the apple 2 using the microwave 1."),
    ("examine apple 2", "This is a hot sliced apple 2."),
    ("go to sinkbasin 1", "You arrive at sinkbasin 1. On the sinkbasin 1, you see nothing."),
    ("clean apple 2 with sinkbasin 1", "You clean the apple 2 using the sinkbasin 1."),
    ("examine apple 2", "This is a hot and clean sliced apple 2."),
    ("go to fridge 1", "You arrive at fridge 1. The fridge 1 is closed."),
    ("cool apple 2 with fridge 1", "You cool the apple 2 using the fridge 1."),
    ("examine apple 2", "This is a cool and clean sliced apple 2."),
    ("move apple 2 to fridge 1", NOTHING),
    ("open fridge 1", "You open the fridge 1. The fridge 1 is open. In it, you see a apple 1."),
    ("move apple 2 to fridge 1", "You move the apple 2 to the fridge 1."),
    ("close fridge 1", "You close the fridge 1."),
    ("go to microwave 1", "You arrive at microwave 1. The microwave 1 is closed."),
    ("use desklamp 1", "You turn on the desklamp 1."),
    ("use desklamp 1", "You turn on the desklamp 1."),
    ("open microwave 1", "You open the microwave 1. The microwave 1 is open. In it, you see a desklamp 1."),
    ("take desklamp 1 from microwave 1", "You pick up the desklamp 1 from the microwave 1."),
    ("examine desklamp 1", "This desklamp 1 is on."),
    ("go to countertop 1", "You arrive at countertop 1. On the countertop 1, you see a knife 1."),
    ("move desklamp 1 to countertop 1", "You move the desklamp 1 to the countertop 1."),
    ("take mug 1 from countertop 2", "You pick up the mug 1 from the countertop 2."),
    ("go to shelf 1", "You arrive at shelf 1. On the shelf 1, you see a apple 2."),
    ("move mug 1 to shelf 1", "You move the mug 1 to the shelf 1."),
    ("take mug 1 from shelf 1", "You pick up the mug 1 from the shelf 1."),
    ("go to microwave 1", "You arrive at microwave 1. The microwave 1 is open. In it, you see nothing."),
    ("heat mug 1 with microwave 1", "You heat the mug 1 using the microwave 1."),
    ("go to shelf 1", "You arrive at shelf 1. On the shelf 1, you see a apple 2."),
    ("move mug 1 to shelf 1", "You move the mug 1 to the shelf 1."),
]


def play(engine, game, commands):
    with closing(engine):
        return [engine.reset(game), *map(engine.step, commands)]


def test_it_answers_a_script_of_every_verb_and_wins_only_at_the_end(odd_kitchen):
    first, *frames = play(FastEngine(), odd_kitchen, [command for command, _ in SCRIPT])
    assert first.text == (
        "-= Welcome to TextWorld, ALFRED! =-\n\nYou are in the middle of a room. Looking quickly around you, you see "
        "a countertop 2, a countertop 1, a fridge 1, a microwave 1, a shelf 1, and a sinkbasin 1.\n\n"
        "Your task is to: put a hot mug in shelf."
    )
    assert [frame.text for frame in frames] == [answer for _, answer in SCRIPT]
    assert [frame.won for frame in frames] == [False] * (len(SCRIPT) - 1) + [True]


@pytest.mark.slow
@pytest.mark.parametrize("start", ["loc_bar_0", "loc_bar_1"])
def test_the_stock_engine_plays_the_script_the_same(odd_kitchen, start):
    game = replace(odd_kitchen, problem=odd_kitchen.problem.replace("agent1 loc_bar_0", f"agent1 {start}"))
    commands = ["help", *(command for command, _ in SCRIPT), "take mug 1 from shelf 1"]
    assert play(FastEngine(), game, commands) == play(StockEngine(), game, commands)


def test_at_a_shared_location_both_receptacles_are_in_reach_and_neither_can_be_gone_to(odd_kitchen):
    assert play(FastEngine(), odd_kitchen, ["go to countertop 1"])[-1].commands == (
        *("examine countertop 1", "examine countertop 2"),
        *("go to fridge 1", "go to microwave 1", "go to shelf 1", "go to sinkbasin 1", "help", "inventory", "look"),
        *("take apple 2 from countertop 1", "take apple 2 from countertop 2", "take knife 1 from countertop 1"),
        *("take mug 1 from countertop 2", "take plate 1 from countertop 1"),
    )


def test_a_play_leaves_no_trace_in_the_next_play_of_the_same_game(odd_kitchen):
    commands = [command for command, _ in SCRIPT]
    assert play(FastEngine(), odd_kitchen, commands) == play(FastEngine(), odd_kitchen, commands)


def test_comments_and_layout_of_the_rules_do_not_matter(odd_kitchen):
    game = replace(odd_kitchen, domain="; mine\n" + odd_kitchen.domain.replace("    ", "\t").upper())
    assert FastEngine().reset(game) == FastEngine().reset(odd_kitchen)


@pytest.mark.parametrize(
    ("part", "old", "new", "reason"),
    [
        ("domain", "(not (holdsAny ?a))  ;", ";", "rules"),
        ("grammar", "You pick up", "You grab", "a grammar"),
        ("grammar", "put a hot mug", "put a #intro# mug", "markup"),
        ("problem", "(openable Fridge_bar_1)", "(full Fridge_bar_1)", "predicate 'full'"),
        ("problem", "(openable Fridge_bar_1)", "(holds agent1 Mug_bar_1)", "predicate 'holds'"),
        ("problem", "(openable Fridge_bar_1)", "(not (openable Fridge_bar_1))", "negated"),
        ("problem", "(openable Fridge_bar_1)", "(openable Mug_bar_1)", "not of type receptacle"),
        ("problem", "(openable Fridge_bar_1)", "(receptacleAtLocation Fridge_bar_1 loc_bar_1)", "more than one"),
        ("problem", "(openable Fridge_bar_1)", "(atLocation agent1 loc_bar_1)", "one agent at one location"),
        ("problem", "Shelf_bar_1", "Shelf", "the id 'shelf'"),
        ("problem", "(isHot ?o)", "(isHot ?o) (isSliced ?o)", "a goal"),
        ("problem", "(isHot ?o)", "(not (isHot ?o))", "a goal"),
    ],
)
def test_what_it_does_not_implement_is_refused(odd_kitchen, part, old, new, reason):
    game = replace(odd_kitchen, **{part: getattr(odd_kitchen, part).replace(old, new)})
    with pytest.raises(evoh.InputError, match=rf"odd-kitchen.*{reason}.*env\.engine=stock"):
        FastEngine().reset(game)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("(openable Fridge_bar_1)", "(openable Fridge_bar_1", "brackets"),
        ("(openable Fridge_bar_1)", "(openable Fridge_bar_7)", "not declared"),
        ("(openable Fridge_bar_1)", "(openable)", "1 argument"),
        ("Mug_bar_9 - object", "Mug_bar_1 - object", "twice"),
        ("(objectType ?o MugType)", "(objectType ?o ButterKnifeType)", "the room lacks"),
        (":goal", ":gaol", "no :goal"),
    ],
)
def test_a_broken_problem_is_named(odd_kitchen, old, new, reason):
    with pytest.raises(evoh.InputError, match=f"odd-kitchen is broken.*{reason}"):
        FastEngine().reset(replace(odd_kitchen, problem=odd_kitchen.problem.replace(old, new)))
