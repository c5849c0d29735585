"""Each sort of reward term teaches what it should, on the Belief probe.

There the best policy makes 0.5 harness calls an episode, and each of them is used. Paid for success alone, the tiny
model calls much more often than that. The judge is scripted, behind a fake service.
"""

import statistics

import pytest

import evoh

pytestmark = pytest.mark.slow

UPDATES = 20
SUCCESS_ALONE = {f"reward.{name}": None for name in ("efficiency", "diversity", "spam", "format")}


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    """Gives a function from a metric's name to its value at each update. All runs start from the same weights."""
    folder = tmp_path_factory.mktemp("probe")
    settings = {"stages.grpo.updates": UPDATES, "stages.evaluate": None, "stages.evaluate-sft": None, "report": False}

    def run(name, *overrides):
        evoh.run(
            "probe-short", SUCCESS_ALONE, settings, *overrides, shared=str(folder / "shared"), out=str(folder / name)
        )
        metrics = list(evoh.open_run(folder / name)["grpo"].metrics)
        return lambda metric: [line.values[metric] for line in metrics]

    return run


@pytest.fixture(scope="module")
def control(train):
    return train("control")


def at_end(values):
    return statistics.fmean(values[-5:])


def test_by_turn_paying_for_used_calls_teaches_them_with_no_reward_for_success(train):
    paid = train("paid", "reward.success.weight=0", "reward.used-calls.weight=1")
    charged = train("charged", "reward.success.weight=0", "reward.used-calls.weight=-1")
    assert at_end(charged("reward/used-calls/raw")) < 0.1 < 0.3 < at_end(paid("reward/used-calls/raw"))


def test_by_group_ranking_wins_by_length_shortens_them(train, control):
    ranked = train("ranked", "reward.relative-length.weight=2")
    assert at_end(ranked("turns")) < at_end(control("turns")) - 0.4
    assert at_end(ranked("success")) > 0.75


def test_by_judge_the_policy_stops_what_the_judge_marks_down(train, control, fake_service):
    fake_service.answer = lambda seen: "Grade: 0" if '"action": "track' in seen.text else "Grade: 10"
    judged = train("judged", "reward.rubric.weight=20", {"roles.judge": fake_service.policy()})
    assert at_end(judged("calls/track")) < 0.1 < 0.5 < at_end(control("calls/track"))


def test_with_state_the_price_rises_until_calls_are_within_the_budget(train, control):
    limited = train("limited", "reward.call-budget.calls=0.7", "reward.call-budget.rate=1")
    prices = limited("reward/call-budget/state/multiplier")
    assert prices[0] == 0
    assert prices[-1] < max(prices)
    assert at_end(limited("harness_calls")) < 0.7 < 1 < at_end(control("harness_calls"))
    assert at_end(limited("success")) > 0.75
