"""Inputs that a config names by path, and fingerprints of their contents."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evoh.contracts.errors import InputError
from evoh.contracts.paths import typed_path
from evoh.contracts.splits import TRAIN
from evoh.display import say
from evoh.experiment.stage import Artifact
from evoh.storage.fingerprints import fingerprint
from evoh.storage.folder import StageFolder


def output_in(path: Path, kind: Artifact) -> Path:
    """A stage's folder stands for the output in it."""
    name = "episodes.jsonl" if kind == "episodes" else kind
    if (path / name).exists():
        for fault in StageFolder(path).faults():
            say(f"warning: {fault}")
        return path / name
    if (path / "config.yaml").exists() and (stages := sorted(str(each.parent) for each in path.glob(f"*/{name}"))):
        raise InputError(f"{path} is a whole run. For its {kind}, name one of: {', '.join(stages)}.")
    return path


def tests_learned_from(memory: Path) -> list[str]:
    """The evaluation splits that this memory has learned from, as far as the stage around it tells."""
    folders = (StageFolder(each) for each in memory.absolute().parents[:3])
    folder, record = next(((each, found) for each in folders if (found := each.record())), (None, None))
    if folder is None or record is None:
        return []
    summary = folder.summary()
    learned = summary.learned if summary else (folder.path / "snapshots").exists()
    own = [record.identity.get("split", TRAIN)] if learned else []
    return sorted({*record.memory_tested_on, *own} - {TRAIN})


def model_fingerprints(options: Mapping[str, Any]) -> dict[str, str]:
    """A policy's option that names a model's folder stands for what is in it, which retraining changes."""
    paths = {key: typed_path(value) for key, value in options.items() if isinstance(value, str) and value}
    return {
        f"{key} contents": fingerprint(path)
        for key, path in paths.items()
        if len(str(path)) < 255 and any(path.glob("*config.json"))
    }
