"""A remote server's tasks: its own lists if it offers them, and otherwise seeds."""

from typing import Any
from urllib.parse import quote

from msgspec import Struct

from evoh import Task
from evoh.toolkit import digest
from evoh_openenv.protocol import Json
from evoh_openenv.remote import Remote

FIRST_SEEDS = {"train": 0, "test": 1_000_000}
SEED = "seed-"


class _Split(Struct):
    name: str


class _Tasks(Struct):
    tasks: list[Any]


class Listing:
    def __init__(self, remote: Remote, seeds: int) -> None:
        lists = _lists(remote)
        self.fingerprint = digest(lists)
        self.by_split = {
            split: [Task(f"{split}/{index}", split, _family(entry)) for index, entry in enumerate(entries)]
            for split, entries in lists.items()
        } or {
            split: [Task(f"{split}/{SEED}{seed}", split) for seed in range(first, first + seeds)]
            for split, first in FIRST_SEEDS.items()
        }


def reset_arguments(task: Task, seed: int) -> Json:
    """The id names the split, since a task taken out of `train` arrives as `holdout`."""
    split, _, number = task.id.rpartition("/")
    if number.startswith(SEED):
        return {"seed": int(number.removeprefix(SEED))}
    return {"split": split, "index": int(number), "seed": seed}


def _lists(remote: Remote) -> dict[str, list[Any]]:
    names = remote.ask("/list_environments", list[str])
    if not names:
        return {}
    root = f"/{quote(names[0], safe='')}"
    lists = {}
    for split in remote.ask(f"{root}/splits", list[_Split]) or ():
        if listed := remote.ask(f"{root}/tasks", _Tasks, {"split": split.name}):
            entries = listed.tasks
        elif counted := remote.ask(f"{root}/num_tasks", dict[str, int], {"split": split.name}):
            entries = [None] * counted.get("num_tasks", 0)
        else:
            raise remote.not_openenv(f"it has the split {split.name!r}, but neither lists nor counts its tasks")
        if entries:
            lists[split.name] = entries
    return lists


def _family(entry: object) -> str:
    family = entry.get("family") if isinstance(entry, dict) else None
    return family if isinstance(family, str) else ""
