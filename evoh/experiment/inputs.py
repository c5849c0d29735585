"""Inputs that a config names by path, and fingerprints of their contents."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evoh.contracts.errors import InputError
from evoh.contracts.paths import typed_path
from evoh.contracts.seeds import digest
from evoh.contracts.splits import TRAIN
from evoh.experiment.stage import Artifact
from evoh.storage.folder import StageFolder

WHOLE_UP_TO_BYTES = 64_000_000
SAMPLES, SAMPLE_BYTES = 4096, 4096


def output_in(path: Path, kind: Artifact) -> Path:
    """A stage's folder stands for the output in it."""
    name = "episodes.jsonl" if kind == "episodes" else kind
    if (path / name).exists():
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


def fingerprint(source: Path) -> str:
    """Of a file or a folder. A very large file, such as a model's weights, is sampled evenly."""
    files = sorted(path for path in source.rglob("*") if path.is_file()) if source.is_dir() else [source]
    return digest({str(path.relative_to(source)): _hash(path) for path in files})


def model_fingerprints(options: Mapping[str, Any]) -> dict[str, str]:
    """A policy's option that names a model's folder stands for what is in it, which retraining changes."""
    paths = {key: typed_path(value) for key, value in options.items() if isinstance(value, str) and value}
    return {
        f"{key} contents": fingerprint(path)
        for key, path in paths.items()
        if len(str(path)) < 255 and any(path.glob("*config.json"))
    }


def _hash(path: Path) -> str:
    size = path.stat().st_size
    with path.open("rb") as file:
        if size <= WHOLE_UP_TO_BYTES:
            return hashlib.file_digest(file, "sha256").hexdigest()
        sampled = hashlib.sha256(str(size).encode())
        for offset in range(0, size, size // SAMPLES):
            file.seek(offset)
            sampled.update(file.read(SAMPLE_BYTES))
        return sampled.hexdigest()
