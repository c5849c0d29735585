"""What a plugin is given when it wraps a role's policy or a live environment."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from evoh.config.settings import Settings
from evoh.contracts.environment import EnvironmentInfo, Observation
from evoh.contracts.policy import Models
from evoh.contracts.records import Episode, Prompt, Task, Turn
from evoh.plugins.components import Spec


class EpisodeModels(Models, Protocol):
    """The models of one episode."""

    def next_seed(self, role: str, prompt: Prompt) -> int:
        """Use up the seed that asking this would take."""
        ...


@dataclass(frozen=True)
class Play:
    """One episode under way. Its record grows as it is played."""

    episode: Episode
    models: EpisodeModels
    folder: Path | None = None
    """The stage's folder, if the stage plays this task and repeat only once, and so would resume it."""


@dataclass(frozen=True)
class EnvironmentContext:
    """What an environment's instances are made from."""

    spec: Spec
    info: EnvironmentInfo
    timeout: float
    """The seconds that one reset or step may take."""
    isolated: bool
    """Whether it is to play in worker processes."""
    settings: Settings


class LiveEnvironment:
    """One instance of an environment, which plays one episode at a time.

    Each method passes its call on to `inner`. To wrap an environment, subclass this and override some.
    """

    def __init__(self, inner: "LiveEnvironment") -> None:
        self.inner = inner

    def begin(self, play: Play) -> None:
        """An episode starts. `reset` follows, or `restore` or `reattach` if it is being resumed."""
        self.inner.begin(play)

    async def reset(self, task: Task, seed: int) -> Observation:
        """As `Environment.reset`. Here and below, a fault of the environment raises `EpisodeError`."""
        return await self.inner.reset(task, seed)

    async def step(self, action: str) -> Observation:
        """As `Environment.step`."""
        return await self.inner.step(action)

    async def snapshot(self) -> str:
        """As `Environment.snapshot`."""
        return await self.inner.snapshot()

    async def restore(self, task: Task, seed: int, snapshot: str) -> Observation:
        """As `Environment.restore`."""
        return await self.inner.restore(task, seed, snapshot)

    async def reattach(self, task: Task, seed: int) -> Observation:
        """As `Environment.reattach`."""
        return await self.inner.reattach(task, seed)

    def played(self, turn: Turn) -> None:
        """A turn was added to the episode, whether or not its action went to the environment."""
        self.inner.played(turn)

    def end(self) -> None:
        """The episode has its outcome. Raising `EpisodeError` makes it an error instead."""
        self.inner.end()

    async def close(self) -> None:
        """The instance will play no more."""
        await self.inner.close()
