"""Advantage estimators: over a group's episodes, over its rows, and GiGPO."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

import evoh
from evoh_train.options import NonNegative

EPSILON = 1e-6


def normalized(scores: Sequence[float], scale: bool) -> list[float]:
    """Centre the scores, and divide by their sample deviation if asked. Equal scores give exactly zero."""
    if len(set(scores)) < 2:
        return [0.0] * len(scores)
    mean, divisor = statistics.fmean(scores), math.sqrt(_variance(scores)) + EPSILON if scale else 1.0
    return [(score - mean) / divisor for score in scores]


def _variance(scores: Sequence[float]) -> float:
    if len(scores) < 2:
        return 0.0
    mean = statistics.fmean(scores)
    return math.fsum((score - mean) ** 2 for score in scores) / (len(scores) - 1)


def _turn_credit(rollout: evoh.Rollout) -> list[float]:
    """What each turn was paid, less the mean over its rollout's turns: turns paid 0, 3 and 0 get -1, 2 and -1.

    The sum is also in the rollout's reward. Without that, a later turn on which a payment depends would earn nothing.
    A call that is no turn gets no credit.
    """
    credits = iter(normalized([row.reward for row in rollout.rows if row.turn], scale=False))
    return [next(credits) if row.turn else 0.0 for row in rollout.rows]


@dataclass
class ByEpisode(evoh.AdvantageEstimator):
    """Normalises the rewards of a group's rollouts. Every row gets its rollout's advantage.

    Where terms pay by turn, each row also gets its turn's credit. The two parts share one divisor, the root of their
    summed variances.
    """

    scale: bool = True
    """Divide by the standard deviation."""

    def estimate(self, group: Sequence[evoh.Rollout]) -> list[list[float]]:
        rewards, credits = [rollout.reward for rollout in group], [_turn_credit(rollout) for rollout in group]
        variance = _variance(rewards) + _variance([credit for each in credits for credit in each])
        divisor = math.sqrt(variance) + EPSILON if self.scale else 1.0
        return [
            [(centred + credit) / divisor for credit in of_rows]
            for centred, of_rows in zip(normalized(rewards, scale=False), credits, strict=True)
        ]


@dataclass
class ByRow(evoh.AdvantageEstimator):
    """Takes mean and deviation over all rows of a group, as verl-agent does, so long episodes weigh more."""

    scale: bool = True
    """Divide by the standard deviation."""
    invalid_penalty: NonNegative = 0.0
    """Taken off the score of an invalid row alone. verl-agent uses 0.1."""

    def estimate(self, group: Sequence[evoh.Rollout]) -> list[list[float]]:
        scores = [
            rollout.reward + credit - self._penalty(row)
            for rollout in group
            for row, credit in zip(rollout.rows, _turn_credit(rollout), strict=True)
        ]
        advantages = iter(normalized(scores, self.scale))
        return [[next(advantages) for _ in rollout.rows] for rollout in group]

    def _penalty(self, row: evoh.Row) -> float:
        return self.invalid_penalty * (row.turn.kind == "invalid" if row.turn else row.call.malformed)


@dataclass
class Gigpo(ByRow):
    """Adds to `row` a step advantage: discounted returns, compared among turns with the same raw observation."""

    gamma: Annotated[float, Meta(ge=0, le=1)] = 0.95
    step_weight: NonNegative = 1.0
    score_weight: NonNegative = 0.0
    """Pays each step its environment score times this. What is left of the reward arrives on the last turn."""

    def estimate(self, group: Sequence[evoh.Rollout]) -> list[list[float]]:
        advantages = super().estimate(group)
        clusters: dict[str, list[tuple[int, int, float]]] = defaultdict(list)
        for member, rollout in enumerate(group):
            turns = [(index, row.turn) for index, row in enumerate(rollout.rows) if row.turn]
            later = rollout.reward - self.score_weight * sum(turn.score for _, turn in turns)
            later -= math.fsum(row.reward for row in rollout.rows)
            for index, turn in reversed(turns):
                value = later + self.score_weight * turn.score + rollout.rows[index].reward
                clusters[turn.observation].append((member, index, value - self._penalty(rollout.rows[index])))
                later = self.gamma * value
        for cluster in clusters.values():
            steps = normalized([value for _, _, value in cluster], self.scale)
            for (member, index, _), step in zip(cluster, steps, strict=True):
                advantages[member][index] += self.step_weight * step
        return advantages
