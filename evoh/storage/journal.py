"""Where a stage keeps its unfinished episodes. The plugin `resume` writes and reads them."""

from collections.abc import Iterator
from pathlib import Path

from evoh.contracts.records import Episode
from evoh.plugins.registry import registry

JOURNALS = "journal"


def unfinished_episodes(stage: Path) -> Iterator[Episode]:
    if any((stage / JOURNALS).glob("*")):
        registry().require("resume", f"Reading {stage / JOURNALS}")
        yield from registry().manager.hook.evoh_unfinished_episodes(folder=stage)
