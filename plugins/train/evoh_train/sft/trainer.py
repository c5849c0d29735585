"""TRL's `SFTTrainer` on rows that are tokenised as rollouts are, and batched by length."""

import itertools
import math
import random
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from trl.trainer.sft_config import SFTConfig
from trl.trainer.sft_trainer import SFTTrainer

import evoh
from evoh_train.chat import Chat
from evoh_train.data import ChatRow
from evoh_train.lean import IGNORED, padded
from evoh_train.policy import Transformers
from evoh_train.sft.examples import Example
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
    examples = _tokenize(rows, drawn, setup)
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
        self.adopt(setup)

    def training_step(self, *args: Any, **kwargs: Any) -> Any:
        loss = super().training_step(*args, **kwargs)  # type: ignore[no-untyped-call]
        if not loss.isfinite():
            raise self.setup.diverged(self.state.global_step + 1)
        return loss

    def after_step(self, step: int) -> None:
        self.control.should_log |= step == self.args.max_steps

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        super().log(logs, start_time)
        self.state.log_history.clear()
        if "loss" in logs:
            self.status = f"loss {logs['loss']:.3f}"
            values = {name: logs[key] for key, name in METRICS.items() if math.isfinite(logs[key])}
            self.setup.job.log_metrics(self.state.global_step, values)


def _tokenize(rows: Sequence[ChatRow], drawn: Sequence[int], setup: Setup) -> list[Example]:
    """The drawn rows in the order of the draw. They are joined in the order in which they were recorded."""
    chat, job = setup.chat, setup.job
    most_prompt, most_reply = setup.policy.prompt_limit(setup.model.config), setup.policy.max_tokens
    by_first_call: dict[int, Example] = {}
    first = -1
    for index in sorted(drawn):
        prompt, reply = _ids_of(rows[index], chat)
        if len(prompt) > most_prompt or len(reply) > most_reply:
            continue
        example = Example.of(prompt, reply)
        if first >= 0 and rows[index].joinable and example.extends(by_first_call[first]):
            example = example.after(by_first_call[first])
        else:
            first = index
        by_first_call[first] = example
    examples = [by_first_call[index] for index in drawn if index in by_first_call]
    limits = f"the policy's max_prompt_tokens ({most_prompt:,}) or max_tokens ({most_reply:,})"
    if not examples:
        raise evoh.InputError(f"{job.name}: all {len(drawn):,} rows are longer than {limits}. Raise the limit.")
    if job.leader:
        calls = sum(len(example.replies) for example in examples)
        replies = sum(len(reply) for example in examples for reply in example.replies) / len(examples)
        prompts = sum(len(example.ids) for example in examples) / len(examples) - replies
        counted = f"{len(examples):,} rows" + (f" joined from {calls:,} calls" if calls > len(examples) else "")
        evoh.say(f"{job.name}: {counted}, with {prompts:.0f} prompt and {replies:.1f} reply tokens each")
        if too_long := len(drawn) - calls:
            evoh.say(f"{job.name}: warning: {too_long:,} more rows are left out, being longer than {limits}.")
        if not setup.resumed_at:
            sizes = {"prompt_tokens": prompts, "reply_tokens": replies}
            joins = {"calls_joined": calls - len(examples)} if calls > len(examples) else {}
            job.log_metrics(0, {"rows": len(examples), "rows_too_long": too_long} | joins | sizes)
    return examples


def _ids_of(row: ChatRow, chat: Chat) -> tuple[tuple[int, ...], tuple[int, ...]]:
    prompt = chat.message_ids(row.prompt, row.tools)
    if row.tools:
        return prompt, chat.tool_reply_ids(row.prompt, row.answer, row.tools)
    return prompt, chat.reply_ids(evoh.Reply(row.reply))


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
