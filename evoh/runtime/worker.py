"""Drives one environment, either in place or as the main program of a worker process."""

import asyncio
import contextlib
import inspect
import math
import os
import shutil
import signal
import sys
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Literal

import msgspec
from msgspec import Struct

from evoh.contracts.environment import Environment, Observation
from evoh.contracts.errors import EpisodeError, EvohError, InputError
from evoh.contracts.records import Prompt, Task
from evoh.contracts.text import storable
from evoh.plugins.blame import explain
from evoh.plugins.components import Spec, specify
from evoh.plugins.hookspecs import Components, hookimpl
from evoh.plugins.local import LocalFile, is_local, pinned
from evoh.plugins.registry import Plugin, registry
from evoh.runtime.observations import plain_observation
from evoh.runtime.streams import protect_streams


class Reset(Struct):
    """The request to start a task, or to take it up again."""

    task: Task
    seed: int
    method: Literal["reset", "restore", "reattach"] = "reset"
    snapshot: str = ""


WorkerRequest = Reset | str | None
"""A string is the command of a step. None asks for a snapshot, which comes back as an observation's text."""
Ask = Callable[[str, Prompt], Awaitable[str]]


class Setup(Struct):
    """A worker's first message."""

    target: str
    config: dict[str, Any]
    files: dict[str, LocalFile]


class Answer(Struct, omit_defaults=True):
    observation: Observation | None = None
    error: str = ""
    bad_input: bool = False


class GuardedEnvironment:
    """Turns an adapter's exception into an `EpisodeError`, which costs one episode. An `InputError` stops the run."""

    def __init__(self, spec: Spec, ask: Ask | None = None) -> None:
        self.name, self._spec, self._ask = spec.name, spec, ask
        self.is_async = False
        self._environment: Environment | None = None
        self._unescaped: dict[str, str] = {}

    def handle(self, request: WorkerRequest) -> Observation | Coroutine[Any, Any, Observation]:
        """Not `async` itself, so that a blocking adapter in a worker can run an event loop of its own."""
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

    def _call(self, request: WorkerRequest) -> Any:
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

    async def _awaited(self, request: WorkerRequest, pending: Awaitable[Any]) -> Observation:
        try:
            result = await pending
        except EvohError:
            raise  # From a model call, such as a spend limit that stops the run.
        except (Exception, SystemExit) as error:
            raise self._failure(error) from error
        return self._checked(request, result)

    def _failure(self, error: BaseException) -> EpisodeError:
        return EpisodeError(f"The environment {self.name!r} failed: {storable(explain(error))}")

    def _checked(self, request: WorkerRequest, result: Any) -> Observation:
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
        # The episodes are on record by now, and an adapter that has failed may well fail again.
        with contextlib.suppress(Exception):
            if self._environment:
                self._environment.close()

    async def aclose(self) -> None:
        with contextlib.suppress(Exception):
            if self._environment and self.is_async:
                await self._environment.aclose()


class _Offer:
    """Offers an environment that the parent registered without packaging."""

    def __init__(self, name: str, target: str) -> None:
        self._components = {name: target}

    @hookimpl
    def evoh_environments(self) -> Components:
        return self._components


def _environment_for(setup: Setup) -> GuardedEnvironment:
    name = setup.config["name"]
    if not is_local(name) and all(entry.name != name for entry in registry().entries("environment")):
        registry().add(_Offer(name, setup.target), Plugin(name, setup.target.partition(":")[0], "not installed"))
    return GuardedEnvironment(specify("environment", setup.config, "env"))


def main() -> None:
    scratch = sys.argv[1]
    # The pipes move to private descriptors, so that an adapter which prints or reads cannot garble them.
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    protect_streams()
    with contextlib.suppress(BrokenPipeError, msgspec.DecodeError), contextlib.ExitStack() as stack:
        setup = msgspec.json.decode(requests.readline(), type=Setup)
        stack.enter_context(pinned(setup.files))
        environment = _environment_for(setup)
        decoder: msgspec.json.Decoder[WorkerRequest] = msgspec.json.Decoder(WorkerRequest)
        runner = asyncio.Runner()  # It makes its event loop on first use.
        for line in requests:
            try:
                result = environment.handle(decoder.decode(line))
                answer = Answer(result if isinstance(result, Observation) else runner.run(result))
            except EvohError as error:
                answer = Answer(error=storable(str(error)), bad_input=isinstance(error, InputError))
            answers.write(msgspec.json.encode(answer) + b"\n")
            answers.flush()
        if environment.is_async:
            runner.run(environment.aclose())
        environment.close()
    sys.stdout.flush()
    shutil.rmtree(scratch, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)  # This worker, and every process that the adapter started.
