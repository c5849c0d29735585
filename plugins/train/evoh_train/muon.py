"""Muon for the layers' matrices, with AdamW for the rest.

torch's own Muon takes matrices only, and works in bfloat16, one matrix at a time, which is slow on most CPUs.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.95
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
ITERATIONS = 5
ADAMW_RMS = 0.2
"""The typical size of AdamW's update. Matching it lets both share a learning rate."""


class Muon(torch.optim.AdamW):
    """Parameter groups with `muon=True` get orthogonalised Nesterov momentum."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            alike: dict[tuple[int, ...], list[Tensor]] = defaultdict(list)
            for matrix in group["params"] if group.get("muon") else ():
                if matrix.grad is not None:
                    alike[tuple(matrix.shape)].append(matrix)
            for shape, matrices in alike.items():
                updates = _orthogonalized(torch.stack([self._momentum(matrix) for matrix in matrices]))
                for matrix, update in zip(matrices, updates, strict=True):
                    matrix.mul_(1 - group["lr"] * group["weight_decay"])
                    matrix.add_(update, alpha=-group["lr"] * ADAMW_RMS * max(shape) ** 0.5)
                    # AdamW passes over a parameter with no gradient.
                    matrix.grad = None
        return super().step(closure)

    def _momentum(self, matrix: Any) -> Tensor:
        if not (state := self.state[matrix]):
            # AdamW expects a step count in every state that it loads.
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(matrix))
        return torch.lerp(matrix.grad, state["momentum"].lerp_(matrix.grad, 1 - MOMENTUM), MOMENTUM)


def muon_for(model: Any, learning_rate: float, weight_decay: float) -> Muon:
    """The embeddings, the head and the norms are left to AdamW, with no weight decay."""
    outer = {id(layer.weight) for layer in (model.get_input_embeddings(), model.get_output_embeddings())}
    trained = [each for each in model.parameters() if each.requires_grad]
    inner = {id(each) for each in trained if each.ndim == 2} - outer
    groups = [
        {"params": [each for each in trained if id(each) in inner], "muon": True},
        {"params": [each for each in trained if id(each) not in inner], "weight_decay": 0.0},
    ]
    return Muon(groups, lr=learning_rate, weight_decay=weight_decay, fused=True)


def _orthogonalized(matrices: Tensor) -> Tensor:
    if matrices.size(1) > matrices.size(2):
        return _orthogonalized(matrices.mT).mT
    a, b, c = NEWTON_SCHULZ
    matrices = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=1e-7)
    for _ in range(ITERATIONS):
        gram = matrices @ matrices.mT
        matrices = torch.baddbmm(matrices, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), matrices, beta=a)
    return matrices
