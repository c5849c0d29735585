"""Finds the recorded episodes behind an edit's evidence, which is a list of notes and task ids."""

from collections import defaultdict

from msgspec import Struct

from evoh import Edit
from evoh_report.outcomes import ERROR
from evoh_report.stages import StageData

MOST_ITEMS = 6
MOST_CANDIDATES = 8

Place = tuple[int, int | None]
"""An index into the stage's episodes, and for a note the turn that wrote it."""


class EvidenceItem(Struct, frozen=True):
    text: str
    plays: list[Place] = []
    """The latest few of the `count` recorded plays that could be meant."""
    count: int = 0
    certain: bool = False
    """The edit names the task, and only one play of it fits."""


class EvidenceIndex:
    """Many episodes write the same words, so a note is matched together with the task ids that its edit names."""

    def __init__(self, stage: StageData) -> None:
        self._played = stage.played
        indices = {played: index for index, played in enumerate(stage.played)}
        self._notes: dict[str, dict[str, list[Place]]] = {}
        for text, writers in stage.notes.items():
            by_task = self._notes[text] = defaultdict(list)
            for played, turn in writers.items():
                by_task[played.task].append((indices[played], turn))
        self._tasks: dict[str, list[Place]] = defaultdict(list)
        for index, played in enumerate(stage.played):
            if played.outcome != ERROR:
                self._tasks[played.task].append((index, None))

    def items(self, edit: Edit) -> list[EvidenceItem]:
        texts = list(dict.fromkeys(edit.evidence))
        items = [self._item(text, edit) for text in texts[:MOST_ITEMS]]
        # A note and its task have the same candidates, which are listed once.
        for index in reversed(range(1, len(items))):
            if not items[index].certain and items[index].plays == items[index - 1].plays:
                items[index] = EvidenceItem(items[index].text)
        return [*items, EvidenceItem(f"and {len(texts) - MOST_ITEMS} more")] if len(texts) > MOST_ITEMS else items

    def _item(self, text: str, edit: Edit) -> EvidenceItem:
        named = [each for each in dict.fromkeys(edit.evidence) if each not in self._notes]
        if text in self._notes:
            writers = self._notes[text]
            places = [place for task in named or writers for place in writers.get(task, ())]
        else:
            places = self._tasks.get(text, [])
            # Of a game's rollouts, only those that wrote one of the edit's notes can be behind it.
            noted = [place for note in edit.evidence for place in self._notes.get(note, {}).get(text, ())]
            places = list(dict(noted).items()) or places
        places = [place for place in places if (self._played[place[0]].update or 0) <= edit.step]
        latest = sorted(places, key=lambda place: -place[0])[:MOST_CANDIDATES]
        return EvidenceItem(text, latest, len(places), certain=bool(named) and len(places) == 1)
