"""The policy `stand-in`: a fake helper model, for smoke experiments and nothing else.

It copies words from each prompt into a reply of the right form, so that memories are written and read without a
language model. What it writes is no lesson, and its verdicts are coin flips.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass

from evoh import InputError, Policy, Reply, Request, derive_seed

_SECTION = re.compile(r"^<(\w+)>\n(.*?)\n</\1>$", re.DOTALL | re.MULTILINE)
VERBS_KEPT = 5
SHEET_LINES = 3


class _Asked:
    """A helper's prompt, taken apart."""

    def __init__(self, text: str) -> None:
        self.sections = {name: body for name, body in _SECTION.findall(text) if body != "(none)"}
        goals = self.find(r"^Goal: (.*)", "episodes") or self.find(r"task[^:\n]*: (.*)", "successes")
        self.task = " ".join((self.sections.get("task") or next(iter(goals), "any task")).split()[:12]).rstrip(".")
        self.coin = derive_seed(text) % 2 == 0
        verbs = re.findall(r"(?:^> |^Key steps: |; )(?!think:)(\w+)", text, re.MULTILINE)
        self.advice = f"To {self.task}: {' '.join(list(dict.fromkeys(verbs))[-VERBS_KEPT:]) or 'act'}."

    def find(self, pattern: str, section: str) -> list[str]:
        return re.findall(pattern, self.sections.get(section, ""), re.MULTILINE)


def _rules(asked: _Asked) -> str:
    agreed = [f"AGREE 1: {rule}" for rule in asked.find(r"^1\. (.*)", "rules")]
    return "\n".join([*agreed, f"ADD: {asked.advice}"])


def _items(asked: _Asked) -> str:
    return f"# Memory Item 1\n## Title\n{asked.task}\n## Description\nA stand-in's item.\n## Content\n{asked.advice}"


def _sheet(asked: _Asked) -> str:
    lines = [*asked.find(r"^.+", "old_sheet"), asked.advice][-SHEET_LINES:]
    return "\n".join(["<cheatsheet>", *lines, "</cheatsheet>"])


def _reflection(asked: _Asked) -> str:
    tag = "helpful" if asked.sections.get("outcome") == "success" else "harmful"
    tags = [{"id": each, "tag": tag} for each in asked.find(r"^\[(\S+)\]", "cited_bullets")]
    return json.dumps({"insight": asked.advice, "bullet_tags": tags})


def _bullets(asked: _Asked) -> str:
    insights = asked.find(r"^Insight: (.*)", "reflection")
    return json.dumps({"operations": [{"type": "ADD", "section": "strategies", "content": each} for each in insights]})


def _skills(asked: _Asked) -> str:
    category = next(iter(asked.find(r"^Category: (.*)", "episodes")), "general")
    return json.dumps([{"title": "Order", "principle": asked.advice, "when_to_apply": "Always.", "category": category}])


def _tool_calls(asked: _Asked) -> str:
    name = asked.task.split()[-1] if asked.task else "task"
    if name in asked.find(r"^Skill: (.*)", "skills"):
        return json.dumps([{"name": "update_skill", "arguments": {"skill_name": name, "new_content": asked.advice}}])
    return json.dumps([{"name": "insert_skill", "arguments": {"skill_name": name, "content": asked.advice}}])


_REPLIES: dict[str, Callable[[_Asked], str]] = {
    "judge": lambda asked: json.dumps({"rationale": "A coin flip.", "success": asked.coin}),
    "expel/reflect": lambda asked: f"I will try another order. {asked.advice}",
    "expel/compare": _rules,
    "expel/generalise": _rules,
    "reasoningbank/success": _items,
    "reasoningbank/failure": _items,
    "memp/build": lambda asked: asked.advice,
    "memp/revise": lambda asked: f"<procedure>Revised. {asked.advice}</procedure>",
    "cheatsheet/rewrite": _sheet,
    "cheatsheet/synthesise": _sheet,
    "ace/reflect": _reflection,
    "ace/curate": _bullets,
    "ace/merge": lambda asked: asked.sections.get("bullets", "").partition("\n")[0],
    "skillrl/general": _skills,
    "skillrl/specific": _skills,
    "skillrl/grow": _skills,
    "skillrl/mistakes": lambda asked: json.dumps([{"description": "Too slow.", "how_to_avoid": asked.advice}]),
    "skillos/curate": _tool_calls,
    "skillos/review": lambda asked: json.dumps({"good": asked.coin}),
}


@dataclass
class StandIn(Policy):
    """A fake for smoke experiments: gives the baselines' helper calls well-formed replies that mean nothing."""

    async def reply(self, request: Request) -> Reply:
        if request.purpose not in _REPLIES:
            setting = "policy" if request.role == "actor" else f"roles.{request.role}"
            raise InputError(
                f"The policy 'stand-in' only fakes the baselines' helper calls, and the role {request.role!r} asked it "
                f"to {request.purpose or 'answer another call'}. Set {setting}=NAME to another policy."
            )
        return Reply(_REPLIES[request.purpose](_Asked(request.prompt.text)))
