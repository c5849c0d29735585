"""ReasoningBank (arXiv 2509.25140): lessons from self-judged wins and losses, retrieved by the task they came from."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from msgspec import Struct

from evoh import Agent, Briefing, Count, Edit, Episode, Lab, Method, Models, Task, gather
from evoh_baselines.shared.files import load_memory, save_memory
from evoh_baselines.shared.helpers import Helper
from evoh_baselines.shared.judging import Verdict, judge
from evoh_baselines.shared.options import MPNET
from evoh_baselines.shared.practice import finished, practise
from evoh_baselines.shared.transcripts import outcome, task_of, transcript
from evoh_memory import PromptStyle, StyledAgent
from evoh_memory.retrieval import search

MOST_ITEMS = 3

_FORMAT = f""" Write at most {MOST_ITEMS} memory items that would help on similar tasks. They must not overlap, nor \
name this task's particular objects or places. Write each like this:
# Memory Item <number>
## Title
<a few words>
## Description
<one sentence>
## Content
<one to three sentences>"""
FROM_SUCCESS = Helper(
    "extractor", "reasoningbank/success", "An agent completed this task. Work out why it succeeded." + _FORMAT, 1.0
)
FROM_FAILURE = Helper(
    "extractor",
    "reasoningbank/failure",
    "An agent failed at this task. Work out why, and how to avoid that." + _FORMAT,
    1.0,
)
_INTRODUCTION = "Lessons from a similar task follow. At each step, say in your reasoning whether each of them applies."
_HEADING = re.compile(r"^#+ *(memory item|title|description|content)\b:?", re.IGNORECASE | re.MULTILINE)


class Item(Struct, frozen=True):
    title: str
    description: str
    content: str


class Record(Struct, frozen=True):
    """What was learned from one task."""

    id: str
    task_id: str
    query: str
    success: bool
    actions: tuple[str, ...]
    items: tuple[Item, ...]


@dataclass
class ReasoningBank(Method):
    """Appends one record after each task, and never edits or prunes one."""

    prompt: PromptStyle = field(default_factory=PromptStyle)
    """The sections of the actor's prompt."""
    top_k: Count = 1
    """Past tasks whose items are shown."""
    retriever: str = MPNET
    """`bm25`, or a sentence-transformers model."""
    labels: Literal["judge", "environment"] = "judge"
    """Who says whether an episode succeeded. The published method has no access to the environment's signal."""

    def __post_init__(self) -> None:
        self._records: list[Record] = []

    @property
    def learns_online(self) -> bool:
        return True

    @property
    def roles(self) -> tuple[str, ...]:
        return ("judge", "extractor") if self.labels == "judge" else ("extractor",)

    def most_calls(self, episodes: int, batches: int) -> int:
        return len(self.roles) * episodes if batches else 0

    def fit_bounds(self, tasks: int, recorded: int) -> tuple[int, int]:
        return 0 if recorded else tasks, self.most_calls(recorded or tasks, 1)

    async def begin(self, briefing: Briefing, models: Models) -> Agent:
        matches = search(briefing.observation.objective, [record.query for record in self._records], self.retriever)
        records = [self._records[match.position] for match in matches[: self.top_k]]
        lines = [f"- {item.title}: {item.content}" for record in records for item in record.items]
        memory = "\n".join([_INTRODUCTION, *lines]) if lines else ""
        return StyledAgent(briefing, self.prompt, memory, [record.id for record in records])

    async def fit(self, tasks: Sequence[Task], episodes: Sequence[Episode], lab: Lab) -> Sequence[Edit]:
        return await practise(self, tasks, episodes, lab)

    async def learn(self, episodes: Sequence[Episode], lab: Lab) -> Sequence[Edit]:
        episodes, edits = finished(episodes), []
        lessons = await gather(self._extract(episode, lab.models) for episode in episodes)
        for episode, lesson in zip(episodes, lessons, strict=True):
            if lesson is None:
                continue
            success, items = lesson
            actions = tuple(turn.action for turn in episode.turns)
            record = Record(
                f"task-{len(self._records) + 1}", episode.task_id, episode.objective, success, actions, items
            )
            self._records.append(record)
            text = "\n".join(f"{item.title}: {item.content}" for item in items)
            fields = {"query": record.query, "status": outcome(success)}
            edits.append(Edit("add", "records", record.id, text, fields, evidence=(episode.task_id,)))
        return edits

    async def _extract(self, episode: Episode, models: Models) -> tuple[bool, tuple[Item, ...]] | None:
        verdict = await judge(episode, models) if self.labels == "judge" else Verdict(episode.won)
        if verdict is None:
            return None
        items = await (FROM_SUCCESS if verdict.success else FROM_FAILURE).ask(
            models, read_items, task=task_of(episode), transcript=transcript(episode), rationale=verdict.rationale
        )
        return (verdict.success, items) if items else None

    def sizes(self) -> Mapping[str, int]:
        return {"records": len(self._records), "items": sum(len(record.items) for record in self._records)}

    def save(self, folder: Path) -> None:
        save_memory(folder, "reasoningbank", self._records)

    def load(self, path: Path) -> None:
        self._records = load_memory(path, "reasoningbank", list[Record])


def read_items(reply: str) -> tuple[Item, ...]:
    """Each title starts an item. One without a title or without content is dropped."""
    _, *parts = _HEADING.split(reply)
    drafts: list[dict[str, str]] = []
    for heading, body in zip(parts[::2], parts[1::2], strict=True):
        if heading.lower() == "title":
            drafts.append({})
        if drafts:
            drafts[-1][heading.lower()] = " ".join(body.replace("```", "").split())
    items = [
        Item(d["title"], d.get("description", ""), d["content"]) for d in drafts if d["title"] and d.get("content")
    ]
    if not items:
        raise ValueError("The reply has no memory item.")
    return tuple(items[:MOST_ITEMS])
