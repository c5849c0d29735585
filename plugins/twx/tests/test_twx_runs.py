"""The teacher, the baselines and training, through config alone."""

import pytest

import evoh

BM25 = {"retriever": "bm25"}
ONLINE = {"evaluate": {"batch": 2}}
OFFLINE = {
    "collect": {"method": {"name": "react", "form": "tags"}, "limit": 9},
    "fit": {"episodes": "collect", "limit": 9},
    "evaluate": {"memory": "fit"},
}
BASELINES = {
    "react": ({"name": "react"}, {"evaluate": {}}),
    "react-few-shot": ({"name": "react", "form": "few-shot"}, OFFLINE),
    "expel": ({"name": "expel"} | BM25, OFFLINE),
    "reasoningbank": ({"name": "reasoningbank"} | BM25, ONLINE),
    "memp": ({"name": "memp"} | BM25, ONLINE),
    "memp-offline": ({"name": "memp", "online": False} | BM25, OFFLINE),
    "dynamic-cheatsheet": ({"name": "dynamic-cheatsheet"}, ONLINE),
    "ace": ({"name": "ace"}, ONLINE),
    "skillos-base": ({"name": "skillos"}, ONLINE),
    "skillrl-frozen": ({"name": "skillrl"}, OFFLINE),
}


def evaluate(folder, **settings):
    evoh.evaluate(**{"env": "twx", "isolate": False, "limit": 9, "report": False} | settings, out=folder)
    return list(evoh.read_episodes(folder / "episodes.jsonl"))


def test_the_teacher_uses_every_verb_and_names_only_what_it_has_seen(tmp_path):
    episodes = evaluate(tmp_path)
    assert all(episode.won for episode in episodes)
    calls = [(each, n, turn) for each in episodes for n, turn in enumerate(each.turns) if turn.kind != "environment"]
    assert {(turn.verb, turn.kind) for *_, turn in calls} == {
        (v, "harness") for v in ("commit", "recall", "track", "note")
    }
    for episode, number, turn in calls:
        seen = " ".join([episode.objective, *(each.observation for each in episode.turns[: number + 1])])
        assert turn.action.split()[-1] in seen
        if turn.verb == "track":  # The general belief store answers, since this adapter brings none.
            assert turn.action.removeprefix("track ") in turn.result


@pytest.mark.parametrize(
    ("method", "verbs"),
    [({"mode": "always_on"}, set()), ({"experience": None, "belief": None}, {"commit"}), ({"name": "react"}, set())],
)
def test_the_teacher_keeps_to_the_verbs_on_offer(tmp_path, method, verbs):
    episodes = evaluate(tmp_path, method=method, limit=3)
    assert all(episode.won for episode in episodes)
    assert {turn.verb for episode in episodes for turn in episode.turns if turn.kind != "environment"} == verbs


def test_the_teacher_spends_no_step_that_the_win_needs(tmp_path):
    env = {"name": "twx", "games": "coin", "coin": {"num_locations": 3, "include_doors": False}}
    (episode,) = evaluate(tmp_path, env=env, task="train/coin/3", max_steps=2)
    assert (episode.won, [turn.action for turn in episode.turns]) == (True, ["move east", "take coin"])


@pytest.mark.slow
@pytest.mark.parametrize(("method", "stages"), BASELINES.values(), ids=BASELINES)
def test_every_frozen_baseline_runs_unchanged(tmp_path, method, stages):
    """The teacher acts and a fake answers for the helpers, so this shows that they run, and not how well they do."""
    helpers = dict.fromkeys(("judge", "reflector", "extractor", "curator"), "stand-in")
    experiment = {"env": "twx", "method": method, "policy": "scripted", "extends": {"roles": helpers}, "stages": stages}
    result = evoh.run(experiment, limit=9, isolate=False, report=False, out=tmp_path)
    summary = result.summary
    assert not result.unfinished
    assert (summary.won, summary.errors, summary.invalid_turns, summary.malformed) == (9, 0, 0, {})
    assert set(summary.families) == {"cookingworld", "twc", "coin"}
    assert bool(summary.memory_reads) == (method != {"name": "react"})


@pytest.mark.slow
def test_a_trained_tiny_policy_beats_the_untrained_one_on_held_out_seeds(tmp_path):
    result = evoh.run("twx-tiny", out=tmp_path, report=False)
    stages = evoh.open_run(tmp_path)
    untrained, trained = result.summaries["evaluate-untrained"], result.summaries["evaluate"]
    assert not result.unfinished
    assert {episode.split for name in ("collect", "grpo") for episode in stages[name].episodes} == {"train"}
    assert (trained.split, trained.episodes, trained.games_hash) == ("dev", 100, untrained.games_hash)
    assert trained.interval[0] > untrained.interval[1] + 0.2
    before, after = ((stages[name].weights / "model.safetensors").read_bytes() for name in ("sft", "grpo"))
    assert before != after
