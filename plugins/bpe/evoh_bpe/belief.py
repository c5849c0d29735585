"""Belief stores that need no knowledge of the environment."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from evoh import Briefing, Finding, Observation, Store, StoreReply, Verb, create
from evoh_memory.keywords import by_overlap

TRACK = Verb(
    "track",
    "thing",
    "repeats what you have seen of a thing earlier in this episode; `track [world]` gives the latest facts. Worth it "
    "when you need something that is no longer in view.",
)
MAX_FACT_CHARACTERS = 300

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n+")


@dataclass
class GeneralBelief(Store):
    """Keeps the sentences that the agent has read, each with the command that brought it up."""

    capacity: Annotated[int, Meta(ge=1)] = 48
    """The most sentences kept. The oldest go first."""
    top: Annotated[int, Meta(ge=1)] = 5
    """The most sentences in one answer."""

    verbs = (TRACK,)

    def __post_init__(self) -> None:
        self._seen_after: dict[str, str] = {}

    def watch(self, action: str, observation: Observation) -> Sequence[Finding]:
        for sentence in _SENTENCE_END.split(observation.text):
            if sentence := sentence.strip()[:MAX_FACT_CHARACTERS]:
                self._seen_after.pop(sentence, None)
                self._seen_after[sentence] = action
        self._seen_after = dict(list(self._seen_after.items())[-self.capacity :])
        return ()

    def act(self, verb: str, argument: str) -> StoreReply:
        if argument.lower() == "world":
            return self.view()
        facts = by_overlap(argument, self._latest_first(), str, self.top)
        return StoreReply("\n".join(facts) or f"Nothing has been seen of {argument}.")

    def view(self) -> StoreReply:
        return StoreReply("\n".join(self._latest_first()[: self.top]) or "Nothing has been seen yet.")

    def _latest_first(self) -> list[str]:
        facts = reversed(self._seen_after.items())
        return [f"{sentence} (after: {action})" if action else sentence for sentence, action in facts]


class EnvironmentBelief(GeneralBelief):
    """The belief store that the environment names, or else the general one."""

    def __init__(self) -> None:
        super().__init__()
        self._named: dict[str, Store] = {}

    def open(self, briefing: Briefing) -> Store:
        name = briefing.environment.belief
        if name is None:
            return GeneralBelief()
        if name not in self._named:
            self._named[name] = create("store", name)
        return self._named[name].open(briefing)
