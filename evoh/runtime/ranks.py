"""This process's place among those of a launcher."""

import os


def launcher_rank() -> int:
    """This process's rank under torchrun or accelerate, and 0 without a launcher."""
    return int(os.environ.get("RANK", "0")) if "WORLD_SIZE" in os.environ else 0
