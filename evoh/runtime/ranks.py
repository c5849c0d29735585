"""This process's place among those of a launcher."""

import os

from evoh.contracts.errors import InputError
from evoh.plugins.registry import registry


def launcher_rank() -> int:
    """This process's rank under torchrun or accelerate, and 0 without a launcher."""
    return int(os.environ.get("RANK", "0")) if "WORLD_SIZE" in os.environ else 0


def broadcast(channel: str, message: str = "") -> str:
    """Call on every rank. Each gets the first rank's next message on this channel."""
    if os.environ.get("WORLD_SIZE", "1") == "1":
        return message
    received: str | None = registry().manager.hook.evoh_broadcast(channel=channel, message=message)
    if received is None:
        raise InputError("Several processes need a training plugin, and none is loaded. `evoh doctor` gives the fix.")
    return received
