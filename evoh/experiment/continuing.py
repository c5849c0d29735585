"""Continues a stage whose config differs from its record only by a greater length, such as `stages.grpo.updates`."""

import contextlib
import copy
import os
import shutil
import uuid
from pathlib import Path

from msgspec.structs import replace

from evoh.contracts.seeds import digest
from evoh.display import say
from evoh.experiment.planned import PlannedStage
from evoh.experiment.provenance import stored_identity
from evoh.experiment.sharing import shared_folder
from evoh.storage import claims
from evoh.storage.files import write_json
from evoh.storage.folder import StageFolder, StageRecord

SUPERSEDED = "superseded"


def earlier_length(folder: Path, stage: PlannedStage) -> int | None:
    """The length that the folder's work was done with, if raising it is all that the config changes."""
    option, record = stage.stage.length_option, StageFolder(folder).record()
    if option is None or record is None or record.key == stage.key or not claims.holds_work(folder):
        return None
    default = stage.spec.options[option].default
    old: int = record.identity.get("stage", {}).get(option, default)
    # The record's identity may hide secrets, so the key is worked out again for the old length.
    shorter = copy.deepcopy(stage.identity)
    new = shorter["stage"].pop(option, default)
    if old != default:
        shorter["stage"][option] = old
    for label, term in shorter.get("reward", {}).items():
        # A reward schedule that is now given the old length is the one that ran.
        if term["updates"] == old:
            term["updates"] = record.identity.get("reward", {}).get(label, {}).get("updates")
    return old if digest(shorter) == record.key and new > old else None


def stages_built_on(folder: Path) -> list[Path]:
    """The stages beside this one that used its outputs, or theirs. Each comes before those that it used."""
    records = {path.parent: StageFolder(path.parent).record() for path in folder.parent.glob("*/stage.json")}
    own = records.get(folder)
    users = [path for path, record in sorted(records.items()) if own and record and own.key in _input_keys(record)]
    return list(dict.fromkeys(later for user in users for later in (*stages_built_on(user), user)))


def continue_stage(folder: Path, stage: PlannedStage) -> None:
    """Set aside the results of the shorter run, and leave the stage as if it had been interrupted there."""
    with claims.locked(folder, stage.name, wait=folder.is_symlink()):
        record, old = StageFolder(folder).record(), earlier_length(folder, stage)
        if record is None or old is None:
            return
        aside = folder.parent / SUPERSEDED / f"{stage.name}-{old}-{record.key[:8]}"
        say(f"{stage.name}: continuing beyond {stage.stage.length_option}={old}")
        for later in stages_built_on(folder):
            say(f"{later.name}: used the shorter run, so it is moved to {aside}")
            _move(later, aside / later.name)
        reopened = replace(record, key=stage.key, identity=stored_identity(stage), done=False, wrote={})
        if folder.is_symlink():
            _branch(folder, stage, reopened)
            return
        write_json(folder / "stage.json", reopened)
        for output in (folder / name for name in ("weights", "memory") if (folder / name).exists()):
            _move(output, aside / stage.name / output.name)


def _branch(link: Path, stage: PlannedStage, record: StageRecord) -> None:
    """Other runs may use a shared stage, so a copy of it is continued under the new key."""
    original = link.resolve()
    target = shared_folder(stage, original.parent, link)
    if not claims.holds_work(target):
        draft = target.with_name(f".{target.name}.{uuid.uuid4().hex}.draft")
        try:
            left_out = {".lock", "weights", "memory"}
            shutil.copytree(original, draft, ignore=lambda place, names: left_out if Path(place) == original else ())
            write_json(draft / "stage.json", record)
            # This fails if another process has started the longer stage meanwhile, which serves as well.
            with contextlib.suppress(OSError):
                draft.rename(target)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    _link(link, target)


def _move(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    if source.is_symlink():
        _link(destination, source.resolve())
        source.unlink()
    else:
        taken = os.path.lexists(destination)
        source.rename(destination.with_name(f"{destination.name}-{uuid.uuid4().hex[:8]}") if taken else destination)


def _link(link: Path, target: Path) -> None:
    link.unlink(missing_ok=True)
    link.symlink_to(os.path.relpath(target.resolve(), link.parent.resolve()))


def _input_keys(record: StageRecord) -> set[str]:
    return {key for keys in record.identity.get("inputs", {}).values() for key in keys}
