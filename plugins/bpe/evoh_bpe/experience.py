"""The Experience store: recall from the bank during an episode, and consolidation between batches."""

import asyncio
import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import evoh
from evoh import (
    Briefing,
    Consolidator,
    Count,
    Edit,
    Episode,
    Finding,
    Grammar,
    Models,
    Observation,
    StoreReply,
    Verb,
)
from evoh_bpe.evidence import Pending, evidence_of
from evoh_bpe.grammar import share_grammar
from evoh_bpe.skills import Skills
from evoh_bpe.tool_output import identifiers
from evoh_memory.bank import BY_TASK, CATEGORIES, GENERAL, MISTAKES, PRIOR_PREFIX, PRIORS, save_bank
from evoh_memory.keywords import keywords

RECALL = Verb(
    "recall",
    "query",
    "looks up lessons from earlier episodes by keyword: where things tend to be, how tasks like this were won, and "
    "mistakes to avoid. Worth it before a search or an unfamiliar step; name the thing or the step. The hints stay in "
    "view, and they can be wrong.",
)
NOTE = Verb(
    "note",
    "insight",
    "leaves one sentence for later episodes. You owe one when the hints were empty or wrong and you have since found "
    "out better: say what it was and where, without instance numbers. Write it before the action that ends the task.",
)
PENDING_FILE = "pending.json"
MOST_WAITING_EPISODES = 2_048

Category = Literal["general_skills", "task_specific_skills", "common_mistakes", "search_priorities"]
_LABELS = {GENERAL: "Skill", BY_TASK: "Task skill", MISTAKES: "Mistake"}


@dataclass
class Experience(evoh.Store):
    """A bank of lessons. Episodes only read it. Their notes, recalls and findings reach it after the batch."""

    consolidator: Consolidator | None = evoh.use("rules")
    """Turns notes and episodes into edits. Without one, only search priors and usage counts change."""
    top: Count = 3
    """The most entries of each category in one recall."""
    places: Count = 4
    """The most places shown for one thing."""
    capacity: Count = 80
    """The most entries in a category. The least used one makes room."""
    protected_after: Count = 3
    """A skill recalled this often cannot be removed by the consolidator."""
    categories: tuple[Category, ...] = (
        "search_priorities",
        "task_specific_skills",
        "general_skills",
        "common_mistakes",
    )
    """What a recall shows, in order."""
    background: bool = False
    """Consolidate while the next batch plays. The edits are applied at the end of that batch."""
    max_failed_rounds: evoh.Operational[Count] = 3
    """Stop the run once so many consolidations in a row have failed."""
    own_notes: bool | None = None
    """Whether `recall` also finds this episode's notes. By default it does, except in a text game."""

    verbs = (RECALL, NOTE)

    def __post_init__(self) -> None:
        self._skills = Skills(self.capacity, self.protected_after)
        self._pending = Pending()
        self._running: asyncio.Task[Sequence[Edit] | None] | None = None
        self._failed_rounds, self._last_failure = 0, ""
        self._objective, self._recalled = "", StoreReply("")
        self._notes: list[str] | None = None

    def use_grammar(self, grammar: Grammar | None) -> None:
        share_grammar([self.consolidator], grammar)

    def open(self, briefing: Briefing) -> "Experience":
        episode = copy.copy(self)
        episode._objective = briefing.observation.objective
        recalls_notes = briefing.environment.grammar is None if self.own_notes is None else self.own_notes
        episode._notes = [] if recalls_notes else None
        return episode

    def watch(self, action: str, observation: Observation) -> Sequence[Finding]:
        self._objective = observation.objective or self._objective
        return ()

    def act(self, verb: str, argument: str) -> StoreReply:
        if verb == NOTE.name:
            if self._notes is not None and argument not in self._notes:
                self._notes.append(argument)
            return StoreReply("Noted.", note=argument)
        self._recalled = self._recall(argument)
        return self._recalled

    def view(self) -> StoreReply:
        return self._recall(self._objective)

    def reminder(self) -> StoreReply:
        return self._recalled

    def _recall(self, query: str) -> StoreReply:
        priors = self._skills.priors
        lines = [f"Your note: {note}" for note in _best_notes(query, self._notes or (), self.top)]
        hints, retrieved = [], []
        for category in self.categories:
            if category == PRIORS:
                for thing in priors.search(query, self.top):
                    places = priors.places[thing][: self.places]
                    lines.append(f"{thing} is often at {', '.join(places)}")
                    hints += [Finding(thing, place) for place in places]
                    retrieved.append(PRIOR_PREFIX + thing)
                continue
            for lesson in self._skills.search(category, query, self.top):
                context = f" ({lesson.context})" if lesson.context else ""
                lines.append(f"{_LABELS[category]}: {': '.join(filter(None, (lesson.title, lesson.advice)))}{context}")
                retrieved.append(lesson.id)
        return StoreReply(
            "\n".join(lines) or "Nothing is known of that.", hints=tuple(hints), retrieved=tuple(retrieved)
        )

    async def learn(self, episodes: Sequence[Episode], models: Models) -> Sequence[Edit]:
        edits = await self._finish_round(models)
        edits += self._trim_waiting(room_for=len(episodes))
        for episode in episodes:
            evidence = evidence_of(episode, self._skills.counts.updates)
            # In the mode `always_on` no turn recalls, so each entry that was shown counts as recalled once.
            self._skills.count_recalls([name for each in evidence for name in each.retrieved] or episode.retrieved)
            for finding in (finding for each in evidence for finding in each.findings):
                edits += self._skills.priors.count_finding(finding, episode.task_id)
            if self.consolidator:
                self._pending.evidence += evidence
        self._start_round(models)
        return edits if self.background else edits + await self._finish_round(models)

    async def settle(self, models: Models) -> Sequence[Edit]:
        return await self._finish_round(models)

    def _trim_waiting(self, room_for: int) -> list[Edit]:
        """Drop the oldest evidence that earlier rounds left waiting. A new batch is always taken whole."""
        waiting = self._pending.evidence
        dropped = waiting[: max(0, len(waiting) + room_for - MOST_WAITING_EPISODES)]
        del waiting[: len(dropped)]
        if not dropped:
            return []
        reason = f"at most {MOST_WAITING_EPISODES} episodes can wait"
        return [Edit("skip", text=f"The evidence of {len(dropped)} episodes was dropped.", rejected=reason)]

    def _start_round(self, models: Models) -> None:
        pending = self._pending
        if self.consolidator and pending.evidence:
            if not pending.sent:
                pending.sent, pending.shown = len(pending.evidence), self._skills.entries()
            work = self.consolidator.consolidate(pending.evidence[: pending.sent], pending.shown, models)
            self._running = asyncio.ensure_future(work)
            # If the run stops before this is awaited, asyncio would print its error as a traceback.
            self._running.add_done_callback(lambda task: task.cancelled() or task.exception())

    async def _finish_round(self, models: Models) -> list[Edit]:
        """Wait for the consolidator and apply its edits. If it fails, its evidence waits for the next round."""
        pending = self._pending
        if pending.sent and self._running is None:
            self._start_round(models)  # The process was stopped while the consolidator had this evidence.
        running, self._running = self._running, None
        try:
            proposed, reason = await running if running else (), "the consolidator's reply could not be used"
        except evoh.EpisodeError as error:
            proposed, reason = None, str(error)
        sent, pending.sent, pending.shown = pending.evidence[: pending.sent], 0, []
        if running is None:
            return []
        if proposed is None:
            self._failed_rounds, self._last_failure = self._failed_rounds + 1, reason
            return [Edit("skip", text=f"The evidence of {len(sent)} episodes waits.", rejected=reason)]
        self._failed_rounds = 0
        del pending.evidence[: len(sent)]
        self._skills.counts.updates += 1
        source = ", ".join(sorted({each.split for each in sent if each.split}))
        return [made for edit in proposed for made in self._skills.apply(edit, source)]

    def raise_if_stalled(self) -> None:
        """Stop a run whose consolidations keep failing. `learn` never does, so an agent outside a run goes on."""
        if self._failed_rounds < self.max_failed_rounds:
            return
        # The count is not saved, so a resumed run gets past failed replies that it replays from its cache.
        self._failed_rounds = 0
        if self._running:
            self._running.cancel()
            self._running = None
        raise evoh.EvohError(
            f"Consolidation failed in {self.max_failed_rounds} rounds in a row, so the bank has stopped learning. "
            f"The last cause: {self._last_failure.rstrip('.')}. Mend that and run again to resume, or raise "
            "method.experience.max_failed_rounds to go on regardless."
        )

    @property
    def roles(self) -> tuple[str, ...]:
        return self.consolidator.roles if self.consolidator else ()

    def most_calls(self, episodes: int, batches: int) -> int | None:
        return self.consolidator.most_calls(episodes, batches) if self.consolidator else 0

    def sizes(self) -> Mapping[str, int]:
        return {category: self._skills.size(category) for category in CATEGORIES}

    def save(self, folder: Path) -> None:
        save_bank(self._skills.saved(), folder)
        evoh.write_json(folder / PENDING_FILE, self._pending)

    def load(self, path: Path) -> None:
        self._skills = Skills(self.capacity, self.protected_after, path)
        self._warn_of_unused(path)
        waiting = path / PENDING_FILE
        self._pending = evoh.read_json(waiting, Pending) if waiting.is_file() else Pending()
        self._running = None

    def _warn_of_unused(self, path: Path) -> None:
        """Say what a bank from elsewhere holds that this store will lose or never show."""
        bank = self._skills.saved()
        for category in CATEGORIES:
            pinned = len(bank.pinned_priors) if category == PRIORS else sum(e.pinned for e in bank.lessons(category))
            if (size := self._skills.size(category) - pinned) > self.capacity:
                evoh.say(
                    f"warning: {path} has {size} {category}, and the capacity is {self.capacity}. If the bank learns, "
                    f"the least used are evicted. To keep them, set method.experience.capacity={size} in a run, "
                    f"experience.capacity={size} for `evoh serve`, or the store's option `capacity` in Python."
                )
        if bank.notes:
            evoh.say(f"warning: the {len(bank.notes)} `notes` in {path} are kept, but only its skills can be recalled.")

    def __deepcopy__(self, memo: dict[int, Any]) -> "Experience":
        """Leave out a consolidation in progress, which cannot be copied. If the copy learns, it starts that again."""
        twin = copy.copy(self)
        vars(twin).update(copy.deepcopy(vars(self) | {"_running": None}, memo))
        return twin


def _best_notes(query: str, notes: Sequence[str], top: int) -> list[str]:
    """The notes that share the most ids with the query, and then the most keywords. The latest of equals is first."""
    ids, words = set(identifiers(query.lower())), keywords(query)
    scores = {note: (len(ids.intersection(identifiers(note.lower()))), len(words & keywords(note))) for note in notes}
    matching = [note for note in reversed(notes) if any(scores[note])]
    return sorted(matching, key=scores.__getitem__, reverse=True)[:top]
