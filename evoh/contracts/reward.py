"""Reward terms score records, and advantage estimators compare the rollouts of a group."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any, TypeVar

from msgspec import Struct

from evoh.contracts.records import Call, Episode, Turn

T = TypeVar("T")

State = Annotated[T, "state"]
"""Marks an attribute of a `RewardTerm` that is checkpointed and logged: `multiplier: evoh.State[float] = 0.0`."""


class TrainingProgress(Struct, frozen=True):
    """How far training is. `update` counts the finished updates, so it starts at 0, and `updates` is the total."""

    update: int = 0
    updates: int = 1


class Group(tuple[Episode, ...]):
    """The episodes of the same game in this update, including the one being scored. Errors are left out."""


class RewardTerm:
    """Scores a record. Its weight and schedule are config.

    A plain function with the arguments of `score` is a term too, and its other arguments are its options.
    """

    def score(self, episode: Episode, *args: Any, **kwargs: Any) -> Any:
        """Return one number, or a list with one for each turn.

        Take what you need as arguments annotated `TrainingProgress`, `Group` or, with `async def`, `Models`.
        A term that takes `Models` may return None for "no verdict", which leaves the rollout out as an error.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a score or a score_rollout method")

    def score_rollout(self, episodes: Sequence[Episode], *args: Any, **kwargs: Any) -> Any:
        """Override this instead of `score` to judge a stream of episodes as a whole."""
        raise NotImplementedError(f"{type(self).__name__} scores single episodes")

    def after_update(self, episodes: Sequence[Episode]) -> None:
        """Change the attributes annotated `State`, once all of an update's episodes have been scored."""


class Row(Struct, frozen=True):
    """One training example in GRPO: a `call` made by the role being trained, with its `turn` if it was one."""

    call: Call
    turn: Turn | None = None

    @property
    def reward(self) -> float:
        """The part of the rollout's reward that comes from terms that score this single turn."""
        return math.fsum(self.turn.rewards.values()) if self.turn else 0.0


class Rollout(Struct, frozen=True):
    """One sample that GRPO scores, and compares with the other rollouts of the same game.

    `episodes` usually holds one episode, `reward` is the weighted sum of all terms, and `rows` are trained on.
    """

    episodes: Sequence[Episode]
    reward: float
    rows: Sequence[Row]


class AdvantageEstimator(ABC):
    """Turns a group's rewards into advantages."""

    @abstractmethod
    def estimate(self, group: Sequence[Rollout]) -> Sequence[Sequence[float]]:
        """One advantage for each row of each rollout."""
