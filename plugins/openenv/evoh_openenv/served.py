"""The evoh environment that is served: its tasks, and the instances that play them."""

import itertools

import evoh
from evoh import Task
from evoh.toolkit import Spec, digest, open_environment

LISTED_IF_ENDLESS = 10_000
NEVER = 10**6
"""Seconds. The server keeps the time itself, for workers and its own process alike."""


class Served:
    def __init__(self, spec: Spec, timeout: float, max_steps: int | None) -> None:
        self.spec, self.max_steps = spec, max_steps
        environment: evoh.Environment = spec.build()
        try:
            self.info = info = environment.describe()
            self.timeout = max(timeout, info.least_timeout)
            if info.roles:
                raise evoh.InputError(f"{spec.name} calls models ({', '.join(info.roles)}), so it cannot be served.")
            if info.resume == "reattach":
                raise evoh.InputError(f"The commands of {spec.name} have lasting effects, so it cannot be served.")
            self._tasks = {
                split: list(itertools.islice(environment.tasks(split), self._most_listed(split)))
                for split in info.splits
            }
        finally:
            environment.close()

    @property
    def version(self) -> str:
        """Changes with all that can change a result, so that a client reuses nothing from another setup."""
        return digest([self.spec.identity(), self.info.fingerprint, self.max_steps])

    def tasks(self, split: str) -> list[Task]:
        if split not in self._tasks:
            raise evoh.unknown("split", split, self._tasks)
        return self._tasks[split]

    def task(self, split: str, index: int) -> Task:
        tasks = self.tasks(split)
        if not 0 <= index < len(tasks):
            raise evoh.InputError(f"The split {split!r} has no index {index}. It has {len(tasks)} tasks, from 0.")
        return tasks[index]

    def instance(self) -> evoh.LiveEnvironment:
        return open_environment(self.spec, self.info, NEVER)

    def _most_listed(self, split: str) -> int | None:
        return LISTED_IF_ENDLESS if split in self.info.endless else None
