"""Sets two sets of episodes against each other, game by game."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from evoh import Episode, read_episodes
from evoh.toolkit import scores_say_more
from evoh_compare.record import Change
from evoh_compare.stats import Difference, Pairs, mean_difference, success_difference


class Outcome(NamedTuple):
    """The little of an episode that a comparison keeps in memory."""

    game: str
    family: str
    won: bool
    turns: int
    harness_calls: int
    score: float

    @classmethod
    def of(cls, episode: Episode) -> "Outcome":
        return cls(
            episode.task_id, episode.family, episode.won, len(episode.turns), episode.harness_calls, episode.score
        )


def by_game(outcomes: Iterable[Outcome]) -> dict[str, list[Outcome]]:
    games = defaultdict(list)
    for outcome in outcomes:
        games[outcome.game].append(outcome)
    return dict(games)


def has_partial_scores(outcomes: Iterable[Outcome]) -> bool:
    return scores_say_more((outcome.won, outcome.score) for outcome in outcomes)


def change_between(reference: Iterable[Outcome], other: Iterable[Outcome]) -> Change | None:
    """None if the two have no game in common."""
    before, after = by_game(reference), by_game(other)
    common = sorted(before.keys() & after.keys())

    def pairs(value: Callable[[Outcome], float]) -> Pairs:
        return [([*map(value, before[game])], [*map(value, after[game])]) for game in common]

    if not common:
        return None
    partial = has_partial_scores(each for game in common for each in before[game] + after[game])
    return Change(
        success_difference(pairs(lambda outcome: outcome.won)),
        mean_difference(pairs(lambda outcome: outcome.turns)),
        mean_difference(pairs(lambda outcome: outcome.harness_calls)),
        mean_difference(pairs(lambda outcome: outcome.score)) if partial else None,
    )


def paired_change(reference: str | Path, other: str | Path) -> Change | None:
    """One evaluation stage's folder minus another's, over the games that both finished. None if there are none."""
    return change_between(map(Outcome.of, read_episodes(reference)), map(Outcome.of, read_episodes(other)))


def describe_change(change: Change) -> str:
    score = f"score {signed(change.score, digits=3)}, " if change.score else ""
    return (
        f"success {signed(change.success, 100)} points, {score}turns {signed(change.turns)}, "
        f"harness calls {signed(change.harness_calls, digits=2)}; paired over {change.success.games} games, "
        "with 95% intervals"
    )


def signed(difference: Difference, scale: float = 1, digits: int = 1) -> str:
    """As in "+2.1 [-0.4, +4.6]"."""
    mean, *ends = (f"{scale * value:+z.{digits}f}" for value in (difference.mean, *(difference.interval or ())))
    return f"{mean} [{', '.join(ends)}]" if ends else mean
