"""Drives one environment, either in place or as the main program of a worker process."""

import contextlib
import math
import os
import shutil
import signal
import sys
from typing import Any

import msgspec
from msgspec import Struct

from evoh.contracts.environment import Environment, Observation
from evoh.contracts.errors import EpisodeError, InputError
from evoh.contracts.records import Task
from evoh.plugins.blame import explain
from evoh.plugins.components import Spec, specify
from evoh.plugins.hookspecs import Components, hookimpl
from evoh.plugins.local import LocalFile, is_local, pinned
from evoh.plugins.registry import Plugin, registry
from evoh.runtime.observations import plain_observation, storable
from evoh.runtime.streams import protect_streams


class Reset(Struct):
    """The request to start a task. Any other request is the command of a step."""

    task: Task
    seed: int


WorkerRequest = Reset | str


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

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._environment: Environment | None = None
        self._unescaped: dict[str, str] = {}

    def handle(self, request: WorkerRequest) -> Observation:
        try:
            if self._environment is None:
                self._environment = self._spec.build()
            if isinstance(request, Reset):
                result = self._environment.reset(request.task, request.seed)
            else:
                result = self._environment.step(self._unescaped.get(request, request))
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            raise EpisodeError(f"The environment {self._spec.name!r} failed: {storable(explain(error))}") from error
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
        for line in requests:
            try:
                answer = Answer(environment.handle(decoder.decode(line)))
            except (EpisodeError, InputError) as error:
                answer = Answer(error=storable(str(error)), bad_input=isinstance(error, InputError))
            answers.write(msgspec.json.encode(answer) + b"\n")
            answers.flush()
        environment.close()
    sys.stdout.flush()
    shutil.rmtree(scratch, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)  # This worker, and every process that the adapter started.
