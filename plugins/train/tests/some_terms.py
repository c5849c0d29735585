"""Reward terms for the tests of training, sound and broken."""

import math

import evoh


def recalls(episode: evoh.Episode) -> list[float]:
    return [float(turn.verb == "recall") for turn in episode.turns]


def first_turn(episode: evoh.Episode) -> list[float]:
    return [float(index == 0) for index in range(len(episode.turns))]


def peers(episode: evoh.Episode, others: evoh.Group) -> float:
    assert {other.task_id for other in others} == {episode.task_id}
    return len(episode.turns) / sum(len(other.turns) for other in others)


class Novelty(evoh.RewardTerm):
    """Its state changes while it scores."""

    seen: evoh.State[dict[str, int]] = {}  # noqa: RUF012

    def score(self, episode):
        for turn in episode.turns:
            self.seen[turn.action] = self.seen.get(turn.action, 0) + 1
        return [self.seen[turn.action] ** -0.5 for turn in episode.turns]


def too_short(episode):
    return [1.0 for turn in episode.turns[1:]]


def infinite(episode):
    return -math.inf


def needs_real_facts(episode):
    return episode.facts.get("lessons", math.nan)


class Unsavable(evoh.RewardTerm):
    last: evoh.State[object] = None

    def score(self, episode):
        return 0.0

    def after_update(self, episodes):
        self.last = lambda: episodes


class NotANumber(evoh.AdvantageEstimator):
    def estimate(self, group):
        return [[math.nan] * len(rollout.rows) for rollout in group]
