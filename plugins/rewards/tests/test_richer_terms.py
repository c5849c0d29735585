"""The terms beyond the paper's five, and how a term's arguments are recognised."""

import asyncio
from dataclasses import dataclass

import pytest
from msgspec.structs import replace

import evoh
from evoh.testing import make_episode

NOW = evoh.TrainingProgress(3, 10)


def scores(config, *episodes, models=None):
    work = evoh.Reward(config).score_groups([[[episode] for episode in episodes]], NOW, lambda episode: models)
    return asyncio.run(work)[0]


def raw(name, *episodes, **options):
    return [score.terms[name].raw for score in scores({name: options}, *episodes)]


def told(*steps):
    """Each step is a command, or a harness call and its answer."""
    episode = make_episode(*(step if isinstance(step, str) else (step[0], "harness") for step in steps))
    for turn, step in zip(episode.turns, steps, strict=True):
        turn.result = turn.result if isinstance(step, str) else step[1]
    return episode


TRACK = ("track egg", "egg 1 is in Fridge 1.")


def test_with_findings_only_a_place_that_is_merely_mentioned_does_not_pay():
    episode = told(("track egg", "No egg has been seen. Not searched: fridge 1."), "go to fridge 1")
    assert (raw("used-calls", episode), raw("used-calls", episode, findings_only=True)) == ([1], [0])
    episode.turns[0].store_reply = evoh.StoreReply("", findings=(evoh.Finding("egg 1", "fridge 1"),))
    assert raw("used-calls", episode, findings_only=True) == [1]


def test_a_place_that_the_latest_objective_names_is_no_news():
    episode = told("look", TRACK, "go to fridge 1")
    assert raw("used-calls", episode) == [1]
    episode.turns[0].new_objective = "put a egg in fridge"
    assert raw("used-calls", episode) == [0]


@pytest.mark.parametrize(
    ("steps", "paid"),
    [
        ([TRACK, "go to fridge 1"], (1, 0)),
        ([TRACK, "go to desk 1"], (0, 0)),
        (["go to fridge 1", TRACK], (0, 0)),
        ([TRACK, TRACK, "go to fridge 1", TRACK, "open fridge 1"], (0, 1, 0, 0, 0)),
        ([TRACK, "look", "look", "go to fridge 1"], (1, 0, 0, 0)),
        ([TRACK, "look", "look", "look", "go to fridge 1"], (0, 0, 0, 0, 0)),
        ([("commit open fridge", "Added: open fridge"), "open fridge"], (0, 0)),
        ([("track room", "You are in the kitchen."), "search kitchen"], (0, 0)),
    ],
)
def test_a_call_is_paid_once_for_news_that_a_command_then_uses(steps, paid):
    (score,) = scores({"used-calls": {}}, told(*steps))
    assert score.terms["used-calls"].turns == paid


def test_a_command_cannot_use_an_answer_to_a_call_in_its_own_reply():
    episode = told(TRACK, "go to fridge 1", "open fridge 1")
    episode.turns[1].call_index = 1
    assert raw("used-calls", episode) == [1]
    episode.turns[2].call_index = 2
    assert raw("used-calls", episode) == [0]


def test_wins_are_ranked_by_length_within_their_group():
    wins = [make_episode(*["look"] * turns, won=True) for turns in (2, 3, 6)]
    assert raw("relative-length", *wins, make_episode("look")) == [1, 0.75, 0, 0]
    assert raw("relative-length", wins[0], make_episode("look")) == [0, 0]


def test_the_score_is_summed_over_steps():
    episode = make_episode("a", "b")
    episode.turns[0].score, episode.turns[1].score = 0.25, 0.5
    assert raw("score", episode) == [0.75]


def test_tokens_count_every_call_and_are_never_guessed():
    episode = make_episode("look")
    episode.turns[0].reply = evoh.Reply("", usage=evoh.Usage(input_tokens=100, cached_tokens=400, output_tokens=20))
    episode.calls = [evoh.Call("judge", evoh.Prompt(""), evoh.Reply("", usage=evoh.Usage(output_tokens=30)))]
    assert raw("tokens", episode, output_weight=5) == [0.75]
    episode.turns[0].reply, episode.calls = evoh.Reply(""), []
    with pytest.raises(evoh.EvohError, match="has no token usage"):
        raw("tokens", episode)


def test_the_multiplier_follows_the_excess_and_never_goes_below_zero():
    reward, busy = evoh.Reward({"call-budget": {"calls": 1, "rate": 0.5}}), told(TRACK, TRACK, TRACK, TRACK)
    seen = []
    for episodes in ([busy], [busy, told()], *[[told()]] * 5):
        reward.after_update(episodes)
        seen.append(reward.score(busy, NOW).total)
    assert seen == [-6, -8, -6, -4, -2, 0, 0]


@dataclass
class Says:
    reply: str

    async def ask(self, role, prompt, parse, **options):
        try:
            return parse(self.reply)
        except ValueError:
            return None


@pytest.mark.parametrize(
    ("reply", "grade"),
    [
        ("It took 3 turns.\n**Grade:** 7/10\n", 0.7),
        ("Score = 2.5.", 0.25),
        ("0", 0),
        ("Grade: 9 at first sight. Final grade: 4", 0.4),
        ("Grade: 70", None),
        ("Grade: -3", None),
        ("Grade: 4/5", None),
        ("It went to desk 1", None),
    ],
)
def test_the_rubric_reads_only_a_final_grade(reply, grade):
    (score,) = scores({"rubric": {}}, make_episode("look"), models=Says(reply))
    assert (score.total if isinstance(score, evoh.Score) else None) == grade


def options_keep_their_names(episode, progress: float = 1, group: int = 2, models: str = "x", state: float = 0.5):
    return progress * group + len(models) + state


def known_by_type(episode, others: evoh.Group, when: evoh.TrainingProgress, scale: int = 1):
    return scale * len(others) + when.update


class OddNames(evoh.RewardTerm):
    state = "not state"

    def score(self, played, bonus: float = 1.0, *, moment: evoh.TrainingProgress):
        return bonus * moment.update


class WantsItsGroup(evoh.RewardTerm):
    def score_rollout(self, episodes, group: evoh.Group, progress: evoh.TrainingProgress):
        return [len(group) + progress.update for episode in episodes for _ in episode.turns]


class Drifts(evoh.RewardTerm):
    price = 0.0

    def score(self, episode):
        self.price += 1
        return self.price


class HiddenState(Drifts):
    last: "OnlyForTypeCheckers"  # noqa: F821
    price: evoh.State[float] = 0.0


class HiddenGroup(evoh.RewardTerm):
    def score(self, episode: "OnlyForTypeCheckers", group: "evoh.Group"):  # noqa: F821
        return len(group)


def named(name, **options):
    return {"it": {"name": f"{__file__}:{name}", **options}}


@pytest.mark.parametrize(
    ("config", "total"),
    [
        (named("options_keep_their_names", progress=3, group=5, models="abc", state=1), 19),
        (named("known_by_type", scale=10), 23),
        (named("OddNames"), 3),
        (named("WantsItsGroup"), 10),
    ],
)
def test_arguments_are_recognised_by_type(config, total):
    episode = make_episode("look", "look")
    assert [score.total for score in scores(config, episode, replace(episode))] == [total, total]


@pytest.mark.parametrize("name", ["HiddenState", "HiddenGroup"])
def test_an_unreadable_annotation_does_not_hide_state_or_a_group(name):
    with pytest.raises(evoh.InputError, match=r"OnlyForTypeCheckers.*TYPE_CHECKING"):
        evoh.Reward(named(name))


def test_a_group_term_is_not_scored_alone_by_mistake():
    with pytest.raises(evoh.InputError, match="needs a group"):
        evoh.Reward({"relative-length": {}}).score(make_episode(), NOW)


def test_a_created_term_is_called_as_its_function_is():
    short, long = make_episode("look", won=True), make_episode("look", "look", won=True)
    assert evoh.create("reward", "success").score(short) == 1
    term, reward = evoh.create("reward", "relative-length"), evoh.Reward({"relative-length": {"weight": 2}})
    assert [term.score(each, group=evoh.Group([short, long])) for each in (short, long)] == [1, 0]
    assert [reward.score(each, NOW, [short, long]).total for each in (short, long)] == [2, 0]


def weighed(episode, weight: float = 2.0):
    return weight


def scheduled(episode, schedule: str):
    return 0.0


def untyped(episode, progress=None):
    return 0.0


class Untyped(evoh.RewardTerm):
    def score(self, episode, moment):
        return 0.0


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("weighed", "an option called `weight`"),
        ("scheduled", "an option called `schedule`"),
        ("untyped", "`progress`.*Annotate it evoh.TrainingProgress"),
        ("Untyped", "`moment`.*Annotate it evoh.TrainingProgress"),
    ],
)
def test_an_argument_that_would_not_get_what_its_author_meant_is_refused(name, message):
    with pytest.raises(evoh.InputError, match=message):
        evoh.Reward(named(name, weight=3))


def test_state_that_is_not_declared_is_pointed_out_once(capsys):
    reward = evoh.Reward(named("Drifts"))
    for _ in range(2):
        reward.score(make_episode(), NOW)
        reward.after_update([make_episode()])
    assert capsys.readouterr().err.count("changes `price`, which a resume would reset") == 1
