"""The contract of a stage. It lives here, and not in `contracts`, because a stage is handed a `Job`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Literal

from evoh.contracts.method import Method
from evoh.experiment.job import Job

Artifact = Literal["episodes", "weights", "memory"]

PLAY_SETTINGS = (
    "env",
    "method",
    "split",
    "task",
    "limit",
    "repeats",
    "holdout",
    "max_steps",
    "stop_on_loop",
    "repair",
    "seed",
)


class Stage(ABC):
    """One part of an experiment, such as `collect`, `sft` or `evaluate`.

    A stage reads the outputs of earlier stages and writes into its own folder. After a crash `run` is called again,
    and must carry on from what that folder holds.
    """

    reads: ClassVar[tuple[str, ...]] = PLAY_SETTINGS
    """The settings that affect its result. Its key is a hash of these, its options, its roles and its inputs."""
    takes: ClassVar[tuple[Artifact, ...]] = ("weights", "memory")
    """The inputs that config may give it."""
    needs: ClassVar[tuple[Artifact, ...]] = ()
    """The inputs that config must give it."""
    makes: ClassVar[tuple[Artifact, ...]] = ()
    """The outputs that later stages may take, written as `episodes.jsonl`, `weights/` and `memory/`."""
    default_split: ClassVar[str | None] = "train"
    """None makes the stage an evaluation, which plays the environment's first evaluation split by default."""
    distributed: ClassVar[bool] = False
    """Whether it runs on every rank of a launcher. Other stages run on the first rank while the rest wait."""
    length_option: ClassVar[str | None] = None
    """The option that may be raised on a started stage, such as `updates`. `run` then carries on as after a crash."""

    role: str = "actor"
    """The role that it plays or trains."""

    @classmethod
    def is_evaluation(cls) -> bool:
        """An evaluation is scored, and may play any split. Any other stage learns, and may play only `train`."""
        return cls.default_split is None

    def roles(self, method: Method) -> tuple[str, ...]:
        """The roles whose policies it calls."""
        return (self.role, *method.roles)

    def required_roles(self, job: Job) -> tuple[str, ...]:
        """Those of `roles` whose policies must be ready before the run starts."""
        return self.roles(job.method)

    def check(self, job: Job) -> None:
        """Raise `InputError` for what would fail it. Called before any stage runs, so its inputs may not exist yet."""

    def check_continuation(self, job: Job, length: int) -> None:
        """Raise `InputError` if the work in its folder, done with this smaller `length_option`, cannot be built on."""

    def kept_checkpoints(self) -> Sequence[int]:
        """The steps for which it leaves a model in `checkpoints/STEP`, with `memory/` inside."""
        return ()

    def chosen_checkpoint(self) -> int | Literal["all"] | None:
        """Its option `checkpoint`, if it can take a kept checkpoint in place of a stage's final weights and memory."""
        return None

    def workload(self, job: Job) -> tuple[int, int]:
        """At most how many episodes it plays, and how often the method learns, for dry runs."""
        return 0, 0

    def bounds(self, job: Job, recorded: int) -> tuple[int, int | None]:
        """The most episodes that it plays and other calls that it makes, given so many episodes as its input."""
        episodes, batches = self.workload(job)
        return episodes + job.method.most_attempts(episodes, batches), job.method.most_calls(episodes, batches)

    @abstractmethod
    def run(self, job: Job) -> None:
        """Do the stage's work. The stage counts as done when this returns."""
