"""A bounded pool of environments, in this process or in recycled workers."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable
from typing import Protocol

from evoh.config.settings import Settings
from evoh.contracts.environment import EnvironmentInfo, Observation
from evoh.contracts.records import Task
from evoh.plugins.components import Spec
from evoh.runtime.worker import GuardedEnvironment, Reset
from evoh.runtime.worker_process import WorkerProcess, importable_target

_at_work: set[object] = set()


def environments_at_work() -> int:
    """How many environments are in a reset or a step. A policy that samples in batches can wait for their episodes."""
    return len(_at_work)


class _Backend(Protocol):
    async def reset(self, task: Task, seed: int) -> Observation: ...

    async def step(self, action: str) -> Observation: ...

    async def close(self) -> None: ...


class _InProcess:
    def __init__(self, spec: Spec) -> None:
        self._environment = GuardedEnvironment(spec)

    async def reset(self, task: Task, seed: int) -> Observation:
        return self._environment.handle(Reset(task, seed))

    async def step(self, action: str) -> Observation:
        return self._environment.handle(action)

    async def close(self) -> None:
        self._environment.close()


class LiveEnvironment:
    """One environment, lent to one episode at a time."""

    def __init__(self, backend: _Backend, pool: "EnvironmentPool") -> None:
        self.backend, self.info, self._pool = backend, pool.info, pool
        self.episodes = 0
        self.healthy = True

    async def reset(self, task: Task, seed: int) -> Observation:
        self.episodes += 1
        return await self._timed(self.backend.reset(task, seed))

    async def step(self, action: str) -> Observation:
        return await self._timed(self.backend.step(action))

    async def _timed(self, answer: Awaitable[Observation]) -> Observation:
        started, self.healthy = time.perf_counter(), False
        _at_work.add(self)
        try:
            observation = await answer
        finally:
            _at_work.discard(self)
        self._pool.seconds += time.perf_counter() - started
        self.healthy = True
        return observation


class EnvironmentPool:
    """An environment that failed, or that has played its share of episodes, is replaced."""

    def __init__(self, spec: Spec, info: EnvironmentInfo, settings: Settings) -> None:
        self.info, self.seconds = info, 0.0
        self._spec, self._timeout = spec, settings.timeout
        wanted = info.isolated if settings.isolate is None else settings.isolate
        self._target = importable_target(spec) if wanted else None
        self._slots = asyncio.Semaphore(min(settings.workers, settings.processes) if self._target else settings.workers)
        self._idle: list[LiveEnvironment] = []

    @contextlib.asynccontextmanager
    async def lease(self) -> AsyncIterator[LiveEnvironment]:
        async with self._slots:
            live = self._idle.pop() if self._idle else LiveEnvironment(self._new_backend(), self)
            try:
                yield live
            finally:
                if live.healthy and live.episodes != self.info.recycle_after:
                    self._idle.append(live)
                else:
                    await live.backend.close()

    def _new_backend(self) -> _Backend:
        return WorkerProcess(self._spec, self._target, self._timeout) if self._target else _InProcess(self._spec)

    async def close(self) -> None:
        idle, self._idle = self._idle, []
        await asyncio.gather(*(live.backend.close() for live in idle))
