"""The evoh environment that is served: its tasks, and the instances that play them."""

import asyncio
import inspect
import itertools
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import evoh
from evoh import Observation, Task
from evoh.toolkit import Spec, WorkerProcess, digest, importable_target

LISTED_IF_ENDLESS = 10_000
NEVER = 10**6
"""Seconds. The server keeps the time itself, for workers and its own process alike."""


class Served:
    def __init__(self, spec: Spec, timeout: float, max_steps: int | None) -> None:
        self.spec, self.timeout, self.max_steps = spec, timeout, max_steps
        environment: evoh.Environment = spec.build()
        try:
            self.info = info = environment.describe()
            if info.roles:
                raise evoh.InputError(f"{spec.name} calls models ({', '.join(info.roles)}), so it cannot be served.")
            if info.resume == "reattach":
                raise evoh.InputError(f"The commands of {spec.name} have lasting effects, so it cannot be served.")
            self._tasks = {
                split: list(itertools.islice(environment.tasks(split), self._most_listed(split)))
                for split in info.splits
            }
        finally:
            environment.close()

    @property
    def version(self) -> str:
        """Changes with all that can change a result, so that a client reuses nothing from another setup."""
        return digest([self.spec.identity(), self.info.fingerprint, self.max_steps])

    def tasks(self, split: str) -> list[Task]:
        if split not in self._tasks:
            raise evoh.unknown("split", split, self._tasks)
        return self._tasks[split]

    def task(self, split: str, index: int) -> Task:
        tasks = self.tasks(split)
        if not 0 <= index < len(tasks):
            raise evoh.InputError(f"The split {split!r} has no index {index}. It has {len(tasks)} tasks, from 0.")
        return tasks[index]

    def instance(self) -> "WorkerProcess | InProcess":
        target = importable_target(self.spec) if self.info.isolated else None
        return WorkerProcess(self.spec, target, NEVER) if target else InProcess(self.spec, self.info.threaded)

    def _most_listed(self, split: str) -> int | None:
        return LISTED_IF_ENDLESS if split in self.info.endless else None


class InProcess:
    """An environment that has opted out of worker processes, with the same three methods as one in a worker."""

    def __init__(self, spec: Spec, threaded: bool) -> None:
        self._spec = spec
        self._thread = ThreadPoolExecutor(1) if threaded else None
        self._environment: evoh.Environment | None = None

    async def reset(self, task: Task, seed: int) -> Observation:
        environment = self._environment = self._environment or await self._call(self._spec.build)
        seen: Observation = await self._call(environment.reset, task, seed)
        return seen

    async def step(self, action: str) -> Observation:
        assert self._environment
        seen: Observation = await self._call(self._environment.step, action)
        return seen

    async def close(self) -> None:
        try:
            if self._environment:
                await self._environment.aclose()
                await self._call(self._environment.close)
        finally:
            if self._thread:
                self._thread.shutdown(wait=False)

    async def _call(self, function: Any, *arguments: object) -> Any:
        if self._thread:
            result = await asyncio.wrap_future(self._thread.submit(function, *arguments))
        else:
            result = function(*arguments)
        return await result if inspect.isawaitable(result) else result
