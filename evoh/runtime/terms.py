"""One reward term at work: it is called, its values are checked, and its state is saved."""

import inspect
import math
import numbers
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import msgspec

from evoh.contracts.errors import CapReached, EpisodeError, EvohError, InputError
from evoh.contracts.policy import Models
from evoh.contracts.records import Episode
from evoh.contracts.reward import Group, RewardTerm, TrainingProgress
from evoh.display import say
from evoh.plugins.blame import explain
from evoh.plugins.components import Spec
from evoh.plugins.function_terms import Scorer, state_types

Rollouts = Sequence[Sequence[Episode]]
"""A group's rollouts. Each is one episode, or a stream of the same games."""
Judges = Callable[[Episode], Models]
"""Gives the models that a term may ask about an episode."""


class Term:
    def __init__(self, label: str, spec: Spec) -> None:
        self._name = f"The reward term {label!r} of {spec.entry.plugin}"
        self._term: RewardTerm = spec.build()
        self.scorer = Scorer(self._term)
        if Models in self.scorer.takes and not self.scorer.is_async:
            raise InputError(f"{self._name} takes evoh.Models, so it must be defined with `async def`.")
        self._state_types = state_types(self._term)
        self.restore(self.state())
        self._unsaved_numbers = self._numbers_outside_state()

    async def value(
        self, episodes: Sequence[Episode], group: Rollouts, progress: TrainingProgress, judges: Judges | None
    ) -> tuple[float, tuple[float, ...]] | EpisodeError:
        """A rollout's raw value, and how much of it went to each turn, if the term pays by turn."""
        parts = [slice(None)] if self.scorer.whole_rollout else [slice(at, at + 1) for at in range(len(episodes))]
        totals: list[float] = []
        turns: list[float] = []
        by_turn = False
        for part in parts:
            supplies: dict[type, object] = {TrainingProgress: progress}
            if Group in self.scorer.takes:
                supplies[Group] = Group(episode for rollout in group for episode in rollout[part])
            if Models in self.scorer.takes and judges:
                supplies[Models] = judges(episodes[part][0])
            value = await self._call(episodes[part], supplies)
            if isinstance(value, EpisodeError):
                return value
            count = sum(len(episode.turns) for episode in episodes[part])
            self._check(value, count, episodes[part][0].task_id)
            by_turn |= isinstance(value, list)
            totals.append(math.fsum(value) if isinstance(value, list) else float(value))
            turns += value if isinstance(value, list) else [0.0] * count
        return statistics.fmean(totals), tuple(float(each) / len(parts) for each in turns) if by_turn else ()

    def after_update(self, episodes: Sequence[Episode]) -> None:
        try:
            self._term.after_update(episodes)
        except Exception as error:
            raise EvohError(f"{self._name} failed in after_update: {explain(error)}") from error
        # Carrying on from the saved form makes a run that was never stopped equal to a resumed one.
        self.restore(self.state())
        now = self._numbers_outside_state()
        if changed := [name for name, before in self._unsaved_numbers.items() if now.get(name) != before]:
            say(f"warning: {self._name} changes `{changed[0]}`, which a resume would reset. Annotate it evoh.State.")
            self._unsaved_numbers = {}

    def state(self) -> dict[str, Any]:
        """Each attribute annotated `State`, as JSON holds it."""
        state = {}
        for name, kind in self._state_types.items():
            try:
                value = getattr(self._term, name)
                text = msgspec.json.encode(value, enc_hook=_plain_number)
                if msgspec.json.decode(text, type=kind) != value:
                    raise ValueError("it would be read back as another value")
            except (AttributeError, TypeError, ValueError, msgspec.MsgspecError) as error:
                raise InputError(
                    f"{self._name} has state that cannot be saved, in `{name}`: {error}. State holds finite numbers, "
                    "text, and lists, sets and dicts of those, and must match its annotation."
                ) from None
            state[name] = msgspec.json.decode(text)
        return state

    def restore(self, state: Mapping[str, Any]) -> None:
        for name, kind in self._state_types.items():
            if name not in state:
                raise InputError(f"{self._name} has the state `{name}`, which the checkpoint lacks. Use a new `out`.")
            setattr(self._term, name, msgspec.convert(state[name], kind, str_keys=True))

    async def _call(self, episodes: Sequence[Episode], supplies: Mapping[type, object]) -> Any:
        try:
            value = self.scorer(episodes if self.scorer.whole_rollout else episodes[0], supplies)
            value = await value if inspect.isawaitable(value) else value
            if value is None and Models in supplies:
                raise EpisodeError("its judge gave no readable verdict.")
            return list(value) if isinstance(value, Iterable) and not isinstance(value, str | Mapping) else value
        except CapReached:
            raise
        except Exception as error:
            message = f"{self._name} failed on {episodes[0].task_id}: {explain(error)}"
            if isinstance(error, EpisodeError) and Models in supplies:
                return EpisodeError(message)
            raise EvohError(message) from error

    def _check(self, value: Any, turns: int, task: str) -> None:
        if isinstance(value, list) and len(value) != turns:
            raise InputError(
                f"{self._name} gave {len(value)} numbers for {task}, which has {turns} turns. "
                "A list needs one for each turn, harness calls and invalid turns included."
            )
        for number in value if isinstance(value, list) else [value]:
            if not isinstance(number, numbers.Real):
                raise EvohError(f"{self._name} gave {number!r} for {task}. It must give a finite number.")
            if not math.isfinite(number):
                raise InputError(f"{self._name} gave {number!r} for {task}. It must give a finite number.")

    def _numbers_outside_state(self) -> dict[str, object]:
        attributes = {**vars(type(self._term)), **vars(self._term)}
        outside = attributes.keys() - self._state_types.keys()
        return {name: attributes[name] for name in sorted(outside) if isinstance(attributes[name], numbers.Real)}


def _plain_number(value: object) -> float:
    """NumPy's numbers are saved as Python's."""
    if not isinstance(value, numbers.Real):
        raise TypeError(f"a {type(value).__name__} cannot be written as JSON")
    return int(value) if isinstance(value, numbers.Integral) else float(value)
