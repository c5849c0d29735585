"""Fingerprints of what files and folders contain. They do not depend on location or on modification times."""

import hashlib
from pathlib import Path

from evoh.contracts.seeds import digest

WHOLE_UP_TO_BYTES = 64_000_000
SAMPLES, SAMPLE_BYTES = 4096, 4096


def fingerprint(source: Path, with_hidden: bool = True) -> str:
    """Of a file or a folder. A very large file, such as a model's weights, is sampled evenly."""
    files = sorted(path for path in source.rglob("*") if path.is_file()) if source.is_dir() else [source]
    if not with_hidden:
        files = [path for path in files if not any(part.startswith(".") for part in path.relative_to(source).parts)]
    return digest({str(path.relative_to(source)): _hash(path) for path in files})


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
