import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evoh


def rollout(reward, observations, invalid=(), scores=None):
    rows = []
    for index, observation in enumerate(observations):
        turn = evoh.Turn(
            prompt=evoh.Prompt(f"step {index} of {id(observations)}"),
            reply=evoh.Reply(""),
            action="act",
            kind="invalid" if index in invalid else "environment",
            observation=observation,
            result="",
            well_formed=True,
            admissible=index not in invalid,
            had_effect=True,
            score=scores[index] if scores else 0.0,
        )
        rows.append(evoh.Row(evoh.Call("actor", turn.prompt, turn.reply), turn))
    return evoh.Rollout((), reward, rows)


def estimate(name, *group, **options):
    return [value for values in evoh.create("advantage", name, **options).estimate(group) for value in values]


def test_a_two_step_win_and_a_three_step_loss():
    group = rollout(10, "ab"), rollout(0, "cde")
    assert estimate("row", *group) == pytest.approx([1.095] * 2 + [-0.730] * 3, abs=1e-3)
    assert estimate("episode", *group) == pytest.approx([0.707] * 2 + [-0.707] * 3, abs=1e-3)
    assert estimate("episode", *group, scale=False) == [5, 5, -5, -5, -5]
    assert estimate("row", *group, scale=False) == [6, 6, -4, -4, -4]


def test_the_invalid_penalty_stays_on_its_row():
    group = rollout(0, "ab"), rollout(0, "cd", invalid=[1])
    assert estimate("row", *group, invalid_penalty=0.1) == pytest.approx([0.5, 0.5, 0.5, -1.5], abs=1e-4)


@pytest.mark.parametrize("name", ["episode", "row"])
def test_equal_scores_and_a_lone_rollout_give_exactly_zero(name):
    assert estimate(name, rollout(0.1, "a"), rollout(0.1, "b"), rollout(0.1, "c")) == [0, 0, 0]
    assert estimate(name, rollout(10, "a")) == [0]


def test_gigpo_compares_discounted_returns_at_equal_observations():
    # Each of the win's returns, 9.025, 9.5 and 10, is centred against the loss's 0.
    group = rollout(10, "abc"), rollout(0, "cab")
    episode, steps = [5] * 3 + [-5] * 3, [9.025 / 2, 9.5 / 2, 10 / 2, -10 / 2, -9.025 / 2, -9.5 / 2]
    expected = [whole + 2 * step for whole, step in zip(episode, steps, strict=True)]
    assert estimate("gigpo", *group, scale=False, step_weight=2) == pytest.approx(expected)


def test_gigpo_clusters_within_an_episode_and_penalises_one_row():
    found = estimate("gigpo", rollout(10, "aa", invalid=[0]), scale=False, invalid_penalty=0.1)
    assert found == pytest.approx([-0.05 - 0.3, 0.05 + 0.3])


def test_gigpo_can_pay_the_environment_score_when_it_is_earned():
    group = rollout(2, "ab", scores=[1, 0]), rollout(2, "ab", scores=[0, 1])
    assert estimate("gigpo", *group, scale=False, gamma=0.5, score_weight=2) == pytest.approx([0.5, -1, -0.5, 1])


def test_gigpo_is_grpo_if_no_observation_repeats():
    group = rollout(10, "abc"), rollout(0, "de")
    assert estimate("gigpo", *group) == estimate("row", *group)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.lists(st.tuples(st.integers(-20, 20), st.text("abc", min_size=1, max_size=4)), min_size=2, max_size=8))
def test_advantages_are_centred(members):
    group = [rollout(reward, observations) for reward, observations in members]
    assert sum(estimate("gigpo", *group)) == pytest.approx(0, abs=1e-6)
    by_episode = evoh.create("advantage", "episode", scale=False).estimate(group)
    assert sum(values[0] for values in by_episode) == pytest.approx(0, abs=1e-9)
