import pytest

from evoh_report.recall import unpaired_difference


def outcomes(won, played):
    return [True] * won + [False] * (played - won)


# Method 11 in Table II of Newcombe (1998), "Interval estimation for the difference between independent proportions".
@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ((56, 70), (48, 80), (0.2, 0.0428, 0.3422)),
        ((9, 10), (3, 10), (0.6, 0.1013, 0.8387)),
        ((0, 10), (0, 20), (0.0, -0.2005, 0.3445)),
    ],
)
def test_the_interval_is_the_published_one(one, other, expected):
    assert unpaired_difference(outcomes(*one), outcomes(*other)) == pytest.approx(expected, abs=1e-4)
