"""What a reward does to recorded play. GRPO sees only differences within a group, so those are what is counted."""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from msgspec import Struct

from evoh import Score

TIE = 1e-9
"""Rewards this close are equal: sums of the same terms in another order differ by rounding."""


@dataclass(frozen=True)
class Scored:
    """One episode, reduced to what the statistics need."""

    group: Hashable
    won: bool
    before: float
    """Its reward under the run's own config."""
    score: Score


class OrderChange(Struct):
    """Counts of groups, between one reward and another."""

    changed: int = 0
    """Any two members are ranked otherwise: reversed, newly told apart, or newly tied."""
    reversed: int = 0
    """Two members swap places."""
    untied: int = 0
    """All members were tied, which gave no gradient, and now are not."""


class TermEffect(Struct):
    """One term's raw values over a stage."""

    name: str
    weight: float
    """The mean over episodes, since a schedule changes it."""
    contribution: float
    mean: float
    deviation: float
    quantiles: tuple[float, float, float, float, float]
    """The least value, the quartiles and the greatest."""
    mean_won: float | None
    mean_lost: float | None
    correlation: float | None
    """Pearson's r with winning. None if either never varies."""
    order: OrderChange
    """From the new reward without this term to the new reward with it."""


class StageEffect(Struct):
    """The new reward on one stage's episodes."""

    stage: str
    episodes: int
    won: int
    groups: int
    """Groups of two or more episodes."""
    terms: list[TermEffect]
    mean_before: float
    mean_after: float
    order: OrderChange
    """From the run's reward to the new one."""
    advantage_shift: float | None
    """The mean absolute change of an episode's advantage, in its group's standard deviations."""
    losses_ahead: tuple[int, int]
    """Groups in which a lost episode outranks a won one, before and after."""
    warnings: list[str] = []


def measure(stage: str, episodes: Sequence[Scored]) -> StageEffect:
    members = defaultdict(list)
    for episode in episodes:
        members[episode.group].append(episode)
    groups = [group for group in members.values() if len(group) > 1]
    shifts = [
        abs(after - before)
        for group in groups
        for before, after in zip(_advantages(group, _before), _advantages(group, _after), strict=True)
    ]
    return StageEffect(
        stage=stage,
        episodes=len(episodes),
        won=sum(episode.won for episode in episodes),
        groups=len(groups),
        terms=[_term_effect(name, episodes, groups) for name in episodes[0].score.terms],
        mean_before=statistics.fmean(map(_before, episodes)),
        mean_after=statistics.fmean(map(_after, episodes)),
        order=_order_change(groups, _before),
        advantage_shift=_mean(shifts),
        losses_ahead=(_losses_ahead(groups, _before), _losses_ahead(groups, _after)),
    )


def _term_effect(name: str, episodes: Sequence[Scored], groups: Sequence[Sequence[Scored]]) -> TermEffect:
    terms = [episode.score.terms[name] for episode in episodes]
    raw, won = [term.raw for term in terms], [float(episode.won) for episode in episodes]
    low, middle, high = statistics.quantiles(raw, method="inclusive") if len(raw) > 1 else raw * 3
    varies = max(raw) - min(raw) > TIE and len(set(won)) > 1
    return TermEffect(
        name=name,
        weight=statistics.fmean(term.weight for term in terms),
        contribution=statistics.fmean(term.contribution for term in terms),
        mean=statistics.fmean(raw),
        deviation=_deviation(raw),
        quantiles=(min(raw), low, middle, high, max(raw)),
        mean_won=_mean(list(itertools.compress(raw, won))),
        mean_lost=_mean([value for value, success in zip(raw, won, strict=True) if not success]),
        correlation=statistics.correlation(raw, won) if varies else None,
        order=_order_change(groups, lambda episode: _after(episode) - episode.score.terms[name].contribution),
    )


def _order_change(groups: Sequence[Sequence[Scored]], baseline: Callable[[Scored], float]) -> OrderChange:
    change = OrderChange()
    for group in groups:
        old, new = (_comparisons([reward(episode) for episode in group]) for reward in (baseline, _after))
        change.changed += old != new
        change.reversed += any(before * after < 0 for before, after in zip(old, new, strict=True))
        change.untied += not any(old) and any(new)
    return change


def _comparisons(rewards: Sequence[float]) -> list[int]:
    return [(first - second > TIE) - (second - first > TIE) for first, second in itertools.combinations(rewards, 2)]


def _losses_ahead(groups: Sequence[Sequence[Scored]], reward: Callable[[Scored], float]) -> int:
    return sum(
        max((reward(each) for each in group if not each.won), default=-math.inf)
        > min((reward(each) for each in group if each.won), default=math.inf) + TIE
        for group in groups
    )


def _advantages(group: Sequence[Scored], reward: Callable[[Scored], float]) -> list[float]:
    rewards = [reward(episode) for episode in group]
    mean, deviation = statistics.fmean(rewards), _deviation(rewards)
    return [(each - mean) / deviation if deviation > TIE else 0.0 for each in rewards]


def _deviation(values: Sequence[float]) -> float:
    # `statistics.pstdev` computes in exact fractions, which is slow over a whole run.
    mean = statistics.fmean(values)
    return math.sqrt(statistics.fmean((value - mean) ** 2 for value in values))


def _mean(values: Sequence[float]) -> float | None:
    return statistics.fmean(values) if values else None


def _before(episode: Scored) -> float:
    return episode.before


def _after(episode: Scored) -> float:
    return episode.score.total
