"""A memory folder that several processes write to, and that any of them may be killed in.

Writers take a lock and readers take none. A commit writes its files into `.draft`, renames that to `.commit`, and
then moves the files into place. The rename decides: the next writer discards a `.draft` and completes a `.commit`.
"""

import contextlib
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from evoh import Edit, Episode, InputError, read_json, write_json
from evoh_memory.bank import BANK_FILE, load_bank
from evoh_memory.history import Author, Change, Item, differences, items_of

HISTORY_FILE = "history.jsonl"
QUEUE_FOLDER = "queue"

Revision = tuple[int, ...]


class _Plan(msgspec.Struct):
    """What is left to do once a commit's files are in place. Doing it twice is harmless."""

    history_bytes: int
    change: Change
    dequeued: list[str]


class SharedFolder:
    """Holds the stores' files, `history.jsonl`, and a queue of episodes that wait to be learned from."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._history, self._queue = path / HISTORY_FILE, path / QUEUE_FOLDER
        self._lock, self._draft, self._commit = path / ".lock", path / ".draft", path / ".commit"

    def revision(self) -> Revision:
        """Differs after every commit, and after an edit of `bank.json` by hand."""
        try:
            bank = (self.path / BANK_FILE).stat()
        except (FileNotFoundError, NotADirectoryError):
            return (self._history_bytes(),)
        return self._history_bytes(), bank.st_ino, bank.st_mtime_ns, bank.st_size

    def has_memory(self) -> bool:
        return (self.path / BANK_FILE).exists() or self._history.exists()

    def is_new(self) -> bool:
        """Whether the folder is empty, or its first writer has not committed yet."""
        return self.path.is_dir() and (not any(self.path.iterdir()) or self._lock.exists()) and not self.has_memory()

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Wait for other writers, then complete what a killed one left. The folder is created if it is missing."""
        import filelock

        lock = filelock.FileLock(self._lock)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except OSError as error:
            raise InputError(f"Cannot save the stores in the folder {self.path}: {error.strerror}.") from None
        try:
            self._complete_commit()
            yield
        finally:
            lock.release()

    def commit(
        self,
        write: Callable[[Path], None],
        by: Author,
        summary: str,
        edits: Sequence[Edit] = (),
        dequeued: Sequence[Path] = (),
    ) -> Change:
        """Save the files that `write` puts in the folder it is given: all of them or none. Call this while locked."""
        files = self._draft / "files"
        files.mkdir(parents=True)
        write(files)
        now = datetime.now(UTC).isoformat(timespec="seconds")
        change = Change(now, by, summary, differences(_items_in(self.path), _items_in(files)), list(edits))
        write_json(self._draft / "plan.json", _Plan(self._history_bytes(), change, [path.name for path in dequeued]))
        for path in self._draft.rglob("*"):
            if path.is_file():
                _flush(path)
        self._draft.rename(self._commit)
        self._complete_commit()
        return change

    def history(self) -> list[Change]:
        """Every change, the oldest first. A last line that is still being written is left out."""
        lines = self._history.read_bytes().split(b"\n")[:-1] if self._history.exists() else []
        changes = []
        for number, line in enumerate(lines, start=1):
            try:
                changes.append(msgspec.json.decode(line, type=Change))
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                raise InputError(f"{self._history} is damaged at line {number}: {error}.") from None
        return changes

    def enqueue(self, episode: Episode) -> None:
        """Leave an episode for the next `Stores.learn_queued`, in this process or another. It needs no lock."""
        self._queue.mkdir(parents=True, exist_ok=True)
        path = self._queue / f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.json"
        write_json(path, episode)

    def queued(self) -> list[Path]:
        """The files of the waiting episodes, the oldest first."""
        return sorted(self._queue.glob("[0-9]*.json"))

    def _complete_commit(self) -> None:
        if self._commit.exists():
            plan, files = read_json(self._commit / "plan.json", _Plan), self._commit / "files"
            for path in [each for each in files.rglob("*") if each.is_file()]:
                target = self.path / path.relative_to(files)
                target.parent.mkdir(parents=True, exist_ok=True)
                path.replace(target)
            for name in plan.dequeued:
                (self._queue / Path(name).name).unlink(missing_ok=True)
            # The history goes last, so that whoever sees the new revision also sees all the new files.
            with self._history.open("ab") as history:
                history.truncate(plan.history_bytes)
                history.write(msgspec.json.encode(plan.change) + b"\n")
            self._commit.rename(self._draft)
        if self._draft.exists():
            shutil.rmtree(self._draft)

    def _history_bytes(self) -> int:
        return self._history.stat().st_size if self._history.exists() else 0


def _items_in(folder: Path) -> dict[str, Item]:
    try:
        return items_of(load_bank(folder))
    except InputError:
        return {}  # There is no bank yet, or the store has a format of its own.


def _flush(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())
