"""Finds the recorded episodes behind an edit's evidence, which is a list of notes and task ids."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct

from evoh import Edit
from evoh_memory.bank import BY_TASK, PRIOR_PREFIX, PRIORS
from evoh_report.stages import StageData

MOST_PLAYS = 256
"""For one item. Only a note that names no task, and that episodes keep writing, can have more."""

Place = tuple[int, int | None]
"""An index into the stage's episodes, and the turn that wrote the note or made the finding."""


class EvidenceItem(Struct, frozen=True):
    text: str
    plays: list[Place] = []
    """The `count` recorded plays that fit, up to `MOST_PLAYS`."""
    count: int = 0
    certain: bool = False
    """The edit names the task, and only one play of it fits."""


def evidence_of(edits: Sequence[Edit], stage: StageData) -> list[list[EvidenceItem]]:
    """The items of each edit. The edits are in the order in which they were made."""
    index = _Index(stage)
    priors: dict[str, list[str]] = {}
    found = []
    for edit in edits:
        listed = places_in(edit.text)
        before = priors.get(edit.entry, [])
        # A finding adds a place to a prior's list, or moves one up.
        risen = [place for rank, place in enumerate(listed) if place not in before[: rank + 1]]
        found.append(index.items(edit, risen or listed))
        if edit.category == PRIORS and edit.op != "skip" and not edit.rejected:
            priors[edit.entry] = places_after(edit, before)
    return found


def places_in(text: str) -> list[str]:
    return [place.strip() for place in text.split(",") if place.strip()]


def places_after(edit: Edit, before: list[str]) -> list[str]:
    """A search prior's places after an edit, which may add or remove only some of them."""
    named = places_in(edit.text)
    if edit.op in ("remove", "evict"):
        return [place for place in before if place not in named] if named else []
    return named if edit.op == "update" and named else list(dict.fromkeys(before + named))


class _Index:
    """Many episodes write the same words, so a note is matched together with the task ids that its edit names."""

    def __init__(self, stage: StageData) -> None:
        self._played, self._findings = stage.played, stage.findings
        indices = {played: index for index, played in enumerate(stage.played)}
        self._notes: dict[str, dict[str, list[Place]]] = {}
        for text, writers in stage.notes.items():
            by_task = self._notes[text] = defaultdict(list)
            for played, turn in writers.items():
                by_task[played.task].append((indices[played], turn))
        self._tasks: dict[str, list[Place]] = defaultdict(list)
        for index, played in enumerate(stage.played):
            if not played.failed:
                self._tasks[played.task].append((index, None))

    def items(self, edit: Edit, found_at: Sequence[str]) -> list[EvidenceItem]:
        """`found_at` has the places at which a finding would explain this edit, if it is one of a search prior."""
        texts = list(dict.fromkeys(edit.evidence))
        notes = [text for text in texts if text in self._notes]
        tasks = [text for text in texts if text not in self._notes]
        items: list[EvidenceItem] = []
        for text in texts:
            if text in self._notes:
                plays = self._writers([text], tasks, edit)
            else:
                plays = self._writers(notes, [text], edit) or self._causes(text, edit, found_at)
            item = EvidenceItem(text, plays[:MOST_PLAYS], len(plays), certain=bool(tasks) and len(plays) == 1)
            # A note and its task have the same plays, which are listed once.
            repeats = items and not item.certain and item.plays == items[-1].plays
            items.append(EvidenceItem(text) if repeats else item)
        return items

    def _writers(self, notes: Sequence[str], tasks: Sequence[str], edit: Edit) -> list[Place]:
        """The plays of these tasks, or of any if none is named, that wrote one of these notes."""
        turns: dict[int, int | None] = {}
        for by_task in (self._notes[note] for note in notes):
            for task in tasks or by_task:
                turns |= self._latest(by_task.get(task, ()), edit)
        return sorted(turns.items())

    def _causes(self, task: str, edit: Edit, found_at: Sequence[str]) -> list[Place]:
        plays = self._latest(self._tasks.get(task, []), edit)
        if edit.category == BY_TASK:  # A recipe is drawn from a win.
            return [play for play in plays if self._played[play[0]].won] or plays
        if edit.category != PRIORS or edit.op not in ("add", "update") or not self._findings:
            return plays
        thing = edit.entry.removeprefix(PRIOR_PREFIX)
        finders: list[Place] = []
        for index, _ in plays:
            seen = self._findings.get(self._played[index], {})
            if turns := [seen[thing, place] for place in found_at if (thing, place) in seen]:
                finders.append((index, min(turns)))
        # The first finding of a thing adds its prior. The order of its places comes from the count of all findings.
        return finders[:1] if edit.op == "add" else finders

    def _latest(self, plays: Sequence[Place], edit: Edit) -> list[Place]:
        """Training may play a game again, and then an edit comes from its last group so far."""
        updates = [self._played[index].update or 0 for index, _ in plays]
        last = max((update for update in updates if update <= edit.step), default=None)
        return [play for play, update in zip(plays, updates, strict=True) if update == last]
