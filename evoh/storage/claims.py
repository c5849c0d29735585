"""Deciding whether a folder may be written to, and holding it meanwhile."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from evoh.contracts.errors import EvohError, InputError
from evoh.display import say
from evoh.storage.files import remove_folder
from evoh.storage.folder import FIGURES, StageFolder

_OUTPUTS = ("config.yaml", "memory", "weights", "snapshots", "checkpoints", "report.html")
_REDONE_FREELY = ("snapshots", "memory")


def check_run_folder(folder: Path, stages: Iterable[str], flat: bool) -> None:
    """Refuse a folder in which a run would replace someone's own files."""
    if folder.is_file():
        raise InputError(f"out={folder} is a file. Name a folder.")
    started = {path.parent for pattern in ("stage.json", "*/stage.json") for path in folder.glob(pattern)}
    if started and flat != (folder in started):
        raise InputError(f"{folder} holds another kind of run. Choose another folder for `out`.")
    if not started and not is_written_config(folder / "config.yaml"):
        places = [folder, *(folder / name for name in stages)]
        in_the_way = (path for place in places for name in ("[!.]*.json*", *_OUTPUTS) for path in place.glob(name))
        if found := next(in_the_way, None):
            raise InputError(
                f"{found} is not part of an evoh run, and could be lost. Choose an empty folder for `out`."
            )


def is_written_config(path: Path) -> bool:
    return path.is_file() and b"\nprovenance:" in path.read_bytes()


def is_done(folder: Path) -> bool:
    """A stage that plays episodes can repair damaged figures by running again, so with such damage it is not done."""
    stage = StageFolder(folder)
    record = stage.record()
    return bool(record and record.done and (record.played_bytes is None or not stage.changed_outputs(FIGURES)))


def is_writable(folder: Path) -> bool:
    """Whether files can be made in this folder, or the folder itself if it does not exist."""
    existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    return os.access(existing, os.W_OK)


def played_bytes(folder: Path) -> int | None:
    episodes = StageFolder(folder).episodes.path
    return episodes.stat().st_size if episodes.exists() and (folder / "summary.json").exists() else None


def holds_work(folder: Path) -> bool:
    """Whether a stage has anything to lose: a result, a finished episode, a paid reply or a checkpoint."""
    logs = (path for pattern in ("episodes.jsonl", "replies*.jsonl") for path in folder.glob(pattern))
    kept = (path for path in folder.glob("[!.]*") if path.is_dir() and path.name not in _REDONE_FREELY)
    return any(path.stat().st_size for path in logs) or any(any(path.iterdir()) for path in kept) or is_done(folder)


def holds_unrecorded_work(folder: Path) -> bool:
    """Whether a folder has a stage's files, and no record of the config behind them."""
    names = ("episodes.jsonl", "replies.jsonl", "snapshots", "checkpoints", "memory", "weights", "journal")
    return any((folder / name).exists() for name in names) and not (folder / "stage.json").exists()


def clear(folder: Path) -> None:
    """Remove what a stage that held no work left behind."""
    for name in _REDONE_FREELY:
        remove_folder(folder / name)
    for path in (*folder.glob("*.jsonl"), folder / "summary.json"):
        path.unlink(missing_ok=True)


@contextlib.contextmanager
def locked(folder: Path, name: str, wait: bool) -> Iterator[None]:
    """Hold a folder against other processes. A read-only folder needs no lock, since we cannot change it."""
    import filelock

    if not is_writable(folder):
        yield
        return
    lock = filelock.FileLock(folder / ".lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        if not wait:
            raise EvohError(f"Another process is running the stage in {folder}. Wait for it, or stop it.") from None
        say(f"{name}: waiting for another process that runs the same stage")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
