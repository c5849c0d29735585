"""The stage `grpo`."""

from dataclasses import dataclass
from importlib.util import find_spec

import evoh
from evoh_train.grpo.options import GrpoOptions
from evoh_train.grpo.rollouts import Curriculum
from evoh_train.policy import trainable_policy


@dataclass(kw_only=True)
class Grpo(GrpoOptions):
    """Plays groups of episodes and trains on every call of one role, while the method's memory evolves."""

    reads = (*evoh.Stage.reads, "reward")
    makes = ("weights", "memory", "episodes")

    def roles(self, method: evoh.Method) -> tuple[str, ...]:
        return ("actor", self.role, *method.roles)

    def workload(self, job: evoh.Job) -> tuple[int, int]:
        self._check_config(job)
        curriculum = Curriculum(job, self)
        streams = (stream for update in range(1, self.updates + 1) for stream, _ in curriculum.streams(update))
        lengths = [len(stream) for stream in streams]
        validations = sum(map(self.validates, range(self.updates + 1)))
        validated = validations and validations * len(job.tasks("holdout", self.validate_games))
        lessons = self.group * (sum(lengths) - len(lengths)) or self.learn * self.updates
        return self.group * sum(lengths) + validated, lessons

    def check(self, job: evoh.Job) -> None:
        self._check_config(job)
        trainable_policy(job, self.role)
        if self.vllm and find_spec("vllm") is None:
            fix = f'Run: pip install "trl[vllm]", or set stages.{job.name}.vllm=null.'
            raise evoh.InputError(f"The stage {job.name!r} samples on vLLM, which is not installed. {fix}")

    def run(self, job: evoh.Job) -> None:
        policy = trainable_policy(job, self.role)
        policy.prepare()
        # Imported late, since torch and TRL take seconds to load.
        from evoh_train.grpo.trainer import reinforce

        reinforce(self, job, policy)

    def _check_config(self, job: evoh.Job) -> None:
        if not job.settings.reward:
            raise evoh.InputError(
                f"The stage {job.name!r} has no reward to train on. Add a term, as in reward.success.weight=10."
            )
        if self.validate_every or (self.learn and job.method.uses_holdout):
            job.tasks("holdout")
