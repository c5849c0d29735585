"""A bounded pool of live environments, each inside the wrappers that plugins give it."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable
from typing import TypeVar

from evoh.config.settings import Settings
from evoh.contracts.environment import EnvironmentInfo, Observation
from evoh.contracts.errors import EpisodeError, InputError, unknown
from evoh.contracts.records import Prompt, Task, Turn
from evoh.contracts.redaction import masks, redacted, unmasked
from evoh.plugins.components import Spec
from evoh.plugins.registry import registry
from evoh.runtime.guard import GuardedEnvironment, Hung
from evoh.runtime.in_process import InProcess
from evoh.runtime.masking import Masker
from evoh.runtime.seams import EnvironmentContext, LiveEnvironment, Play

T = TypeVar("T")

_at_work: set[object] = set()


def environments_at_work() -> int:
    """How many environments are in a reset or a step. A policy that samples in batches can wait for their episodes."""
    return len(_at_work)


def open_environment(spec: Spec, info: EnvironmentInfo, timeout: float) -> LiveEnvironment:
    """One instance to `reset`, `step` and `close` outside any run. It is isolated, guarded and masked as a run's is."""
    return EnvironmentPool(spec, info, Settings(timeout=timeout)).open()[0]


class EnvironmentPool:
    """An environment that failed, or that has played its share of episodes, is replaced."""

    def __init__(self, spec: Spec, info: EnvironmentInfo, settings: Settings) -> None:
        if info.roles and settings.isolate:
            raise InputError(f"The environment {spec.name!r} calls models, so it cannot play with isolate=true.")
        isolated = info.isolated and not info.roles if settings.isolate is None else settings.isolate
        if isolated:
            registry().require("isolation", f"Playing {spec.name!r} in worker processes")
        if info.resume != "restart":
            registry().require("resume", f"The environment {spec.name!r} says resume={info.resume!r}, which")
        isolated = isolated and importable_target(spec) is not None
        timeout = max(settings.timeout, info.least_timeout)
        self.context = EnvironmentContext(spec, Masker(info).info, timeout, isolated, settings)
        self.unmasked_info, self.seconds = info, 0.0
        self.turnstile = asyncio.Lock()
        slots = min(settings.workers, settings.processes) if isolated else settings.workers
        self._slots = asyncio.Semaphore(slots if info.concurrent else 1)
        self._idle: list[tuple[LiveEnvironment, _Supervised]] = []

    def open(self) -> tuple[LiveEnvironment, "_Supervised"]:
        """From the inside out: the adapter or its worker process, the masks, other plugins' wrappers, the journal.

        So no wrapper sees a secret, and the journal holds exactly what the episode loop saw.
        """
        wrappers = registry().wrappers("evoh_wrap_environment", inner="isolation", outer="resume")
        supervised = _Supervised(self)
        if self.context.isolated:
            supervised.inner = wrappers.pop(0)(environment=supervised.inner, context=self.context)
        live: LiveEnvironment = supervised
        for wrap in wrappers:
            live = wrap(environment=live, context=self.context) or live
        return live, supervised

    @contextlib.asynccontextmanager
    async def lease(self) -> AsyncIterator[LiveEnvironment]:
        async with self._slots:
            live, supervised = self._idle.pop() if self._idle else self.open()
            try:
                yield live
            finally:
                supervised.play = None
                if supervised.healthy and supervised.episodes != self.context.info.recycle_after:
                    self._idle.append((live, supervised))
                else:
                    await live.close()

    async def close(self) -> None:
        idle, self._idle = self._idle, []
        await asyncio.gather(*(live.close() for live, _ in idle))


def importable_target(spec: Spec) -> str | None:
    """How another process can import the environment. One defined in a script or a function plays in place."""
    target = spec.entry.target
    if isinstance(target, str):
        return target
    hidden = target.__module__ == "__main__" or "<" in target.__qualname__
    return None if hidden else f"{target.__module__}:{target.__qualname__}"


class _Supervised(LiveEnvironment):
    """Times an instance, notices its faults, masks its secrets and answers its model calls."""

    def __init__(self, pool: EnvironmentPool) -> None:
        self._pool, self._info = pool, pool.unmasked_info
        adapter = GuardedEnvironment(pool.context.spec, self._ask if self._info.roles else None)
        super().__init__(InProcess(adapter, pool.context, pool.turnstile))
        self._masker = Masker(self._info)
        self.play: Play | None = None
        self.episodes, self.healthy, self._resumed = 0, True, False

    def begin(self, play: Play) -> None:
        self.play = play

    def played(self, turn: Turn) -> None:
        pass

    def end(self) -> None:
        pass

    async def reset(self, task: Task, seed: int) -> Observation:
        return await self._start(self.inner.reset(task, seed))

    async def restore(self, task: Task, seed: int, snapshot: str) -> Observation:
        self._resumed = True
        return await self._start(self.inner.restore(task, seed, unmasked(snapshot, masks().originals)))

    async def reattach(self, task: Task, seed: int) -> Observation:
        self._resumed = True
        return await self._start(self.inner.reattach(task, seed))

    async def snapshot(self) -> str:
        return redacted(await self._timed(self.inner.snapshot()))

    async def step(self, action: str) -> Observation:
        if self._resumed and self.play:
            self._resumed = False
            self._masker.recall(self.play.episode)
        try:
            return self._masker.observation(await self._timed(self.inner.step(self._masker.command(action))))
        except Hung:
            if not self._info.timeout_loses:
                raise
            return Observation("The command did not finish in time.", ended=True, had_effect=False)

    async def _start(self, work: Awaitable[Observation]) -> Observation:
        self.episodes += 1
        return self._masker.observation(await self._timed(work))

    async def _ask(self, role: str, prompt: Prompt) -> str:
        if role not in self._info.roles or self.play is None:
            raise unknown("role for the environment to ask:", role, self._info.roles, "Name it in `describe`.")
        _at_work.discard(self)  # A policy that samples in batches must not wait for the environment that asks it.
        text = await self.play.models.ask(role, self._masker.prompt(prompt), str, purpose="environment")
        if text is None:
            raise EpisodeError(f"The environment's role {role!r} refused to answer, or was cut off.")
        return self._masker.reply(text)

    async def _timed(self, work: Awaitable[T]) -> T:
        started, self.healthy = time.perf_counter(), False
        _at_work.add(self)
        try:
            result = await work
        finally:
            _at_work.discard(self)
        self._pool.seconds += time.perf_counter() - started
        self.healthy = True
        return result
