"""Keeps signals to stop out of asyncio's own code, where an exception can lose a task and hang the clean-up."""

import asyncio
import contextlib
import inspect
import signal
import threading
from collections.abc import Iterator
from types import FrameType

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
_FRAGILE = ("asyncio", "_weakrefset")


@contextlib.contextmanager
def safe_interrupts(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """A coroutine is interrupted at once, since it may be blocked. Otherwise the loop raises between two callbacks."""
    waiting = False

    def deliver() -> None:
        nonlocal waiting
        if waiting:
            waiting = False
            raise KeyboardInterrupt

    def handle(number: int, frame: FrameType | None) -> None:
        nonlocal waiting
        insisted, waiting = waiting, True
        if insisted or _in_coroutine(frame):
            deliver()
        loop.call_soon_threadsafe(deliver)

    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else []
    taken = [number for number in numbers if signal.getsignal(number) is signal.default_int_handler]
    for number in taken:
        signal.signal(number, handle)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.default_int_handler)
        deliver()


def _in_coroutine(frame: FrameType | None) -> bool:
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] not in _FRAGILE:
        if frame.f_code.co_flags & inspect.CO_COROUTINE:
            return True
        frame = frame.f_back
    return False
