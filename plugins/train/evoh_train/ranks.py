"""Lets the first rank run ordinary single-process code while the others sample for it."""

import atexit
import datetime
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch.distributed as dist

import evoh
from evoh_train.serving import Draw, Sampler

T = TypeVar("T")

PATIENCE = datetime.timedelta(days=1)
"""The first rank may wait long for a service. A rank that dies closes its connections, which ends the wait."""


@atexit.register
def _leave() -> None:
    if dist.is_available() and dist.is_initialized():
        dist.destroy_process_group()


class Ranks:
    """The processes of a launcher, or this one alone."""

    def __init__(self) -> None:
        launched = dist.is_available() and dist.is_initialized()
        self.rank, self.size = (dist.get_rank(), dist.get_world_size()) if launched else (0, 1)
        self._group = dist.new_group(backend="gloo", timeout=PATIENCE) if self.size > 1 else None

    def lead(self, work: Callable[[], T], sampler: Sampler | None = None) -> T:
        """Call on every rank. The first does the work, and all get its result or its failure."""
        if self.rank:
            while True:
                kind, content = self._broadcast(None)
                if kind == "done":
                    return content  # type: ignore[no-any-return]
                if kind == "failed" or sampler is None:
                    raise evoh.EvohError(f"Rank {self.rank} stops, because the first rank did.")
                self._sample_share(sampler, content)
        try:
            result = work()
        except evoh.EvohError:
            self._broadcast(("failed", None))
            raise
        self._broadcast(("done", result))
        return result

    def sample(self, sampler: Sampler, draws: Sequence[Draw]) -> Sequence[evoh.Tokens]:
        """Call within `lead`. Every rank's sampler is called once, even with nothing to sample."""
        if self.size == 1:
            return sampler(draws)
        self._broadcast(("sample", draws))
        return self._sample_share(sampler, draws)

    def _sample_share(self, sampler: Sampler, draws: Sequence[Draw]) -> list[evoh.Tokens]:
        # Neighbours are members of one group, and often share a prompt.
        start, end = (len(draws) * rank // self.size for rank in (self.rank, self.rank + 1))
        shares: list[Any] = [None] * self.size
        dist.all_gather_object(shares, sampler(draws[start:end]), group=self._group)
        return [tokens for share in shares for tokens in share]

    def _broadcast(self, message: object) -> Any:
        box = [message]
        if self.size > 1:
            dist.broadcast_object_list(box, src=0, group=self._group)
        return box[0]
