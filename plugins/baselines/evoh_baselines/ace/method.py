"""The method `ace`."""

import copy
import functools
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from evoh import Agent, Briefing, Count, Edit, Episode, Lab, Method, Models, Task
from evoh_baselines.ace import prompts
from evoh_baselines.ace.playbook import CATEGORY, Playbook, read_playbook
from evoh_baselines.shared.files import load_memory, save_memory
from evoh_baselines.shared.helpers import json_as, some_text
from evoh_baselines.shared.options import MPNET, Amount, Share, refuse_unused
from evoh_baselines.shared.practice import Playing, batches, finished, from_training, play, report_errors
from evoh_baselines.shared.transcripts import outcome, task_of, transcript
from evoh_memory import PromptStyle, StyledAgent
from evoh_memory.retrieval import BM25, search

WINDOW = 15
MOST_ADDITIONS = 10
"""In one curation. It bounds the merge calls."""


@dataclass
class Ace(Method):
    """A reflector diagnoses each attempt and tags bullets, and a curator adds new ones."""

    prompt: PromptStyle = field(default_factory=PromptStyle)
    """The sections of the actor's prompt."""
    online: bool = True
    """Learn from each window of 15 test games, once it is scored. Otherwise the playbook is what `fit` built."""
    rounds: Amount = 3
    """After a failure, the most rounds of reflection and an unscored retry."""
    token_budget: Count = 80_000
    """The playbook's size as told to the curator. It is not enforced."""
    merge_above: Share | None = None
    """Merge a new bullet with those whose cosine to it is at least this. The authors' value, when on, is 0.9."""
    retriever: str = MPNET
    """The sentence-transformers model for merging."""
    validate_every: Count | None = None
    """In `fit`, play the `holdout` games after every so many tasks, and keep the best playbook."""
    validation_games: Count = 64
    """The most `holdout` games in one validation."""

    def __post_init__(self) -> None:
        if self.validate_every is None:
            refuse_unused(self, ["validation_games"], "validate_every")
        if self.merge_above is None:
            refuse_unused(self, ["retriever"], "merge_above")
        elif self.retriever == BM25:
            raise ValueError("merge_above is a cosine, so it needs an embedding model as the retriever.")
        self._playbook = Playbook()

    @property
    def learns_online(self) -> bool:
        return self.online

    @property
    def batch_size(self) -> int:
        return WINDOW

    @property
    def roles(self) -> tuple[str, ...]:
        return ("reflector", "curator")

    def most_attempts(self, episodes: int, batches: int) -> int:
        validations = -(-episodes // self.validate_every) if self.validate_every else 0
        return episodes * self.rounds + validations * self.validation_games if batches else 0

    def most_calls(self, episodes: int, batches: int) -> int:
        merges = 0 if self.merge_above is None else MOST_ADDITIONS
        return episodes * (max(1, self.rounds) + 1 + merges) if batches else 0

    def fit_bounds(self, tasks: int, recorded: int) -> tuple[int, int]:
        first_tries, learned_from = 0 if recorded else tasks, recorded or tasks
        return first_tries + self.most_attempts(learned_from, 1), self.most_calls(learned_from, 1)

    async def begin(self, briefing: Briefing, models: Models) -> Agent:
        return self._generator("", briefing)

    def _generator(self, reflection: str, briefing: Briefing) -> Agent:
        bullets = self._playbook.bullets
        parts = [prompts.CITE, self._playbook.text()] if bullets else []
        parts += ["A reflection on your last try at this task:", reflection] if reflection else []
        return StyledAgent(briefing, self.prompt, "\n".join(parts), [bullet.id for bullet in bullets])

    async def fit(self, tasks: Sequence[Task], episodes: Sequence[Episode], lab: Lab) -> Sequence[Edit]:
        """Learn from the episodes or, given none, from each task in turn, played with the playbook so far."""
        held_out = lab.tasks("holdout", self.validation_games) if self.validate_every else ()
        work: Sequence[Episode | Task] = from_training(episodes) if episodes else tasks
        edits: list[Edit] = []
        played: list[Episode] = []
        best: tuple[float, Playbook, int] | None = None
        for some in batches(work, self.validate_every or max(1, len(work))):
            for each in some:
                played.append(each if isinstance(each, Episode) else await lab.attempt(self, each))
                edits += await self.learn(played[-1:], lab)
            if held_out:
                success = statistics.fmean(episode.won for episode in await play(self, held_out, lab))
                if best is None or success > best[0]:
                    best = success, copy.deepcopy(self._playbook), len(edits)
        report_errors(played)
        if best:
            _, self._playbook, made = best
            return edits[:made]
        return edits

    async def learn(self, episodes: Sequence[Episode], lab: Lab) -> Sequence[Edit]:
        edits: list[Edit] = []
        for episode in finished(episodes):
            reflection, tags = await self._reflect(episode, lab)
            edits += tags
            if reflection:
                edits += await self._curate(episode, reflection, lab.models)
        return edits

    async def _reflect(self, episode: Episode, lab: Lab) -> tuple[str, list[Edit]]:
        """Reflect once on a win. After a loss, reflect and retry until a try wins. Return the last reflection."""
        last, edits = "", []
        for _ in range(max(1, self.rounds)):
            cited = self._playbook.cited_in("\n".join(turn.thought for turn in episode.turns))
            reflection = await prompts.REFLECT.ask(
                lab.models,
                json_as(prompts.Reflection),
                task=task_of(episode),
                transcript=transcript(episode),
                outcome=outcome(episode.won),
                cited_bullets="\n".join(bullet.line for bullet in cited),
            )
            if reflection is None:
                break
            last = reflection.text
            for bullet_id, tag in {each.id.strip("[]"): each.tag.lower() for each in reflection.bullet_tags}.items():
                edits += self._playbook.tag(bullet_id, tag, (episode.task_id,))
            if episode.won or not self.rounds:
                break
            retry = Playing(functools.partial(self._generator, last))
            episode = await lab.attempt(retry, episode.task, repeat=episode.repeat + 1)
            if episode.won or episode.stop == "error":
                break
        return last, edits

    async def _curate(self, episode: Episode, reflection: str, models: Models) -> list[Edit]:
        playbook, evidence = self._playbook, (episode.task_id,)
        curation = await prompts.CURATE.ask(
            models,
            json_as(prompts.Curation),
            playbook=playbook.text(),
            statistics=playbook.statistics(),
            budget=f"{self.token_budget} tokens",
            progress=f"{playbook.tasks_seen} tasks curated so far",
            task=task_of(episode),
            reflection=reflection,
        )
        if curation is None:
            return []
        playbook.tasks_seen += 1
        edits = []
        for number, operation in enumerate(curation.operations):
            if operation.type.upper() != "ADD" or not operation.content.strip() or number >= MOST_ADDITIONS:
                reason = f"only the first {MOST_ADDITIONS} operations count, and only an ADD with content"
                edits.append(Edit("skip", CATEGORY, text=operation.content, evidence=evidence, rejected=reason))
            else:
                edits.append(playbook.add(operation.section, operation.content, evidence))
                edits += await self._merge_newest(models)
        return edits

    async def _merge_newest(self, models: Models) -> list[Edit]:
        if self.merge_above is None:
            return []
        *older, newest = self._playbook.bullets
        matches = search(newest.text, [bullet.text for bullet in older], self.retriever, self.merge_above)
        if not matches:
            return []
        group = [*(older[match.position] for match in sorted(matches)), newest]
        text = await prompts.MERGE.ask(models, some_text, bullets="\n".join(bullet.text for bullet in group))
        return [self._playbook.merge(group, text)] if text else []

    def sizes(self) -> Mapping[str, int]:
        return {CATEGORY: len(self._playbook.bullets)}

    def save(self, folder: Path) -> None:
        save_memory(folder, "ace", self._playbook)

    def load(self, path: Path) -> None:
        """A .txt or .md file is a playbook in the authors' text form."""
        is_text = path.is_file() and path.suffix.lower() in (".txt", ".md")
        self._playbook = read_playbook(path) if is_text else load_memory(path, "ace", Playbook)
