"""The method `no-retrieval`: the control that shows whether a method's wins come from its memory."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from evoh import Agent, Briefing, Edit, Episode, Lab, Method, Models, Task


@dataclass
class NoRetrieval(Method):
    """Lets another method learn as usual, but plays every scored episode as that method would with no memory."""

    of: Method
    """The method whose retrieval is emptied."""

    def __post_init__(self) -> None:
        self._untaught = self.of.fork()

    async def begin(self, briefing: Briefing, models: Models) -> Agent:
        return await self._untaught.begin(briefing, models)

    @property
    def learns_online(self) -> bool:
        return self.of.learns_online

    @property
    def batch_size(self) -> int:
        return self.of.batch_size

    @property
    def uses_holdout(self) -> bool:
        return self.of.uses_holdout

    @property
    def roles(self) -> tuple[str, ...]:
        return self.of.roles

    def most_turns(self, max_steps: int) -> int:
        return self.of.most_turns(max_steps)

    def most_attempts(self, episodes: int, batches: int) -> int:
        return self.of.most_attempts(episodes, batches)

    def most_calls(self, episodes: int, batches: int) -> int | None:
        return self.of.most_calls(episodes, batches)

    def fit_bounds(self, tasks: int, recorded: int) -> tuple[int, int | None]:
        return self.of.fit_bounds(tasks, recorded)

    def stream(self, task: Task, tasks: Sequence[Task], rng: random.Random) -> Sequence[Task]:
        return self.of.stream(task, tasks, rng)

    async def fit(self, tasks: Sequence[Task], episodes: Sequence[Episode], lab: Lab) -> Sequence[Edit]:
        return await self.of.fit(tasks, episodes, lab)

    async def learn(self, episodes: Sequence[Episode], lab: Lab) -> Sequence[Edit]:
        return await self.of.learn(episodes, lab)

    async def after_update(self, update: int, lab: Lab) -> Sequence[Edit]:
        return await self.of.after_update(update, lab)

    async def settle(self, lab: Lab) -> Sequence[Edit]:
        return await self.of.settle(lab)

    def sizes(self) -> Mapping[str, int]:
        return self.of.sizes()

    def save(self, folder: Path) -> None:
        self.of.save(folder)

    def load(self, path: Path) -> None:
        self.of.load(path)
