"""Writes sessions into a folder that `evoh show`, `report`, `rescore` and the stages `fit` and `sft` read."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import filelock

import evoh
from evoh import Call, Edit, Episode, StageFolder
from evoh.toolkit import StageRecord

STAGE = "sessions"


class Recorder:
    """Several processes may record into one folder. It is a stage that is never done, so it has no summary."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        if folder.is_file():
            raise evoh.InputError(f"out={folder} is a file. Name a folder.")
        with self._locked() as stage:
            record = stage.record()
            if record.stage != STAGE if record else any(folder.glob("[!.]*")):
                raise evoh.InputError(f"{folder} holds other files. Choose an empty folder for sessions with out=DIR.")
            if record is None:
                identity = {"reward": {"success": {"name": "success", "weight": 1}}}
                evoh.write_json(folder / "stage.json", StageRecord(stage=STAGE, key=STAGE, identity=identity))
            # Sessions hold all that the tools showed.
            if not (folder / ".gitignore").exists():
                evoh.write_text(folder / ".gitignore", "*\n")
                folder.chmod(0o700)

    def add_episode(self, episode: Episode) -> None:
        """An episode without an outcome goes to `errors.jsonl`, where it never counts as a loss."""
        with self._locked() as stage:
            (stage.errors if episode.stop == "error" else stage.episodes).append(episode)

    def add_edits(self, edits: Sequence[Edit]) -> None:
        with self._locked() as stage:
            for edit in edits:
                stage.edits.append(edit)

    def add_call(self, call: Call) -> None:
        with self._locked() as stage:
            stage.calls.append(call)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[StageFolder]:
        self.folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(self.folder / ".lock"):
            # Opened anew each time, so that the log first drops a line that a killed process left unfinished.
            yield StageFolder(self.folder)
