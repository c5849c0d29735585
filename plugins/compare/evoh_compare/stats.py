"""Paired differences and their tests. The game is the unit, since plays of one game are not independent samples."""

import math
import statistics
from collections.abc import Sequence
from fractions import Fraction

from msgspec import Struct

_UPPER_QUANTILE = 0.975
_FIRST_QUANTILES = (12.7062, 4.3027, 3.1824, 2.7764, 2.5706, 2.4469, 2.3646, 2.3060)
_MOST_SUMS = 500_000

Pairs = Sequence[tuple[Sequence[float], Sequence[float]]]
"""For each game, its plays under the reference and its plays under the other side."""


class Difference(Struct, frozen=True):
    """The mean over games of one side minus the reference, with a 95% interval and a two-sided p-value."""

    mean: float
    interval: tuple[float, float] | None
    """None when one game is all there is, and the quantity has no bounds."""
    p: float
    games: int


def success_difference(pairs: Pairs) -> Difference:
    """The paired difference in success. With one play a side, the test is McNemar's exact one.

    The interval counts one more game won by each side alone (Bonett and Price), so that it keeps its coverage when
    the sides seldom disagree.
    """
    gaps = [_rate(other) - _rate(reference) for reference, other in pairs]
    mean = float(sum(gaps) / len(gaps))
    low, high = _t_interval([*map(float, gaps), -1.0, 1.0])
    return Difference(mean, (max(-1.0, min(low, mean)), min(1.0, max(high, mean))), _sign_flip_p(gaps), len(gaps))


def mean_difference(pairs: Pairs) -> Difference:
    """The paired difference in a count such as turns, by Student's t over games."""
    from scipy.special import stdtr

    gaps = [statistics.fmean(other) - statistics.fmean(reference) for reference, other in pairs]
    mean, games = statistics.fmean(gaps), len(gaps)
    if games == 1:
        return Difference(mean, None, 1.0, games)
    if error := statistics.stdev(gaps) / math.sqrt(games):
        p = 2 * float(stdtr(games - 1, -abs(mean) / error))
    else:
        # With no spread t is undefined, and the signs are all the evidence.
        p = 0.5 ** (games - 1) if mean else 1.0
    return Difference(mean, _t_interval(gaps), p, games)


def mean_interval(games: Sequence[Sequence[float]]) -> tuple[float, float] | None:
    """A 95% interval for the mean over all plays, by Student's t with the game as the unit. One game gives none."""
    if len(games) < 2:
        return None
    plays = sum(map(len, games))
    mean = math.fsum(map(math.fsum, games)) / plays
    # Each game's residual is the sum over its plays, so games that were played more often weigh more, as in the mean.
    squares = math.fsum((math.fsum(values) - mean * len(values)) ** 2 for values in games)
    half = _student_quantile(len(games) - 1) * math.sqrt(squares * len(games) / (len(games) - 1)) / plays
    return mean - half, mean + half


def holm(p_values: Sequence[float]) -> list[float]:
    """Correct for their number, so that the chance of any false finding among them stays at the chosen level."""
    corrected, highest = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, min(1.0, (len(p_values) - rank) * p_values[index]))
        corrected[index] = highest
    return corrected


def _rate(plays: Sequence[float]) -> Fraction:
    return Fraction(sum(map(bool, plays)), len(plays))


def _t_interval(values: Sequence[float]) -> tuple[float, float]:
    from scipy.special import stdtrit

    half = float(stdtrit(len(values) - 1, _UPPER_QUANTILE)) * statistics.stdev(values) / math.sqrt(len(values))
    return statistics.fmean(values) - half, statistics.fmean(values) + half


def _student_quantile(freedom: int) -> float:
    """Student's 97.5% quantile, to four digits. Importing SciPy for it would double the time of a short evaluation."""
    if freedom <= len(_FIRST_QUANTILES):
        return _FIRST_QUANTILES[freedom - 1]
    z = statistics.NormalDist().inv_cdf(_UPPER_QUANTILE)
    # The Cornish-Fisher expansion.
    terms = (z, (z**3 + z) / 4, (5 * z**5 + 16 * z**3 + 3 * z) / 96, (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384)
    return sum(term / freedom**power for power, term in enumerate(terms))


def _sign_flip_p(gaps: Sequence[Fraction]) -> float:
    """The exact chance of a sum this far from zero, if each game's gap could as well have had the other sign."""
    import numpy

    # Very uneven numbers of plays are rounded to a coarser grid. The test is then exact for the rounded gaps.
    scale = min(math.lcm(*(gap.denominator for gap in gaps)), max(1, _MOST_SUMS // len(gaps)))
    steps = [step for gap in gaps if (step := round(gap * scale))]
    chances = numpy.zeros(sum(map(abs, steps)) + 1)
    chances[0] = 1.0
    for step in map(abs, steps):
        chances[step:] += chances[:-step].copy()
        chances /= 2
    smaller_side = min(sum(step for step in steps if step > 0), -sum(step for step in steps if step < 0))
    return min(1.0, 2 * float(chances[: smaller_side + 1].sum()))
