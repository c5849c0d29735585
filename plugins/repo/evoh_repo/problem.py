"""What the environment needs from a source of tasks."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import evoh
from evoh_repo.files import Files
from evoh_repo.sandbox import Run, Sandbox


class Problem(ABC):
    """One task, loaded."""

    objective: str
    files: Files
    """What the agent starts with."""
    fix: Files
    """The files that a known solution changes. Empty if there is none."""

    @abstractmethod
    def test(self, files: Files) -> Run:
        """Run the tests that the agent can see, on its files as they are."""

    @abstractmethod
    def is_graded(self, path: str) -> bool:
        """Whether the agent's version of this file is used in grading."""

    @abstractmethod
    def grade(self, changes: Files) -> str:
        """Why these changes lose, or nothing if they win. The reason tells nothing of the hidden tests."""


class Source(Protocol):
    tasks: Sequence[evoh.Task]
    has_fixes: bool

    def fingerprint(self) -> str: ...

    def private(self) -> Sequence[Path]:
        """What the sandbox must not show."""

    def load(self, task_id: str, sandbox: Sandbox) -> Problem: ...


def failure(run: Run) -> str:
    """The reason for a loss, as far as the exit status gives one."""
    if run.limit:
        return f"The tests were stopped at the limit on {run.limit}."
    return "The tests fail." if run.status else ""
