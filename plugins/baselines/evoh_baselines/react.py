"""ReAct: reason and act, with no learning. In the tag form it is also the method of plain GRPO."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from evoh import Agent, Briefing, Count, Edit, Episode, Lab, Method, Models, Task
from evoh_baselines.shared.files import load_memory, save_memory
from evoh_baselines.shared.line_form import Example, LineAgent
from evoh_baselines.shared.options import refuse_unused
from evoh_baselines.shared.practice import from_training, play
from evoh_memory import PromptStyle, StyledAgent


@dataclass
class ReAct(Method):
    """Reasons before each action, and remembers nothing of other episodes."""

    form: Literal["tags", "few-shot"] = "tags"
    """`tags` is zero-shot, with a fresh prompt each turn. `few-shot` continues a transcript after solved examples."""
    prompt: PromptStyle = field(default_factory=PromptStyle)
    """The sections of the tag form's prompt."""
    examples: Count = 2
    """Demonstrations kept and shown for each task family, in the few-shot form."""

    def __post_init__(self) -> None:
        if self.form == "tags":
            refuse_unused(self, ["examples"], "form=few-shot")
        elif changed := [name for name, value in vars(self.prompt).items() if value != getattr(PromptStyle, name)]:
            raise ValueError(
                f"prompt.{changed[0]} has no effect with form=few-shot, whose prompt is one transcript in plain text. "
                "Set form=tags, or leave prompt out."
            )
        self._demonstrations: list[Example] = []

    def fit_bounds(self, tasks: int, recorded: int) -> tuple[int, int]:
        return 0 if recorded or self.form == "tags" else tasks, 0

    async def begin(self, briefing: Briefing, models: Models) -> Agent:
        if self.form == "tags":
            return StyledAgent(briefing, self.prompt)
        return LineAgent(briefing, examples_for(briefing.task, self._demonstrations)[: self.examples])

    async def fit(self, tasks: Sequence[Task], episodes: Sequence[Episode], lab: Lab) -> Sequence[Edit]:
        """Keep each family's first wins. Given no episodes, the actor plays the tasks in the tag form."""
        if self.form == "tags":
            return ()
        played = from_training(episodes) if episodes else await play(ReAct(), tasks, lab)
        return add_demonstrations(self._demonstrations, played, self.examples)

    def sizes(self) -> Mapping[str, int]:
        return {} if self.form == "tags" else {"demonstrations": len(self._demonstrations)}

    def save(self, folder: Path) -> None:
        if self.form == "few-shot":
            save_memory(folder, "react", self._demonstrations)

    def load(self, path: Path) -> None:
        if self.form == "tags":
            super().load(path)
        else:
            self._demonstrations = load_memory(path, "react", list[Example])


def add_demonstrations(kept: list[Example], episodes: Sequence[Episode], per_family: int) -> list[Edit]:
    """Fill each family up with wins, those with the fewest invalid turns first."""
    counts, edits = Counter(example.family for example in kept), []
    for episode in sorted(episodes, key=lambda episode: sum(turn.kind == "invalid" for turn in episode.turns)):
        known = any(example.task_id == episode.task_id for example in kept)
        if episode.won and not known and counts[episode.family] < per_family:
            counts[episode.family] += 1
            kept.append(Example.of(episode))
            edits.append(Edit("add", "demonstrations", episode.task_id, kept[-1].text, evidence=(episode.task_id,)))
    return edits


def examples_for(task: Task, examples: Sequence[Example]) -> list[Example]:
    """Those of the task's family, apart from its own solution."""
    return [example for example in examples if example.family == task.family and example.task_id != task.id]
