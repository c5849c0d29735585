"""The calls that distil SkillRL's bank and make it grow."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from msgspec import Struct

from evoh import Edit, Episode, Models, gather
from evoh_baselines.shared.helpers import Helper, Text, json_as
from evoh_baselines.shared.transcripts import Transcript, outcome, steps, task_of
from evoh_baselines.skillrl.retrieval import ANY_TASK, GROWN, category_of
from evoh_memory.bank import BY_TASK, GENERAL, MISTAKES, Bank, Lesson

T = TypeVar("T")

FAILURES_SHOWN = 5
LAST_STEPS_SHOWN = 5
MOST_NEW_SKILLS = 3
KEY_STEPS = 20

_SKILL = '"title": "<a few words>", "principle": "<one or two sentences>", "when_to_apply": "<the trigger>"'
_SKILLS = f" Name no particular object or place. Answer with a JSON array: [{{{_SKILL}}}]"


def _helper(purpose: str, instructions: str) -> Helper:
    return Helper("extractor", f"skillrl/{purpose}", instructions, max_tokens=4096)


DISTIL_GENERAL = _helper("general", "From an agent's episodes, write 8 to 12 skills that help on any task." + _SKILLS)
DISTIL_SPECIFIC = _helper("specific", "From an agent's episodes, write 4 to 6 skills for this kind of task." + _SKILLS)
DISTIL_MISTAKES = _helper(
    "mistakes",
    "From an agent's failures, write 8 to 12 common mistakes. Answer with a JSON array: "
    '[{"description": "<the mistake>", "why_it_happens": "<its cause>", "how_to_avoid": "<the remedy>"}]',
)
GROW = _helper(
    "grow",
    f"An agent failed at these tasks despite its skills. Write 1 to {MOST_NEW_SKILLS} new skills that would have "
    "prevented that, unlike the existing ones. Answer with a JSON array: "
    f'[{{{_SKILL}, "category": "<the category of the failures that it is for, or general>"}}]',
)


class _Skill(Struct, frozen=True):
    title: Text
    principle: Text
    when_to_apply: str = ""
    category: str = ""


class _Mistake(Struct, frozen=True):
    description: Text
    how_to_avoid: Text
    why_it_happens: str = ""


def _read_skills(reply: str) -> list[_Skill]:
    return _not_empty(json_as(list[_Skill])(reply))


def _read_mistakes(reply: str) -> list[_Mistake]:
    return _not_empty(json_as(list[_Mistake])(reply))


def _not_empty(entries: list[T]) -> list[T]:
    if not entries:
        raise ValueError("The reply has no entry.")
    return entries


async def distil(bank: Bank, episodes: Sequence[Episode], models: Models) -> list[Edit]:
    """One call for general skills, one for each family, and one for mistakes."""
    families: dict[str, list[Episode]] = {}
    for episode in episodes:
        families.setdefault(episode.family or ANY_TASK, []).append(episode)
    mixed = _round_robin(families.values())
    jobs = [(DISTIL_GENERAL, "", _sample(mixed, 10, 10), 12)] if episodes else []
    jobs += [(DISTIL_SPECIFIC, family, _sample(own, 8, 8), 6) for family, own in families.items()]
    replies = await gather(helper.ask(models, _read_skills, episodes=_condensed(shown)) for helper, _, shown, _ in jobs)
    edits = []
    for (_, family, shown, most), skills in zip(jobs, replies, strict=True):
        edits += [_add_skill(bank, f"{family or 'gen'}_", family, skill, shown) for skill in (skills or ())[:most]]
    if failures := _sample(mixed, 0, 15):
        for mistake in (await DISTIL_MISTAKES.ask(models, _read_mistakes, episodes=_condensed(failures)) or ())[:12]:
            lesson = Lesson(_fresh_id(bank, "err_"), mistake.description, mistake.how_to_avoid, mistake.why_it_happens)
            bank.mistakes.append(lesson)
            edits.append(_edit(MISTAKES, lesson, "", failures))
    return edits


async def grow(bank: Bank, failures: Mapping[str, Sequence[Episode]], models: Models) -> list[Edit]:
    """Ask for new skills, given the failures of each weak family. Each is filed under the category that it names."""
    shown = _round_robin(failures.values())[:FAILURES_SHOWN]
    categories = [category_of(bank, episode.family, episode.objective) for episode in shown]
    cases = []
    for episode, category in zip(shown, categories, strict=True):
        ending = steps(episode.turns[-LAST_STEPS_SHOWN:], thoughts=False)
        cases.append("\n".join([f"Goal: {task_of(episode)}", f"Category: {category}", *ending]))
    titles = "\n".join(lesson.title for kind in (GENERAL, BY_TASK) for lesson in bank.lessons(kind))
    skills = await GROW.ask(models, _read_skills, existing_skills=titles, episodes=Transcript("\n\n".join(cases)))
    return [
        _add_skill(bank, GROWN, skill.category if skill.category in categories else "", skill, shown)
        for skill in (skills or ())[:MOST_NEW_SKILLS]
    ]


def _add_skill(bank: Bank, prefix: str, category: str, skill: _Skill, sources: Sequence[Episode]) -> Edit:
    lesson = Lesson(_fresh_id(bank, prefix), skill.title, skill.principle, skill.when_to_apply)
    (bank.by_task.setdefault(category, []) if category else bank.general).append(lesson)
    return _edit(BY_TASK if category else GENERAL, lesson, category, sources)


def _edit(kind: str, lesson: Lesson, category: str, sources: Sequence[Episode]) -> Edit:
    fields = {"title": lesson.title, "context": lesson.context} | ({"task_type": category} if category else {})
    return Edit("add", kind, lesson.id, lesson.advice, fields, evidence=tuple(each.task_id for each in sources))


def _fresh_id(bank: Bank, prefix: str) -> str:
    taken = {lesson.id for lesson in bank.lessons()}
    return next(name for number in itertools.count(1) if (name := f"{prefix}{number:03}") not in taken)


def _round_robin(groups: Iterable[Sequence[Episode]]) -> list[Episode]:
    return [episode for row in itertools.zip_longest(*groups) for episode in row if episode is not None]


def _sample(episodes: Sequence[Episode], wins: int, losses: int) -> list[Episode]:
    return [each for each in episodes if each.won][:wins] + [each for each in episodes if not each.won][:losses]


def _condensed(episodes: Sequence[Episode]) -> Transcript:
    """Each episode's goal and outcome, its last commands that had an effect, and those that were refused."""
    parts = []
    for episode in episodes:
        worked = [turn.action for turn in episode.turns if turn.had_effect][-KEY_STEPS:]
        refused = list(dict.fromkeys(turn.action for turn in episode.turns if turn.kind == "invalid" and turn.action))
        parts.append(
            f"Goal: {task_of(episode)}\nOutcome: {outcome(episode.won)} after {len(episode.turns)} steps\n"
            f"Key steps: {'; '.join(worked) or 'none'}\nRefused: {'; '.join(refused[:KEY_STEPS]) or 'none'}"
        )
    return Transcript("\n\n".join(parts))
