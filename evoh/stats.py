"""Intervals for results. The game is the unit: repeats and seeds of one game are not independent samples."""

import math
import statistics
from collections.abc import Sequence

_Z = statistics.NormalDist().inv_cdf(0.975)


def success_interval(games: Sequence[Sequence[bool]]) -> tuple[float, float]:
    """A 95% Wilson interval for the mean success over games, each given as the outcomes of its plays.

    Repeats count for as many independent plays as the spread between games allows.
    The formula is written out because importing SciPy takes longer than a scripted evaluation.
    """
    rates = [statistics.fmean(plays) for plays in games]
    mean, size = statistics.fmean(rates), float(len(games))
    if size > 1 and (spread := statistics.variance(rates)) > 0:
        size = max(size, min(size * mean * (1 - mean) / spread, sum(map(len, games))))
    centre = (mean + _Z**2 / (2 * size)) / (1 + _Z**2 / size)
    half = _Z * math.sqrt(mean * (1 - mean) / size + _Z**2 / (4 * size**2)) / (1 + _Z**2 / size)
    return max(0.0, centre - half), min(1.0, centre + half)
