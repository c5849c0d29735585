"""Messages from a launcher's first process to the others. It starts no process group, so a stage may start its own."""

import datetime
import functools
import os
from collections import Counter
from typing import Any

import evoh

WAIT = datetime.timedelta(days=30)
"""The other ranks wait through whole stages. The launcher ends them if the first rank dies."""

_messages: Counter[str] = Counter()


def broadcast(channel: str, message: str) -> str:
    """Call on every rank. Each gets the first rank's message, and the first rank does not wait for them."""
    store, rank = _store()
    _messages[channel] += 1
    # A launcher that restarts its processes keeps the store.
    key = f"evoh/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')}/{channel}/{_messages[channel]}"
    if rank == 0:
        store.set(key, message)
        return message
    store.wait([key], WAIT)
    return str(store.get(key).decode())


@functools.cache
def _store() -> tuple[Any, int]:
    from torch.distributed.rendezvous import rendezvous

    try:
        store, rank, _ = next(rendezvous("env://"))
    except ValueError as error:
        raise evoh.InputError(f"WORLD_SIZE is set, but no launcher started this process: {error}") from None
    return store, rank
