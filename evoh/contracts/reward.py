"""Reward terms score records, and advantage estimators compare the rollouts of a group."""

import statistics
from abc import ABC, abstractmethod
from collections.abc import Sequence

from msgspec import Struct

from evoh.contracts.records import Call, Episode, Turn


class TrainingProgress(Struct, frozen=True):
    """`update` of the run's `updates` have been made, so it is 0 while the first batch is scored."""

    update: int = 0
    updates: int = 1


class RewardTerm:
    """Scores a record, with no model call. Its weight and schedule are config.

    A plain function of `episode`, and optionally `progress`, is a term too. Its other arguments are its options.
    """

    def score(self, episode: Episode, progress: TrainingProgress) -> float:
        raise NotImplementedError(f"{type(self).__name__} needs a score or a score_rollout method")

    def score_rollout(self, episodes: Sequence[Episode], progress: TrainingProgress) -> float:
        """Override this instead of `score` to judge a stream of episodes as a whole."""
        scores = [self.score(episode, progress) for episode in episodes]
        return scores[0] if len(scores) == 1 else statistics.fmean(scores)


class Row(Struct, frozen=True):
    """One call of the role in training. `turn` is set if the call was a turn."""

    call: Call
    turn: Turn | None = None


class Rollout(Struct, frozen=True):
    """One member of a group: usually one episode, its reward, and the rows that will be trained on."""

    episodes: Sequence[Episode]
    reward: float
    rows: Sequence[Row]


class AdvantageEstimator(ABC):
    """Turns a group's rewards into advantages."""

    @abstractmethod
    def estimate(self, group: Sequence[Rollout]) -> Sequence[Sequence[float]]:
        """One advantage for each row of each rollout."""
