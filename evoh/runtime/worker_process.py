"""The parent's side of an environment's worker process: start, timeouts and cleaning up."""

import asyncio
import contextlib
import math
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Coroutine
from typing import Any, TypeVar

import msgspec

from evoh.contracts.environment import Observation
from evoh.contracts.errors import EpisodeError, InputError
from evoh.contracts.records import Task
from evoh.plugins.components import Spec
from evoh.plugins.local import pinned_files
from evoh.runtime.worker import Answer, Reset, Setup, WorkerRequest

T = TypeVar("T")

MAX_OBSERVATION_BYTES = 16_000_000
SECONDS_TO_CLOSE = 3.0

# `read` returns when this process dies, however it dies. A thread in the worker could not do this job, since it never
# runs while the adapter is stuck in C code.
_WATCHDOG = 'read _; kill -s KILL -- "-$1"; rm -rf "$2"'


class Hung(EpisodeError):
    """The environment did not answer within `timeout`."""


def hung(name: str, request: WorkerRequest, seconds: float) -> Hung:
    return Hung(f"The environment {name!r} hung {_phase(request)}: no answer in {seconds:g} s (see `timeout`).")


def _phase(request: WorkerRequest) -> str:
    if isinstance(request, Reset):
        return f"resetting to {request.task.id}"
    return "taking a snapshot" if request is None else f"on the command {request!r}"


def importable_target(spec: Spec) -> str | None:
    """How another process can import the environment. One defined in a script or a function plays in place."""
    target = spec.entry.target
    if isinstance(target, str):
        return target
    hidden = target.__module__ == "__main__" or "<" in target.__qualname__
    return None if hidden else f"{target.__module__}:{target.__qualname__}"


class WorkerProcess:
    """An environment in a process group and temporary folder of its own, so that what it leaks ends with it."""

    def __init__(self, spec: Spec, target: str, timeout: float) -> None:
        self._name, self._timeout = spec.name, timeout
        self._setup = Setup(target, spec.resolved(), pinned_files())
        self._process: asyncio.subprocess.Process | None = None
        self._watchdog: subprocess.Popen[bytes] | None = None
        self._scratch = ""
        self._busy = False

    async def reset(self, task: Task, seed: int) -> Observation:
        """As `Environment.reset`. A hang, a crash or an exception in the worker raises `EpisodeError`."""
        return await self.send(Reset(task, seed))

    async def step(self, action: str) -> Observation:
        """As `Environment.step`."""
        return await self.send(action)

    async def send(self, request: WorkerRequest) -> Observation:
        """Pass on any request of the episode loop."""
        phase = _phase(request)
        self._busy = True
        try:
            line = await within(self._timeout, self._exchange(request))
            answer = msgspec.json.decode(line, type=Answer) if line else None
        except TimeoutError:
            raise hung(self._name, request, self._timeout) from None
        except ConnectionError:
            answer = None
        except ValueError as error:
            raise EpisodeError(f"The environment {self._name!r} gave an unusable answer {phase}: {error}.") from None
        if answer is None:
            raise EpisodeError(f"The process of the environment {self._name!r} died {phase}.")
        self._busy = False
        if answer.observation is None:
            raise (InputError if answer.bad_input else EpisodeError)(answer.error)
        return answer.observation

    async def _exchange(self, request: WorkerRequest) -> bytes:
        messages: list[object] = [request] if self._process else [self._setup, request]
        process = self._process = self._process or await self._start()
        assert process.stdin
        assert process.stdout
        process.stdin.writelines(msgspec.json.encode(message) + b"\n" for message in messages)
        await process.stdin.drain()
        return await process.stdout.readline()

    async def _start(self) -> asyncio.subprocess.Process:
        self._scratch = tempfile.mkdtemp(prefix="evoh-worker-")
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-c", "from evoh.runtime.worker import main; main()", self._scratch),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "TMPDIR": self._scratch},
            start_new_session=True,
            limit=MAX_OBSERVATION_BYTES,
        )
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, "evoh-watchdog", str(process.pid), self._scratch],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": os.defpath},
            start_new_session=True,
        )
        return process

    async def close(self) -> None:
        """End the worker and every process that it started."""
        process, self._process = self._process, None
        try:
            if process and process.stdin:
                process.stdin.close()
                await _wait(process, 0 if self._busy else SECONDS_TO_CLOSE)
        finally:
            if process:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                await _wait(process, SECONDS_TO_CLOSE)
            if self._watchdog:
                with self._watchdog:
                    self._watchdog.kill()
            shutil.rmtree(self._scratch, ignore_errors=True)


async def within(seconds: float, work: Coroutine[Any, Any, T]) -> T:
    """Await with a timeout that counts short waits, so that time in which a local model blocks the loop is left out."""
    task, slices = asyncio.ensure_future(work), max(10, math.ceil(min(seconds, 10**6)))
    try:
        for _ in range(slices):
            if (await asyncio.wait([task], timeout=min(1, seconds / slices)))[0]:
                return task.result()
        raise TimeoutError
    finally:
        task.cancel()


async def _wait(process: asyncio.subprocess.Process, seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(process.wait(), seconds)
