"""The raw values of EvoHarness-RL's reward, and the score. Harness calls and invalid turns count as turns."""

from itertools import pairwise
from typing import Literal

from evoh import Episode


def success(episode: Episode) -> float:
    """1 if the task was solved."""
    return float(episode.won)


def score(episode: Episode) -> float:
    """The environment's score, summed over the steps. Where it gives partial credit, a loss can earn some."""
    return episode.score


def efficiency(episode: Episode) -> float:
    """The share of the step limit that a win left unused."""
    return max(0.0, 1 - len(episode.turns) / episode.max_steps) if episode.won else 0.0


def diversity(episode: Episode, measure: Literal["verbs", "harness"] = "verbs", harness_actions: int = 4) -> float:
    """Distinct leading verbs per turn, or the share of the harness actions that were used."""
    if measure == "harness":
        return len({turn.verb for turn in episode.turns if turn.kind == "harness"}) / harness_actions
    return len({turn.verb for turn in episode.turns} - {""}) / len(episode.turns) if episode.turns else 0.0


def spam(episode: Episode, cap: int = 10) -> float:
    """Actions equal to the one before, whatever their case and spacing, up to `cap`."""
    actions = [turn.action.lower().split() for turn in episode.turns]
    return min(cap, sum(bool(action) and action == before for before, action in pairwise(actions)))


def invalid_turns(episode: Episode) -> float:
    """Turns with no readable action, or with one that was not admissible."""
    return sum(turn.kind == "invalid" for turn in episode.turns)
