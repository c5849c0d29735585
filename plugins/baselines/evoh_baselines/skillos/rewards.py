"""The four terms of the curator's reward. Each scores a whole stream from the facts on its episodes."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from evoh import Episode, InputError, RewardTerm, TrainingProgress
from evoh_baselines.shared.options import Share
from evoh_baselines.skillos.curation import (
    CALLS,
    GOOD_CONTENT,
    INPUT_WORDS,
    JUDGED,
    REPOSITORY_WORDS,
    VALID_CALLS,
    WRITTEN,
)


class _StreamTerm(RewardTerm):
    def score(self, episode: Episode, progress: TrainingProgress) -> float:
        return float(self.score_rollout([episode], progress))


@dataclass
class LaterSuccess(_StreamTerm):
    """Mean success from a stream's second task on. The first is played before the curator has acted."""

    judged: bool = False
    """Use the judge's verdicts in place of the environment's signal."""

    def score_rollout(self, episodes: Sequence[Episode], progress: TrainingProgress) -> float:
        if self.judged:
            return _mean(bool(episode.facts[JUDGED]) for episode in _curated(episodes[1:]))
        return _mean(episode.won for episode in episodes[1:])


@dataclass
class ValidCalls(_StreamTerm):
    """The share of the curator's tool calls that were carried out, averaged over a stream's tasks."""

    no_calls: Share = 0.0
    """The score of a well-formed reply that makes no call. A malformed one scores 0."""

    def score_rollout(self, episodes: Sequence[Episode], progress: TrainingProgress) -> float:
        return _mean(self._share(episode) for episode in _curated(episodes))

    def _share(self, episode: Episode) -> float:
        if episode.facts[CALLS]:
            return float(episode.facts[VALID_CALLS]) / float(episode.facts[CALLS])
        malformed = any(call.role == "curator" and call.malformed for call in episode.calls)
        return 0.0 if malformed else self.no_calls


@dataclass
class GoodContent(_StreamTerm):
    """The reviewer's mean verdict over the tasks after which the curator wrote a skill."""

    def score_rollout(self, episodes: Sequence[Episode], progress: TrainingProgress) -> float:
        wrote = [episode for episode in _curated(episodes) if episode.facts[WRITTEN]]
        if any(GOOD_CONTENT not in episode.facts for episode in wrote):
            raise InputError("No reviewer judged these skills. Set method.review=true, or remove this term.")
        return _mean(bool(episode.facts[GOOD_CONTENT]) for episode in wrote)


@dataclass
class Compression(_StreamTerm):
    """One minus the repository's size over the size of the curator's input, averaged over a stream's tasks."""

    def score_rollout(self, episodes: Sequence[Episode], progress: TrainingProgress) -> float:
        facts = (episode.facts for episode in _curated(episodes))
        return _mean(max(0.0, 1 - float(each[REPOSITORY_WORDS]) / float(each[INPUT_WORDS])) for each in facts)


def _curated(episodes: Sequence[Episode]) -> list[Episode]:
    """Where the judge's reply was malformed the curator was not asked, and that is not held against it."""
    return [episode for episode in episodes if CALLS in episode.facts]


def _mean(values: Iterable[float]) -> float:
    """With nothing to score, nothing is earned."""
    return statistics.fmean(list(values) or [0.0])
