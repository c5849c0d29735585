"""The repository of Markdown skills, and the curator's three tools."""

import re
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from evoh import Edit
from evoh_baselines.shared.helpers import Text, convert
from evoh_memory.parsing import find_json

CATEGORY = "skills"

Repository = dict[str, str]
"""Each skill's Markdown, by its name."""

_OTHER_NAMES = {"new_skill_insert": "insert_skill", "skill_update": "update_skill", "skill_delete": "delete_skill"}
_TAGGED = re.compile(r"<tool_call>(.*?)(?:</tool_call>|(?=<tool_call>)|\Z)", re.DOTALL)


class Arguments(Struct, frozen=True, omit_defaults=True):
    skill_name: Text
    content: str | None = None
    new_name: str | None = None
    new_content: str | None = None


class ToolCall(Struct, frozen=True, omit_defaults=True):
    """One that could not be read has no arguments. It still counts against the curator."""

    name: str = ""
    arguments: Arguments | None = None


def read_calls(reply: str) -> list[ToolCall]:
    """Read a JSON array of calls, or calls in the `<tool_call>` tags that Qwen's models are trained to write."""
    if blocks := _TAGGED.findall(reply):
        calls = [_call(block) for block in blocks]
    else:
        found = find_json(reply)
        calls = [_call(each) for each in (found if isinstance(found, list) else [found])]
    if calls and not any(call.arguments for call in calls):
        raise ValueError("No tool call in the reply could be read.")
    return calls


def _call(value: Any) -> ToolCall:
    try:
        return convert(find_json(value) if isinstance(value, str) else value, ToolCall)
    except ValueError:
        return ToolCall()


def apply(repository: Repository, calls: Sequence[ToolCall], evidence: tuple[str, ...] = ()) -> list[Edit]:
    """Carry the calls out in order. There is one edit for each, rejected if the call changed nothing."""
    edits = []
    for call in calls:
        try:
            edits.append(_execute(repository, call, evidence))
        except ValueError as error:
            name = call.arguments.skill_name if call.arguments else ""
            edits.append(Edit("skip", CATEGORY, name, evidence=evidence, rejected=str(error)))
    return edits


def _execute(repository: Repository, call: ToolCall, evidence: tuple[str, ...]) -> Edit:
    tool, given = _OTHER_NAMES.get(call.name, call.name), call.arguments
    if given is None or tool not in _OTHER_NAMES.values():
        raise ValueError("not a call of one of the three tools")
    name = given.skill_name.strip()
    # Models often fill the arguments that they do not need with empty strings.
    content, new_name, new_content = (
        (each or "").strip() for each in (given.content, given.new_name, given.new_content)
    )
    if tool == "insert_skill":
        if name in repository or not content:
            raise ValueError("an insertion needs a new name and content")
        repository[name] = content
        return Edit("add", CATEGORY, name, content, evidence=evidence)
    if name not in repository:
        raise ValueError("no such skill")
    if tool == "delete_skill":
        del repository[name]
        return Edit("remove", CATEGORY, name, evidence=evidence)
    new_name = new_name or name
    if (new_name == name and not new_content) or (new_name != name and new_name in repository):
        raise ValueError("an update needs new content or an unused name")
    old_content = repository.pop(name)
    repository[new_name] = new_content or old_content
    renamed = {"new_name": new_name} if new_name != name else {}
    return Edit("update", CATEGORY, name, repository[new_name], renamed, evidence=evidence)


def show(repository: Repository) -> str:
    return "\n\n".join(f"Skill: {name}\n{content}" for name, content in repository.items())
