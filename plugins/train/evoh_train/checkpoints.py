"""Checkpoints get their number only once they are whole, and are checked before they are used."""

import shutil
import zipfile
from collections.abc import Collection
from pathlib import Path

import evoh

MANIFEST = "files.json"
"""The size of each file in a checkpoint when it was committed."""


class Checkpoints:
    """The folders `checkpoints/STEP` of one stage. The trainer writes to `draft`."""

    def __init__(self, stage: Path) -> None:
        self._folder = stage / "checkpoints"
        self.draft = self._folder / ".draft"

    def path(self, step: int) -> Path:
        return self._folder / str(step)

    def drafted(self, step: int) -> Path:
        return self.draft / f"checkpoint-{step}"

    def latest(self) -> int:
        """The step of the newest one, or 0."""
        return max(self._steps(), default=0)

    def resume_point(self) -> int:
        """The step of the newest whole checkpoint, or 0 if none was saved. Newer, damaged ones are set aside."""
        damaged: dict[int, str] = {}
        for step in sorted(self._steps(), reverse=True):
            if faults := damage(self.path(step)):
                damaged[step] = f"The checkpoint {self.path(step)} is damaged: {'; '.join(faults.values())}."
                continue
            for newer, message in damaged.items():
                aside = self._folder / f"{newer}.damaged"
                shutil.rmtree(aside, ignore_errors=True)
                self.path(newer).rename(aside)
                evoh.warn(f"{message} It is now {aside}, and training goes back to step {step}.")
            return step
        if damaged:
            fix = f"Restore it from a copy, or move {self._folder} away to train this stage from its start."
            raise evoh.InputError(f"{' '.join(damaged.values())} There is no whole one to go back to. {fix}")
        return 0

    def finished(self, step: int) -> Path:
        """A checkpoint to take the stage's weights and memory from. Its optimiser state no longer matters."""
        faults = [fault for name, fault in damage(self.path(step)).items() if not name.startswith("optimizer")]
        if faults:
            raise evoh.InputError(f"The checkpoint {self.path(step)} is damaged: {'; '.join(faults)}. Restore it.")
        return self.path(step)

    def commit(self, step: int, also_keep: Collection[int] = ()) -> None:
        draft = self.drafted(step)
        sizes = {path.relative_to(draft).as_posix(): path.stat().st_size for path in draft.rglob("*") if path.is_file()}
        evoh.write_json(draft / MANIFEST, sizes)
        draft.rename(self.path(step))
        for old in set(self._steps()) - {step, *also_keep}:
            # Renamed first, so that a kill cannot leave half a checkpoint under its number.
            shutil.rmtree(self.path(old).rename(self.draft / f"spent-{old}"))

    def clear_draft(self) -> None:
        shutil.rmtree(self.draft, ignore_errors=True)

    def _steps(self) -> list[int]:
        return [int(path.name) for path in self._folder.glob("*") if path.name.isdigit()]


def damage(checkpoint: Path) -> dict[str, str]:
    """What is wrong with each file that is missing or cut short, by its name."""
    if not (checkpoint / MANIFEST).exists():
        return _damage_without_manifest(checkpoint)
    try:
        sizes = evoh.read_json(checkpoint / MANIFEST, dict[str, int])
    except evoh.InputError:
        return {MANIFEST: f"{MANIFEST} cannot be read"}
    faults = {}
    for name, size in sizes.items():
        if not (checkpoint / name).is_file():
            faults[name] = f"{name} is missing"
        elif (found := (checkpoint / name).stat().st_size) != size:
            faults[name] = f"{name} has {found:,} bytes instead of {size:,}"
    return faults


def _damage_without_manifest(checkpoint: Path) -> dict[str, str]:
    """Earlier releases wrote no manifest, so their files are checked by kind."""
    from safetensors import SafetensorError, safe_open

    required = {
        "optimizer.pt": "optimizer*",
        "scheduler.pt": "scheduler.pt",
        "trainer_state.json": "trainer_state.json",
        "model.safetensors": "*.safetensors",
    }
    faults = {name: f"{name} is missing" for name, pattern in required.items() if not any(checkpoint.glob(pattern))}
    for path in checkpoint.glob("*"):
        # torch saves zip archives, whose index comes last.
        if path.suffix in (".pt", ".pth", ".bin") and not zipfile.is_zipfile(path):
            faults[path.name] = f"{path.name} is cut short"
        elif path.suffix == ".safetensors":
            try:
                safe_open(path, "numpy")
            except SafetensorError:
                faults[path.name] = f"{path.name} is cut short"
    return faults
