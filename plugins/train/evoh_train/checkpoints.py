"""Checkpoints get their number only once they are whole."""

import shutil
from collections.abc import Collection
from pathlib import Path


class Checkpoints:
    """The folders `checkpoints/STEP` of one stage. The trainer writes to `draft`."""

    def __init__(self, stage: Path) -> None:
        self._folder = stage / "checkpoints"
        self.draft = self._folder / ".draft"

    def path(self, step: int) -> Path:
        return self._folder / str(step)

    def drafted(self, step: int) -> Path:
        return self.draft / f"checkpoint-{step}"

    def latest(self) -> int:
        """The step of the newest one, or 0."""
        return max(self._steps(), default=0)

    def commit(self, step: int, also_keep: Collection[int] = ()) -> None:
        self.drafted(step).rename(self.path(step))
        for old in set(self._steps()) - {step, *also_keep}:
            # Renamed first, so that a kill cannot leave half a checkpoint under its number.
            shutil.rmtree(self.path(old).rename(self.draft / f"spent-{old}"))

    def clear_draft(self) -> None:
        shutil.rmtree(self.draft, ignore_errors=True)

    def _steps(self) -> list[int]:
        return [int(path.name) for path in self._folder.glob("*") if path.name.isdigit()]
