import re
from collections import defaultdict

import pytest

import evoh
from evoh_alfworld.language import chores_in, read_objective

SHORT = {"history": 4, "results": 0, "words": 0, "steps": False, "commands": "folded", "focus": ["take"]}
BRIEF = {"name": "alfworld", "answers": "brief", "capacity": 200}


def house(**options):
    return evoh.create("environment", "alfworld", games="generated", **options)


def play(folder, env, method=None, teacher=None, **settings):
    config = {
        "env": {"name": "alfworld", "games": "generated"} | env,
        "method": {"name": "bpe"} | (method or {}),
        "policy": {"name": "scripted", "teacher": {"name": "alfworld-chores"} | (teacher or {})},
        "split": "valid_unseen",
        "limit": 12,
        "report": False,
        "out": str(folder),
    }
    evoh.evaluate(config | settings)
    return list(evoh.read_episodes(folder))


def objectives(episode):
    return [episode.objective, *(turn.new_objective for turn in episode.turns if turn.new_objective)]


@pytest.mark.slow
def test_one_chore_is_the_stock_game_in_either_mode(tmp_path):
    for episode in play(tmp_path, {"chores": 1, "told": "at_start"}, {"mode": "env_only"}, limit=1):
        stock = house(engine="stock")
        seen = [stock.reset(episode.task, 0), *(stock.step(turn.action) for turn in episode.turns)]
        stock.close()
        assert [each.text for each in seen] == [episode.turns[0].observation, *(each.result for each in episode.turns)]
        assert (episode.objective, episode.score, episode.max_steps) == (seen[0].objective, 1, 70)


def test_each_chore_is_told_after_the_last_and_scores_its_share(tmp_path):
    episodes = play(tmp_path, {"chores": 4}, max_steps=30)
    for episode in episodes:
        told, scored = objectives(episode), [turn for turn in episode.turns if turn.score]
        assert told[0] == house().reset(episode.task, 0).objective
        assert (episode.won, episode.max_steps, [turn.score for turn in scored]) == (True, 120, [0.25] * 4)
        assert len({read_objective(each).thing for each in told}) == 4
        for turn, done, following in zip(scored, told, [*told[1:], ""], strict=True):
            assert turn.new_objective == following
            assert f"Done: {done}" in turn.result
            goal = read_objective(done)
            last_step = (
                rf"(use|go to) .*|take {goal.thing} .*"
                if goal.lamp
                else rf"move {goal.thing} \d+ to {goal.destination} \d+"
            )
            assert re.fullmatch(last_step, turn.action)
    later = [read_objective(each) for episode in episodes for each in objectives(episode)[1:]]
    kinds = {goal.treatment or ("look" if goal.lamp else goal.count) for goal in later}
    assert kinds == {1, 2, "look", "clean", "heat", "cool"}


def test_the_chores_depend_on_the_task_alone_and_a_longer_list_starts_with_the_shorter(tmp_path):
    short = {each.task_id: objectives(each) for each in play(tmp_path / "2", {"chores": 2}, {"mode": "env_only"})}
    for episode in play(tmp_path / "5", {"chores": 5}, seed=3):
        assert objectives(episode)[:2] == short[episode.task_id]


def test_running_out_of_steps_scores_the_share_done(tmp_path):
    for episode in play(tmp_path, {"chores": 8}, max_steps=3):
        assert (episode.stop, len(episode.turns)) == ("out_of_steps", 24)
        assert episode.score == (len(objectives(episode)) - 1) / 8


def test_a_list_of_horizons_gives_each_task_one_of_them(tmp_path):
    episodes = play(tmp_path, {"chores": [1, 3]}, max_steps=40)
    assert {(each.max_steps, len(objectives(each))) for each in episodes} == {(40, 1), (120, 3)}


def test_a_chore_that_was_done_in_passing_is_not_told(tmp_path):
    episode = next(
        each for each in play(tmp_path, {"chores": 2}, {"mode": "env_only"}, limit=30) if _is_plain_pick(each)
    )
    cut = next(number for number, turn in enumerate(episode.turns, start=1) if turn.score)
    second, room = read_objective(objectives(episode)[1]), house(chores=2)
    seen = room.reset(episode.task, 0)
    teacher, turns = evoh.create("teacher", "alfworld-chores"), []
    # Do the second chore first, unasked.
    for sentence, finished in [(objectives(episode)[1], f"move {second.thing}"), (episode.objective, "never")]:
        while not seen.score and not (turns and turns[-1].action.startswith(finished)):
            view = evoh.TurnView(objective=sentence, observation=seen.text, admissible=seen.admissible, history=turns)
            action = teacher.decide(view).action
            seen = room.step(action)
            turns.append(evoh.Turn(**_fields(episode.turns[cut - 1]) | {"action": action, "result": seen.text}))
    assert seen.score == 0.5
    assert seen.objective not in ("", *objectives(episode))


def _is_plain_pick(episode):
    first, second = map(read_objective, objectives(episode))
    return not first.lamp and not second.lamp and not second.treatment and second.count == 1


def _fields(record):
    return {name: getattr(record, name) for name in record.__struct_fields__}


def test_chores_told_once_need_progress_or_the_whole_history(tmp_path):
    env = {"chores": 4, "told": "at_start"}
    planned = play(tmp_path / "plan", env, max_steps=30)
    for episode in planned:
        assert episode.won
        assert objectives(episode) == ["do the 4 chores that you were told at the start."]
        assert chores_in(episode.turns[0].action) == chores_in(episode.turns[0].observation)
        assert len(chores_in(episode.turns[0].action)) == 4
    assert not any(each.won for each in play(tmp_path / "none", env, {"progress": None}, max_steps=10))
    whole = {"history": None, "results": None}
    assert all(each.won for each in play(tmp_path / "whole", env, {"mode": "env_only"}, whole, max_steps=30))


@pytest.mark.parametrize("mode", ["inline", "env_only", "always_on"])
def test_the_teacher_s_action_follows_from_a_short_prompt_alone(tmp_path, mode):
    """Forget all but the prompt's four actions, and every result but a store's latest. The action stays the same."""
    method = {"mode": mode, "belief": BRIEF, "progress": None, "experience": None, "prompt": SHORT}
    sight = {"history": 4, "results": 0}
    episodes = play(tmp_path, {"chores": 6}, method, sight | {"slip_rate": 0.1}, max_steps=40, repeats=2, limit=6)
    actions = defaultdict(list)
    for turn in (turn for episode in episodes for turn in episode.turns if turn.kind != "invalid"):
        actions[turn.prompt.text].append(turn.action)
    assert all(each.won for each in episodes)
    assert sum(len(each) > 1 for each in actions.values()) > 100
    assert all(len(set(each)) == 1 for each in actions.values())
    if mode == "env_only":
        teacher = evoh.create("teacher", "alfworld-chores", **sight)
        episode, objective = episodes[0], episodes[0].objective
        for number, turn in enumerate(episode.turns):
            window = [evoh.Turn(**_fields(each) | {"result": "", "observation": ""}) for each in episode.turns[:number]]
            view = evoh.TurnView(
                objective=objective, observation="", admissible=turn.admissible_commands, history=window[-4:]
            )
            assert turn.kind == "invalid" or teacher.decide(view).action == turn.action
            objective = turn.new_objective or objective


def test_belief_saves_turns_and_the_whole_history_saves_more(tmp_path):
    def turns(name, method, teacher):
        episodes = play(tmp_path / name, {"chores": 8}, method, teacher, limit=6)
        assert all(each.won for each in episodes)
        return sum(len(each.turns) for each in episodes)

    short, whole = {"history": 4, "results": 0}, {"history": None, "results": None}
    control = turns("control", {"mode": "env_only"}, short)
    assert turns("whole", {"mode": "env_only"}, whole) < turns("belief", {"belief": BRIEF}, short) < control
    assert turns("emptied", {"emptied": ["belief"]}, short) > control


def test_brief_answers_give_the_latest_sighting_or_else_where_to_search():
    belief = evoh.create("store", "alfworld", answers="brief")
    for text in (
        "Looking quickly around you, you see a cabinet 1, a countertop 1, a fridge 1, a shelf 1, and a toaster 1.",
        "On the countertop 1, you see a egg 1, and a mug 1.",
        "On the shelf 1, you see a egg 2.",
        "You pick up the mug 1 from the countertop 1.",
        "You move the mug 1 to the shelf 1.",
    ):
        belief.watch("", evoh.Observation(text))
    assert belief.act("track", "egg").text == "egg 2 is at shelf 1. egg 1 is at countertop 1."
    assert belief.act("track", "pan").text == "No pan has been seen. Not searched: toaster 1, fridge 1, and more."
    assert belief.act("track", "mug").text == "mug 1 is at shelf 1. Not searched: toaster 1, fridge 1, and more."
    belief.watch("", evoh.Observation("Done.", objective="put a egg in fridge."))
    assert belief.view() == belief.act("track", "egg")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chores": 0}, "from 1 to 32"),
        ({"chores": [2, 33]}, "from 1 to 32"),
        ({"chores": []}, "from 1 to 32"),
        ({"chores": 2, "engine": "stock"}, "env.engine=fast"),
        ({"told": "later"}, "at_start"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(evoh.InputError, match=message):
        house(**options)


def test_the_options_of_generated_games_are_refused_for_the_official_ones():
    with pytest.raises(evoh.InputError, match="generated games only"):
        evoh.create("environment", "alfworld", max_objects=4)


def test_a_room_with_too_few_chores_is_refused():
    small = house(chores=32, max_receptacles=5, max_objects=4)
    with pytest.raises(evoh.InputError, match=r"has only \d+ chores to give, and env.chores asks for 32"):
        small.reset(small.tasks("train")[0], 0)


@pytest.mark.slow
def test_eight_chores_can_be_done_in_every_official_validation_room(official_folder, tmp_path):
    env = {"games": "official", "data": official_folder, "chores": 8}
    for split, games in (("valid_seen", 140), ("valid_unseen", 134)):
        episodes = play(tmp_path / split, env, {"belief": BRIEF}, split=split, limit=None)
        assert sum(each.won for each in episodes) == games
