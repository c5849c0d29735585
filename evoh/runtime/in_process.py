"""Environments that play in the main process: directly, or on a thread of their own."""

import asyncio
import contextvars
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from evoh.contracts.environment import Observation
from evoh.runtime.guard import Backend, EnvironmentRequest, GuardedEnvironment
from evoh.runtime.seams import EnvironmentContext

SECONDS_TO_CLOSE = 3.0


class InProcess(Backend):
    """The timeout applies to whatever can be awaited: an `async` method, or a call on the thread."""

    def __init__(self, environment: GuardedEnvironment, context: EnvironmentContext, turnstile: asyncio.Lock) -> None:
        super().__init__(environment.name, context.timeout)
        self._environment, self._turnstile = environment, turnstile
        self._thread = _Thread() if context.info.threaded and not context.isolated else None

    async def send(self, request: EnvironmentRequest) -> Observation:
        answer = self._on_thread(self._thread, request) if self._thread else self._environment.handle(request)
        if isinstance(answer, Observation):
            return answer
        observation = await self.in_time(request, answer)
        # One episode goes on for each pass of the event loop. Otherwise steps that end together stay in step: none
        # starts again until all their turns are worked out, and then the process idles while they all wait.
        async with self._turnstile:
            await asyncio.sleep(0)
        return observation

    async def close(self) -> None:
        await self._environment.aclose()
        if self._thread is None:
            self._environment.close()
            return
        closed = self._thread.call(self._environment.close)
        self._thread.stop()
        await asyncio.wait([closed], timeout=SECONDS_TO_CLOSE)

    async def _on_thread(self, thread: "_Thread", request: EnvironmentRequest) -> Observation:
        answer = await thread.call(lambda: self._environment.handle(request))
        observation: Observation = answer if isinstance(answer, Observation) else await answer
        return observation


class _Thread:
    """One for each instance, since libraries such as sqlite3 tie their objects to a thread.

    It is a daemon. An executor's thread would keep the process from exiting while a step hangs.
    """

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = queue.SimpleQueue()
        threading.Thread(target=contextvars.copy_context().run, args=(self._serve,), daemon=True).start()

    def call(self, function: Callable[[], Any]) -> "asyncio.Future[Any]":
        future: Future[Any] = Future()
        self._calls.put((function, future))
        return asyncio.wrap_future(future)

    def stop(self) -> None:
        self._calls.put(None)

    def _serve(self) -> None:
        for function, future in iter(self._calls.get, None):
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function())
                except BaseException as error:
                    future.set_exception(error)
