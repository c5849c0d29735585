"""The log-probabilities of given replies, in one forward pass for each batch."""

from collections.abc import Sequence
from typing import Any

import torch

import evoh
from evoh_train.lean import predicting_only
from evoh_train.serving import Draw

PASS_TOKENS = 8192


@torch.inference_mode()
def score_given(model: Any, draws: Sequence[Draw]) -> list[evoh.Tokens]:
    """Each draw's `given` reply, with its log-probabilities at temperature 1. Equal draws are read once."""
    waiting = sorted({(draw.prompt_ids, draw.given) for draw in draws}, key=lambda pair: (-sum(map(len, pair)), pair))
    found: dict[tuple[tuple[int, ...], tuple[int, ...]], tuple[float, ...]] = {}
    while waiting:
        count = max(1, PASS_TOKENS // sum(map(len, waiting[0])))
        batch, waiting = waiting[:count], waiting[count:]
        found |= dict(zip(batch, _logprobs(model, batch), strict=True))
    return [evoh.Tokens(draw.prompt_ids, draw.given, found[draw.prompt_ids, draw.given]) for draw in draws]


def _logprobs(model: Any, batch: Sequence[tuple[tuple[int, ...], tuple[int, ...]]]) -> list[tuple[float, ...]]:
    """Rows come longest first. They are padded on the right, where no earlier token can see it."""
    ids = torch.zeros(len(batch), sum(map(len, batch[0])), dtype=torch.long)
    predicts = torch.zeros_like(ids, dtype=torch.bool)
    for row, (prompt, reply) in enumerate(batch):
        ids[row, : len(prompt) + len(reply)] = torch.tensor(prompt + reply)
        predicts[row, len(prompt) - 1 : len(prompt) + len(reply) - 1] = True
    ids, predicts = ids.to(model.device), predicts.to(model.device)
    with predicting_only(model, predicts):
        logits = model(input_ids=ids, use_cache=False).logits[0]
    chosen = logits.float().log_softmax(-1).gather(1, ids.roll(-1, 1)[predicts][:, None])[:, 0]
    return [tuple(part.tolist()) for part in chosen.split([len(reply) for _, reply in batch])]
