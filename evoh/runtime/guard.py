"""The boundary around an adapter: its requests, its time limit, and what its faults and answers become."""

import asyncio
import contextlib
import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Literal, TypeVar

from msgspec import Struct

from evoh.contracts.environment import Environment, Observation
from evoh.contracts.errors import EpisodeError, EvohError, InputError
from evoh.contracts.records import Prompt, Task
from evoh.contracts.text import storable
from evoh.plugins.blame import explain
from evoh.plugins.components import Spec
from evoh.runtime.observations import plain_observation
from evoh.runtime.seams import LiveEnvironment

T = TypeVar("T")


class Reset(Struct):
    """The request to start a task, or to take it up again."""

    task: Task
    seed: int
    method: Literal["reset", "restore", "reattach"] = "reset"
    snapshot: str = ""


EnvironmentRequest = Reset | str | None
"""A string is the command of a step. None asks for a snapshot, which comes back as an observation's text."""
Ask = Callable[[str, Prompt], Awaitable[str]]


class Hung(EpisodeError):
    """The environment did not answer within `timeout`."""


class Backend(LiveEnvironment, ABC):
    """The innermost live environment, which runs the adapter somewhere: a subclass says where, in `send`."""

    def __init__(self, name: str, timeout: float) -> None:
        self.name, self._timeout = name, timeout

    @abstractmethod
    async def send(self, request: EnvironmentRequest) -> Observation:
        """Have a `GuardedEnvironment` handle the request."""

    @abstractmethod
    async def close(self) -> None:
        """Close the adapter, and release where it ran."""

    async def in_time(self, request: EnvironmentRequest, work: Coroutine[Any, Any, T]) -> T:
        """Await within the timeout. It counts short waits, to leave out the time that a local model blocks the loop."""
        task, slices = asyncio.ensure_future(work), max(10, math.ceil(min(self._timeout, 10**6)))
        try:
            for _ in range(slices):
                if (await asyncio.wait([task], timeout=min(1, self._timeout / slices)))[0]:
                    return task.result()
        finally:
            task.cancel()
        raise Hung(f"{self.fault('hung', request)}: no answer in {self._timeout:g} s (see `timeout`).")

    def fault(self, what: str, request: EnvironmentRequest) -> str:
        """The start of an error message, such as "The environment 'shop' died on the command 'buy'"."""
        if isinstance(request, Reset):
            when = f"resetting to {request.task.id}"
        else:
            when = "taking a snapshot" if request is None else f"on the command {request!r}"
        return f"The environment {self.name!r} {what} {when}"

    async def reset(self, task: Task, seed: int) -> Observation:
        return await self.send(Reset(task, seed))

    async def step(self, action: str) -> Observation:
        return await self.send(action)

    async def snapshot(self) -> str:
        return (await self.send(None)).text

    async def restore(self, task: Task, seed: int, snapshot: str) -> Observation:
        return await self.send(Reset(task, seed, "restore", snapshot))

    async def reattach(self, task: Task, seed: int) -> Observation:
        return await self.send(Reset(task, seed, "reattach"))


class GuardedEnvironment:
    """Turns an adapter's exception into an `EpisodeError`, which costs one episode. An `InputError` stops the run."""

    def __init__(self, spec: Spec, ask: Ask | None = None) -> None:
        self.name, self._spec, self._ask = spec.name, spec, ask
        self.is_async = False
        self._environment: Environment | None = None
        self._unescaped: dict[str, str] = {}

    def handle(self, request: EnvironmentRequest) -> Observation | Coroutine[Any, Any, Observation]:
        """Carry out a request. Not `async` itself, so that a blocking adapter can run an event loop of its own."""
        try:
            result = self._call(request)
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            raise self._failure(error) from error
        if not isinstance(result, Observation) and inspect.isawaitable(result):
            self.is_async = True
            return self._awaited(request, result)
        return self._checked(request, result)

    def _call(self, request: EnvironmentRequest) -> Any:
        if self._environment is None:
            self._environment = self._spec.build()
            if self._ask:
                self._environment.use_models(self._ask)
        if isinstance(request, str):
            return self._environment.step(self._unescaped.get(request, request))
        if request is None:
            return self._environment.snapshot()
        if request.method == "restore":
            return self._environment.restore(request.task, request.seed, request.snapshot)
        return getattr(self._environment, request.method)(request.task, request.seed)

    async def _awaited(self, request: EnvironmentRequest, pending: Awaitable[Any]) -> Observation:
        try:
            result = await pending
        except EvohError:
            raise  # From a model call, such as a spend limit that stops the run.
        except (Exception, SystemExit) as error:
            raise self._failure(error) from error
        return self._checked(request, result)

    def _failure(self, error: BaseException) -> EpisodeError:
        return EpisodeError(f"The environment {self.name!r} failed: {storable(explain(error))}")

    def _checked(self, request: EnvironmentRequest, result: Any) -> Observation:
        if request is None:
            if not isinstance(result, str):
                raise InputError(
                    f"The environment {self.name!r} gave a {type(result).__name__} as a snapshot, not text."
                )
            return Observation(result)
        try:
            observation = plain_observation(result)
        except TypeError as error:
            raise InputError(f"The environment {self._spec.name!r} gave {error}") from None
        if not math.isfinite(observation.score):
            raise EpisodeError(f"The environment {self._spec.name!r} gave the score {observation.score}.")
        # A listed command that had to be escaped reaches the adapter as the adapter spelled it.
        self._unescaped = {}
        if observation.admissible and result.admissible is not None and result.admissible is not observation.admissible:
            self._unescaped = dict(zip(observation.admissible, map(str, result.admissible), strict=False))
        return observation

    def close(self) -> None:
        """Call after `aclose`."""
        # The episodes are on record by now, and an adapter that has failed may well fail again.
        with contextlib.suppress(Exception):
            if self._environment:
                self._environment.close()

    async def aclose(self) -> None:
        """Await on the event loop that `handle`'s answers were awaited on."""
        with contextlib.suppress(Exception):
            if self._environment and self.is_async:
                await self._environment.aclose()
