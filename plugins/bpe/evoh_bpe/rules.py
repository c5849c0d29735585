"""A consolidator that needs no model and knows no environment."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from evoh import Consolidator, Edit, Entry, Evidence, Finding, Models
from evoh_memory.bank import BY_TASK, GENERAL, MISTAKES, PRIOR_PREFIX, PRIORS
from evoh_memory.keywords import keywords, similarity

LOOP_LENGTH = 4

_FOUND = re.compile(r"\bfound (?:the |an? )?([a-z]+)(?: \d+)? (?:in|on|at) (?:the |an? )?([a-z]+)")
_NUMBER = re.compile(r" \d+\b")


@dataclass
class RuleConsolidator(Consolidator):
    """Notes correct priors or become skills, wins become recipes, and loops and refusals become mistakes."""

    alike: float = 0.7
    """Two texts that share this much of their keywords are one lesson."""

    async def consolidate(
        self, evidence: Sequence[Evidence], entries: Sequence[Entry], models: Models
    ) -> Sequence[Edit]:
        merges = list(self._merges(entries))
        gone = {name for merge in merges for name in merge.merged}
        kept = [entry for entry in entries if entry.id not in gone]
        return [
            *merges,
            *self._from_notes(evidence, kept),
            *_stale_priors(evidence, kept),
            *_recipes(evidence, kept),
            *_mistakes(evidence, kept),
        ]

    def _merges(self, entries: Sequence[Entry]) -> Iterator[Edit]:
        """Fold each general skill into the most used one that says the same."""
        skills = sorted((entry for entry in entries if entry.category == GENERAL), key=lambda entry: -entry.usage)
        while skills:
            keeper, *others = skills
            twins = tuple(other.id for other in others if similarity(keeper.text, other.text) >= self.alike)
            skills = [other for other in others if other.id not in twins]
            if twins:
                yield Edit("merge", GENERAL, keeper.id, merged=twins, evidence=twins)

    def _from_notes(self, evidence: Sequence[Evidence], entries: Sequence[Entry]) -> Iterator[Edit]:
        skills = [entry for entry in entries if entry.category == GENERAL]
        taken: list[str] = []
        for episode, note in [(each, text) for each in evidence for text in each.notes]:
            source = (note, episode.task_id)
            if any(keywords(f"{each.thing} {each.place}") <= keywords(note) for each in episode.findings):
                yield Edit("skip", PRIORS, text="The pick-up has already been counted.", evidence=source)
            elif claim := _claim(note, episode):
                yield Edit("add", PRIORS, PRIOR_PREFIX + claim.thing, claim.place, evidence=source)
            elif _FOUND.search(note.lower()):
                yield Edit("skip", PRIORS, text="The episode does not bear it out.", evidence=source)
            elif not episode.won or any(similarity(note, text) >= self.alike for text in taken):
                yield Edit("skip", GENERAL, text="It repeats a note, or its episode was lost.", evidence=source)
            else:
                taken.append(note)
                twin = next((skill for skill in skills if similarity(note, skill.text) >= self.alike), None)
                yield Edit("update" if twin else "add", GENERAL, twin.id if twin else "", note, evidence=source)


def _claim(note: str, episode: Evidence) -> Finding | None:
    """What a note says was found where, if one of the episode's commands names both."""
    match = _FOUND.search(note.lower())
    if match and any(keywords(f"{match[1]} {match[2]}") <= keywords(action) for action in episode.actions):
        return Finding(match[1], match[2])
    return None


def _stale_priors(evidence: Sequence[Evidence], entries: Sequence[Entry]) -> Iterator[Edit]:
    """Drop a place once notes report it searched in vain as often as the thing was ever found there."""
    misses: dict[Finding, list[str]] = {}
    for episode in evidence:
        visited = keywords(" ".join(episode.actions))
        found = [*episode.findings, *filter(None, (_claim(note, episode) for note in episode.notes))]
        for hint in episode.hints:
            notes = [note for note in episode.notes if keywords(hint.thing) <= keywords(note)]
            elsewhere = hint not in found and any(finding.thing == hint.thing for finding in found)
            if notes and elsewhere and keywords(hint.place) <= visited:
                misses.setdefault(hint, []).append(notes[0])
    hits = {entry.id: entry.fields for entry in entries if entry.category == PRIORS}
    for hint, notes in misses.items():
        count = hits.get(PRIOR_PREFIX + hint.thing, {}).get(hint.place)
        if count is not None and len(notes) >= int(count):
            yield Edit("remove", PRIORS, PRIOR_PREFIX + hint.thing, hint.place, evidence=tuple(notes))


def _recipes(evidence: Sequence[Evidence], entries: Sequence[Entry]) -> Iterator[Edit]:
    """One entry for each family and order of verbs, with the shortest win so far as its example."""
    known = {(e.fields["task_type"], e.fields["title"]): e for e in entries if e.category == BY_TASK}
    best: dict[tuple[str, str], Evidence] = {}
    for episode in sorted((each for each in evidence if each.won and each.actions), key=lambda e: len(e.actions)):
        verbs = dict.fromkeys(action.split()[0] for action in episode.actions)
        best.setdefault((episode.family or "any", f"Win by {', '.join(verbs)}"), episode)
    for (family, title), episode in best.items():
        steps = [step for step, _ in itertools.groupby(_NUMBER.sub("", action) for action in episode.actions)]
        text = "; ".join(steps[-12:])
        fields = {"title": title, "task_type": family, "context": f"as for: {episode.objective[:200]}"}
        entry = known.get((family, title))
        if entry is None:
            yield Edit("add", BY_TASK, text=text, fields=fields, evidence=(episode.task_id,))
        elif text.count(";") < entry.text.count(";"):
            yield Edit("update", BY_TASK, entry.id, text, fields, evidence=(episode.task_id,))


def _mistakes(evidence: Sequence[Evidence], entries: Sequence[Entry]) -> Iterator[Edit]:
    seen = {entry.fields["title"] for entry in entries if entry.category == MISTAKES}
    for episode in (each for each in evidence if not each.won):
        valid_verbs = {action.split()[0] for action in episode.actions}
        for commands, fault, advice in (
            (episode.actions, "Going round in circles with", "Try something new instead of repeating a command."),
            (episode.invalid, "Retrying a refused", "Pick one of the admissible commands, exactly as it is written."),
        ):
            for command, count in Counter(filter(None, commands)).most_common(1):
                verb = command.split()[0]
                title = f"{fault} '{verb if verb in valid_verbs else 'unknown'}' command"
                if count >= LOOP_LENGTH and title not in seen:
                    seen.add(title)
                    fields = {"title": title, "context": f"'{command[:200]}' was tried {count} times in a lost episode"}
                    yield Edit("add", MISTAKES, text=advice, fields=fields, evidence=(episode.task_id,))
