"""Pads rows into batches, and skips the work that a forward pass spends on predictions that nobody reads."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

IGNORED = -100


@contextlib.contextmanager
def predicting_only(model: Any, wanted: Tensor) -> Iterator[None]:
    """Within the block, the model's logits have the shape (1, wanted positions, vocabulary).

    Nothing attends to the output of the last layer's MLP, so that is computed for the wanted positions alone too.
    """
    index = wanted.flatten().nonzero()[:, 0]

    def select(module: object, inputs: tuple[Tensor]) -> Tensor:
        return inputs[0].flatten(0, 1).index_select(0, index)[None]

    def spread(module: object, inputs: object, output: Tensor) -> Tensor:
        return (
            output.new_zeros(wanted.numel(), output.size(-1)).index_copy_(0, index, output[0]).view(*wanted.shape, -1)
        )

    with contextlib.ExitStack() as hooks:
        hooks.enter_context(model.get_output_embeddings().register_forward_pre_hook(select))
        layer = getattr(model.base_model, "layers", [None])[-1]
        mlp: Any = getattr(layer, "mlp", None)
        # A checkpointed layer runs again in the backward pass, when the hooks are gone.
        if hasattr(mlp, "down_proj") and not (model.training and model.is_activation_checkpointing):
            hooks.enter_context(mlp.register_forward_pre_hook(select))
            hooks.enter_context(mlp.register_forward_hook(spread))
        yield


def padded(rows: Sequence[Any], fill: float) -> torch.Tensor:
    """Stack rows of any lengths, filling on the right. The type of `fill` is that of the result."""
    table = np.full((len(rows), max(map(len, rows))), fill, dtype=np.int64 if isinstance(fill, int) else np.float32)
    for target, row in zip(table, rows, strict=True):
        target[: len(row)] = row
    return torch.from_numpy(table)
