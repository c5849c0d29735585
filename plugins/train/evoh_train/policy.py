"""The policy `transformers`: a causal language model in this process."""

import functools
import gc
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import evoh
from evoh_train.libraries import require
from evoh_train.options import Count, NonNegative
from evoh_train.serving import Server


@dataclass
class Transformers(evoh.Policy):
    """Runs a model locally, on a GPU if there is one, and batches the calls of all live episodes."""

    model: str | None = None
    """A hub name, a folder or a LoRA adapter. A stage's `weights` take its place."""
    temperature: NonNegative = 0.4
    """Zero takes the likeliest token."""
    max_tokens: Count = 512
    max_prompt_tokens: Count | None = None
    """A longer prompt sheds history. By default, what the model's context leaves beside the reply."""
    thinking: bool | None = None
    """The chat template's `enable_thinking`. By default, the template's own choice."""
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """`auto` is bfloat16 on a GPU and float32 on a CPU."""
    batch_size: evoh.Operational[Count] = 256
    """The most replies sampled together."""
    threads: evoh.Operational[Count | None] = None
    """CPU threads for torch. By default, torch's choice."""

    def __post_init__(self) -> None:
        self._server: Server | None = None
        self._has_weights = False

    def check(self) -> None:
        require("The policy 'transformers'")
        if not self.model:
            raise evoh.InputError(
                "Its policy has no model. Set `model` to a hub name or a folder, "
                "or give the stage `weights` that were made for this role."
            )
        is_path = self.model.startswith((".", "/", "~")) or self.model.count("/") > 1
        if is_path and not (self._has_weights or self._folder.exists()):
            raise evoh.InputError(f"Cannot load the model {self.model!r}: there is no such folder.")

    def use_weights(self, folder: Path) -> None:
        self.model, self._server, self._has_weights = str(folder), None, True

    async def reply(self, request: evoh.Request) -> evoh.Reply:
        self._server = self._server or self._load()
        return await self._server.reply(request)

    async def close(self) -> None:
        self._server = None

    def prepare(self) -> str:
        """Set torch up for this policy, and return where its model is."""
        self.check()
        import torch

        if self.threads:
            torch.set_num_threads(self.threads)
        if torch.cuda.is_available():
            # An earlier stage's trainer is full of reference cycles.
            gc.collect()
            torch.cuda.empty_cache()
        return str(self._folder.absolute()) if self._folder.exists() else str(self.model)

    @property
    def _folder(self) -> Path:
        return Path(os.path.expanduser(self.model or ""))  # noqa: PTH111

    def prompt_limit(self, model: Any) -> int:
        context: int = getattr(model.config.get_text_config(), "max_position_embeddings", 2**31)
        return self.max_prompt_tokens or max(context - self.max_tokens, context // 2)

    def _load(self) -> Server:
        source = self.prepare()
        import torch

        from evoh_train.models import choose_dtype, load_chat, load_model
        from evoh_train.sampling import sample

        model = load_model(source, choose_dtype(self.dtype)).to("cuda" if torch.cuda.is_available() else "cpu")
        chat = load_chat(source, model, self.thinking)
        sampler = functools.partial(sample, model, chat, batch_size=self.batch_size)
        return Server(chat, sampler, self.temperature, self.max_tokens, self.prompt_limit(model))


def trainable_policy(job: evoh.Job, role: str) -> Transformers:
    policy = job.policy(role)
    if not isinstance(policy, Transformers):
        key = "policy" if role == "actor" else f"roles.{role}"
        raise evoh.InputError(f"The stage {job.name!r} can only train a local model. Set {key}=transformers.")
    return policy
