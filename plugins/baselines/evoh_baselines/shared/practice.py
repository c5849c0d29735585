"""Which episodes a method may learn from, and the unscored ones that it plays for itself."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from evoh import (
    Agent,
    Briefing,
    Edit,
    Episode,
    EpisodeError,
    Lab,
    Method,
    Models,
    Task,
    check_training_split,
    gather,
    warn,
)

T = TypeVar("T")


@dataclass
class Playing(Method):
    """Plays with an agent made for the occasion, such as a retry that is shown a reflection."""

    make_agent: Callable[[Briefing], Agent]

    async def begin(self, briefing: Briefing, models: Models) -> Agent:
        return self.make_agent(briefing)


def finished(episodes: Iterable[Episode]) -> list[Episode]:
    """An episode that ended in an error is neither a win nor a loss, so nothing is learned from it."""
    return [episode for episode in episodes if episode.stop != "error"]


def from_training(episodes: Sequence[Episode]) -> list[Episode]:
    """The finished episodes, all of which must be from `train`: a memory built from test games leaks them."""
    for episode in episodes:
        check_training_split(episode.split, f"The memory built from {episode.task_id}")
    return finished(episodes)


def report_errors(episodes: Sequence[Episode]) -> None:
    """Say that some extra episodes were lost to errors, or stop if all of them were."""
    errors = [episode.error for episode in episodes if episode.stop == "error"]
    if errors and len(errors) == len(episodes):
        raise EpisodeError(f"All {len(errors)} practice episodes ended in an error. The last one: {errors[-1]}")
    if errors:
        warn(f"{len(errors)} of {len(episodes)} practice episodes ended in an error and were left out.")


async def play(method: Method, tasks: Sequence[Task], lab: Lab, repeat: int = 0) -> list[Episode]:
    """Play each task once, side by side, and return the episodes that finished."""
    episodes = await gather(lab.attempt(method, task, repeat=repeat) for task in tasks)
    report_errors(episodes)
    return finished(episodes)


async def practise(method: Method, tasks: Sequence[Task], episodes: Sequence[Episode], lab: Lab) -> list[Edit]:
    """`fit` for a method that learns online: learn from the episodes, or else play the tasks and learn meanwhile."""
    edits: list[Edit] = []
    for batch in batches(from_training(episodes), method.batch_size):
        edits += await method.learn(batch, lab)
    played: list[Episode] = []
    for some in batches(() if episodes else tasks, method.batch_size):
        played += await gather(lab.attempt(method, task) for task in some)
        edits += await method.learn(played[-len(some) :], lab)
    report_errors(played)
    return edits


def batches(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
