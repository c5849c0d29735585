"""Keeps the keys and values of recent prompts, so that a new prompt is read only from where it departs from one.

A turn's prompt mostly starts like that of the turn before: the instructions, the objective and the plan. The weights
must not change while a `PrefixCache` is in use.
"""

import bisect
import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from evoh_train.lean import predicting_only

Ids = tuple[int, ...]

ROWS_PER_PASS = 8
"""Prompts are read a few at a time, sorted by the length of their new part, so that little padding is needed."""


class PrefixCache:
    """A prompt's states have the shape (layers, keys or values, heads, tokens, head size)."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._states: dict[Ids, Tensor] = {}

    def prefill(self, model: Any, prompts: Sequence[Ids]) -> tuple[Tensor, Any, Tensor]:
        """Return each prompt's next-token logits, and their cache and attention mask, padded on the left."""
        stored = sorted(self._states)
        known = [self._known_start(ids, stored) for ids in prompts]
        order = sorted(range(len(prompts)), key=lambda row: len(prompts[row]) - _length(known[row]))
        read: dict[int, tuple[Tensor, Tensor]] = {}
        for start in range(0, len(order), ROWS_PER_PASS):
            rows = order[start : start + ROWS_PER_PASS]
            found = _read(model, [prompts[row] for row in rows], [known[row] for row in rows])
            read.update(zip(rows, found, strict=True))
        logits, states = zip(*(read[row] for row in range(len(prompts))), strict=True)
        for ids, state in zip(prompts, states, strict=True):
            self._states.pop(ids, None)
            self._states[ids] = state
        self._states = dict(list(self._states.items())[-self._capacity :])
        return torch.stack(logits), *_as_cache(model, states)

    def _known_start(self, ids: Ids, stored: Sequence[Ids]) -> Tensor | None:
        """The states of the longest start shared with a stored prompt. The last token is always read anew."""
        position = bisect.bisect(stored, ids)
        neighbours = stored[max(0, position - 1) : position + 1]
        shared, nearest = max(((_shared_length(ids[:-1], other), other) for other in neighbours), default=(0, ()))
        return self._states[nearest][..., :shared, :] if shared else None


def _read(model: Any, prompts: Sequence[Ids], known: Sequence[Tensor | None]) -> list[tuple[Tensor, Tensor]]:
    """One forward pass over the prompts' new parts. Return each prompt's logits and its states without padding."""
    cache, known_mask = _as_cache(model, known)
    parts = [torch.tensor(ids[_length(start) :]) for ids, start in zip(prompts, known, strict=True)]
    ids = torch.nn.utils.rnn.pad_sequence(parts, batch_first=True, padding_value=-1, padding_side="left")
    ids = ids.to(model.device)
    mask = torch.cat([known_mask, ids >= 0], dim=1)
    positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.size(1) :]
    last = torch.zeros_like(ids, dtype=torch.bool)
    last[:, -1] = True
    with predicting_only(model, last):
        inputs = {"input_ids": ids.clamp(min=0), "attention_mask": mask, "position_ids": positions}
        logits = model(**inputs, cache=cache, use_cache=True).logits[0]
    states = torch.stack([torch.stack([layer.keys, layer.values]) for layer in cache.layers])
    return [(logits[row], states[:, :, row][..., mask[row], :]) for row in range(len(prompts))]


def _as_cache(model: Any, states: Sequence[Tensor | None]) -> tuple[Any, Tensor]:
    cache, width = DynamicCache(config=model.config), max(map(_length, states))
    starts = torch.tensor([[width - _length(state)] for state in states], device=model.device)
    if width:
        sample = next(state for state in states if state is not None)
        layers, _, heads, _, size = sample.shape
        joined = sample.new_zeros(layers, 2, len(states), heads, width, size)
        for row, state in enumerate(states):
            if state is not None:
                joined[:, :, row, :, width - _length(state) :] = state
        for layer, (keys, values) in enumerate(joined):
            cache.update(keys, values, layer)
    return cache, torch.arange(width, device=model.device) >= starts


def _length(state: Tensor | None) -> int:
    return 0 if state is None else state.size(-2)


def _shared_length(first: Ids, second: Ids) -> int:
    return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False)))
