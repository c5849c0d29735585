"""The layout of a stage's folder, whether its contents can be trusted, and how to find the stages of a run."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct

from evoh.contracts.errors import InputError
from evoh.contracts.paths import typed_path
from evoh.contracts.records import FORMAT_VERSION, Call, Edit, Episode, Metrics
from evoh.display import say
from evoh.storage.files import read_json
from evoh.storage.fingerprints import fingerprint
from evoh.storage.journal import JOURNALS, unfinished_episodes
from evoh.storage.logs import Log
from evoh.storage.summary import Summary

FIGURES = ("episodes.jsonl", "summary.json", "edits.jsonl", "metrics.jsonl")
"""The files that results are read from."""
OUTPUTS = (*FIGURES, "calls.jsonl", "attempts.jsonl", "memory", "weights")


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
    """The size of `episodes.jsonl` when its summary was made. It shows damage in a record that lacks `wrote`."""
    read: dict[str, dict[str, str]] = {}
    """By the key of each earlier stage that it took inputs from: the fingerprints of those inputs, by name."""
    wrote: dict[str, str] = {}
    """The fingerprints of its outputs when it finished, by name."""


class _Mark(Struct):
    """How long the logs without step numbers were when a step began."""

    step: int
    sizes: tuple[int, int]


class StageFolder:
    """Reads one stage's folder, which is safe while the stage runs: `for episode in folder.episodes: ...`.

    `episodes`, `errors`, `attempts`, `calls`, `edits` and `metrics` iterate over the records in the `.jsonl` file of
    that name. `path` is the folder, and `memory` and `weights` are the paths of those outputs.
    """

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
        self.journals = path / JOURNALS
        self._marks = Log(path / ".marks.jsonl", _Mark)

    def mark(self, step: int) -> None:
        """Note where this step begins in the logs, for `rewind`. A stage calls `Job.start_step` instead."""
        self._marks.append(_Mark(step, (self.calls.size(), self.attempts.size())))

    def rewind(self, step: int) -> None:
        """Drop what learning logged after this step, since it is about to be done again."""
        self.edits.keep(lambda edit: edit.step <= step)
        self.metrics.keep(lambda metrics: metrics.step <= step)
        if undone := next((mark for mark in self._marks if mark.step > step), None):
            self.calls.cut_to(undone.sizes[0])
            self.attempts.cut_to(undone.sizes[1])
        self._marks.keep(lambda mark: mark.step <= step)

    def unfinished(self) -> Iterator[Episode]:
        """The journaled episodes that are running or were interrupted, with their turns so far and no prompts."""
        return unfinished_episodes(self.path)

    def record(self) -> StageRecord | None:
        """The contents of `stage.json`, or None if the stage has not started."""
        path = self.path / "stage.json"
        return read_json(path, StageRecord) if path.exists() else None

    def summary(self) -> Summary | None:
        """The contents of `summary.json`, or None if the stage has not written one."""
        path = self.path / "summary.json"
        return read_json(path, Summary) if path.exists() else None

    def fingerprints(self, names: Iterable[str]) -> dict[str, str]:
        """A hash of each named output that exists. Hidden files, such as a file manager leaves, do not count."""
        paths = [self.path / name for name in names]
        return {path.name: fingerprint(path, with_hidden=False) for path in paths if path.exists()}

    def changed_outputs(self, names: Iterable[str] = OUTPUTS) -> list[str]:
        """Those of these outputs that were edited, cut or deleted after the stage finished."""
        record = self.record()
        if record is None or not record.done:
            return []
        if not record.wrote and record.played_bytes is not None:
            changed = {"episodes.jsonl": self.episodes.size() != record.played_bytes}
            changed["summary.json"] = not (self.path / "summary.json").exists()
            return [name for name in names if changed.get(name)]
        recorded = [name for name in names if name in record.wrote]
        now = self.fingerprints(recorded)
        return [name for name in recorded if now.get(name) != record.wrote[name]]

    def changed_inputs(self) -> list[str]:
        """A message for each input, of this stage or of one that it builds on, that has changed since it was used."""
        record = self.record()
        if record is None or not record.read:
            return []
        beside = [StageFolder(path.parent) for path in sorted(self.path.parent.glob("*/stage.json"))]
        finished = [(each, found.key) for each in beside if (found := each.record()) and found.done]
        messages = []
        for key, used in record.read.items():
            makers = [each for each, its_key in finished if its_key == key]
            # An input that was deleted to save space changes no result.
            same = next((each for each in makers if each.fingerprints(used).items() <= used.items()), None)
            if same:
                messages += same.changed_inputs()
            elif makers:
                messages.append(
                    f"{makers[0].path} ({', '.join(used)}) has changed since {self.path} used it. Restore it, or "
                    f"delete {self.path.resolve()} and the stages that use it to run them again."
                )
        return list(dict.fromkeys(messages))

    def faults(self) -> list[str]:
        """Why this stage's figures cannot be trusted, if they cannot. Each message names its cause and a fix."""
        if self.path.is_symlink() and not self.path.exists():
            return [
                f"{self.path} is a broken link to {self.path.readlink()}. Copy or move the shared folder along with "
                "the run, or delete the link to run the stage again."
            ]
        try:
            if self.record() is None:
                in_run = any((each / "config.yaml").exists() for each in (self.path, self.path.parent))
                return [unrecorded(self.path)] if in_run and self.episodes.size() else []
            return [*map(self.describe_change, self.changed_outputs(FIGURES)), *self.changed_inputs()]
        except InputError as error:
            return [str(error)]

    def describe_change(self, name: str) -> str:
        """The error message for one of `changed_outputs`."""
        fate = "damaged: it has changed" if (self.path / name).exists() else "missing: it was deleted"
        return f"{self.path / name} is {fate} since the stage finished. Restore it, or run the stage again."


def unrecorded(folder: Path) -> str:
    return (
        f"{folder} holds a stage's files but no stage.json, so the config behind them is unknown. Restore that file, "
        "delete the folder, or choose another one with out=DIR."
    )


def open_run(folder: str | Path, warn: bool = True) -> dict[str, StageFolder]:
    """The stages that a run has started, by name and in order. An evaluation is one stage, named after its folder.

    Each stage's `faults` are printed as warnings, unless the caller will report them itself.
    """
    stages = _find_stages(typed_path(folder))
    if warn:
        for fault in dict.fromkeys(fault for stage in stages.values() for fault in stage.faults()):
            say(f"warning: {fault}")
    return stages


def _is_stage(path: Path) -> bool:
    return (path / "stage.json").exists() or bool(StageFolder(path).faults())


def _find_stages(folder: Path) -> dict[str, StageFolder]:
    import yaml

    if _is_stage(folder):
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
    started = sorted(path.name for path in folder.iterdir() if _is_stage(path))
    started.sort(key=lambda name: order.index(name) if name in order else len(order))
    return {name: StageFolder(folder / name) for name in started}
