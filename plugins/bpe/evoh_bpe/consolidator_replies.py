"""Reads the model consolidator's reply as edits with their evidence. The store then checks them against the bank."""

from collections.abc import Sequence
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct

from evoh import Edit, Entry
from evoh_bpe.consolidator_prompts import MOST_CHARACTERS, EditRequest, Note
from evoh_bpe.rules import note_as_skill
from evoh_memory.bank import PRIOR_PREFIX, PRIORS
from evoh_memory.parsing import find_json

T = TypeVar("T")

MOST_EDITS = 500


class _Proposal(Struct):
    op: Literal["add", "update", "remove", "merge", "skip"]
    id: str = ""
    category: str = ""
    title: str = ""
    text: str = ""
    context: str = ""
    task_type: str = ""
    places: list[str] | str = ""
    merged: tuple[str, ...] = ()
    notes: list[int] | int = []
    episodes: list[int] | int = []


def read_edits(text: str, request: EditRequest, entries: Sequence[Entry], *, keep_notes: bool = False) -> list[Edit]:
    """One unreadable edit is logged as rejected. A reply with nothing readable raises `ValueError`.

    Every note gets a line in the log, whether or not the model decided on it. With `keep_notes`, one that it did
    not decide on becomes a skill as it is.
    """
    answer = find_json(text)
    # A bare list will do, unless it is empty: brackets in prose are no answer.
    items = answer.get("edits") if isinstance(answer, dict) else answer or None
    if not isinstance(items, list) or len(items) > MOST_EDITS:
        raise ValueError(f'The reply needs a list of at most {MOST_EDITS} "edits".')
    edits, proposals = [], []
    for item in items:
        try:
            given = {key: value for key, value in item.items() if value is not None} if isinstance(item, dict) else item
            proposals.append(msgspec.convert(given, _Proposal, strict=False))
        except msgspec.ValidationError as error:
            edits.append(Edit("skip", text=str(item)[:MOST_CHARACTERS], rejected=f"it cannot be read: {error}"))
        else:
            edits.append(_edit(proposals[-1], request, entries))
    if items and not proposals:
        raise ValueError("None of the edits can be read.")
    decided = {note.text for proposal in proposals for note in _cited(proposal.notes, request.notes)}
    undecided = [note for note in request.notes if note.text not in decided]
    if keep_notes:
        left = [*undecided, *request.left_out]
        return edits + [
            note_as_skill(note.text, any(each.won for each in note.sources), _evidence(note)) for note in left
        ]
    edits += [_skipped(note, "The consolidator did not decide on this note.") for note in undecided]
    return edits + [_skipped(note, "There were more notes than one round takes.") for note in request.left_out]


def _edit(proposal: _Proposal, request: EditRequest, entries: Sequence[Entry]) -> Edit:
    name, text = proposal.id.strip(), proposal.text.strip()
    category = next((entry.category for entry in entries if entry.id == name), proposal.category or request.category)
    fields = {"title": proposal.title, "context": proposal.context, "task_type": proposal.task_type}
    rejected = ""
    if proposal.op != "skip" and (name.startswith(PRIOR_PREFIX) or category == PRIORS):
        # Only `places` counts: a reason given in `text` must not become a place.
        text = proposal.places if isinstance(proposal.places, str) else ", ".join(proposal.places)
        category, name, fields = PRIORS, PRIOR_PREFIX + name.removeprefix(PRIOR_PREFIX).strip(), {}
    elif proposal.op == "add":
        name, category = "", proposal.category or request.category
    elif proposal.op == "update" and not (text or proposal.title or proposal.context):
        rejected = "it changes nothing"
    if request.category and category != request.category and proposal.op != "skip":
        rejected = f"this call builds {request.category}"
    evidence = [part for note in _cited(proposal.notes, request.notes) for part in _evidence(note)]
    evidence += [episode.task_id for episode in _cited(proposal.episodes, request.episodes)]
    return Edit(
        proposal.op,
        category,
        name,
        text,
        {key: value.strip() for key, value in fields.items() if value.strip()},
        proposal.merged,
        # An edit that cites nothing rests on all that the call showed.
        tuple(dict.fromkeys(evidence or (episode.task_id for episode in request.episodes))),
        rejected,
    )


def _cited(numbers: list[int] | int, items: Sequence[T]) -> list[T]:
    listed = [numbers] if isinstance(numbers, int) else numbers
    return [items[number - 1] for number in listed if 1 <= number <= len(items)]


def _evidence(note: Note) -> tuple[str, ...]:
    return (note.text, *dict.fromkeys(source.task_id for source in note.sources))


def _skipped(note: Note, reason: str) -> Edit:
    return Edit("skip", text=reason, evidence=_evidence(note))
