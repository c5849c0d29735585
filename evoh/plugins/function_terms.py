"""The one rule for calling a reward term, whether it is a function or a method.

The first argument is what it scores. evoh supplies each argument annotated `TrainingProgress`, `Group` or `Models`,
whatever its name. A function's other arguments are its options.
"""

import functools
import inspect
import typing
from collections.abc import Callable
from typing import Any

from evoh.contracts.errors import InputError
from evoh.contracts.policy import Models
from evoh.contracts.records import Episode
from evoh.contracts.reward import Group, RewardTerm, TrainingProgress
from evoh.plugins.options import Option, member_classes, options_of

_SUPPLIED = (TrainingProgress, Group, Models)
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class FunctionTerm(RewardTerm):
    """A function with its options filled in. `score` takes the function's other arguments."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self.function = functools.partial(function, **options)

    def score(self, episode: Episode, *args: Any, **kwargs: Any) -> Any:
        return self.function(episode, *args, **kwargs)


def is_function_term(contract: type, factory: object) -> bool:
    return contract is RewardTerm and not inspect.isclass(factory)


def function_options(function: Callable[..., Any]) -> dict[str, Option]:
    supplied = supplied_arguments(function)
    options = {name: option for name, option in list(options_of(function).items())[1:] if name not in supplied}
    if any(_is_state(option.type) for option in options.values()):
        raise InputError("A function cannot keep an evoh.State. Make the term a subclass of evoh.RewardTerm.")
    return options


def supplied_arguments(function: Callable[..., Any]) -> dict[str, type]:
    """The arguments that evoh fills in, by name."""
    function = function.func if isinstance(function, functools.partial) else function
    annotations = _annotations(function)
    supplied: dict[str, type] = {}
    for name, parameter in list(inspect.signature(function).parameters.items())[1:]:
        if kinds := [kind for kind in member_classes(annotations.get(name)) if kind in _SUPPLIED]:
            supplied[name] = kinds[0]
        required = parameter.default is parameter.empty and parameter.kind not in _VARIADIC
        # A method has no options, and an untyped `progress` is hardly meant as one.
        unfilled = required if inspect.ismethod(function) else name == "progress" and name not in annotations
        if unfilled and name not in supplied:
            raise InputError(
                f"evoh cannot tell what to pass as `{name}` to the reward term {function.__qualname__}. Annotate it "
                "evoh.TrainingProgress, evoh.Group or evoh.Models."
            )
    return supplied


def state_types(term: RewardTerm) -> dict[str, Any]:
    """The attributes annotated `State`, with their types."""
    return {name: kind for name, kind in _annotations(type(term)).items() if _is_state(kind)}


def _annotations(subject: Callable[..., Any]) -> dict[str, Any]:
    try:
        return typing.get_type_hints(subject, include_extras=True)
    except NameError as error:
        raise InputError(f"Cannot read the types of {subject}: {error}. Import it outside TYPE_CHECKING.") from None


def _is_state(annotation: Any) -> bool:
    return "state" in getattr(annotation, "__metadata__", ())
