"""The event loop of one stage, which lives across the stage's synchronous calls."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from evoh.runtime.interrupts import safe_interrupts

T = TypeVar("T")

SECONDS_TO_UNWIND = 10


class EventLoop:
    """Background tasks that one call of `run` leaves unfinished carry on during the next."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        with safe_interrupts(self._loop):
            return self._loop.run_until_complete(work)

    def close(self, release: Callable[[], Awaitable[None]]) -> None:
        """Cancel the unfinished tasks, await `release` even if interrupted, and close the loop."""
        closing = self._loop.create_task(_unwind(release))
        try:
            self._loop.run_until_complete(closing)
        except KeyboardInterrupt:
            # The tasks that awaited an interrupted one raise its interrupt again as they unwind.
            while not closing.done():
                with contextlib.suppress(KeyboardInterrupt):
                    self._loop.run_until_complete(closing)
            raise
        finally:
            self._loop.close()


async def _unwind(release: Callable[[], Awaitable[None]]) -> None:
    unfinished = asyncio.all_tasks() - {asyncio.current_task()}
    for task in unfinished:
        task.cancel()
    # The wait is bounded, since a second interrupt can strand a task, and a plugin's task can ignore cancellation.
    await asyncio.wait([asyncio.gather(*unfinished, return_exceptions=True)], timeout=SECONDS_TO_UNWIND)
    await release()
