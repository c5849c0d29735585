"""GRPO's sampling on vLLM. TRL starts the engine or connects to the server, and sends it each update's weights."""

import math
from collections.abc import Sequence
from typing import Any

from accelerate.utils import gather_object

import evoh
from evoh_train.chat import Chat
from evoh_train.grpo.options import GrpoOptions
from evoh_train.serving import Draw, cut_at_stop
from evoh_train.trl_internals import GrpoBase
from evoh_train.vllm_engine import generate


def vllm_arguments(stage: GrpoOptions, context: int) -> dict[str, Any]:
    """For TRL's config. Sleep mode stays off: it would push all weights again on every turn."""
    if stage.vllm is None:
        return {}
    # With its correction switched off, TRL would not measure the gap. A weight clamped to 1 has the same effect.
    unweighted = stage.importance_weight == "none"
    return {
        "use_vllm": True,
        "vllm_mode": stage.vllm.mode,
        "vllm_server_base_url": stage.vllm.url,
        "vllm_tensor_parallel_size": stage.vllm.tensor_parallel,
        "vllm_gpu_memory_utilization": stage.vllm.gpu_memory,
        "vllm_max_model_length": context,
        "vllm_importance_sampling_correction": True,
        "vllm_importance_sampling_mode": "token_truncate" if unweighted else stage.importance_weight,
        "vllm_importance_sampling_clip_min": 1.0 if unweighted else None,
        "vllm_importance_sampling_clip_max": math.nextafter(1.0, 2.0) if unweighted else stage.importance_cap,
    }


def sample_on_vllm(trainer: GrpoBase, chat: Chat, draws: Sequence[Draw]) -> list[evoh.Tokens]:
    """Call on every rank."""
    if trainer.colocated_engine is None:
        return _sample_on_server(trainer, chat, draws)
    trainer.send_weights_to_vllm()
    return generate(trainer.colocated_engine, chat, draws)


def _sample_on_server(trainer: GrpoBase, chat: Chat, draws: Sequence[Draw]) -> list[evoh.Tokens]:
    """TRL's calls are collective and take one set of settings, so every rank makes one for each set that any has.

    The server gets no stop strings, because it would also honour them inside the thinking.
    """
    found: dict[int, evoh.Tokens] = {}
    settings = [(draw.temperature, draw.max_tokens) for draw in draws]
    for temperature, max_tokens in sorted(set(gather_object(settings))):
        rows = [row for row, own in enumerate(settings) if own == (temperature, max_tokens)]
        prompts = [draws[row].prompt_ids for row in rows]
        found.update(zip(rows, trainer.generate_on_server(prompts, temperature, max_tokens, chat.end_ids), strict=True))
    return [cut_at_stop(chat, draw, found[row]) for row, draw in enumerate(draws)]
