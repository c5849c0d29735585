"""Teachers: decide the next thought and action from a typed view of the turn."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from msgspec import Struct

from evoh.contracts.records import StoreReply, Turn
from evoh.contracts.replies import Decision


class TurnView(Struct, frozen=True, kw_only=True):
    """What the agent can know at the start of a turn. Prompts and teachers' decisions are made from it."""

    objective: str
    """The latest objective that the environment gave."""
    observation: str
    """The environment's answer to the last command that it accepted."""
    admissible: tuple[str, ...] | None = None
    history: Sequence[Turn] = ()
    """Earlier turns, oldest first, with the stores' replies."""
    verbs: tuple[str, ...] = ()
    """The harness actions on offer."""
    shown: tuple[StoreReply, ...] = ()
    """What the stores show in this turn's prompt without being asked."""
    step: int = 0
    """Steps used so far."""
    max_steps: int = 70
    seed: int = 0
    oracle: tuple[str, ...] = ()
    """Empty unless the teacher is privileged."""
    shed: int = 0
    """The oldest turns that `history` leaves out, because the policy refused a prompt as too long."""


class Teacher(ABC):
    """Plays for demonstrations. One instance serves every episode, so it keeps no state of its own."""

    privileged: ClassVar[bool] = False
    """A privileged teacher gets the environment's `oracle`, or knows the answer otherwise. Its results say so."""

    @abstractmethod
    def decide(self, view: TurnView) -> Decision:
        """Choose the thought and the action for this turn."""
