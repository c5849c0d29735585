"""Lets a plain function be a reward term."""

import inspect
from collections.abc import Callable
from typing import Any

from evoh.contracts.records import Episode
from evoh.contracts.reward import RewardTerm, TrainingProgress
from evoh.plugins.options import Option, options_of


def is_function_term(contract: type, factory: object) -> bool:
    return contract is RewardTerm and not inspect.isclass(factory)


def function_options(function: Callable[..., float]) -> dict[str, Option]:
    """Every argument is an option, apart from the first, which is the episode, and `progress`."""
    after_episode = list(options_of(function).values())[1:]
    return {option.name: option for option in after_episode if option.name != "progress"}


class FunctionTerm(RewardTerm):
    def __init__(self, function: Callable[..., float], options: dict[str, Any]) -> None:
        self._function, self._options = function, options
        self._wants_progress = "progress" in options_of(function)

    def score(self, episode: Episode, progress: TrainingProgress) -> float:
        extra = {"progress": progress} if self._wants_progress else {}
        return self._function(episode, **extra, **self._options)
