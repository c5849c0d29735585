"""Splits an update's rows into mini-batches for the optimiser, and micro-batches dealt evenly to the ranks."""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Sequence

from evoh_train.grpo_rows import TrainingRow, chains


def mini_batches(rows: Sequence[TrainingRow], size: int | None, rng: random.Random) -> list[list[TrainingRow]]:
    """Shuffle into batches of about `size` calls each. Those that can be joined or merged stay side by side."""
    alike: dict[object, list[TrainingRow]] = defaultdict(list)
    for chain in chains(rows):
        alike[chain[-1].tokens.prompt_ids, chain[-1].tokens.reply_ids] += chain
    shuffled = [row for copies in rng.sample(list(alike.values()), len(alike)) for row in copies]
    count = math.ceil(len(rows) / (size or len(rows) or 1))
    return [shuffled[len(rows) * index // count : len(rows) * (index + 1) // count] for index in range(count)]


def merged(rows: Sequence[TrainingRow], may_clip: bool) -> list[TrainingRow]:
    """Identical rows become one weighted row with the same gradient. Clipping treats the two signs differently."""
    alike: dict[object, list[TrainingRow]] = defaultdict(list)
    for row in rows:
        replies = tuple((each.start, len(each.logprobs), may_clip and each.advantage > 0) for each in row.replies)
        alike[row.tokens.prompt_ids, row.tokens.reply_ids, replies].append(row)
    return [_mean_row(copies) for copies in alike.values()]


def _mean_row(copies: Sequence[TrainingRow]) -> TrainingRow:
    *earlier, last = (
        replies[0]._replace(advantage=math.fsum(each.advantage for each in replies) / len(copies))
        for replies in zip(*(row.replies for row in copies), strict=True)
    )
    return TrainingRow(copies[0].tokens, last.advantage, len(copies), tuple(earlier))


def micro_batches(
    rows: Sequence[TrainingRow], rows_per_pass: Callable[[int], int], ranks: int
) -> list[list[TrainingRow]]:
    """Rows of like length, for all ranks together. `rows_per_pass` says how many rows of a length one rank takes.

    TRL needs the same number of rows on every rank, so rows of no weight fill the last micro-batch.
    """
    ordered = sorted(rows, key=_length)
    ordered += [ordered[-1]._replace(copies=0)] * (-len(rows) % ranks)
    batches: list[list[TrainingRow]] = []
    for start in range(0, len(ordered), ranks):
        one_each = ordered[start : start + ranks]
        if batches and len(batches[-1]) // ranks < rows_per_pass(_length(one_each[-1])):
            batches[-1] += one_each
        else:
            batches.append(one_each)
    return batches


def _length(row: TrainingRow) -> int:
    return len(row.tokens.prompt_ids) + len(row.tokens.reply_ids)


def reply_tokens(rows: Sequence[TrainingRow]) -> int:
    return sum(row.copies * len(reply.logprobs) for row in rows for reply in row.replies)
