"""A consolidator that needs no model. What it knows of an environment comes from that environment's `Grammar`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from evoh import Consolidator, Edit, Entry, Evidence, Finding, Grammar, Models
from evoh_bpe.masking import mask_values
from evoh_bpe.recipes import Generaliser, mistakes, recipes
from evoh_memory.bank import GENERAL, PRIOR_PREFIX, PRIORS
from evoh_memory.keywords import keywords
from evoh_memory.similar import SimilarTexts

FROM_A_LOSS = "noted in an episode that was lost"


@dataclass
class RuleConsolidator(Consolidator):
    """Notes correct priors or become skills, wins become recipes, and loops and refusals become mistakes."""

    alike: float = 0.7
    """Two texts that share this much of their keywords are one lesson."""
    lost_notes: bool | None = None
    """Whether a note from a lost episode becomes a skill. By default it does, except in a text game."""

    def __post_init__(self) -> None:
        self._grammar: Grammar | None = None

    def use_grammar(self, grammar: Grammar | None) -> None:
        self._grammar = grammar

    async def consolidate(
        self, evidence: Sequence[Evidence], entries: Sequence[Entry], models: Models
    ) -> Sequence[Edit]:
        skills = sorted((entry for entry in entries if entry.category == GENERAL), key=lambda entry: -entry.usage)
        index = SimilarTexts(self.alike, (skill.text for skill in skills))
        distinct, merges = _merge_duplicates(skills, index)
        generaliser = Generaliser(evidence, self._grammar)
        return [
            *merges,
            *self._from_notes(evidence, distinct, index),
            *self._stale_priors(evidence, entries),
            *recipes(evidence, entries, generaliser),
            *mistakes(evidence, entries, generaliser),
        ]

    def _from_notes(self, evidence: Sequence[Evidence], skills: Sequence[Entry], index: SimilarTexts) -> list[Edit]:
        """One edit for each note, in order. `index` holds the texts of `skills`, in order."""
        keeps_lost = self._grammar is None if self.lost_notes is None else self.lost_notes
        notes = [(episode, note) for episode in evidence for note in episode.notes]
        taken = SimilarTexts(self.alike, (note for _, note in notes))

        def edit_for(episode: Evidence, note: str) -> Edit:
            source, text = (note, episode.task_id), mask_values(note)
            if any(keywords(f"{each.thing} {each.place}") <= keywords(note) for each in episode.findings):
                return Edit("skip", PRIORS, text="The finding has already been counted.", evidence=source)
            if claim := self._confirmed_claim(note, episode):
                return Edit("add", PRIORS, PRIOR_PREFIX + claim.thing, claim.place, evidence=source)
            if self._claim(note):
                return Edit("skip", PRIORS, text="No command of the episode confirms it.", evidence=source)
            if not (episode.won or keeps_lost):
                return Edit("skip", GENERAL, text="Its episode was lost.", evidence=source)
            if taken.first_like(text) is not None:
                return Edit("skip", GENERAL, text="It repeats a note.", evidence=source)
            taken.add(text)
            twin = index.first_like(text)
            return _note_as_skill(text, episode.won, None if twin is None else skills[twin], source)

        edits = {position: edit_for(*notes[position]) for position in _by_precedence([each for each, _ in notes])}
        return [edits[position] for position in sorted(edits)]

    def _claim(self, note: str) -> Finding | None:
        """What a note says was found where, in the environment's wording."""
        match = re.search(self._grammar.finding, note.lower()) if self._grammar and self._grammar.finding else None
        return Finding(match["thing"], match["place"]) if match else None

    def _confirmed_claim(self, note: str, episode: Evidence) -> Finding | None:
        """A note's claim, if one of the episode's commands names both the thing and the place."""
        claim = self._claim(note)
        if claim and any(keywords(f"{claim.thing} {claim.place}") <= keywords(action) for action in episode.actions):
            return claim
        return None

    def _stale_priors(self, evidence: Sequence[Evidence], entries: Sequence[Entry]) -> Iterator[Edit]:
        """Drop a place once notes report it searched in vain as often as the thing was ever found there."""
        misses: dict[Finding, list[tuple[str, str]]] = {}
        for episode in evidence:
            visited = keywords(" ".join(episode.actions))
            claims = (self._confirmed_claim(note, episode) for note in episode.notes)
            found = [*episode.findings, *filter(None, claims)]
            for hint in episode.hints:
                notes = [note for note in episode.notes if keywords(hint.thing) <= keywords(note)]
                elsewhere = hint not in found and any(finding.thing == hint.thing for finding in found)
                if notes and elsewhere and keywords(hint.place) <= visited:
                    misses.setdefault(hint, []).append((notes[0], episode.task_id))
        hits = {entry.id: entry.fields for entry in entries if entry.category == PRIORS}
        for hint, reports in misses.items():
            count = hits.get(PRIOR_PREFIX + hint.thing, {}).get(hint.place)
            if count is not None and len(reports) >= int(count):
                sources = tuple(part for report in reports for part in report)
                yield Edit("remove", PRIORS, PRIOR_PREFIX + hint.thing, hint.place, evidence=sources)


def _by_precedence(episodes: Sequence[Evidence]) -> Sequence[int]:
    """The positions of the notes, given each one's episode. Of two notes that are alike, the first listed is kept.

    Outside a run, episodes follow one another, so "port 9090" corrects an earlier "port 8080": wins come first, and
    then the latest. The episodes of a run's batch are played side by side, so they keep their order.
    """
    positions = range(len(episodes))
    if any(episode.split for episode in episodes):
        return positions
    return sorted(positions, key=lambda position: (episodes[position].won, position), reverse=True)


def _merge_duplicates(skills: Sequence[Entry], index: SimilarTexts) -> tuple[list[Entry], list[Edit]]:
    """Fold each skill into the first that says the same. Return the skills that remain, which are added to `index`."""
    distinct: list[Entry] = []
    twins: dict[int, list[str]] = {}
    for skill in skills:
        if (position := index.first_like(skill.text)) is None:
            index.add(skill.text)
            distinct.append(skill)
        else:
            twins.setdefault(position, []).append(skill.id)
    merges = [
        Edit("merge", GENERAL, distinct[position].id, merged=tuple(ids), evidence=tuple(ids))
        for position, ids in sorted(twins.items())
    ]
    return distinct, merges


def _note_as_skill(text: str, won: bool, twin: Entry | None, source: tuple[str, str]) -> Edit:
    """A skill from a lost episode says so, until a win confirms it."""
    if twin is None:
        return Edit("add", GENERAL, text=text, fields={} if won else {"context": FROM_A_LOSS}, evidence=source)
    if won:
        was_doubtful = twin.fields.get("context") == FROM_A_LOSS
        fields = {"context": "noted in an episode that was won"} if was_doubtful else {}
    else:
        fields = {} if text == twin.text else {"context": FROM_A_LOSS}
    return Edit("update", GENERAL, twin.id, text, fields, evidence=source)
