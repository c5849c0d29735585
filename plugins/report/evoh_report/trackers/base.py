"""What the trackers share: which figures they send, and that their faults never stop a run."""

import contextlib
import importlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal

from evoh import Episode, InputError, Metrics, StageFolder, hookimpl, warn

Axis = Literal["step", "episode"]


class Tracker(ABC):
    """Sends each line of `metrics.jsonl` by step and, outside training, running means by episode."""

    def __init__(self, package: str) -> None:
        try:
            importlib.import_module(package)
        except ImportError as error:
            raise InputError(f"The tracker {package!r} cannot start: {error}. Run `pip install {package}`.") from None
        self._package = package
        self._totals: dict[Path, Counter[str]] = {}
        self._failed = False

    @abstractmethod
    def send(self, folder: Path, axis: Axis, position: int, values: Mapping[str, float]) -> None:
        """Record the figures of the stage in this folder."""

    @abstractmethod
    def close(self) -> None: ...

    @hookimpl
    def evoh_metrics_logged(self, folder: Path, metrics: Metrics) -> None:
        if not self._failed:
            with self._guarded():
                self.send(folder, "step", metrics.step, metrics.values)

    @hookimpl
    def evoh_episode_finished(self, folder: Path, episode: Episode) -> None:
        if self._failed or episode.stop == "error" or episode.update is not None:
            return
        with self._guarded():
            # The file already has this episode, after those from before a resume.
            new = [episode] if folder in self._totals else StageFolder(folder).episodes
            totals = self._totals.setdefault(folder, Counter())
            for each in new:
                totals.update(count=1, success=int(each.won), turns=len(each.turns), harness_calls=each.harness_calls)
            means = {f"episodes/{name}": total / totals["count"] for name, total in totals.items() if name != "count"}
            self.send(folder, "episode", totals["count"], means)

    @hookimpl
    def evoh_run_finished(self) -> None:
        with self._guarded():
            self.close()

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._failed = True
            reason = f"{type(error).__name__}: {error}"
            warn(f"the tracker {self._package!r} is off from here ({reason}). The run's own files are whole.")
