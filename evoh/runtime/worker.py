"""Drives one environment, either in place or as the main program of a worker process."""

import contextlib
import math
import os
import shutil
import signal
import sys
import threading
import time
from typing import Any

import msgspec
from msgspec import Struct

from evoh.contracts.environment import Environment, Observation
from evoh.errors import EpisodeError, InputError
from evoh.plugins.blame import explain
from evoh.plugins.components import Spec, specify
from evoh.plugins.hookspecs import Components, hookimpl
from evoh.plugins.local import LocalFile, is_local, pinned
from evoh.plugins.registry import Plugin, registry
from evoh.records import Task
from evoh.runtime.observations import plain_observation


class Reset(Struct):
    task: Task
    seed: int


Order = Reset | str


class Setup(Struct):
    """A worker's first message."""

    target: str
    config: dict[str, Any]
    files: dict[str, LocalFile]


class Answer(Struct, omit_defaults=True):
    observation: Observation | None = None
    error: str = ""
    bad_input: bool = False


class Player:
    """Turns whatever an adapter raises into the loss of one episode. Bad input still stops the run."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._environment: Environment | None = None

    def obey(self, order: Order) -> Observation:
        try:
            environment = self._environment = self._environment or self._spec.build()
            result = environment.reset(order.task, order.seed) if isinstance(order, Reset) else environment.step(order)
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            raise EpisodeError(f"The environment {self._spec.name!r} failed: {explain(error)}") from error
        try:
            observation = plain_observation(result)
        except TypeError as error:
            raise InputError(f"The environment {self._spec.name!r} gave {error}") from None
        if not math.isfinite(observation.score):
            raise EpisodeError(f"The environment {self._spec.name!r} gave the score {observation.score}.")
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


def _die_with(parent: int, scratch: str) -> None:
    """A parent that is killed cannot clean up, so the worker ends its own process group."""
    while os.getppid() == parent:
        time.sleep(0.2)
    _vanish(scratch)


def _vanish(scratch: str) -> None:
    shutil.rmtree(scratch, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


def _player_for(setup: Setup) -> Player:
    name = setup.config["name"]
    if not is_local(name) and all(entry.name != name for entry in registry().entries("environment")):
        registry().add(_Offer(name, setup.target), Plugin(name, setup.target.partition(":")[0], "not installed"))
    return Player(specify("environment", setup.config, "env"))


def main() -> None:
    parent, scratch = int(sys.argv[1]), sys.argv[2]
    threading.Thread(target=_die_with, args=(parent, scratch), daemon=True).start()
    # The pipes move to private descriptors, so that an adapter which prints or reads cannot garble them.
    orders, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    with contextlib.suppress(BrokenPipeError, msgspec.DecodeError), contextlib.ExitStack() as stack:
        setup = msgspec.json.decode(orders.readline(), type=Setup)
        stack.enter_context(pinned(setup.files))
        player = _player_for(setup)
        decoder: msgspec.json.Decoder[Order] = msgspec.json.Decoder(Order)
        for line in orders:
            try:
                answer = Answer(player.obey(decoder.decode(line)))
            except (EpisodeError, InputError) as error:
                answer = Answer(error=str(error), bad_input=isinstance(error, InputError))
            answers.write(msgspec.json.encode(answer) + b"\n")
            answers.flush()
        player.close()
    sys.stdout.flush()
    _vanish(scratch)
