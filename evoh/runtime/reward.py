"""The reward that is trained on: configured terms, each times its scheduled weight."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, cast

from msgspec import Meta, Struct

from evoh.contracts.errors import EpisodeError, InputError
from evoh.contracts.policy import Models
from evoh.contracts.records import Episode
from evoh.contracts.reward import Group, TrainingProgress
from evoh.plugins.components import Spec, specify
from evoh.plugins.options import convert, options_of, plain
from evoh.runtime.gathering import gather
from evoh.runtime.terms import Judges, Rollouts, Term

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
    turns: tuple[float, ...] = ()
    """If the term pays by turn: the part of `raw` that went to each turn of the rollout."""

    @property
    def contribution(self) -> float:
        return self.raw * self.weight


class Score(Struct, frozen=True):
    """One rollout's reward, by term."""

    terms: dict[str, TermScore]

    @property
    def total(self) -> float:
        return math.fsum(term.contribution for term in self.terms.values())


class Reward:
    """Built from the `reward` setting. A term's key is its registered name, unless `name` says otherwise."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self._specs = {label: _specify(label, entry) for label, entry in config.items()}
        self._terms = {label: Term(label, spec) for label, (spec, _) in self._specs.items()}

    @property
    def judged(self) -> list[str]:
        """The labels of the terms that call models."""
        return [label for label, term in self._terms.items() if Models in term.scorer.takes]

    def score(self, rollout: Episode | Sequence[Episode], progress: TrainingProgress) -> Score:
        """Score one episode, or a stream of them. A term that fails stops the run: it never counts as zero."""
        for label, term in self._terms.items():
            if term.scorer.is_async or Group in term.scorer.takes:
                raise InputError(f"The reward term {label!r} needs a group or a model. Use `await score_groups(...)`.")
        episodes = [rollout] if isinstance(rollout, Episode) else rollout
        try:
            # No term here awaits anything, so the coroutine ends in one step and needs no event loop.
            self.score_groups([[episodes]], progress).send(None)
        except StopIteration as finished:
            return cast(Score, finished.value[0][0])
        raise InputError("A reward term awaited something. Define it with `async def`.")

    async def score_groups(
        self, groups: Sequence[Rollouts], progress: TrainingProgress, judges: Judges | None = None
    ) -> list[list[Score | EpisodeError]]:
        """Score each rollout of each group. One on which a judge failed gets that error in place of a score."""
        members = [(rollout, group) for group in groups for rollout in group]
        scores: list[Score | EpisodeError] = [Score({}) for _ in members]
        for label, term in self._terms.items():
            weight = self._specs[label][1].at(progress)
            work = (term.value(rollout, group, progress, judges) for rollout, group in members)
            values = await gather(work) if term.scorer.is_async else [await each for each in work]
            for index, (score, value) in enumerate(zip(scores, values, strict=True)):
                if isinstance(value, EpisodeError):
                    scores[index] = value
                elif isinstance(score, Score):
                    score.terms[label] = TermScore(value[0], weight, value[1])
        in_order = iter(scores)
        return [[next(in_order) for _ in group] for group in groups]

    def after_update(self, episodes: Sequence[Episode]) -> None:
        """Let the terms change their state. Call it once for each update, with all of its scored episodes."""
        for term in self._terms.values():
            term.after_update(episodes)

    def state(self) -> dict[str, dict[str, Any]]:
        """The state of each term that has some, as plain data for a checkpoint."""
        return {label: state for label, term in self._terms.items() if (state := term.state())}

    def restore(self, state: Mapping[str, Mapping[str, Any]]) -> None:
        """Return to what `state` gave."""
        for label, term in self._terms.items():
            term.restore(state.get(label, {}))

    @property
    def specs(self) -> list[Spec]:
        return [spec for spec, _ in self._specs.values()]

    def resolved(self) -> dict[str, Any]:
        """The config of each term, with every default filled in."""
        return {label: spec.resolved() | plain(weighting) for label, (spec, weighting) in self._specs.items()}

    def identity(self) -> dict[str, Any]:
        """The config of each term that goes into a stage's key."""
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
