"""Plays an environment directly and keeps all that it said, so that the checks can compare replays."""

import asyncio
import contextlib
import importlib.machinery
import os
import pkgutil
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from evoh import Environment, EpisodeError, Job, Observation, Task, derive_seed
from evoh.toolkit import Inputs, Settings, Spec, WorkerProcess, explain, importable_target
from evoh_devkit.checks.report import deadline, difference, shown
from evoh_devkit.checks.toy import PlainMethod


@dataclass(frozen=True)
class Reset:
    task: Task
    seed: int


Move = Reset | str
"""A reset, or the command of a step."""
Send = Callable[[Move], Observation]
Choose = Callable[[Observation], str | None]

RANDOM_STEPS = 60
GUIDED_STEPS = 200


@dataclass
class Walk:
    """One game as it was played. `seen` starts with the reset, so `seen[n + 1]` answers `actions[n]`."""

    task: Task
    player: str
    actions: list[str] = field(default_factory=list)
    seen: list[Observation] = field(default_factory=list)
    error: str = ""

    @property
    def moves(self) -> list[Move]:
        # The seed that a run with seed=0 gives this task.
        return [Reset(self.task, derive_seed(0, self.task.id)), *self.actions]

    def at(self, index: int) -> str:
        moment = f"step {index}, {shown(self.actions[index - 1])}" if index else "the reset"
        return f"In {self.task.id}, at {moment}"

    def departure(self, again: Sequence[Observation]) -> str:
        """Where a replay first differs, or nothing."""
        for index, (first, second) in enumerate(zip(self.seen, again, strict=False)):
            if change := difference(first, second):
                return f"{self.at(index)}: {change}."
        return ""

    def replay(self, send: Send) -> str:
        for index, move in enumerate(self.moves[: len(self.seen)]):
            if change := difference(self.seen[index], send(move)):
                return f"{self.at(index)}: {change}."
        return ""


def walk(send: Send, task: Task, player: str, choose: Choose, steps: int) -> Walk:
    played = Walk(task, player)
    move = played.moves[0]
    while True:
        try:
            last = send(move)
        except (Exception, SystemExit) as error:
            played.error = f"{played.at(len(played.actions))}: {explain(error)}"
            return played
        if not isinstance(last, Observation):
            played.error = f"{played.at(len(played.actions))}, it gave {shown(last)} and not an Observation."
            return played
        played.seen.append(last)
        action = None if last.won or last.ended or len(played.actions) >= steps else choose(last)
        if action is None:
            return played
        played.actions.append(move := action)


def random_walk(send: Send, task: Task) -> Walk:
    rng = random.Random(derive_seed("random walk", task.id))  # Not a seed that the adapter may use too.

    def choose(seen: Observation) -> str | None:
        return rng.choice(list(seen.admissible)) if seen.admissible else None

    return walk(send, task, "random", choose, RANDOM_STEPS)


def oracle_walk(send: Send, task: Task) -> Walk:
    return walk(send, task, "oracle", lambda seen: next(iter(seen.oracle), None), GUIDED_STEPS)


def scripted_walk(send: Send, task: Task, player: str, actions: Sequence[str]) -> Walk:
    script = iter(actions)
    return walk(send, task, player, lambda _: next(script, None), len(actions))


def teacher_commands(spec: Spec, tasks: Sequence[Task]) -> Iterator[tuple[Task, list[str]]]:
    """What the environment's teacher does in the ordinary loop."""
    settings = Settings(env=spec.resolved(), policy="scripted", isolate=False, max_steps=GUIDED_STEPS)
    with contextlib.closing(Job("check", Path(os.devnull), settings, Inputs())) as job:
        for task in tasks:
            episode = job.run(job.play(task, method=PlainMethod()))
            if episode.stop == "error":
                raise EpisodeError(f"In {task.id}: {episode.error}")
            yield task, [turn.action for turn in episode.turns if turn.action]


@contextlib.contextmanager
def instance(spec: Spec) -> Iterator[Send]:
    environment: Environment = spec.build()

    def send(move: Move) -> Observation:
        if isinstance(move, Reset):
            with deadline(Settings.timeout, f"when resetting to {move.task.id}"):
                return environment.reset(move.task, move.seed)
        with deadline(Settings.timeout, f"to the command {shown(move)}"):
            return environment.step(move)

    with contextlib.closing(environment):
        yield send


def worker_target(spec: Spec) -> str | None:
    """A class in a test module has a module's name, but often no other process can import it."""
    target = importable_target(spec)
    if target is None or isinstance(spec.entry.target, str):
        return target
    found, path = None, None
    for part in target.partition(":")[0].split("."):
        if (found := importlib.machinery.PathFinder.find_spec(part, path)) is None:
            break
        path = list(found.submodule_search_locations or ())
    with contextlib.suppress(AttributeError):
        if found and pkgutil.resolve_name(target) is spec.entry.target:
            return target
    return None


@contextlib.contextmanager
def worker(spec: Spec, target: str, timeout: float, hash_seed: int) -> Iterator[Send]:
    """An instance in another process, whose sets of strings are in another order."""
    process, before = WorkerProcess(spec, target, timeout), os.environ.get("PYTHONHASHSEED")
    with asyncio.Runner() as runner:
        os.environ["PYTHONHASHSEED"] = str(hash_seed)
        try:
            yield lambda move: runner.run(
                process.reset(move.task, move.seed) if isinstance(move, Reset) else process.step(move)
            )
        finally:
            del os.environ["PYTHONHASHSEED"]
            os.environ.update({} if before is None else {"PYTHONHASHSEED": before})
            runner.run(process.close())
