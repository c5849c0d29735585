"""The layout of a stage's folder, and how to find the stages of a run."""

import os
from pathlib import Path
from typing import Any

from msgspec import Struct

from evoh.contracts.errors import InputError
from evoh.contracts.paths import typed_path
from evoh.contracts.records import FORMAT_VERSION, Call, Edit, Episode, Metrics
from evoh.storage.files import read_json
from evoh.storage.logs import Log
from evoh.storage.summary import Summary


class StageRecord(Struct, kw_only=True):
    """`stage.json`: what the stage is, and whether it is done."""

    version: int = FORMAT_VERSION
    stage: str
    """The name of the stage component."""
    key: str
    identity: dict[str, Any]
    """The config that its results depend on, without defaults."""
    memory: str = ""
    """A fingerprint of the memory that it started from."""
    memory_tested_on: list[str] = []
    """The evaluation splits that this memory had learned from by then."""
    code: dict[str, str] = {}
    """A fingerprint of each installed plugin's source when the stage started, by plugin."""
    done: bool = False
    played_bytes: int | None = None
    """The size of `episodes.jsonl` when its summary was made. Another size means that the stage needs finishing."""


class _Mark(Struct):
    """How long the logs without step numbers were when a step began."""

    step: int
    sizes: tuple[int, int]


class StageFolder:
    """Typed access to one stage's files. It is safe to read while the stage runs."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.episodes = Log(path / "episodes.jsonl", Episode)
        self.errors = Log(path / "errors.jsonl", Episode)
        self.attempts = Log(path / "attempts.jsonl", Episode)
        self.calls = Log(path / "calls.jsonl", Call)
        self.edits = Log(path / "edits.jsonl", Edit)
        self.metrics = Log(path / "metrics.jsonl", Metrics)
        self.memory = path / "memory"
        self.weights = path / "weights"
        self._marks = Log(path / ".marks.jsonl", _Mark)

    def mark(self, step: int) -> None:
        self._marks.append(_Mark(step, (self.calls.size(), self.attempts.size())))

    def rewind(self, step: int) -> None:
        """Drop what learning logged after this step, since it is about to be done again."""
        self.edits.keep(lambda edit: edit.step <= step)
        self.metrics.keep(lambda metrics: metrics.step <= step)
        if undone := next((mark for mark in self._marks if mark.step > step), None):
            self.calls.cut_to(undone.sizes[0])
            self.attempts.cut_to(undone.sizes[1])
        self._marks.keep(lambda mark: mark.step <= step)

    def record(self) -> StageRecord | None:
        path = self.path / "stage.json"
        return read_json(path, StageRecord) if path.exists() else None

    def summary(self) -> Summary | None:
        path = self.path / "summary.json"
        return read_json(path, Summary) if path.exists() else None


def open_run(folder: str | Path) -> dict[str, StageFolder]:
    """The stages that a run has started, by name and in order. An evaluation is one stage, named after its folder."""
    import yaml

    folder = typed_path(folder)
    if (folder / "stage.json").exists():
        return {Path(os.path.normpath(folder.absolute())).name: StageFolder(folder)}
    if not (folder / "config.yaml").exists():
        configs = (*folder.glob("*/config.yaml"), *folder.glob("rows/*/*/config.yaml"))
        inside = sorted(str(path.parent) for path in configs)[:5]
        hint = f" Did you mean {', '.join(inside)}?" if inside else ""
        raise InputError(f"{folder} is not a run folder: it has no config.yaml.{hint}")
    try:
        order = list(yaml.safe_load((folder / "config.yaml").read_bytes())["stages"])
    except (yaml.YAMLError, KeyError, TypeError):
        order = []
    started = sorted(path.parent.name for path in folder.glob("*/stage.json"))
    started.sort(key=lambda name: order.index(name) if name in order else len(order))
    return {name: StageFolder(folder / name) for name in started}
