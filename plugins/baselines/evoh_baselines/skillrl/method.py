"""The method `skillrl`. Its training is the stages `sft` and `grpo`, which the experiment names."""

import random
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from evoh import Agent, Briefing, Count, Edit, Episode, Lab, Method, Models, Task, derive_seed, warn
from evoh_baselines.shared.options import Amount, Share, refuse_unused
from evoh_baselines.shared.practice import from_training, play
from evoh_baselines.skillrl.retrieval import by_similarity, by_template, category_of
from evoh_baselines.skillrl.writing import distil, grow
from evoh_memory import PromptStyle, StyledAgent
from evoh_memory.bank import BY_TASK, GENERAL, MISTAKES, Bank, load_bank, save_bank


@dataclass
class SkillRL(Method):
    """Shows skills from a bank that `fit` distils and that grows between training updates."""

    prompt: PromptStyle = field(default_factory=PromptStyle)
    """The sections of the actor's prompt."""
    retrieval: Literal["template", "similarity"] = "template"
    """The first general skills and all of the task's category, or the nearest of each kind to the goal."""
    top_k: Amount = 6
    """General skills shown, and by similarity as many task-specific ones."""
    mistakes: Amount = 5
    """Common mistakes shown."""
    retriever: str = "Qwen/Qwen3-Embedding-0.6B"
    """For retrieval by similarity: `bm25`, or a sentence-transformers model."""
    evolve_every: Count | None = 5
    """Training updates between two searches for weak task families. None keeps the bank as it is."""
    validation_games: Count = 64
    """The games played in one such search. They are drawn afresh from `train`, never from `holdout`."""
    weak_below: Share = 0.4
    """New skills are asked for if any family's success is below this."""

    def __post_init__(self) -> None:
        if self.retrieval == "template":
            refuse_unused(self, ["retriever"], "retrieval=similarity")
        if self.evolve_every is None:
            refuse_unused(self, ["validation_games", "weak_below"], "evolve_every")
        self._bank = Bank()
        self._warned = False

    @property
    def roles(self) -> tuple[str, ...]:
        return ("extractor",)

    def most_attempts(self, episodes: int, batches: int) -> int:
        return self._validations(batches) * self.validation_games

    def most_calls(self, episodes: int, batches: int) -> int:
        # Distilling takes a call for each family, of which there are at most as many as episodes, and two more.
        return self._validations(batches) + (episodes + 2 if batches == 1 else 0)

    def fit_bounds(self, tasks: int, recorded: int) -> tuple[int, int]:
        return 0 if recorded else tasks, self.most_calls(recorded or tasks, 1)

    def _validations(self, updates: int) -> int:
        return updates // self.evolve_every if self.evolve_every else 0

    async def begin(self, briefing: Briefing, models: Models) -> Agent:
        bank, goal = self._bank, briefing.observation.objective
        if self.retrieval == "template":
            category = category_of(bank, briefing.task.family, goal)
            self._warn_if_unmatched(category, briefing.environment.families)
            shown = by_template(bank, category, self.top_k, self.mistakes)
        else:
            shown = by_similarity(bank, goal, self.retriever, self.top_k, self.mistakes)
        return StyledAgent(briefing, self.prompt, shown.text, shown.ids)

    def _warn_if_unmatched(self, category: str, families: Sequence[str]) -> None:
        """A bank from elsewhere may file its skills under names that are no family of this environment."""
        filed = self._bank.by_task
        if filed and filed.keys().isdisjoint([category, *families]) and not self._warned:
            self._warned = True
            warn(
                f"the bank files its task-specific skills under {', '.join(filed)}, and none of these is a "
                "task family here, so they are not shown. Rename them, or set method.retrieval=similarity."
            )

    async def fit(self, tasks: Sequence[Task], episodes: Sequence[Episode], lab: Lab) -> Sequence[Edit]:
        """Distil skills from the episodes or, given none, from the actor's play of the tasks."""
        played = from_training(episodes) if episodes else await play(self, tasks, lab)
        return await distil(self._bank, played, lab.models)

    async def after_update(self, update: int, lab: Lab) -> Sequence[Edit]:
        if not self.evolve_every or not update or update % self.evolve_every:
            return ()
        # Skills written from held-out games would favour later checkpoints when `select=best` chooses on those games.
        tasks = lab.tasks("train")
        drawn = random.Random(derive_seed(lab.seed, "skillrl", update)).sample(
            tasks, min(len(tasks), self.validation_games)
        )
        families: dict[str, list[Episode]] = {}
        for episode in from_training(await play(self, drawn, lab, repeat=update)):
            families.setdefault(episode.family, []).append(episode)
        failures = {
            family: [episode for episode in episodes if not episode.won]
            for family, episodes in families.items()
            if statistics.fmean(episode.won for episode in episodes) < self.weak_below
        }
        return await grow(self._bank, failures, lab.models) if failures else ()

    def sizes(self) -> Mapping[str, int]:
        return {kind: len(self._bank.lessons(kind)) for kind in (GENERAL, BY_TASK, MISTAKES)}

    def save(self, folder: Path) -> None:
        save_bank(self._bank, folder)

    def load(self, path: Path) -> None:
        self._bank = load_bank(path)
