import pytest

import evoh
from evoh import Episode, Prompt, Reply, Reward, TrainingProgress, Turn

PAPER = {
    "success": {"weight": 10},
    "efficiency": {"weight": 1},
    "diversity": {"weight": 0.5, "schedule": "cosine"},
    "spam": {"weight": -0.1},
    "format": {"weight": -0.1},
}
# Ten turns, six verbs, one repeat and one invalid turn.
EXAMPLE = ["commit a", "recall a", "go to b", "Go  to B", "open b", "go to c", "", "take a", "go to d", "move a"]


def episode(actions, won=True):
    def turn(action):
        kind = "invalid" if not action else "harness" if action.startswith(("commit", "recall")) else "environment"
        facts = dict.fromkeys(("well_formed", "admissible", "had_effect"), bool(action))
        return Turn(prompt=Prompt(""), reply=Reply(""), action=action, kind=kind, observation="", result="", **facts)

    return Episode(task_id="t", won=won, max_steps=70, turns=[turn(action) for action in actions])


def raw(name, played, **options):
    return evoh.create("reward", name, **options).score(played)


@pytest.mark.parametrize(
    ("won", "update", "expected"),
    [(True, 0, 10.957143), (True, 75, 10.807143), (True, 150, 10.657143), (True, 400, 10.657143), (False, 0, 0.1)],
)
def test_the_worked_example_of_the_paper(won, update, expected):
    score = Reward(PAPER).score(episode(EXAMPLE, won), TrainingProgress(update, 150))
    assert score.total == pytest.approx(expected, abs=1e-6)


def test_a_schedule_may_have_its_own_length_and_a_term_may_only_be_measured():
    config = {"diversity": {"weight": 2, "schedule": "linear", "updates": 10}, "spam": {"weight": 0}}
    terms = Reward(config).score(episode(EXAMPLE), TrainingProgress(5, 150)).terms
    assert (terms["diversity"].weight, terms["spam"].raw, terms["spam"].contribution) == (1, 1, 0)


def test_spam_is_capped_and_unreadable_turns_are_not_repeats():
    assert raw("spam", episode(["look"] * 30)) == 10
    assert raw("spam", episode(["", ""])) == 0


@pytest.mark.parametrize("form", ["click {}", "click[{}]", 'click("{}")', 'click {{"id": {}}}'])
def test_one_verb_with_four_arguments_is_one_verb(form):
    assert raw("diversity", episode([form.format(number) for number in range(4)])) == 0.25


def test_the_later_diversity_measure():
    assert raw("diversity", episode(EXAMPLE), measure="harness") == 0.5


def test_an_empty_episode_scores_nothing():
    assert Reward(PAPER).score(episode([], won=False), TrainingProgress()).total == 0


@pytest.mark.parametrize(
    ("body", "message"), [("1 / 0", "ZeroDivisionError"), ("float('nan')", "finite"), ("None", "finite")]
)
def test_a_failing_term_never_counts_as_zero(tmp_path, body, message):
    (tmp_path / "terms.py").write_text(f"def mine(episode):\n    return {body}\n")
    with pytest.raises(evoh.EvohError, match=f"'mine'.*{message}"):
        Reward({"mine": {"name": f"{tmp_path}/terms.py:mine"}}).score(episode(EXAMPLE), TrainingProgress())
