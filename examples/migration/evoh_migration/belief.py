"""Remembers what each table was seen to hold."""

import re

import evoh
from evoh import Finding, StoreReply


class TableBelief(evoh.Store):
    """Which old tables hold what, from the agent's own observations."""

    verbs = (evoh.Verb("track", "records", "tells you where you saw those records, and which tables you looked at."),)

    def __init__(self) -> None:
        self._holds: dict[str, str] = {}

    def watch(self, action: str, observation: evoh.Observation) -> list[Finding]:
        seen = re.fullmatch(r"Table (\w+) holds \d+ (.+)\.", observation.text)
        if not seen or seen[1] in self._holds:
            return []
        self._holds[seen[1]] = seen[2]
        return [Finding(thing=seen[2], place=seen[1])]

    def act(self, verb: str, argument: str) -> StoreReply:
        return self._reply([table for table, kind in self._holds.items() if argument.lower() in (kind, table, "world")])

    def view(self) -> StoreReply:
        return self._reply(list(self._holds))

    def _reply(self, tables: list[str]) -> StoreReply:
        findings = tuple(Finding(self._holds[table], table) for table in tables)
        facts = [f"The {finding.thing} are in {finding.place}." for finding in findings]
        text = " ".join([*facts, f"Looked at: {', '.join(self._holds) or 'nothing'}."])
        return StoreReply(text, findings=findings, searched=tuple(self._holds))
