"""Stages: the steps of an experiment."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar, Literal

from evoh.contracts.method import Method

if TYPE_CHECKING:
    from evoh.runtime.job import Job

Artifact = Literal["episodes", "weights", "memory"]

PLAY_SETTINGS = ("env", "method", "split", "task", "limit", "repeats", "holdout", "max_steps", "repair", "seed")


class Stage(ABC):
    """Reads earlier stages' outputs and writes its own folder. Run again after a crash, it must resume."""

    reads: ClassVar[tuple[str, ...]] = PLAY_SETTINGS
    """The settings that affect its result. Only these, its options, roles and inputs go into its key."""
    takes: ClassVar[tuple[Artifact, ...]] = ("weights", "memory")
    needs: ClassVar[tuple[Artifact, ...]] = ()
    makes: ClassVar[tuple[Artifact, ...]] = ()
    """Written as `episodes.jsonl`, `weights/` and `memory/`."""
    default_split: ClassVar[str | None] = "train"
    """None means the environment's first evaluation split."""
    distributed: ClassVar[bool] = False
    """Runs on every rank of a launcher. Other stages run on the first while the rest wait."""

    role: str = "actor"
    """The role that it plays or trains."""

    def roles(self, method: Method) -> tuple[str, ...]:
        """The roles whose policies it calls."""
        return (self.role, *method.roles)

    def required_roles(self, job: "Job") -> tuple[str, ...]:
        """Those of `roles` whose policies must be ready before the run starts."""
        return self.roles(job.method)

    def check(self, job: "Job") -> None:
        """Raise `InputError` for what would fail it. Called before any stage runs, so its inputs may not exist yet."""

    def workload(self, job: "Job") -> tuple[int, int]:
        """At most how many episodes it plays, and how often the method learns, for dry runs."""
        return 0, 0

    @abstractmethod
    def run(self, job: "Job") -> None: ...
