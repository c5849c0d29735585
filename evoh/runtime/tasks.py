"""Which tasks are played, and in what order. Neither depends on workers."""

import itertools
from collections import Counter
from collections.abc import Sequence, Sized

from evoh.contracts.environment import Environment
from evoh.contracts.errors import InputError, unknown
from evoh.contracts.records import Task
from evoh.contracts.seeds import derive_seed
from evoh.contracts.splits import HOLDOUT, TRAIN
from evoh.contracts.text import storable

MOST_GENERATED = 1_000_000
"""A generator that yields more tasks than this is taken to be endless."""
SEARCHED_IF_ENDLESS = 100_000
MOST_SUGGESTED = 100


class Catalogue:
    """An environment's splits, plus `holdout`: a fixed sample taken out of `train`, for choices made in training."""

    def __init__(self, environment: Environment, holdout: int) -> None:
        self._environment, self._holdout = environment, holdout
        info = environment.describe()
        self._splits, self._endless = info.splits, info.endless
        self._listed: dict[str, list[Task]] = {}

    def check(self, split: str) -> None:
        if split == HOLDOUT and split not in self._splits:
            if not self._holdout:
                raise InputError("The split 'holdout' is empty. Set holdout=N to take N games out of `train`.")
        elif split not in self._splits:
            raise unknown("split", split, self._splits)

    def tasks(self, split: str, limit: int | None, seed: int) -> Sequence[Task]:
        """The sample is the same for every seed, so that runs can be paired. The seed sets only its order."""
        self.check(split)
        if split not in self._splits:
            chosen = [Task(task.id, HOLDOUT, task.family) for task in self._first(TRAIN, self._holdout)]
        else:
            held = self._holdout if split == TRAIN else 0
            chosen = self._first(split, limit and held + limit)[held:]
        if not chosen:
            reason = (
                f" once holdout={self._holdout} are taken out"
                if split in self._splits and self._first(split, 1)
                else ""
            )
            raise InputError(f"The split {split!r} has no tasks{reason}.")
        return sorted(chosen[:limit], key=lambda task: (derive_seed("order", seed, task.id), task.id))

    def find(self, task_id: str) -> Task:
        # Ids often start with their split, and listing the others may be slow.
        splits = sorted(self._splits, key=lambda split: not task_id.startswith(split))
        for split in splits:
            tasks = self._first(split, SEARCHED_IF_ENDLESS if split in self._endless else None)
            if found := [task for task in tasks if task.id == task_id.rstrip("/")]:
                held = split == TRAIN and HOLDOUT not in self._splits and found[0] in tasks[: self._holdout]
                return Task(found[0].id, HOLDOUT, found[0].family) if held else found[0]
        ids = [task.id for task in self._first(splits[0], MOST_SUGGESTED if splits[0] in self._endless else None)]
        raise unknown("task", task_id, ids, f"Ids look like {ids[0]!r}." if ids else "")

    def _first(self, split: str, count: int | None) -> list[Task]:
        """So many tasks, or all. An endless split keeps its own order."""
        if split in self._endless:
            if count is None:
                raise InputError(f"The split {split!r} is endless. Set limit=N on each stage that plays it.")
            return self._list(split, count)
        if split not in self._listed:
            # By hash, since the first ids in plain order tend to be of one family.
            self._listed[split] = sorted(self._list(split, None), key=lambda task: (derive_seed(task.id), task.id))
        return self._listed[split][:count]

    def _list(self, split: str, count: int | None) -> list[Task]:
        given = self._environment.tasks(split)
        guarded = count is None and not isinstance(given, Sized)
        tasks = [_checked(task) for task in itertools.islice(given, MOST_GENERATED + 1 if guarded else count)]
        if guarded and len(tasks) > MOST_GENERATED:
            raise InputError(f"The tasks of {split!r} seem not to end. Name that split in EnvironmentInfo's `endless`.")
        if repeated := [name for name, times in Counter(task.id for task in tasks).items() if times > 1]:
            raise InputError(f"The environment lists the task {repeated[0]!r} twice in the split {split!r}.")
        return tasks


def _checked(task: Task) -> Task:
    if not isinstance(task, Task) or not all(isinstance(each, str) for each in (task.id, task.split, task.family)):
        raise InputError(f"The environment lists {task!r:.80}. A task is an evoh.Task, and its fields are strings.")
    if storable(task.id) != task.id:
        raise InputError(f"The environment lists the task {task.id!r}, whose id is not valid Unicode. Rename it.")
    return Task(str(task.id), str(task.split), str(task.family))
