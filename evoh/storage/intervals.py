"""The confidence interval of a success rate. The game is the unit, since plays of one game are not independent."""

import math
import statistics
from collections.abc import Sequence

_Z = statistics.NormalDist().inv_cdf(0.975)


def success_interval(games: Sequence[Sequence[bool]]) -> tuple[float, float]:
    """A 95% interval for the mean success over games, each given as the outcomes of its plays.

    It is Wilson's with the continuity correction, without which coverage dips to 84% near 0 and 1.
    The formulas are written out because importing SciPy takes longer than a scripted evaluation.
    """
    rates = [statistics.fmean(plays) for plays in games]
    mean, size = statistics.fmean(rates), _effective_size(rates, sum(map(len, games)))

    def bound(side: int) -> float:
        rate = mean + side / (2 * size)
        if not 0 < rate < 1:
            return float(side > 0)
        half = _Z * math.sqrt(rate * (1 - rate) / size + _Z**2 / (4 * size**2))
        return (rate + _Z**2 / (2 * size) + side * half) / (1 + _Z**2 / size)

    return bound(-1), bound(1)


def _effective_size(rates: Sequence[float], plays: int) -> float:
    """How many independent plays would give this spread between games (Korn and Graubard): from games to plays."""
    games = len(rates)
    if games == 1 or not (spread := statistics.variance(rates)):
        return games
    # Two terms of the series for Student's quantile, which allows for the spread being an estimate.
    student = _Z + (_Z**3 + _Z) / (4 * (games - 1)) + (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / (96 * (games - 1) ** 2)
    mean = statistics.fmean(rates)
    return max(games, min(games * mean * (1 - mean) / spread, plays) * (_Z / student) ** 2)
