"""ExpeL's list of rules, and the four operations that vote on it."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from evoh import Edit

NEW_RULE_COUNT = 2
OVERFLOW = 5
"""With this many rules over the soft limit, a removal weighs `STRONG_REMOVAL`."""
STRONG_REMOVAL = 3

_ORDER = ("REMOVE", "AGREE", "EDIT", "ADD")
_LINE = re.compile(r"^[ \t*-]*(REMOVE|AGREE|EDIT|ADD)(?: (\d{1,6}))?\**:\** *(\S.*\.)[ \t\r]*$", re.MULTILINE)


class Operation(NamedTuple):
    keyword: str
    number: int
    """The rule's place in the list that the model saw, from 1. Zero if it gave none."""
    text: str


class Rule(Struct):
    id: str
    text: str
    count: int = NEW_RULE_COUNT


class Rules(Struct):
    """Sorted by count, highest first."""

    entries: list[Rule] = []
    added: int = 0

    def numbered(self) -> str:
        return "\n".join(f"{number}. {rule.text}" for number, rule in enumerate(self.entries, 1))

    def apply(self, operations: Sequence[Operation], max_rules: int, evidence: tuple[str, ...]) -> list[Edit]:
        removal = STRONG_REMOVAL if len(self.entries) >= max_rules + OVERFLOW else 1
        # Targets are found before anything changes, since they refer to the list that the model saw.
        targeted = [self._target(operation) for operation in operations]
        edits = []
        for keyword, rule, text in sorted(targeted, key=lambda each: _ORDER.index(each[0])):
            if keyword == "ADD" and self._quoted_in(text):
                edits.append(Edit("add", "rules", text=text, evidence=evidence, rejected="repeats a rule"))
            elif keyword == "ADD":
                self.added += 1
                self.entries.append(Rule(f"rule-{self.added}", text))
                edits.append(Edit("add", "rules", self.entries[-1].id, text, evidence=evidence))
            elif rule is None:
                edits.append(Edit("update", "rules", text=text, evidence=evidence, rejected="no such rule"))
            else:
                rule.count += -removal if keyword == "REMOVE" else 1
                rule.text = text if keyword == "EDIT" else rule.text
                edits.append(Edit("update", "rules", rule.id, rule.text, {"count": str(rule.count)}, evidence=evidence))
        edits += [Edit("remove", "rules", rule.id, evidence=evidence) for rule in self.entries if rule.count <= 0]
        self.entries = sorted((rule for rule in self.entries if rule.count > 0), key=lambda rule: -rule.count)
        return edits

    def _target(self, operation: Operation) -> tuple[str, Rule | None, str]:
        keyword, number, text = operation
        quoted = self._quoted_in(text)
        if keyword != "EDIT":
            return keyword, quoted, text
        if quoted:
            return "AGREE", quoted, text
        return keyword, self.entries[number - 1] if 0 < number <= len(self.entries) else None, text

    def _quoted_in(self, text: str) -> Rule | None:
        return next((rule for rule in self.entries if rule.text in text), None)


def read_operations(reply: str) -> list[Operation]:
    """A line that does not end in a full stop was probably cut off, and is dropped."""
    operations = [Operation(keyword, int(number or 0), text) for keyword, number, text in _LINE.findall(reply)]
    if not operations:
        raise ValueError("The reply has no operation.")
    return operations
