"""A stage's memory: its entries, how often each was recalled, and the notes and edits that shaped it."""

from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from evoh import Edit, InputError
from evoh_memory.bank import BANK_FILE, PRIORS, load_bank
from evoh_report.evidence import EvidenceItem, evidence_of, places_after, places_in
from evoh_report.stages import StageData

MOST_EDITS = 5_000
MOST_NOTES = 2_000
LONGEST_TEXT = 2_000


class BankEntry(Struct, frozen=True):
    id: str
    category: str
    title: str
    text: str
    context: str = ""
    usage: int | None = None
    """The bank file's own count, which also covers episodes that were not recorded."""


class BankNote(Struct, frozen=True):
    text: str
    count: int
    """The episodes that wrote it."""
    episode: int
    """Where it was first written, as an index into the stage's episodes, with `turn`."""
    turn: int


class BankEdit(Struct, frozen=True):
    edit: Edit
    evidence: list[EvidenceItem]


class Bank(Struct, frozen=True):
    """Edits and notes are this stage's own. The page adds those of `parent`, the stage that its memory came from."""

    entries: list[BankEntry]
    from_file: bool
    """Otherwise the entries were worked out from the edits."""
    recalls: Counter[str]
    recalls_unscored: Counter[str]
    readers: int
    """The finished episodes that were shown any entry, as in the table."""
    edits: list[BankEdit]
    edits_left_out: int
    notes: list[BankNote]
    notes_left_out: int
    parent: int | None


def banks_of(stages: Sequence[StageData]) -> dict[StageData, Bank]:
    """The stages that have anything to show."""
    parents = _parents(stages)
    banks = {stage: _bank(stage, parents, stages) for stage in stages}
    return {stage: bank for stage, bank in banks.items() if bank.entries or bank.edits or bank.notes or bank.recalls}


def _parents(stages: Sequence[StageData]) -> dict[StageData, StageData]:
    """Keys repeat when an experiment is run twice, so a stage's source is the nearest one before it."""
    parents = {}
    latest: dict[str, StageData] = {}
    for stage in stages:
        if stage.memory_source and stage.memory_source in latest:
            parents[stage] = latest[stage.memory_source]
        latest[stage.key] = stage
    return parents


def _bank(stage: StageData, parents: Mapping[StageData, StageData], stages: Sequence[StageData]) -> Bank:
    saved = _saved_entries(stage)
    places = {played: index for index, played in enumerate(stage.played)} if stage.notes else {}
    notes = []
    for text, writers in sorted(stage.notes.items(), key=lambda item: -len(item[1])):
        first, turn = next(iter(writers.items()))
        notes.append(BankNote(_cut(text), len(writers), places[first], turn))
    edits = _with_evidence(_latest(stage.edits), stage)
    return Bank(
        entries=_entries_after_edits(stage, parents) if saved is None else saved,
        from_file=saved is not None,
        recalls=stage.recalls["episodes"],
        recalls_unscored=stage.recalls["attempts"],
        readers=sum(each.read_memory for each in stage.finished),
        edits=edits,
        edits_left_out=len(stage.edits) - len(edits),
        notes=notes[:MOST_NOTES],
        notes_left_out=len(notes[MOST_NOTES:]),
        parent=stages.index(parents[stage]) if stage in parents else None,
    )


def _with_evidence(edits: Sequence[Edit], stage: StageData) -> list[BankEdit]:
    if not edits:
        return []
    return [
        BankEdit(
            replace(edit, text=_cut(edit.text), evidence=()), [replace(item, text=_cut(item.text)) for item in items]
        )
        for edit, items in zip(edits, evidence_of(edits, stage), strict=True)
    ]


def _latest(edits: Sequence[Edit]) -> list[Edit]:
    """Where not all fit, those that changed nothing go first."""
    ranked = sorted(range(len(edits)), key=lambda index: (edits[index].op != "skip", index))
    return [edits[index] for index in sorted(ranked[-MOST_EDITS:])]


def _saved_entries(stage: StageData) -> list[BankEntry] | None:
    if not (stage.folder.memory / BANK_FILE).is_file():
        return None
    try:
        bank = load_bank(stage.folder.memory)
    except InputError:
        return None  # Another method may keep a file of this name in a format of its own.
    entries = []
    for category, task_type, shelf in bank.shelves():
        for each in shelf:
            context = " · ".join(filter(None, (task_type, each.context)))
            entries.append(BankEntry(each.id, category, each.title, each.advice, context, each.usage))
    usage = bank.meta.get("prior_usage")
    for thing, places in bank.priors.items():
        count = usage.get(thing, 1) if isinstance(usage, dict) else None
        entries.append(BankEntry(f"prior:{thing}", PRIORS, thing, ", ".join(places), usage=count))
    return entries


def _entries_after_edits(stage: StageData, parents: Mapping[StageData, StageData]) -> list[BankEntry]:
    parent = parents.get(stage)
    inherited = (_saved_entries(parent) or _entries_after_edits(parent, parents)) if parent else []
    entries = {entry.id: replace(entry, usage=None) for entry in inherited}
    for edit in (edit for edit in stage.edits if not edit.rejected and edit.op != "skip"):
        old = entries.get(edit.entry, BankEntry(edit.entry, edit.category, "", ""))
        for folded in edit.merged:
            entries.pop(folded, None)
        if (text := _text_after(edit, old.text)) is None:
            entries.pop(edit.entry, None)
        else:
            title, context = edit.fields.get("title") or old.title, edit.fields.get("context") or old.context
            entries[edit.entry] = replace(old, title=title, text=text, context=context)
    return list(entries.values())


def _text_after(edit: Edit, text: str) -> str | None:
    """None if the entry is gone."""
    if edit.category == PRIORS:
        return ", ".join(places_after(edit, places_in(text))) or None
    return None if edit.op in ("remove", "evict") else edit.text or text


def _cut(text: str) -> str:
    return text if len(text) <= LONGEST_TEXT else f"{text[:LONGEST_TEXT]}…"
