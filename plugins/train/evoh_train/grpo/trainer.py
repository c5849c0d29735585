"""TRL's `GRPOTrainer`, with one of its steps for each update: play, then optimise on every call that was made.

TRL's own rollouts give one row for each prompt, so they are bypassed. Its loss, reference model and vLLM are used.
"""

import contextlib
import math
import random
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from datasets import Dataset
from torch import Tensor
from trl.trainer.grpo_config import GRPOConfig

import evoh
from evoh_train.grpo.batches import merged, micro_batches, mini_batches, reply_tokens
from evoh_train.grpo.director import Director
from evoh_train.grpo.options import GrpoOptions
from evoh_train.grpo.vllm import sample_on_vllm, vllm_arguments
from evoh_train.grpo_rows import TrainingRow, joined
from evoh_train.policy import Transformers
from evoh_train.sampling import sample
from evoh_train.serving import Draw, Server
from evoh_train.training import Resumable, Setup, number
from evoh_train.trl_internals import CAPPED, GrpoBase, LossInputs, loss_inputs, sampler_logprobs
from evoh_train.vllm_engine import release_engine


class MicroBatch(NamedTuple):
    """This rank's rows for one forward pass."""

    inputs: LossInputs
    old_logprobs: Tensor | None
    """From before the update. None in its first optimiser step, when the weights have not moved yet."""
    tokens: int
    """The reply tokens that all ranks together have in this pass."""
    rows: int
    """The rows that all ranks together have in it, fillers included."""


def reinforce(stage: GrpoOptions, job: evoh.Job, policy: Transformers, server_class: type[Server] = Server) -> None:
    setup = Setup(stage, job, policy)
    trainer = EpisodeTrainer(stage, setup, server_class)
    director, checkpoints = trainer.director, setup.checkpoints
    try:
        setup.ranks.lead(lambda: director.restore(checkpoints.path(setup.resumed_at) if setup.resumed_at else None))
        setup.train(trainer)
    except evoh.EvohError:
        trainer.release_vllm()
        raise
    # Not after a crash, when the other ranks may never join in.
    trainer.release_vllm()

    def finish() -> None:
        chosen = director.progress.best_update or stage.updates
        if stage.select == "best":
            evoh.say(f"{job.name}: taking update {chosen} of {stage.updates}")
        director.export_memory(checkpoints.finished(chosen))
        setup.export(chosen)

    setup.ranks.lead(finish)


class EpisodeTrainer(Resumable, GrpoBase):
    optimizer: Any
    lr_scheduler: Any

    def __init__(self, stage: GrpoOptions, setup: Setup, server_class: type[Server] = Server) -> None:
        self._stage, self._ranks = stage, setup.ranks
        policy, prompt_limit = setup.policy, setup.policy.prompt_limit(setup.model.config)
        config = GRPOConfig(
            **setup.arguments(stage.updates, stage.save_every),
            **vllm_arguments(stage, policy.vllm_context(setup.model.config)),
            # TRL sizes vLLM's batches by these. The rows of its dataset are not used.
            num_generations=stage.group,
            per_device_train_batch_size=stage.group * math.ceil(stage.games / setup.ranks.size),
            max_completion_length=policy.max_tokens,
            temperature=stage.temperature,
            beta=stage.kl,
            epsilon=stage.clip,
            loss_type="dapo",
            use_bias_correction_kl=False,
            disable_dropout=True,
            logging_strategy="no",
        )
        dataset = Dataset.from_dict({"prompt": [""]})
        super().__init__(**setup.components(), args=config, train_dataset=dataset, reward_funcs=_unused_reward)
        self.adopt(setup, stage.temperature)
        self._sampling_seconds = 0.0
        self._trained: dict[str, float] = {}
        server = server_class(
            setup.chat, self._sample_on_all_ranks, policy.temperature, policy.max_tokens, prompt_limit
        )
        self.director = Director(stage, setup.job, server, lambda: self._sampling_seconds)

    def get_train_dataloader(self) -> Any:
        return torch.utils.data.DataLoader([{"update": 0}] * self._stage.updates)  # type: ignore[arg-type]

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Tensor:
        """Play and train one update. It takes the optimiser's steps itself, because their number varies.

        Gradients are cleared here, so the optimiser step that `Trainer` takes afterwards does nothing.
        """
        update = self.state.global_step + 1
        model.eval()
        rows = self._ranks.lead(lambda: self.director.play(update), self._sample)
        started = time.perf_counter()
        self._trained = self.optimize(model, rows, update)
        self._trained["seconds/update"] = time.perf_counter() - started
        model.eval()
        return torch.zeros((), device=self.args.device)

    def optimize(self, model: Any, rows: Sequence[TrainingRow], update: int) -> dict[str, float]:
        """One pass over the rows. Each step's loss is the mean over its reply tokens, on all ranks together."""
        model.train()
        rng = random.Random(evoh.derive_seed(self.args.seed, update))
        batches = mini_batches(rows, self._stage.mini_batch, rng)
        steps = [list(self._prepare(model, batch, on_policy=index == 0)) for index, batch in enumerate(batches)]
        sums: dict[str, float] = defaultdict(float)
        total = reply_tokens(rows)
        for batch, step in zip(batches, steps, strict=True):
            for micro in step:
                reference = self.reference_logprobs(model, micro.inputs) if self.beta else None
                # FSDP would hold whole gradients while it does not synchronise.
                syncs = micro is step[-1] or self.is_fsdp_enabled
                with contextlib.nullcontext() if syncs else self.accelerator.no_sync(model):
                    loss, metrics = self.loss(model, micro.inputs, reply_tokens(batch), micro.old_logprobs, reference)
                    self.accelerator.backward(loss)
                sums["loss"] += self.accelerator.reduce(loss.detach(), "mean").item() / len(steps)
                for name, value in metrics.items():
                    per_row = name == CAPPED and self._stage.weighs_whole_replies
                    sums[name] += value * (micro.rows / len(rows) if per_row else micro.tokens / total)
            norm = number(self.accelerator.clip_grad_norm_(model.parameters(), self.args.max_grad_norm))
            if not math.isfinite(norm + sums["loss"]):
                raise self.setup.diverged(update)
            sums["grad_norm"] += norm / len(steps)
            self.optimizer.step()
            model.zero_grad()
        if self._stage.importance_weight == "none":
            sums.pop(CAPPED, None)
        return dict(sorted(sums.items())) | {"learning_rate": self.lr_scheduler.get_last_lr()[0]}

    def after_step(self, step: int) -> None:
        best, self.status = self._ranks.lead(lambda: self.director.conclude(step, self._trained), self._sample)
        self.setup.advance(1, self.status)
        self.control.should_save |= best or step in self._stage.kept_checkpoints()

    def complete_checkpoint(self, folder: Path) -> Sequence[int]:
        self.director.save(folder)
        return [self.director.progress.best_update, *self._stage.kept_checkpoints()]

    def release_vllm(self) -> None:
        if self.colocated_engine is not None:
            release_engine(self.colocated_engine)

    def _prepare(self, model: Any, rows: Sequence[TrainingRow], on_policy: bool) -> Iterator[MicroBatch]:
        """This rank's micro-batches for one optimiser step."""
        rows = rows if self._stage.weighs_whole_replies else joined(rows)
        # TRL would multiply a row's weight into vLLM's importance ratio.
        rows = rows if self.use_vllm else merged(rows, may_clip=not on_policy)
        sampler_is_exact = not (self.use_vllm or self.args.bf16)
        for shared in micro_batches(rows, self._stage.rows_per_pass, self._ranks.size):
            inputs = loss_inputs(shared[self._ranks.rank :: self._ranks.size], self.args.device)
            old = None
            if not on_policy:
                old = sampler_logprobs(inputs) if sampler_is_exact else self.logprobs(model, inputs)
            yield MicroBatch(inputs, old, reply_tokens(shared), len(shared))

    def _sample_on_all_ranks(self, draws: Sequence[Draw]) -> Sequence[evoh.Tokens]:
        started = time.perf_counter()
        samples = self._ranks.sample(self._sample, draws, self._stage.tensor_parallel)
        self._sampling_seconds += time.perf_counter() - started
        return samples

    def _sample(self, draws: Sequence[Draw]) -> Sequence[evoh.Tokens]:
        if self.use_vllm and not any(draw.given for draw in draws):
            return sample_on_vllm(self, self.setup.chat, draws)
        with self.accelerator.autocast():
            return sample(self.setup.model, self.setup.chat, draws, self.setup.policy.batch_size)


def _unused_reward(**kwargs: Any) -> list[float | None]:
    raise AssertionError("TRL insists on a reward function, but rewards come from the episodes.")
