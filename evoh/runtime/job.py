"""What a running stage works with: settings, inputs, the method, play and logs."""

import asyncio
import contextlib
import functools
import math
import os
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from evoh.config.settings import Settings
from evoh.contracts.environment import Environment, EnvironmentInfo, Observation
from evoh.contracts.method import Method
from evoh.contracts.policy import Models, Policy
from evoh.plugins.components import Spec, specify
from evoh.plugins.registry import registry
from evoh.records import Call, Edit, Episode, Metrics, Task, Turn
from evoh.reward import Reward
from evoh.runtime.environments import EnvironmentPool
from evoh.runtime.interrupts import safe_interrupts
from evoh.runtime.ledger import Paid
from evoh.runtime.loop import play_episode
from evoh.runtime.roles import RecordedModels, Roles
from evoh.runtime.tasks import TRAIN, Catalogue
from evoh.seeds import derive_seed
from evoh.storage.files import replacing_folder
from evoh.storage.folder import StageFolder

T = TypeVar("T")

SECONDS_TO_UNWIND = 10


def launcher_rank() -> int:
    """This process's rank under torchrun or accelerate."""
    return int(os.environ.get("RANK", "0")) if "WORLD_SIZE" in os.environ else 0


@dataclass(frozen=True)
class Inputs:
    """Where the outputs that a stage takes are."""

    episodes: tuple[Path, ...] = ()
    weights: Mapping[str, Path] = field(default_factory=dict)
    """By the role that they were trained for."""
    memory: Path | None = None


class Job:
    """Parts are built on first use. It is also the `Lab` that methods learn in. Only the first rank writes logs."""

    def __init__(self, name: str, folder: Path, settings: Settings, inputs: Inputs, role: str = "actor") -> None:
        self.name, self.settings, self.inputs, self.role = name, settings, inputs, role
        self.folder = StageFolder(folder)
        self.leader = launcher_rank() == 0
        self._roles = Roles(settings, inputs.weights, role, folder)
        self._loop = asyncio.new_event_loop()
        self.start_step(0)

    @functools.cached_property
    def environment(self) -> EnvironmentInfo:
        return self._local_environment.describe()

    @functools.cached_property
    def method(self) -> Method:
        """The configured method, with the input memory loaded."""
        method: Method = specify("method", self.settings.method).build()
        if self.inputs.memory:
            method.load(self.inputs.memory)
        return method

    @functools.cached_property
    def reward(self) -> Reward:
        return Reward(self.settings.reward)

    @property
    def models(self) -> Models:
        """For calls outside episodes. They go to `calls.jsonl`."""
        return self._models

    @property
    def seed(self) -> int:
        return self.settings.seed

    @property
    def seconds(self) -> dict[str, float]:
        """Time awaited so far, summed over episodes."""
        return {"environment": self._pool.seconds, "models": self._roles.seconds}

    def paid(self) -> dict[str, Paid]:
        """What services were really asked, by role: no replayed reply, and those of cut-off episodes too."""
        return self._roles.paid()

    def policy(self, role: str) -> Policy:
        """The role's policy, with its input weights."""
        return self._roles.policy(role)

    def use_policy(self, role: str, policy: Policy) -> None:
        """Serve the role with this policy from now on, such as the model in training."""
        self._roles.assign(role, policy)

    def tasks(self, split: str = TRAIN, limit: int | None = None) -> Sequence[Task]:
        return self._catalogue.tasks(split, limit, self.seed)

    def own_tasks(self) -> Sequence[Task]:
        """The tasks that this stage's `split`, `limit` and `task` choose."""
        if self.settings.task:
            return [self._catalogue.find(self.settings.task)]
        return self.tasks(self.settings.split or TRAIN, self.settings.limit)

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine on the stage's one event loop. Background tasks carry on in the next call."""
        with safe_interrupts(self._loop):
            return self._loop.run_until_complete(work)

    async def play(
        self,
        task: Task,
        repeat: int = 0,
        *,
        method: Method | None = None,
        role: str = "actor",
        on_turn: Callable[[Turn | None, Observation], None] | None = None,
    ) -> Episode:
        """Play one episode, once a worker is free. Nothing is logged."""
        async with self._pool.lease() as environment:
            return await play_episode(
                task,
                repeat,
                role,
                method=method or self.method,
                environment=environment,
                roles=self._roles,
                settings=self.settings,
                on_turn=on_turn,
            )

    async def attempt(self, method: Method, task: Task, *, repeat: int = 0, role: str = "actor") -> Episode:
        episode = await self.play(task, repeat, method=method, role=role)
        if self.leader:
            self.folder.attempts.append(_without_tokens(episode))
        return episode

    async def rollout(self, stream: Sequence[Task], repeat: int) -> list[Episode]:
        """Play one member of a training group. A stream of several tasks has its own fork of the memory."""
        method = self.method if len(stream) == 1 else self.method.fork()
        episodes: list[Episode] = []
        for task in stream:
            if episodes:
                await method.learn(episodes[-1:], self)
            episodes.append(await self.play(task, repeat, method=method))
            if episodes[-1].stop == "error":
                break
        return episodes

    def start_step(self, step: int) -> None:
        """Say which batch or update the method learns from next. It dates the edits."""
        self._step = step
        if step and self.leader:
            self.folder.mark(step)
        self._models = RecordedModels(self._roles, derive_seed(self.seed, "learn"), self._log_call)

    def log_episode(self, episode: Episode) -> int:
        """Write an episode without its token ids, and return its offset. One that failed goes to `errors.jsonl`."""
        if not self.leader:
            return 0
        episode = _without_tokens(episode)
        offset = (self.folder.errors if episode.stop == "error" else self.folder.episodes).append(episode)
        registry().manager.hook.evoh_episode_finished(folder=self.folder.path, episode=episode)
        return offset

    def log_edits(self, edits: Iterable[Edit]) -> None:
        for edit in edits if self.leader else ():
            self.folder.edits.append(replace(edit, step=self._step, split=self.settings.split or ""))

    def log_metrics(self, step: int, values: Mapping[str, float]) -> None:
        if self.leader:
            # JSON has no infinity and no NaN. Stopping on them is the stage's business.
            metrics = Metrics(step, {name: float(value) for name, value in values.items() if math.isfinite(value)})
            self.folder.metrics.append(metrics)
            registry().manager.hook.evoh_metrics_logged(folder=self.folder.path, metrics=metrics)

    def rewind(self, step: int) -> None:
        """On resuming from the state after `step`, drop what was logged in later steps."""
        if self.leader:
            self.folder.rewind(step)

    def save_memory(self, folder: Path) -> None:
        """Save the method's memory atomically."""
        with replacing_folder(folder) as draft:
            self.method.save(draft)

    def close(self) -> None:
        release = self._loop.create_task(self._release())
        try:
            self._loop.run_until_complete(release)
        except KeyboardInterrupt:
            # The tasks that awaited an interrupted one raise its interrupt again as they unwind.
            while not release.done():
                with contextlib.suppress(KeyboardInterrupt):
                    self._loop.run_until_complete(release)
            raise
        finally:
            self._loop.close()
            if environment := vars(self).get("_local_environment"):
                environment.close()

    async def _release(self) -> None:
        unfinished = asyncio.all_tasks() - {asyncio.current_task()}
        for task in unfinished:
            task.cancel()
        # A second interrupt can strand a task, and a plugin's can refuse to end.
        await asyncio.wait([asyncio.gather(*unfinished, return_exceptions=True)], timeout=SECONDS_TO_UNWIND)
        if pool := vars(self).get("_pool"):
            await pool.close()
        await self._roles.close()

    def _log_call(self, call: Call) -> None:
        if self.leader:
            self.folder.calls.append(replace(call, reply=replace(call.reply, tokens=None)))

    @functools.cached_property
    def _environment_spec(self) -> Spec:
        return specify("environment", self.settings.env, "env")

    @functools.cached_property
    def _local_environment(self) -> Environment:
        environment: Environment = self._environment_spec.build()
        return environment

    @functools.cached_property
    def _catalogue(self) -> Catalogue:
        return Catalogue(self._local_environment, self.settings.holdout)

    @functools.cached_property
    def _pool(self) -> EnvironmentPool:
        return EnvironmentPool(self._environment_spec, self.environment, self.settings)


def _without_tokens(episode: Episode) -> Episode:
    if not any(part.reply.tokens for parts in (episode.turns, episode.calls) for part in parts):
        return episode
    turns = [replace(turn, reply=replace(turn.reply, tokens=None)) for turn in episode.turns]
    calls = [replace(call, reply=replace(call.reply, tokens=None)) for call in episode.calls]
    return replace(episode, turns=turns, calls=calls)
