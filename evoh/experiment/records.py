"""Writes `stage.json`, which says by content what a stage read and wrote, and checks it before the stage runs again."""

from collections import defaultdict
from pathlib import Path

from msgspec.structs import replace

from evoh.config.references import hidden_values
from evoh.contracts.errors import InputError
from evoh.display import say
from evoh.experiment.inputs import tests_learned_from
from evoh.experiment.plan import Plan
from evoh.experiment.planned import PlannedStage
from evoh.experiment.provenance import stored_identity, warn_of_changed_code
from evoh.storage import claims
from evoh.storage.files import write_json
from evoh.storage.fingerprints import fingerprint
from evoh.storage.folder import OUTPUTS, StageFolder, StageRecord


def check_earlier_work(plan: Plan, stage: PlannedStage) -> None:
    """Refuse work that was built on inputs which have changed since, and warn of changes to its own outputs."""
    folder, memory = StageFolder(plan.folder_of(stage)), plan.inputs(stage).memory
    before = folder.record()
    if before is None or not (before.done or claims.holds_work(folder.path)) or before.key != stage.key:
        return
    if changed := folder.changed_inputs():
        raise InputError("\n".join(changed))
    if not before.read:
        _check_by_older_record(plan, stage, before, memory)
    identity = stored_identity(stage)
    if hidden_values(identity) and before.identity != identity and claims.is_writable(folder.path):
        # An older record may hold a value from the environment.
        write_json(folder.path / "stage.json", replace(before, identity=identity))
    warn_of_changed_code(folder.path, before.code, stage.code())
    for name in folder.changed_outputs():
        say(f"warning: {folder.describe_change(name)}")


def record_start(plan: Plan, stage: PlannedStage) -> StageRecord:
    folder, memory = plan.folder_of(stage), plan.inputs(stage).memory
    before = StageFolder(folder).record()
    record = StageRecord(stage=stage.spec.name, key=stage.key, identity=stored_identity(stage), code=stage.code())
    record.read = _fingerprint_inputs(plan, stage)
    record.memory = fingerprint(memory) if memory and memory.exists() else ""
    record.memory_tested_on = tests_learned_from(memory) if memory else []
    if before and claims.holds_work(folder):
        record.code = before.code or record.code
    elif before:
        claims.clear(folder)
    if before and before.done:
        say(f"{stage.name}: repairing. Missing episodes are played again, and replies that were not kept are paid for.")
        say(f"warning: episodes that were edited count as they now stand. To redo them all, delete {folder.resolve()}.")
    for leftover in folder.glob(".*.*.draft"):
        if leftover.is_file():
            leftover.unlink()
    write_json(folder / "stage.json", record)
    return record


def record_finish(folder: Path, record: StageRecord) -> None:
    record.done, record.played_bytes = True, claims.played_bytes(folder)
    record.wrote = StageFolder(folder).fingerprints(OUTPUTS)
    write_json(folder / "stage.json", record)


def _fingerprint_inputs(plan: Plan, stage: PlannedStage) -> dict[str, dict[str, str]]:
    """Inputs that the config names by path are left out, since their contents are part of the stage's key."""
    read: dict[str, dict[str, str]] = defaultdict(dict)
    for kind, sources in stage.sources.items():
        name = "episodes.jsonl" if kind == "episodes" else kind
        for source in (each for each in sources if isinstance(each, PlannedStage)):
            maker = StageFolder(plan.folder_of(source))
            # Memory and weights may be edited on purpose between stages. Episodes are only ever damaged.
            if (kind == "episodes" or not (maker.path / name).exists()) and maker.changed_outputs([name]):
                raise InputError(f"{stage.name} cannot start. {maker.describe_change(name)}")
            read[source.key] |= maker.fingerprints([name])
    return dict(read)


def _check_by_older_record(plan: Plan, stage: PlannedStage, before: StageRecord, memory: Path | None) -> None:
    """A record without `read` knows the contents of its memory, and of no other input."""
    folder = plan.folder_of(stage)
    if before.memory and memory and memory.exists() and fingerprint(memory) != before.memory:
        raise InputError(f"{memory} has changed since {folder} used it. Delete the latter to run it again.")
    for parent in stage.parents:
        if (record := StageFolder(plan.folder_of(parent)).record()) and record.wrote:
            say(f"warning: {parent.name} was run again after {stage.name} used it. Delete {folder} to redo that too.")
