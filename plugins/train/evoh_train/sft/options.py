"""The options of the stage `sft`."""

from dataclasses import dataclass

import evoh
from evoh import Count
from evoh_train.options import Positive, Training


@dataclass(kw_only=True)
class SftOptions(Training):
    calls: tuple[str, ...] = ("turns",)
    """What to imitate: `turns`, or roles whose recorded calls to take, such as `consolidator`."""
    wins_only: bool = True
    """Leave out the episodes that were lost, with the calls made in them."""
    skip_unsupported: bool = False
    """Leave out replies that the model's format cannot carry, such as two calls for Llama. By default, stop."""
    epochs: Positive = 1.0
    steps: Count | None = None
    """Train for this many steps, whatever `epochs` says."""
    max_rows: Count | None = None
    """Train on a sample of at most this many rows."""
    batch: Count = 16
    """Rows in one step, over all processes."""
    save_every: evoh.Operational[Count] = 500
    """Steps between checkpoints."""
