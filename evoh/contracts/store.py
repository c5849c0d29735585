"""Stores own harness verbs, watch steps and render a view. Consolidators turn evidence into edits of one."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence

from msgspec import Struct

from evoh.contracts.environment import EnvironmentInfo, Grammar, Observation
from evoh.contracts.memory import Memory
from evoh.contracts.policy import Models
from evoh.contracts.records import Edit, Episode, Finding, StoreReply, Task


class Briefing(Struct, frozen=True):
    """What is known when an episode starts."""

    task: Task
    observation: Observation
    environment: EnvironmentInfo
    seed: int = 0
    native_instructions: str | None = None
    """For a method that offers the tools natively: `environment.instructions` without their description in words."""


class Verb(Struct, frozen=True):
    """A harness action as the instructions show it: `Verb("recall", "query", "searches your notes.")`."""

    name: str
    argument: str
    help: str


class Store(Memory, ABC):
    """Holds information that the agent can spend a turn to query or add to, with the harness actions in `verbs`.

    Each episode works on the copy that `open` returns. Only `learn` changes what later episodes see.
    """

    verbs: tuple[Verb, ...] = ()

    def open(self, briefing: Briefing) -> "Store":
        """This episode's copy."""
        return copy.deepcopy(self)

    def watch(self, action: str, observation: Observation) -> Sequence[Finding]:
        """See each step that the environment accepted, and first, with an empty action, the start.

        Return what the step confirmed, by kind ("egg" at "fridge"), to feed search priors.
        """
        return ()

    @abstractmethod
    def act(self, verb: str, argument: str) -> StoreReply:
        """Answer one of this store's verbs."""

    @abstractmethod
    def view(self) -> StoreReply:
        """The store's whole state as text. It is recorded, and the mode `always_on` shows it on every turn."""

    def reminder(self) -> StoreReply | None:
        """What stays in the prompt between calls, such as the plan."""
        return None

    async def learn(self, episodes: Sequence[Episode], models: Models) -> Sequence[Edit]:
        """Change the run's store after a batch, and return the changes. Not called while memory is frozen."""
        return ()

    async def settle(self, models: Models) -> Sequence[Edit]:
        """Finish any learning that `learn` left running."""
        return ()

    def use_grammar(self, grammar: Grammar | None) -> None:
        """Called before each round of learning, with the environment's grammar."""

    def raise_if_stalled(self) -> None:
        """Called after each round of a run. Raise `EvohError` to stop a run whose learning keeps failing."""


class Entry(Struct, frozen=True):
    """One item of a store, as a consolidator sees it. `fields` holds further parts, such as its title."""

    id: str
    category: str
    text: str
    fields: dict[str, str] = {}
    usage: int = 1


class Evidence(Struct, frozen=True, omit_defaults=True):
    """A summary of one episode that waits to be consolidated."""

    task_id: str
    objective: str
    won: bool
    family: str = ""
    split: str = ""
    round: int = 0
    """How many consolidations had been applied when this evidence was added."""
    actions: tuple[str, ...] = ()
    """The commands that the environment accepted."""
    invalid: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    hints: tuple[Finding, ...] = ()
    """The search priors that were recalled."""
    retrieved: tuple[str, ...] = ()


class Consolidator(ABC):
    """Proposes edits. The store validates and applies them."""

    roles: tuple[str, ...] = ()
    """The model roles that it calls."""

    def most_calls(self, episodes: int, batches: int) -> int | None:
        """An upper bound on its model calls over so much play, for dry runs. None if it cannot say."""
        return None if self.roles else 0

    def use_grammar(self, grammar: Grammar | None) -> None:
        """Called before each round, with the environment's grammar."""

    @abstractmethod
    async def consolidate(
        self, evidence: Sequence[Evidence], entries: Sequence[Entry], models: Models
    ) -> Sequence[Edit] | None:
        """Return None, or raise `EpisodeError`, to leave the evidence waiting for the next round."""
