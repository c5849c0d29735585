"""The options that SFT and GRPO share."""

from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

import evoh
from evoh import Count
from evoh_train.libraries import launched_with_fsdp

Positive = Annotated[float, Meta(gt=0)]
NonNegative = Annotated[float, Meta(ge=0)]
Share = Annotated[float, Meta(ge=0, lt=1)]


@dataclass(frozen=True)
class Lora:
    """An adapter on all linear layers but the head. It is merged into the weights at the end."""

    rank: Count = 64
    alpha: Count = 128


@dataclass(kw_only=True)
class Training(evoh.Stage):
    """A stage that trains the model of a `transformers` policy."""

    role: str = "actor"
    """The role whose weights it trains."""
    optimizer: Literal["adamw", "muon"] = "adamw"
    """Muon takes the layers' matrices, scaled to share AdamW's learning rate, and leaves the rest to AdamW."""
    learning_rate: Positive = 1e-5
    schedule: Literal["constant", "linear", "cosine"] = "cosine"
    warmup: Share = 0.1
    """The share of the run over which the learning rate rises from zero."""
    weight_decay: NonNegative = 0.0
    max_grad_norm: Positive = 1.0
    lora: Lora | None = None
    """Train an adapter instead of all weights."""
    micro_batch: evoh.Operational[Count] = 16
    """The most rows in one forward pass."""
    micro_batch_tokens: evoh.Operational[Count | None] = None
    """The most tokens in one forward pass, padding included. A longer row gets a pass of its own."""
    gradient_checkpointing: evoh.Operational[bool] = False

    distributed = True

    def check(self, job: evoh.Job) -> None:
        if self.optimizer == "muon" and launched_with_fsdp():
            raise evoh.InputError("Muon needs whole matrices, and FSDP splits them. Use optimizer=adamw, or DDP.")

    def rows_per_pass(self, longest: int) -> int:
        """How many rows fit in one forward pass, if the longest of them has this many tokens."""
        if self.micro_batch_tokens is None:
            return self.micro_batch
        return max(1, min(self.micro_batch, self.micro_batch_tokens // longest))
