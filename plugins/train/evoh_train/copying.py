"""Teaches an untrained model to copy from its prompt, which a pretrained one can already do.

Copying takes an induction circuit: one head marks each position with the token before it, and a later head finds
the mark that matches the current token. From random weights neither head is of use without the other, so training
stalls for longer than a CPU run lasts. With the first head wired by hand, the second forms in about 60 steps.
"""

import random
from collections.abc import Sequence
from typing import Any

import torch

from evoh_train.lean import IGNORED
from evoh_train.muon import muon_for

ROPE_THETA = 1e6
"""Most of a head's dimensions then hardly rotate within a prompt, so they can match tokens at any distance."""
EMBEDDING_STD = 0.1
"""Large enough that the layers' outputs do not drown a token's identity."""
LEARNING_RATE = 8e-3
WARMUP = 0.03
ROWS, ROW_LENGTH = 16, 48


def teach_copying(model: Any, tokens: Sequence[int], steps: int, rng: random.Random) -> None:
    """Wire the model, then train it on random runs of `tokens` that repeat. It sees no environment's text."""
    with torch.no_grad():
        model.get_input_embeddings().weight.normal_(std=EMBEDDING_STD)
        for layer in model.model.layers:
            _pass_values_through(layer.self_attn)
        _attend_to_previous_token(model)
    optimizer = muon_for(model, LEARNING_RATE, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / (WARMUP * steps), 1 - step / steps)
    )
    for _ in range(steps):
        ids, labels = zip(*(_repeating_row(tokens, rng) for _ in range(ROWS)), strict=True)
        model(input_ids=torch.tensor(ids), labels=torch.tensor(labels), use_cache=False).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()


def _pass_values_through(attention: Any) -> None:
    """The output undoes the values' rotation. With tied embeddings, attending to a token then makes it likelier."""
    rotation = _rotation(attention.v_proj.in_features) * 0.3
    attention.v_proj.weight.copy_(rotation)
    attention.o_proj.weight.copy_(rotation.T)


def _attend_to_previous_token(model: Any) -> None:
    """Half of the first layer's heads get a constant key, and a query that is that key rotated back one position."""
    attention, width = model.model.layers[0].self_attn, model.config.hidden_size
    size, heads = attention.head_dim, max(1, model.config.num_attention_heads // 2)
    # The projections have no bias, so the first dimension of every embedding serves as one.
    model.get_input_embeddings().weight[:, 0] = 3 * EMBEDDING_STD
    angles = model.model.rotary_emb.inv_freq[: max(1, size // 6)]
    for head in range(heads):
        fastest = head * size + torch.arange(len(angles))
        attention.k_proj.weight[fastest, 0] = 1.0
        attention.q_proj.weight[fastest, 0] = angles.cos()
        attention.q_proj.weight[fastest + size // 2, 0] = -angles.sin()
    attention.q_norm.weight.fill_(3.0)
    # They write in other directions than they read, so that the token before is not taken for the token itself.
    read, write = _rotation(width)[: heads * size], _rotation(width)[:, : heads * size]
    read[:, 0], write[0] = 0.0, 0.0
    attention.v_proj.weight[: heads * size] = read * 0.5
    attention.o_proj.weight[:, : heads * size] = write * 3 * EMBEDDING_STD


def _rotation(size: int) -> torch.Tensor:
    return torch.nn.init.orthogonal_(torch.empty(size, size))


def _repeating_row(tokens: Sequence[int], rng: random.Random) -> tuple[list[int], list[int]]:
    """Random tokens, then pieces of them. Only the pieces have labels."""
    source = rng.choices(tokens, k=rng.randint(6, 20))
    row = list(source)
    while len(row) < ROW_LENGTH:
        start = rng.randrange(len(source) - 2)
        row += source[start : start + rng.randint(3, 10)]
    return row[:ROW_LENGTH], [IGNORED] * len(source) + row[len(source) : ROW_LENGTH]
