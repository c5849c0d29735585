"""Fingerprints of what files and folders contain. They do not depend on location or on modification times."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from evoh.contracts.seeds import digest

WHOLE_UP_TO_BYTES = 64_000_000
SAMPLES, SAMPLE_BYTES = 4096, 4096


def fingerprint(source: Path, files: Iterable[Path] | None = None) -> str:
    """Of a file, or of these files in a folder. By default all count but hidden ones, such as a file manager leaves.

    A very large file, such as a model's weights, is sampled evenly.
    """
    if files is None:
        inside = (path for path in source.rglob("*") if not any(map(_is_hidden, path.relative_to(source).parts)))
        files = inside if source.is_dir() else [source]
    return digest({str(path.relative_to(source)): _hash(path) for path in files if path.is_file()})


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__pycache__"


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
