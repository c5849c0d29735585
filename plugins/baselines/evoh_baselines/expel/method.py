"""The method `expel`."""

import functools
import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct, field

from evoh import Agent, Briefing, Count, Edit, Episode, Lab, Method, Models, Task, derive_seed, gather
from evoh_baselines.expel import prompts
from evoh_baselines.expel.rules import Rules, read_operations
from evoh_baselines.react import add_demonstrations, examples_for
from evoh_baselines.shared.files import load_memory, save_memory
from evoh_baselines.shared.helpers import Helper, some_text
from evoh_baselines.shared.line_form import Example, LineAgent
from evoh_baselines.shared.options import MPNET, Amount
from evoh_baselines.shared.practice import Playing, batches, finished, from_training, report_errors
from evoh_baselines.shared.transcripts import Transcript, one_line, opening, task_of, transcript
from evoh_memory.retrieval import search

FREE_THOUGHTS = 2
SUCCESSES_PER_CALL = 8
CANDIDATES = 8


class _Memory(Struct):
    rules: Rules = field(default_factory=Rules)
    demonstrations: list[Example] = []
    successes: list[Example] = []


@dataclass
class ExpeL(Method):
    """Learns rules and examples from training games in `fit`, and is frozen afterwards."""

    retries: Amount = 3
    """Further tries at a training task, each after a reflection."""
    max_rules: Count = 10
    """From this many rules on, the extractor is told to prefer removals."""
    examples: Count = 2
    """Solved episodes in the prompt."""
    retriever: str = MPNET
    """`bm25`, or a sentence-transformers model."""

    def __post_init__(self) -> None:
        self._memory = _Memory()

    @property
    def roles(self) -> tuple[str, ...]:
        return ("reflector", "extractor")

    def most_turns(self, max_steps: int) -> int:
        return max_steps * (FREE_THOUGHTS + 1)

    def most_attempts(self, episodes: int, batches: int) -> int:
        return episodes * (self.retries + 1) if batches else 0

    def most_calls(self, episodes: int, batches: int) -> int:
        """Each failed try costs a reflection and a comparison, and each chunk of successes one more call."""
        return 2 * self.retries * episodes + math.ceil(episodes / SUCCESSES_PER_CALL) if batches else 0

    def fit_bounds(self, tasks: int, recorded: int) -> tuple[int, int]:
        return self.most_attempts(tasks, 1), self.most_calls(tasks, 1)

    async def begin(self, briefing: Briefing, models: Models) -> Agent:
        rules = self._memory.rules
        advice = f"Rules learned on earlier tasks:\n{rules.numbered()}" if rules.entries else ""
        return LineAgent(briefing, self._nearest(briefing), advice, [rule.id for rule in rules.entries], FREE_THOUGHTS)

    async def fit(self, tasks: Sequence[Task], episodes: Sequence[Episode], lab: Lab) -> Sequence[Edit]:
        """The episodes supply the fixed demonstrations. The tasks are played to gather experience."""
        edits = add_demonstrations(self._memory.demonstrations, from_training(episodes), self.examples)
        gathered = await gather(self._gather(task, lab) for task in tasks)
        report_errors([attempt for attempts in gathered for attempt in attempts])
        solved = [finished(attempts) for attempts in gathered if attempts[-1].won]
        for *failures, success in solved:
            example = Example.of(success)
            self._memory.successes.append(example)
            edits.append(Edit("add", "successes", example.task_id, example.text, evidence=(example.task_id,)))
            for failure in failures:
                pair = {"task": task_of(success), "success": transcript(success), "failure": transcript(failure)}
                edits += await self._extract(prompts.COMPARE, pair, [success], lab.models)
        successes = [attempts[-1] for attempts in solved]
        random.Random(derive_seed(lab.seed, "expel")).shuffle(successes)
        for chunk in batches(successes, SUCCESSES_PER_CALL):
            shown = Transcript("\n\n".join(transcript(episode) for episode in chunk))
            edits += await self._extract(prompts.GENERALISE, {"successes": shown}, chunk, lab.models)
        return edits

    async def _gather(self, task: Task, lab: Lab) -> list[Episode]:
        attempts: list[Episode] = []
        plans: list[str] = []
        for number in range(self.retries + 1):
            player = Playing(functools.partial(self._gatherer, tuple(plans)))
            attempts.append(episode := await lab.attempt(player, task, repeat=number))
            if episode.won:
                break
            if episode.stop != "error" and number < self.retries:
                plan = await prompts.REFLECT.ask(
                    lab.models, some_text, task=task_of(episode), failure=transcript(episode)
                )
                plans += [one_line(plan)] if plan else []
        return attempts

    def _gatherer(self, plans: Sequence[str], briefing: Briefing) -> Agent:
        advice = "\n".join(["Your plans after earlier tries at this task:", *plans]) if plans else ""
        examples = examples_for(briefing.task, self._memory.demonstrations)[: self.examples]
        return LineAgent(briefing, examples, advice, free_thoughts=FREE_THOUGHTS)

    async def _extract(
        self, helper: Helper, shown: Mapping[str, str], sources: Sequence[Episode], models: Models
    ) -> list[Edit]:
        rules = self._memory.rules
        note = {"note": prompts.LIST_IS_FULL} if len(rules.entries) >= self.max_rules else {}
        operations = await helper.ask(models, read_operations, **shown, rules=rules.numbered(), **note)
        return rules.apply(operations or (), self.max_rules, tuple(episode.task_id for episode in sources))

    def _nearest(self, briefing: Briefing) -> list[Example]:
        fixed = self._memory.demonstrations
        # A task may be both a demonstration and a gathered success, and is shown once.
        by_task = {example.task_id: example for example in [*self._memory.successes, *fixed]}
        pool = examples_for(briefing.task, list(by_task.values()))
        query = opening(briefing.observation.text, briefing.observation.objective)
        matches = search(query, [example.opening for example in pool], self.retriever)[:CANDIDATES]
        longest = max((len(example.text.split()) for example in fixed), default=None)
        nearest = (pool[match.position] for match in matches)
        return [each for each in nearest if longest is None or len(each.text.split()) <= longest][: self.examples]

    def sizes(self) -> Mapping[str, int]:
        memory = self._memory
        return {
            "rules": len(memory.rules.entries),
            "successes": len(memory.successes),
            "demonstrations": len(memory.demonstrations),
        }

    def save(self, folder: Path) -> None:
        save_memory(folder, "expel", self._memory)

    def load(self, path: Path) -> None:
        self._memory = load_memory(path, "expel", _Memory)
