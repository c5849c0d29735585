"""The reward that is trained on: configured terms, each times its scheduled weight."""

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from evoh.contracts.errors import EvohError, InputError
from evoh.contracts.records import Episode
from evoh.contracts.reward import RewardTerm, TrainingProgress
from evoh.plugins.blame import explain
from evoh.plugins.components import Spec, specify
from evoh.plugins.options import convert, options_of, plain

_SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda done: 1.0,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "linear": lambda done: 1 - done,
    "ramp": lambda done: done,
}


@dataclass(frozen=True)
class Weighting:
    """The keys that every term has beside its own options."""

    weight: float = 1.0
    """Zero keeps a term measured but not trained on."""
    schedule: Literal["constant", "cosine", "linear", "ramp"] = "constant"
    """`cosine` and `linear` fall from the weight to zero; `ramp` rises from zero to it."""
    updates: Annotated[int, Meta(ge=1)] | None = None
    """The schedule's length. By default, the run's number of updates."""

    def at(self, progress: TrainingProgress) -> float:
        length = self.updates or progress.updates
        return self.weight * _SCHEDULES[self.schedule](min(progress.update, length) / length)


class TermScore(Struct, frozen=True):
    raw: float
    weight: float

    @property
    def contribution(self) -> float:
        return self.raw * self.weight


class Score(Struct, frozen=True):
    terms: dict[str, TermScore]

    @property
    def total(self) -> float:
        return math.fsum(term.contribution for term in self.terms.values())


class Reward:
    """Built from the `reward` setting. A term's key is its registered name, unless `name` says otherwise."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self._specs = {label: _specify(label, entry) for label, entry in config.items()}
        self._terms: dict[str, RewardTerm] = {label: spec.build() for label, (spec, _) in self._specs.items()}

    def score(self, rollout: Episode | Sequence[Episode], progress: TrainingProgress) -> Score:
        """Score one episode, or a stream of them. A term that fails stops the run: it never counts as zero."""
        episodes = [rollout] if isinstance(rollout, Episode) else rollout
        scores: dict[str, TermScore] = {}
        for label, (spec, weighting) in self._specs.items():
            culprit = f"The reward term {label!r} of {spec.entry.plugin}"
            try:
                raw = self._terms[label].score_rollout(episodes, progress)
            except Exception as error:
                raise EvohError(f"{culprit} failed on {episodes[0].task_id}: {explain(error)}") from error
            if not isinstance(raw, numbers.Real) or not math.isfinite(raw):
                raise EvohError(f"{culprit} gave {raw!r} for {episodes[0].task_id}. It must give a finite number.")
            scores[label] = TermScore(float(raw), weighting.at(progress))
        return Score(scores)

    @property
    def specs(self) -> list[Spec]:
        return [spec for spec, _ in self._specs.values()]

    def resolved(self) -> dict[str, Any]:
        return {label: spec.resolved() | plain(weighting) for label, (spec, weighting) in self._specs.items()}

    def identity(self) -> dict[str, Any]:
        return {label: spec.identity() | plain(weighting) for label, (spec, weighting) in self._specs.items()}


def _specify(label: str, entry: Any) -> tuple[Spec, Weighting]:
    where = f"reward.{label}"
    entry = {"name": entry} if isinstance(entry, str) else entry
    if not isinstance(entry, Mapping):
        raise InputError(f"{where} cannot be {entry!r}. Write {where}.weight=NUMBER, or {where}=null to remove it.")
    shared = options_of(Weighting)
    weighting = convert({key: value for key, value in entry.items() if key in shared}, Weighting, where)
    if not math.isfinite(weighting.weight):
        raise InputError(f"{where}.weight must be a finite number.")
    options = {key: value for key, value in entry.items() if key not in shared}
    return specify("reward", options, where, label, also=shared), weighting
