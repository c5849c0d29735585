"""What the environment needs to know of a benchmark."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from evoh import EnvironmentInfo, Task
from evoh_browser.actions import Action
from evoh_browser.sites import Site

if TYPE_CHECKING:
    from playwright.sync_api import Page


@dataclass(frozen=True)
class Outcome:
    ended: bool = False
    won: bool = False
    score: float = 0.0


class Suite(ABC):
    """`gym_task` is always the BrowserGym task that `create` returned."""

    actions: tuple[str, ...]
    reuses_windows = False
    """Its pages store nothing, so one window can serve task after task. A new one costs more than a short episode."""

    @abstractmethod
    def describe(self) -> EnvironmentInfo:
        """Its splits, families, teacher and fingerprint."""

    @abstractmethod
    def sites(self) -> tuple[Site, ...]:
        """All that the browser may reach."""

    @abstractmethod
    def tasks(self, split: str) -> list[Task]:
        """The tasks of one split."""

    @abstractmethod
    def create(self, task: Task) -> Any:
        """The BrowserGym task. Look it up by the id, since a task taken out of `train` arrives as `holdout`."""

    def start(self, gym_task: Any, page: "Page") -> str:
        """Open the task's first page, and return its goal."""
        return str(gym_task.setup(page)[0])

    @abstractmethod
    def judge(self, gym_task: Any, page: "Page", action: Action) -> Outcome:
        """The state of the task after an action."""
