"""The policy `rule-helper`: a stand-in for the baselines' helper models that follows one rule.

From a won attempt it writes `To "Find the mug", finish with "open red".`, and from a lost one `To "Find the mug", do
not finish with "open blue".` It draws the same lessons for every method. The call's purpose picks only the format of
the reply. That is enough for tasks that are decided by their last command, such as the Experience probe.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from evoh import InputError, Policy, Reply, Request

_SECTION = re.compile(r"^<(\w+)>\n(.*?)\n</\1>$", re.DOTALL | re.MULTILINE)
_LESSON = re.compile(r'To "([^"\n]*)", (do not )?finish with "([^"\n]*)"\.')
_GOAL = re.compile(r"^(?:Goal|Your task): (.*)", re.MULTILINE)
_COMMAND = re.compile(r"^> (?!think:)(.+)|^Key steps: (?:.*; )?(.+)", re.MULTILINE)
_STATED_OUTCOME = re.compile(r"^Outcome: (\w+)", re.MULTILINE)
_SOUNDS_LOST = re.compile(r"\b(fail|nothing happens|no action)", re.IGNORECASE)

MEMORY_SECTIONS = ("rules", "old_sheet", "playbook", "skills", "shown", "bullets")
MOST_RULE_OPERATIONS = 4


class Lesson(NamedTuple):
    goal: str
    command: str
    wins: bool

    def __str__(self) -> str:
        return f'To "{self.goal}", {"" if self.wins else "do not "}finish with "{self.command}".'


class Reading:
    """What the rule makes of a helper's prompt."""

    def __init__(self, prompt: str) -> None:
        self.sections = dict(_SECTION.findall(prompt)) or {"attempt": prompt}
        self.known = _lessons_in("\n".join(self.sections.get(name, "") for name in MEMORY_SECTIONS))
        """The lessons of the memory that the prompt shows."""
        self.drawn = _distilled([*self._from_attempts(), *_lessons_in(self.sections.get("reflection", ""))])
        """The lessons of the attempts that the prompt shows."""
        self.merged = _distilled([*self.known, *self.drawn])
        self.new = [lesson for lesson in self.merged if lesson not in self.known]
        self.won = any(lesson.wins for lesson in self.drawn)

    def _from_attempts(self) -> Iterator[Lesson]:
        """An outcome that the prompt states is believed. Otherwise the environment's last answer decides."""
        told = re.findall(r"\w+", self.sections.get("outcome") or self.sections.get("verdict", ""))[:1]
        for attempt in (part for section in self.sections.values() for part in section.split("\n\n")):
            commands = ["".join(found) for found in _COMMAND.findall(attempt)]
            if commands:
                goal = next(iter(_GOAL.findall(attempt)), self.sections.get("task", ""))
                stated = _STATED_OUTCOME.findall(attempt) or told
                won = stated[0] == "success" if stated else not _SOUNDS_LOST.search(attempt.rpartition("\n")[2])
                yield Lesson(_quotable(goal).rstrip("."), _quotable(commands[-1]), won)


def _quotable(text: str) -> str:
    return " ".join(text.replace('"', "'").split())


def _lessons_in(text: str) -> list[Lesson]:
    return [Lesson(goal, command, not negated) for goal, negated, command in _LESSON.findall(text)]


def _distilled(lessons: Sequence[Lesson]) -> list[Lesson]:
    """The later of two lessons on one command counts. Once a goal has a way to win, its ways to lose are dropped."""
    latest = {(lesson.goal, lesson.command): lesson for lesson in lessons}.values()
    solved = {lesson.goal for lesson in latest if lesson.wins}
    return [lesson for lesson in latest if lesson.wins or lesson.goal not in solved]


def _text(lessons: Sequence[Lesson]) -> str:
    return " ".join(map(str, lessons)) or "Nothing was learned."


def _rule_operations(reading: Reading) -> str:
    operations = [f"ADD: {lesson}" for lesson in reading.new]
    operations += [f"AGREE: {lesson}" for lesson in reading.drawn if lesson in reading.known]
    return "\n".join(operations[:MOST_RULE_OPERATIONS])


def _memory_item(reading: Reading) -> str:
    return f"# Memory Item 1\n## Title\nLast command\n## Description\nHow to end.\n## Content\n{_text(reading.drawn)}"


def _cheatsheet(reading: Reading) -> str:
    return f"<cheatsheet>\n{_text(reading.merged)}\n</cheatsheet>"


def _reflection(reading: Reading) -> str:
    cited = re.findall(r"^\[(\S+)\]", reading.sections.get("cited_bullets", ""), re.MULTILINE)
    tags = [{"id": bullet, "tag": "helpful" if reading.won else "harmful"} for bullet in cited]
    return json.dumps({"insight": _text(reading.drawn), "bullet_tags": tags})


def _bullets(reading: Reading) -> str:
    additions = [{"type": "ADD", "section": "strategies", "content": str(lesson)} for lesson in reading.new]
    return json.dumps({"operations": additions})


def _skills(reading: Reading) -> str:
    skills = [{"title": "Last command", "principle": str(each), "when_to_apply": "At the end."} for each in reading.new]
    return json.dumps(skills)


def _mistakes(reading: Reading) -> str:
    return json.dumps([{"description": "A wrong last command.", "how_to_avoid": str(each)} for each in reading.new])


def _tool_calls(reading: Reading) -> str:
    """One skill for each goal, named after it."""
    calls = []
    for goal in dict.fromkeys(lesson.goal for lesson in reading.new):
        content = _text([lesson for lesson in reading.merged if lesson.goal == goal])
        if any(lesson.goal == goal for lesson in reading.known):
            calls.append({"name": "update_skill", "arguments": {"skill_name": goal, "new_content": content}})
        else:
            calls.append({"name": "insert_skill", "arguments": {"skill_name": goal, "content": content}})
    return json.dumps(calls)


_FORMATS: dict[str, Callable[[Reading], str]] = {
    "judge": lambda reading: json.dumps({"rationale": "By the last answer.", "success": reading.won}),
    "lesson": lambda reading: _text(reading.drawn),
    "expel/reflect": lambda reading: _text(reading.drawn),
    "expel/compare": _rule_operations,
    "expel/generalise": _rule_operations,
    "reasoningbank/success": _memory_item,
    "reasoningbank/failure": _memory_item,
    "memp/build": lambda reading: _text(reading.drawn),
    "memp/revise": lambda reading: f"<procedure>{_text(reading.merged)}</procedure>",
    "cheatsheet/rewrite": _cheatsheet,
    "cheatsheet/synthesise": _cheatsheet,
    "ace/reflect": _reflection,
    "ace/curate": _bullets,
    "ace/merge": lambda reading: _text(reading.merged),
    "skillrl/general": _skills,
    "skillrl/specific": _skills,
    "skillrl/grow": _skills,
    "skillrl/mistakes": _mistakes,
    "skillos/curate": _tool_calls,
    "skillos/review": lambda reading: json.dumps({"good": bool(reading.known) and not reading.new}),
}


@dataclass
class RuleHelper(Policy):
    """A stand-in for the baselines' helper models: it notes which last command won or lost each goal."""

    async def reply(self, request: Request) -> Reply:
        if request.purpose not in _FORMATS:
            setting = "policy" if request.role == "actor" else f"roles.{request.role}"
            raise InputError(
                f"The policy 'rule-helper' answers the baselines' helper calls and those whose purpose is 'lesson', "
                f"and the role {request.role!r} asked it to {request.purpose or 'answer another call'}. "
                f"Set {setting}=NAME to another policy."
            )
        return Reply(_FORMATS[request.purpose](Reading(request.prompt.text)))
