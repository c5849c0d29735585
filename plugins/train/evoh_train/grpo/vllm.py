"""Sampling on vLLM through TRL, which pushes the weights once for each update."""

from collections.abc import Sequence
from typing import Any

from accelerate.utils import gather_object

import evoh
from evoh_train.chat import Chat
from evoh_train.grpo.options import Vllm
from evoh_train.serving import Draw
from evoh_train.trl_internals import GrpoBase


def vllm_arguments(vllm: Vllm | None, context: int) -> dict[str, Any]:
    """For TRL's config. Sleep mode stays off: it would push all weights again on every turn."""
    if vllm is None:
        return {}
    return {
        "use_vllm": True,
        "vllm_mode": vllm.mode,
        "vllm_server_base_url": vllm.url,
        "vllm_tensor_parallel_size": vllm.tensor_parallel,
        "vllm_gpu_memory_utilization": vllm.gpu_memory,
        "vllm_max_model_length": context,
    }


def sample_on_vllm(trainer: GrpoBase, chat: Chat, draws: Sequence[Draw]) -> list[evoh.Tokens]:
    """TRL's calls are collective and take one set of settings, so every rank makes one for each set that any has."""
    found: dict[int, evoh.Tokens] = {}
    for settings in sorted(set(gather_object([_settings(draw) for draw in draws]))):
        rows = [row for row, draw in enumerate(draws) if _settings(draw) == settings]
        prompts = [draws[row].prompt_ids for row in rows]
        found.update(zip(rows, trainer.generate_on_vllm(prompts, *settings, chat.end_ids), strict=True))
    return [found[row] for row in range(len(draws))]


def _settings(draw: Draw) -> tuple[float, int, tuple[str, ...]]:
    return draw.temperature, draw.max_tokens, draw.stop
