"""TRL's `SFTTrainer` on rows that are tokenised as rollouts are, and batched by length."""

import itertools
import math
import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from trl.trainer.sft_config import SFTConfig
from trl.trainer.sft_trainer import SFTTrainer

import evoh
from evoh_train.data import ChatRow
from evoh_train.lean import IGNORED, padded
from evoh_train.policy import Transformers
from evoh_train.sft.examples import TRAINED_ON, Example, digest, tokenize
from evoh_train.sft.options import SftOptions
from evoh_train.sft.rows import draw
from evoh_train.training import Resumable, Setup
from evoh_train.trl_internals import on_one_gpu

SORTED_TOGETHER = 64
"""Rows are sorted by length within this many runs, so that little padding is needed."""
METRIC_LINES = 200
METRICS = {"mean_token_accuracy": "accuracy"} | {
    name: name for name in ("loss", "grad_norm", "learning_rate", "entropy")
}


def fine_tune(stage: SftOptions, job: evoh.Job, policy: Transformers, rows: list[ChatRow]) -> None:
    setup = Setup(stage, job, policy)
    drawn, rng = draw(range(len(rows)), stage.max_rows, job.seed)
    examples = tokenize(rows, drawn, setup, stage.skip_unsupported)
    rows.clear()
    steps = stage.steps or math.ceil(stage.epochs * len(examples) / stage.batch)
    setup.train(ReplyTrainer(stage, setup, examples, steps, rng))
    setup.ranks.lead(lambda: setup.export(steps))


def collate(examples: Sequence[Example]) -> dict[str, torch.Tensor]:
    """Masks come from positions and never from token ids, since the padding token may be the one that ends a reply."""
    labels = padded([example.ids for example in examples], IGNORED)
    inputs = {"input_ids": labels.clamp(min=0), "attention_mask": (labels != IGNORED).long()}
    is_reply = np.zeros(labels.shape, dtype=bool)
    for row, example in zip(is_reply, examples, strict=True):
        for reply in example.replies:
            row[reply.start : reply.stop] = True
    return inputs | {"labels": labels.masked_fill(torch.from_numpy(~is_reply), IGNORED)}


class ReplyTrainer(Resumable, SFTTrainer):
    """The dataset is the run's whole order of rows, so a resumed run sees what an unbroken one would."""

    def __init__(
        self, stage: SftOptions, setup: Setup, examples: Sequence[Example], steps: int, rng: random.Random
    ) -> None:
        own = stage.batch // setup.ranks.size
        longest = max(len(example.ids) for example in examples)
        micro = max(size for size in range(1, min(own, stage.rows_per_pass(longest)) + 1) if own % size == 0)
        config = SFTConfig(
            **setup.arguments(steps, stage.save_every),
            per_device_train_batch_size=micro,
            gradient_accumulation_steps=own // micro,
            train_sampling_strategy="sequential",
            logging_steps=math.ceil(steps / METRIC_LINES),
            max_length=None,
            dataset_kwargs={"skip_prepare_dataset": True},
        )
        order = _order([len(example.ids) for example in examples], steps * stage.batch, stage.batch, rng)
        super().__init__(
            **setup.components(),
            args=on_one_gpu(config),
            train_dataset=Dataset.from_dict({"example": order}),
            data_collator=lambda rows: collate([examples[row["example"]] for row in rows]),
        )
        self._digest = digest(examples)
        self.adopt(setup)

    def training_step(self, *args: Any, **kwargs: Any) -> Any:
        loss = super().training_step(*args, **kwargs)  # type: ignore[no-untyped-call]
        if not loss.isfinite():
            raise self.setup.diverged(self.state.global_step + 1)
        return loss

    def after_step(self, step: int) -> None:
        self.control.should_log |= step == self.args.max_steps
        # The loss of a step that logs is known only then.
        if not self.control.should_log:
            self.setup.advance(1, self.status)

    def complete_checkpoint(self, folder: Path) -> Sequence[int]:
        evoh.write_json(folder / TRAINED_ON, self._digest)
        return ()

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        super().log(logs, start_time)
        self.state.log_history.clear()
        if "loss" in logs:
            self.status = f"loss {logs['loss']:.3f}"
            self.setup.advance(1, self.status)
            values = {name: logs[key] for key, name in METRICS.items() if math.isfinite(logs[key])}
            self.setup.job.log_metrics(self.state.global_step, values)


def _order(lengths: Sequence[int], rows: int, batch: int, rng: random.Random) -> list[int]:
    """Shuffled epochs, rearranged into runs of like length. The order does not depend on the number of ranks."""

    def epochs() -> Iterator[int]:
        while True:
            yield from rng.sample(range(len(lengths)), len(lengths))

    run = math.gcd(batch, 16)
    stream, order = itertools.islice(epochs(), rows), []
    # A window of several epochs would put a row's copies side by side.
    while window := list(itertools.islice(stream, run * min(SORTED_TOGETHER, math.ceil(len(lengths) / run)))):
        window.sort(key=lengths.__getitem__)
        for start in rng.sample(range(0, len(window), run), len(window) // run):
            order += window[start : start + run]
    return order
