"""A bounded pool of environments, in this process or in recycled workers."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from typing import Protocol

from evoh.config.settings import Settings
from evoh.contracts.environment import EnvironmentInfo, Observation
from evoh.contracts.errors import EpisodeError, InputError, unknown
from evoh.contracts.policy import Models
from evoh.contracts.records import Prompt, Task
from evoh.plugins.components import Spec
from evoh.runtime.in_process import InProcess
from evoh.runtime.worker import Ask, GuardedEnvironment, Reset, WorkerRequest
from evoh.runtime.worker_process import Hung, WorkerProcess, importable_target

_at_work: set[object] = set()


def environments_at_work() -> int:
    """How many environments are in a reset or a step. A policy that samples in batches can wait for their episodes."""
    return len(_at_work)


class _Backend(Protocol):
    async def send(self, request: WorkerRequest) -> Observation: ...

    async def close(self) -> None: ...


class LiveEnvironment:
    """One environment, lent to one episode at a time."""

    def __init__(self, pool: "EnvironmentPool") -> None:
        self.info, self._pool = pool.info, pool
        self.backend = pool.new_backend(self._ask)
        self.models: Models | None = None
        self.episodes = 0
        self.healthy = True

    async def reset(self, task: Task, seed: int) -> Observation:
        return await self._start(Reset(task, seed))

    async def restore(self, task: Task, seed: int, snapshot: str) -> Observation:
        return await self._start(Reset(task, seed, "restore", snapshot))

    async def reattach(self, task: Task, seed: int) -> Observation:
        return await self._start(Reset(task, seed, "reattach"))

    async def snapshot(self) -> str:
        return (await self._timed(None)).text

    async def step(self, action: str) -> Observation:
        try:
            return await self._timed(action)
        except Hung:
            if not self.info.timeout_loses:
                raise
            return Observation("The command did not finish in time.", ended=True, had_effect=False)

    async def _start(self, request: Reset) -> Observation:
        self.episodes += 1
        return await self._timed(request)

    async def _ask(self, role: str, prompt: Prompt) -> str:
        if role not in self.info.roles or self.models is None:
            raise unknown("role for the environment to ask:", role, self.info.roles, "Name it in `describe`.")
        _at_work.discard(self)  # A policy that samples in batches must not wait for the environment that asks it.
        text = await self.models.ask(role, prompt, str, purpose="environment")
        if text is None:
            raise EpisodeError(f"The environment's role {role!r} refused to answer, or was cut off (see `max_tokens`).")
        return text

    async def _timed(self, request: WorkerRequest) -> Observation:
        started, self.healthy = time.perf_counter(), False
        _at_work.add(self)
        try:
            observation = await self.backend.send(request)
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
        if info.roles and settings.isolate:
            raise InputError(f"The environment {spec.name!r} calls models, so it cannot play with isolate=true.")
        wanted = info.isolated and not info.roles if settings.isolate is None else settings.isolate
        self._target = importable_target(spec) if wanted else None
        slots = min(settings.workers, settings.processes) if self._target else settings.workers
        self._slots = asyncio.Semaphore(slots if info.concurrent else 1)
        self._idle: list[LiveEnvironment] = []
        self._turnstile = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def lease(self) -> AsyncIterator[LiveEnvironment]:
        async with self._slots:
            live = self._idle.pop() if self._idle else LiveEnvironment(self)
            try:
                yield live
            finally:
                live.models = None
                if live.healthy and live.episodes != self.info.recycle_after:
                    self._idle.append(live)
                else:
                    await live.backend.close()

    def new_backend(self, ask: Ask) -> _Backend:
        if self._target:
            return WorkerProcess(self._spec, self._target, self._timeout)
        environment = GuardedEnvironment(self._spec, ask if self.info.roles else None)
        return InProcess(environment, self._timeout, self.info.threaded, self._turnstile)

    async def close(self) -> None:
        idle, self._idle = self._idle, []
        await asyncio.gather(*(live.backend.close() for live in idle))
