"""Keeps the keys and values of recent prompts, so that a new prompt is read only from where it departs from one.

A turn's prompt mostly starts like that of the turn before, and a conversation only grows. Each text therefore keeps its
states in a buffer of its own, which is extended in place. A forward pass packs the new tokens of all texts into one
row, and only attention is computed text by text. So nothing is padded, and a long history is never copied.

The weights must not change while a `PrefixCache` is in use.
"""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from evoh_train.lean import predicting_only

Ids = tuple[int, ...]

TOKENS_PER_PASS = 2048
SPARE_TOKENS = 64
_ATTENTION = "evoh_by_text"


@dataclass
class _Text:
    """The states of its first `length` tokens. A layer's have the shape (keys or values, heads, room, head size)."""

    length: int = 0
    layers: dict[int, Tensor] = field(default_factory=dict)

    def start(self, length: int) -> "_Text":
        """A copy of its first tokens."""
        return _Text(length, {layer: states[:, :, :length].clone() for layer, states in self.layers.items()})

    def extended(self, layer: int, new: Tensor) -> Tensor:
        end, states = self.length + new.size(2), self.layers.get(layer)
        if states is None or states.size(2) < end:
            self.layers[layer] = new.new_empty(*new.shape[:2], end + end // 4 + SPARE_TOKENS, new.size(3))
            if states is not None:
                self.layers[layer][:, :, : self.length] = states[:, :, : self.length]
        self.layers[layer][:, :, self.length : end] = new
        return self.layers[layer][:, :, :end]


class PrefixCache:
    """Holds at most `capacity` prompts, and drops the oldest."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._stored: dict[Ids, _Text] = {}
        self._live: list[_Text] = []

    def read(self, model: Any, prompts: Sequence[Ids]) -> Tensor:
        """The logits of each prompt's next token."""
        stored = sorted(self._stored)
        nearest = [_nearest(ids, stored) for ids in prompts]
        # One prompt that continues a stored one takes its buffer over. Any other gets a copy of what it shares.
        heirs = {other: row for row, (shared, other) in enumerate(nearest) if other and shared == len(other)}
        self._live = [
            self._stored[other] if heirs.get(other) == row else self._stored[other].start(shared) if shared else _Text()
            for row, (shared, other) in enumerate(nearest)
        ]
        for text, (shared, _) in zip(self._live, nearest, strict=True):
            text.length = shared
        # Stored only once they are read, in case that fails.
        kept = {ids: text for ids, text in self._stored.items() if ids not in heirs and ids not in prompts}
        self._stored = {}
        logits = _forward(
            model, self._live, [ids[text.length :] for ids, text in zip(prompts, self._live, strict=True)]
        )
        self._stored = dict([*kept.items(), *zip(prompts, self._live, strict=True)][-self._capacity :])
        return logits

    def advance(self, model: Any, parents: Sequence[int], tokens: Sequence[int]) -> Tensor:
        """The logits after each token, which continues the row `parent` of the last call."""
        first = {parent: row for row, parent in reversed(list(enumerate(parents)))}
        texts = [self._live[parent] for parent in parents]
        self._live = [text if first[parents[row]] == row else text.start(text.length) for row, text in enumerate(texts)]
        return _forward(model, self._live, [(token,) for token in tokens])


def _nearest(ids: Ids, stored: Sequence[Ids]) -> tuple[int, Ids]:
    """The stored prompt with the longest start in common, and that length. The last token is always read anew."""
    position = bisect.bisect(stored, ids)
    neighbours = stored[max(0, position - 1) : position + 1]
    return max(((_shared_length(ids[:-1], other), other) for other in neighbours), default=(0, ()))


def _shared_length(first: Ids, second: Ids) -> int:
    lengths = range(1, min(len(first), len(second)) + 1)
    return bisect.bisect(lengths, False, key=lambda length: first[:length] != second[:length])


def _forward(model: Any, texts: Sequence[_Text], parts: Sequence[Ids]) -> Tensor:
    logits: list[Tensor] = []
    packed: list[tuple[_Text, Ids]] = []
    size = 0
    for row, (text, part) in enumerate(zip(texts, parts, strict=True), start=1):
        packed.append((text, part))
        size += len(part)
        if size >= TOKENS_PER_PASS or row == len(texts):
            logits.append(_one_pass(model, packed))
            packed, size = [], 0
    return torch.cat(logits)


def _one_pass(model: Any, packed: Sequence[tuple[_Text, Ids]]) -> Tensor:
    ids = torch.tensor([[token for _, part in packed for token in part]], device=model.device)
    positions = [position for text, part in packed for position in range(text.length, text.length + len(part))]
    last = torch.zeros_like(ids, dtype=torch.bool)
    last[0, torch.tensor([len(part) for _, part in packed]).cumsum(0) - 1] = True
    usual, model.config._attn_implementation = model.config._attn_implementation, _ATTENTION
    try:
        with predicting_only(model, last):
            inputs = {"input_ids": ids, "position_ids": torch.tensor([positions], device=model.device)}
            logits: Tensor = model(**inputs, use_cache=False, packed=packed).logits[0]
    finally:
        model.config._attn_implementation = usual
    for text, part in packed:
        text.length += len(part)
    return logits


def _attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    packed: Sequence[tuple[_Text, Ids]],
    **options: Any,
) -> tuple[Tensor, None]:
    lengths = [len(part) for _, part in packed]
    outputs = []
    for (text, _), asking, new in zip(
        packed, torch.split(query, lengths, 2), torch.split(torch.cat([key, value]), lengths, 2), strict=True
    ):
        states, mask = text.extended(module.layer_idx, new), None
        if text.length and new.size(2) > 1:
            mask = new.new_zeros(1, 1, new.size(2), states.size(2))
            mask[..., text.length :] = torch.full_like(mask[..., text.length :], -torch.inf).triu(1)
        outputs.append(sdpa_attention_forward(module, asking, states[:1], states[1:], mask, **options)[0])
    return torch.cat(outputs, 1), None


AttentionInterface.register(_ATTENTION, _attend)
