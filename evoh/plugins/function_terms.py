"""Reads a reward term's signature, and lets a plain function be a term."""

import functools
import inspect
import re
import typing
from collections.abc import Callable, Mapping
from typing import Any

from evoh.contracts.errors import InputError
from evoh.contracts.policy import Models
from evoh.contracts.records import Episode
from evoh.contracts.reward import Group, RewardTerm, TrainingProgress
from evoh.plugins.options import Option, member_classes, options_of


def is_function_term(contract: type, factory: object) -> bool:
    return contract is RewardTerm and not inspect.isclass(factory)


def function_options(function: Callable[..., Any]) -> dict[str, Option]:
    """Every argument is an option, apart from the first, which is the episode, and those that evoh supplies."""
    supplied = _supplied_arguments(function)
    options = {name: option for name, option in list(options_of(function).items())[1:] if name not in supplied}
    if any(_is_state(option.type) for option in options.values()):
        raise InputError("A function cannot keep an evoh.State. Make the term a subclass of evoh.RewardTerm.")
    return options


def state_types(term: RewardTerm) -> dict[str, Any]:
    """The attributes annotated `State`, with their types."""
    return {name: kind for name, kind in _annotations(type(term)).items() if _is_state(kind)}


class FunctionTerm(RewardTerm):
    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self.function, self.supplied = functools.partial(function, **options), _supplied_arguments(function)

    def score(self, episode: Episode, progress: TrainingProgress) -> Any:
        return Scorer(self)(episode, {TrainingProgress: progress})


class Scorer:
    """Calls a term's function, `score` or `score_rollout` with the arguments that it asks for."""

    def __init__(self, term: RewardTerm) -> None:
        self.whole_rollout = type(term).score_rollout is not RewardTerm.score_rollout
        self._progress_comes_second = False
        self._function: Callable[..., Any]
        if isinstance(term, FunctionTerm):
            self._function, self._supplied = term.function, term.supplied
        else:
            self._function = term.score_rollout if self.whole_rollout else term.score
            self._supplied = _supplied_arguments(self._function)
            # A method's second argument is the progress, whatever its name, unless its type says otherwise.
            for second in list(inspect.signature(self._function).parameters.values())[1:2]:
                positional = second.kind not in (second.KEYWORD_ONLY, second.VAR_KEYWORD)
                if positional and self._supplied.get(second.name) not in (Group, Models):
                    self._progress_comes_second = True
                    self._supplied.pop(second.name, None)
        self.takes = set(self._supplied.values())
        self.is_async = inspect.iscoroutinefunction(self._function)

    def __call__(self, subject: object, supplies: Mapping[type, object]) -> Any:
        progress = [supplies[TrainingProgress]] if self._progress_comes_second else []
        named = {name: supplies[kind] for name, kind in self._supplied.items() if kind in supplies}
        return self._function(subject, *progress, **named)


def _supplied_arguments(function: Callable[..., Any]) -> dict[str, type]:
    """The arguments that evoh fills in, by name. They are known by their types, and `progress` also by its name."""
    annotations = _annotations(function)
    supplied: dict[str, type] = {}
    for name in list(inspect.signature(function).parameters)[1:]:
        classes = [TrainingProgress] if name == "progress" else member_classes(annotations.get(name))
        for kind in (TrainingProgress, Group, Models):
            if kind in classes:
                supplied[name] = kind
    return supplied


def _annotations(subject: Callable[..., Any]) -> dict[str, Any]:
    try:
        return typing.get_type_hints(subject, include_extras=True)
    except NameError as error:
        # A class may annotate with names that it imports only for type checkers, if evoh needs none of its types.
        owners = subject.__mro__ if inspect.isclass(subject) else (subject,)
        if re.search(r"\b(State|Group|Models)\b|'state'", str([inspect.get_annotations(each) for each in owners])):
            raise InputError(f"Cannot read the types of {subject}: {error}. Import it outside TYPE_CHECKING.") from None
        return {}


def _is_state(annotation: Any) -> bool:
    return "state" in getattr(annotation, "__metadata__", ())
