"""The training stages as a rehearsal runs them. Each provokes early what a real run would meet only after hours."""

import dataclasses
import itertools
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass

import evoh
from evoh_train.chat import Chat
from evoh_train.grpo.stage import Grpo
from evoh_train.policy import trainable_policy
from evoh_train.serving import Draw, Sampler, Server
from evoh_train.sft.stage import Sft


class _StepClock:
    """Listens to the lines of metrics, of which a short SFT logs one a step."""

    def __init__(self) -> None:
        self.times: list[float] = []

    @evoh.hookimpl
    def evoh_metrics_logged(self) -> None:
        self.times.append(time.monotonic())


@dataclass(kw_only=True)
class RehearsedSft(Sft):
    """Also logs the median time of a step, which leaves out loading and exporting the model."""

    def run(self, job: evoh.Job) -> None:
        clock = _StepClock()
        with evoh.use_plugin(clock):
            super().run(job)
        gaps = [later - earlier for earlier, later in itertools.pairwise(clock.times)]
        if gaps:
            job.log_metrics(self.steps or 0, {"seconds/step": statistics.median(gaps)})


class LongestPrompts(Server):
    """Repeats the start of every prompt until it has as many tokens as the policy allows."""

    def __init__(self, chat: Chat, sampler: Sampler, temperature: float, max_tokens: int, limit: int) -> None:
        def sample_padded(draws: Sequence[Draw]) -> Sequence[evoh.Tokens]:
            return sampler([draw._replace(prompt_ids=_padded(draw.prompt_ids, limit)) for draw in draws])

        super().__init__(chat, sample_padded, temperature, max_tokens, limit)


@dataclass(kw_only=True)
class RehearsedGrpo(Grpo):
    """Trains on two one-turn episodes with the longest allowed prompts, stops, and resumes from that checkpoint."""

    def run(self, job: evoh.Job) -> None:
        policy, settings = trainable_policy(job, self.role), job.settings
        if not job.folder.weights.exists():
            policy.prepare()
            # Imported late, since torch and TRL take seconds to load.
            from evoh_train.grpo.trainer import reinforce

            first = dataclasses.replace(self, updates=1, games=1, group=2, validate_every=None, select="last")
            job.settings = dataclasses.replace(settings, max_steps=1)
            reinforce(first, job, policy, LongestPrompts)
            job.settings = settings
            job.use_policy(self.role, policy)
        super().run(job)


def _padded(ids: tuple[int, ...], length: int) -> tuple[int, ...]:
    return (*itertools.islice(itertools.cycle(ids), length - len(ids)), *ids)
