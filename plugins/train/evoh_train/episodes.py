"""Reads the episodes that a stage learns from."""

from collections.abc import Iterator
from pathlib import Path

import evoh


def training_episodes(path: Path) -> Iterator[evoh.Episode]:
    """Episodes of an evaluation split are refused, so that a result on it keeps its meaning."""
    for episode in evoh.read_episodes(path):
        if episode.split not in ("train", ""):
            raise evoh.InputError(f"{path} has episodes of the split {episode.split!r}. Only `train` is for learning.")
        yield episode
