"""Skips the work that a forward pass spends on positions whose prediction nobody reads."""

import contextlib
import functools
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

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


def score_labels_only(model: Any, temperature: float = 1.0) -> None:
    """Replace TRL's fused head, which on a CPU scores every position of the prompt. Padding must be on the right."""
    forward = model.forward

    @functools.wraps(forward)
    def lean_forward(*, fused_lm_head: bool = False, **inputs: Any) -> Any:
        if not fused_lm_head:
            return forward(**inputs)
        labels = torch.nn.functional.pad(inputs["labels"][:, 1:], (0, 1), value=IGNORED)
        wanted = labels != IGNORED
        with predicting_only(model, wanted):
            logits = forward(input_ids=inputs["input_ids"], use_cache=False).logits[0]
        logprobs, targets = (logits.float() / temperature).log_softmax(-1), labels[wanted]

        def placed(values: Tensor) -> Tensor:
            return values.new_zeros(wanted.shape).masked_scatter(wanted, values)[:, :-1]

        return SimpleNamespace(
            log_probs=placed(logprobs.gather(1, targets[:, None])[:, 0]),
            entropy=placed(-(logprobs.exp() * logprobs).sum(-1).detach()),
            is_top1=placed(logprobs.argmax(-1) == targets),
            label_mask=wanted[:, :-1],
        )

    model.forward = lean_forward
