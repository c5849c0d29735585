"""Which entries of the bank an episode is shown."""

from collections.abc import Sequence
from typing import NamedTuple

from evoh_memory.bank import Bank, Lesson
from evoh_memory.retrieval import search

GROWN = "dyn_"
"""Starts the id of a skill that was added during training."""
ANY_TASK = "any"
"""The category of tasks that have no family."""

# How the authors' released ALFWorld bank is indexed. The first rule whose words are all in the goal wins.
_GOAL_RULES = (
    (("look at", "under"), "look_at_obj_in_light"),
    (("clean",), "clean"),
    (("heat",), "heat"),
    (("cool",), "cool"),
    (("examine",), "examine"),
    (("find",), "examine"),
    ((), "pick_and_place"),
)


class Selection(NamedTuple):
    general: Sequence[Lesson]
    specific: Sequence[Lesson]
    mistakes: Sequence[Lesson]

    @property
    def ids(self) -> list[str]:
        return [lesson.id for lessons in self for lesson in lessons]

    @property
    def text(self) -> str:
        sections = {
            "General skills": [f"- {each.title}: {each.advice}" for each in self.general],
            "Skills for this task": [f"- {each.title}: {each.advice} When: {each.context}" for each in self.specific],
            "Mistakes to avoid": [f"- {each.title} Instead: {each.advice}" for each in self.mistakes],
        }
        return "\n".join(line for title, lines in sections.items() if lines for line in (f"{title}:", *lines))


def category_of(bank: Bank, family: str, goal: str) -> str:
    """The task's family, unless the bank lacks it and has the category that the goal's words point to."""
    own = family or ANY_TASK
    by_goal = next(name for words, name in _GOAL_RULES if all(word in goal.lower() for word in words))
    # One of the released bank's own category names tells it from a bank that was distilled by family.
    return by_goal if own not in bank.by_task and "pick_and_place" in bank.by_task else own


def by_template(bank: Bank, category: str, general: int, mistakes: int) -> Selection:
    """General skills in file order. Each grown one is always shown, and takes a static one's place."""
    grown = [lesson for lesson in bank.general if lesson.id.startswith(GROWN)]
    static = [lesson for lesson in bank.general if not lesson.id.startswith(GROWN)]
    chosen = static[: max(0, general - len(grown))] + grown
    return Selection(chosen, bank.by_task.get(category, ()), bank.mistakes[:mistakes])


def by_similarity(bank: Bank, goal: str, retriever: str, top_k: int, mistakes: int) -> Selection:
    def nearest(lessons: Sequence[Lesson]) -> list[Lesson]:
        return [lessons[match.position] for match in search(goal, [each.text for each in lessons], retriever)[:top_k]]

    specific = [lesson for lessons in bank.by_task.values() for lesson in lessons]
    return Selection(nearest(bank.general), nearest(specific), bank.mistakes[:mistakes])
