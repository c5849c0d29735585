import json
import pickle
from contextlib import suppress
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evoh
from evoh_alfworld.fast import FastEngine
from evoh_alfworld.gamefile import MAX_GAME_BYTES, read_game_file
from evoh_alfworld.generator import Generator
from evoh_alfworld.pddl import parse_problem

quick = settings(max_examples=150, deadline=None, derandomize=True, database=None)
names = st.text("abz09_", min_size=1, max_size=8)
gaps = st.sampled_from([" ", "\n", "\t", " \r\n ", " ; a (comment :goal\n"])


def sample_game():
    return Generator(max_receptacles=5, max_objects=4).sample()


@quick
@given(
    types=st.dictionaries(names, names, min_size=1, max_size=4),
    facts=st.lists(st.lists(names, min_size=1, max_size=3), max_size=4),
    layout=st.lists(gaps, min_size=1, max_size=5),
    upper=st.booleans(),
)
def test_a_problem_reads_back_in_any_layout(types, facts, layout, upper):
    objects = " ".join(f"{name} - {kind}" for name, kind in types.items())
    init = " ".join(f"( {' '.join(fact)} )" for fact in facts)
    tokens = (
        f"( define ( problem p ) ( :domain alfred ) ( :objects {objects} ) ( :init ( = ( total-cost ) 0 ) {init} ) "
        "( :goal ( and ( won ) ) ) ( :metric minimize ( total-cost ) ) )"
    ).split()
    text = "".join(token + layout[index % len(layout)] for index, token in enumerate(tokens))
    problem = parse_problem(text.upper() if upper else text)
    assert problem.types == types
    assert sorted([name, *row] for name, rows in problem.facts.items() for row in rows) == sorted(facts)
    assert problem.goal == "( and ( won ) )"


@quick
@given(st.floats(0, 1), st.integers(0, 60), st.text("() -;:=?\nab_é", max_size=6), st.randoms(use_true_random=True))
def test_a_damaged_problem_is_refused_by_name_or_plays_consistently(position, length, insert, rng):
    game, engine = sample_game(), FastEngine()
    cut = int(position * len(game.problem))
    try:
        frame = engine.reset(replace(game, problem=game.problem[:cut] + insert + game.problem[cut + length :]))
    except evoh.InputError as error:
        assert game.source in str(error)  # noqa: PT017 (either outcome is allowed)
        return
    for _ in range(20):
        frame = engine.step(rng.choice(frame.commands))
        assert frame.text != "Nothing happens."


@quick
@given(st.data())
def test_with_any_facts_missing_every_admissible_command_is_carried_out(data):
    game, engine = sample_game(), FastEngine()
    lines = game.problem.split("\n")
    dropped = data.draw(st.sets(st.sampled_from([line for line in lines if line.startswith("  (")]), max_size=8))
    with suppress(evoh.InputError):
        frame = engine.reset(replace(game, problem="\n".join(line for line in lines if line not in dropped)))
        for _ in range(10):
            frame = engine.step(data.draw(st.sampled_from(frame.commands)))
            assert frame.text != "Nothing happens."


@quick
@given(st.randoms(use_true_random=True))
def test_the_order_of_facts_does_not_matter(rng):
    game = sample_game()
    lines = game.problem.split("\n")
    facts = [line for line in lines if line.startswith("  (")]
    shuffled = game.problem.replace("\n".join(facts), "\n".join(rng.sample(facts, len(facts))))
    one, other = FastEngine(), FastEngine()
    frame = one.reset(game)
    assert other.reset(replace(game, problem=shuffled)) == frame
    for _ in range(10):
        command = rng.choice(frame.commands)
        frame = one.step(command)
        assert other.step(command) == frame


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, odd_kitchen, encoding):
    path = tmp_path / "game.tw-pddl"
    parts = {key: text.replace("\n", "\r\n") for key, text in odd_kitchen.as_json().items()}
    path.write_text(json.dumps(parts, indent=2), encoding=encoding, newline="\r\n")
    assert read_game_file(path).as_json() == odd_kitchen.as_json()


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty"),
        (b'{"pddl_domain": "(def', "not JSON"),
        (b'{"grammar": "\xe9"}', "not JSON"),
        (b"[" * 100_000, "not JSON"),
        (b"[]", "not a JSON object"),
        (b'{"pddl_domain": "x", "grammar": 3}', "no text under 'grammar'"),
        (b" " * (MAX_GAME_BYTES + 1), "over the limit of 4 MB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_file_is_named_with_its_fault(tmp_path, content, reason):
    path = tmp_path / "game.tw-pddl"
    path.write_bytes(content)
    with pytest.raises(evoh.InputError, match=reason) as caught:
        read_game_file(path)
    assert str(path) in str(caught.value)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value), "it must cross from a worker process"
