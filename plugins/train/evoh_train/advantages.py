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


def _pays_by_turn(group: Sequence[evoh.Rollout]) -> bool:
    return any(row.reward for rollout in group for row in rollout.rows)


def _shared_rewards(group: Sequence[evoh.Rollout]) -> list[float]:
    if not _pays_by_turn(group):
        return [rollout.reward for rollout in group]
    # Taking the turns' rewards off the total leaves rounding errors, which would break ties.
    return [round(rollout.shared_reward, 10) for rollout in group]


@dataclass
class ByEpisode(evoh.AdvantageEstimator):
    """Normalises the rewards of a group's rollouts. Every row gets its rollout's advantage.

    A reward paid to a turn is centred over the group's rows and added to that row alone. The two parts share one
    divisor, the root of their summed variances, so that the terms' weights keep their meaning.
    """

    scale: bool = True
    """Divide by the standard deviation."""

    def estimate(self, group: Sequence[evoh.Rollout]) -> list[list[float]]:
        shared, own = _shared_rewards(group), [row.reward for rollout in group for row in rollout.rows]
        divisor = math.sqrt(_variance(shared) + _variance(own)) + EPSILON if self.scale else 1.0
        of_rollouts, of_rows = normalized(shared, scale=False), iter(normalized(own, scale=False))
        return [
            [(of_rollout + next(of_rows)) / divisor for _ in rollout.rows]
            for rollout, of_rollout in zip(group, of_rollouts, strict=True)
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
            shared + row.reward - self._penalty(row)
            for rollout, shared in zip(group, _shared_rewards(group), strict=True)
            for row in rollout.rows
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
        for member, (rollout, shared) in enumerate(zip(group, _shared_rewards(group), strict=True)):
            turns = [(index, row.turn) for index, row in enumerate(rollout.rows) if row.turn]
            later = shared - self.score_weight * sum(turn.score for _, turn in turns)
            for index, turn in reversed(turns):
                value = later + self.score_weight * turn.score + rollout.rows[index].reward
                clusters[turn.observation].append((member, index, value - self._penalty(rollout.rows[index])))
                later = self.gamma * value
        for cluster in clusters.values():
            steps = normalized([value for _, _, value in cluster], self.scale)
            for (member, index, _), step in zip(cluster, steps, strict=True):
                advantages[member][index] += self.step_weight * step
        return advantages
