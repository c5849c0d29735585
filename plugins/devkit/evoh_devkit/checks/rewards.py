"""Checks of a reward term."""

import copy
import math
import numbers
from collections.abc import Mapping
from typing import Any

from evoh import Episode, RewardTerm, TrainingProgress
from evoh.toolkit import Spec, explain
from evoh_devkit.checks.report import (
    Checker,
    Problems,
    Report,
    Subject,
    difference,
    refuse_bad_options,
    shown,
    specified,
)
from evoh_devkit.checks.samples import edge_episodes, sample_episodes

MOMENTS = tuple(TrainingProgress(update, 10) for update in (0, 5, 10))
ROUNDS = 4

_SIGNATURE = "A term is a function of `episode`, or a subclass of evoh.RewardTerm with a `score` method."
_ASSUMES = "It reads something that not every episode has. `admissible_commands` and `store_reply` may be None."
_EDGE = "It divides by a count, or takes a first, last or largest item, where there may be none. Return 0.0 there."
_NOT_A_NUMBER = "Some path through it returns nothing, or something other than one float."


def check_reward(term: Subject, /, **options: Any) -> Report:
    """A term must be finite, deterministic, leave the episode as it was and cope with empty and invalid play."""
    with specified("reward", term, options) as spec:
        refuse_bad_options(spec)
        checker = Checker(spec)
        if not checker.run("builds", _builds(spec), _SIGNATURE):
            return checker.give_up()
        checker.run("finite", _finite(spec, sample_episodes(), _ASSUMES), _ASSUMES)
        checker.run("empty and invalid episodes", _finite(spec, edge_episodes(), _EDGE), _EDGE)
        checker.run("deterministic", _deterministic(spec), _SIGNATURE)
        checker.run("leaves the episode unchanged", _unchanged(spec), _SIGNATURE)
        return checker.finish()


def _builds(spec: Spec) -> Problems:
    kind = type(spec.build())
    if kind.score is RewardTerm.score and kind.score_rollout is RewardTerm.score_rollout:
        yield f"{kind.__name__} has neither `score` nor `score_rollout`.", _SIGNATURE


def _finite(spec: Spec, episodes: Mapping[str, Episode], if_raised: str) -> Problems:
    term: RewardTerm = spec.build()
    for label, episode in episodes.items():
        for progress in MOMENTS:
            where = f"On {label}, at update {progress.update} of {progress.updates}"
            try:
                value: object = _score(term, copy.deepcopy(episode), progress)
            except Exception as error:
                yield f"{where}: {explain(error)}", if_raised
                continue
            if not isinstance(value, numbers.Real):
                yield f"{where}, it gave {shown(value)}.", _NOT_A_NUMBER
            elif not math.isfinite(value):
                yield f"{where}, it gave {value}.", "A mean of nothing, a logarithm of zero, or infinity as a penalty."


def _deterministic(spec: Spec) -> Problems:
    """Scores are compared across instances, repeats and orders, since a resumed run has another of each."""
    labels = list(sample_episodes() | edge_episodes())
    first: dict[str, str] = {}
    for number in range(ROUNDS):
        term: RewardTerm = spec.build()
        for label in labels[::-1] if number % 2 else labels * 2:
            value = _attempt(term, (sample_episodes() | edge_episodes())[label])
            if first.setdefault(label, value) != value:
                cause = "It uses random numbers or the clock, or remembers earlier calls. Seed from `episode.seed`."
                yield f"On {label} it gave {first[label]}, then {value}.", cause


def _unchanged(spec: Spec) -> Problems:
    for label, episode in (sample_episodes() | edge_episodes()).items():
        before = copy.deepcopy(episode)
        _attempt(spec.build(), episode)
        if change := difference(before, episode):
            yield f"On {label}: {change}.", "It sorts, pops or assigns in place. Other terms read the same record."


def _score(term: RewardTerm, episode: Episode, progress: TrainingProgress) -> float:
    # The default `score_rollout` takes a mean, which would hide what `score` returned.
    if type(term).score_rollout is RewardTerm.score_rollout:
        return term.score(episode, progress)
    return term.score_rollout([episode], progress)


def _attempt(term: RewardTerm, episode: Episode) -> str:
    """Exceptions are reported by the checks of finiteness."""
    try:
        return str(_score(term, episode, MOMENTS[1]))
    except Exception as error:
        return type(error).__name__
