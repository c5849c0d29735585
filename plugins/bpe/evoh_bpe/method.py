"""The `bpe` method: an agent with Belief, Progress and Experience."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

import evoh
from evoh import Briefing, Decision, Edit, Episode, Handled, Lab, Models, Store, StoreReply
from evoh_bpe.harness import BadCall, Harness
from evoh_bpe.instructions import instructions
from evoh_memory.prompts import PromptStyle

TITLES = {"belief": "Known", "progress": "Plan", "experience": "Hints"}


@dataclass
class Bpe(evoh.Method):
    """EvoHarness: the agent reaches three stores through actions that cost a step each."""

    mode: Literal["inline", "always_on", "env_only"] = "inline"
    """`inline` offers the harness actions, `always_on` shows every view each turn instead, `env_only` does neither."""
    belief: Store | None = evoh.use("belief")
    """What is true in the environment. `null` removes a store, and a name swaps it."""
    progress: Store | None = evoh.use("progress")
    """Subgoals and their status."""
    experience: Store | None = evoh.use("experience")
    """Lessons from other episodes."""
    free_calls: Annotated[int, Meta(ge=0)] = 0
    """So many harness calls in an episode cost no step."""
    batch: Annotated[int, Meta(ge=1)] = 32
    """Episodes between two consolidations, outside training."""
    prompt: PromptStyle = field(default_factory=PromptStyle)
    """The prompt's sections and lengths."""

    @property
    def stores(self) -> dict[str, Store]:
        slots = {"belief": self.belief, "progress": self.progress, "experience": self.experience}
        return {} if self.mode == "env_only" else {slot: store for slot, store in slots.items() if store is not None}

    @property
    def batch_size(self) -> int:
        return self.batch

    @property
    def roles(self) -> tuple[str, ...]:
        return tuple(role for store in self.stores.values() for role in store.roles)

    def most_turns(self, max_steps: int) -> int:
        return max_steps + self.free_calls

    def most_calls(self, episodes: int, batches: int) -> int | None:
        bounds = [store.most_calls(episodes, batches) for store in self.stores.values()]
        return None if None in bounds else sum(bound or 0 for bound in bounds)

    async def begin(self, briefing: Briefing, models: Models) -> evoh.Agent:
        return _Agent(self, briefing)

    async def learn(self, episodes: Sequence[Episode], lab: Lab) -> Sequence[Edit]:
        return [edit for store in self.stores.values() for edit in await store.learn(episodes, lab.models) or ()]

    async def settle(self, lab: Lab) -> Sequence[Edit]:
        return [edit for store in self.stores.values() for edit in await store.settle(lab.models)]

    def sizes(self) -> Mapping[str, int]:
        return {category: size for store in self.stores.values() for category, size in store.sizes().items()}

    def save(self, folder: Path) -> None:
        for store in self.stores.values():
            store.save(folder)

    def load(self, path: Path) -> None:
        keepers = [store for store in self.stores.values() if store.sizes()]
        for store in keepers:
            store.load(path)
        if not keepers:
            super().load(path)


class _Agent(evoh.Agent):
    def __init__(self, method: Bpe, briefing: Briefing) -> None:
        self._harness = Harness(method.stores, briefing)
        self._style, self._free_calls = method.prompt, method.free_calls
        self._inline = method.mode == "inline"
        offered = list(self._harness.verbs.values()) if self._inline else []
        self.verbs = tuple(verb.name for verb in offered)
        titles = [] if self._inline else [TITLES[slot] for slot in self._harness.stores]
        self._instructions = instructions(briefing.environment, offered, method.free_calls, titles)

    def prompt(self, view: evoh.TurnView) -> evoh.Prompt:
        sections = [(TITLES[slot], reply.text) for slot, reply in self._active().items()]
        return self._style.render(view, self._instructions, sections)

    def write(self, decision: Decision) -> str:
        return self._style.write(decision)

    def handle(self, action: str) -> Handled | None:
        try:
            reply = self._harness.call(action) if self._inline else None
        except BadCall as error:
            return Handled(StoreReply(str(error)), "invalid")
        if reply is None:
            return None
        self._free_calls -= 1
        return Handled(reply, free=self._free_calls >= 0)

    def watch(self, action: str, observation: evoh.Observation) -> Sequence[evoh.Finding]:
        return self._harness.watch(action, observation)

    def shown(self) -> tuple[StoreReply, ...]:
        return tuple(self._active().values())

    def views(self) -> Mapping[str, str]:
        # Inline, a store with a reminder is on record as the agent saw it.
        reminders = self._harness.reminders() if self._inline else {}
        return {slot: (reminders.get(slot) or store.view()).text for slot, store in self._harness.stores.items()}

    def _active(self) -> dict[str, StoreReply]:
        return self._harness.reminders() if self._inline else self._harness.views()
