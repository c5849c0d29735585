"""Belief stores that need no knowledge of the environment."""

import itertools
import re
import textwrap
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Annotated

from msgspec import Meta

from evoh import Briefing, Finding, Observation, Store, StoreReply, Verb, create
from evoh_bpe.tool_output import Record, identifiers, read_output
from evoh_memory.keywords import keywords

TRACK = Verb(
    "track",
    "thing",
    "repeats what you have seen of a thing earlier in this episode; `track [world]` gives the latest facts. Worth it "
    "when you need something that is no longer in view.",
)
MAX_FACT_CHARACTERS = 300
MAX_FIELDS = 100
"""The most fields kept for one entity. The one that was seen longest ago goes first."""
MAX_LINE_CHARACTERS = 2_000

_SUBJECT_SEPARATOR = re.compile(r"[,;]|\b(?:and|or)\b")


@dataclass
class _Fact:
    """A sentence, or an entity with the latest value of each field. Both remember the action that showed them."""

    text: str
    """The sentence, or the entity's name."""
    action: str = ""
    entity_id: str = ""
    fields: dict[str, tuple[str, str]] = field(default_factory=dict)
    """Each field's value, and the action after which it was seen."""
    time: int = 0

    def line(self) -> str:
        if not self.fields:
            return self.text + _after(self.action)
        groups = itertools.groupby(self.fields.items(), key=lambda item: item[1][1])
        parts = [", ".join(f"{name}={value}" for name, (value, _) in items) + _after(act) for act, items in groups]
        # JSON may escape half of a surrogate pair, which no log could hold.
        return f"{self.text}: {'; '.join(parts)}".encode(errors="replace").decode()

    def content(self) -> str:
        """What it says, without the actions, in lower case."""
        return " ".join([self.text, *(f"{name} {value}" for name, (value, _) in self.fields.items())]).lower()


@dataclass
class GeneralBelief(Store):
    """Keeps the latest value of each field of each entity in JSON, tables and text, and other sentences as they are."""

    capacity: Annotated[int, Meta(ge=1)] = 48
    """The most sentences kept that name no id or number. The oldest go first."""
    top: Annotated[int, Meta(ge=1)] = 5
    """The most facts in an answer, for each thing asked about."""
    entities: Annotated[int, Meta(ge=1)] = 20_000
    """The most entities kept, with the sentences that name an id or a number. The oldest go first."""

    verbs = (TRACK,)

    def __post_init__(self) -> None:
        # Two pools, so that a stream of prose cannot push the records out.
        self._sentences: OrderedDict[Hashable, _Fact] = OrderedDict()
        self._entities: OrderedDict[Hashable, _Fact] = OrderedDict()
        self._clock = 0
        self._lost_something = False

    def watch(self, action: str, observation: Observation) -> Sequence[Finding]:
        for item in read_output(action, observation.text):
            if isinstance(item, Record):
                self._see_record(item, _cut(action, MAX_FACT_CHARACTERS))
                continue
            for piece in textwrap.wrap(item, MAX_FACT_CHARACTERS) if len(item) > MAX_FACT_CHARACTERS else [item]:
                self._see_sentence(piece, _cut(action, MAX_FACT_CHARACTERS))
        return ()

    def _see_record(self, record: Record, action: str) -> None:
        key = ("entity", record.kind, record.id)
        name = _cut(f"{record.kind} {record.id}".strip(), MAX_FACT_CHARACTERS)
        fact = self._entities.get(key) or _Fact(name, entity_id=record.id.lower())
        fact.action = action
        for field_name, value in record.fields.items():
            fact.fields.pop(field_name, None)
            fact.fields[field_name] = (_cut(value, MAX_FACT_CHARACTERS), action)
            self._lost_something |= len(value) > MAX_FACT_CHARACTERS
        if len(fact.fields) > MAX_FIELDS:
            fact.fields, self._lost_something = dict(list(fact.fields.items())[-MAX_FIELDS:]), True
        self._keep(self._entities, self.entities, key, fact)

    def _see_sentence(self, sentence: str, action: str) -> None:
        if identifiers(sentence):
            self._keep(self._entities, self.entities, sentence, _Fact(sentence, action))
        elif subjects := identifiers(action):
            # "Done." after `migrate C1` is another fact than "Done." after `migrate C2`.
            self._keep(self._entities, self.entities, (sentence, *subjects), _Fact(sentence, action))
        else:
            self._keep(self._sentences, self.capacity, sentence, _Fact(sentence, action))

    def _keep(self, pool: OrderedDict[Hashable, _Fact], capacity: int, key: Hashable, fact: _Fact) -> None:
        self._clock += 1
        fact.time = self._clock
        pool[key] = fact
        pool.move_to_end(key)
        if len(pool) > capacity:
            pool.popitem(last=False)
            self._lost_something = True

    def act(self, verb: str, argument: str) -> StoreReply:
        if keywords(argument) == {"world"} and not identifiers(argument):
            return self.view()
        subjects = [part.strip(" ?!.") for part in _SUBJECT_SEPARATOR.split(argument)]
        subjects = [subject for subject in subjects if keywords(subject) or identifiers(subject)]
        lines = [line for subject in subjects or [argument] for line in self._answer(subject)]
        return StoreReply("\n".join(dict.fromkeys(lines)))

    def _answer(self, subject: str) -> list[str]:
        words = keywords(" ".join(token for token in subject.split() if not identifiers(token)))
        if wanted := identifiers(subject):
            return [line for name in wanted for line in self._lines(name, self._about(name.lower(), words))]
        return self._lines(subject, self._mentioning(words))

    def _lines(self, subject: str, facts: list[_Fact]) -> list[str]:
        if not facts and self._lost_something:
            return [f"Nothing is kept about {subject}. It may have been seen, and dropped to make room."]
        if not facts:
            return [f"Nothing has been seen of {subject}."]
        lines = [_cut(fact.line(), MAX_LINE_CHARACTERS) for fact in facts[: self.top]]
        hidden = len(facts) - self.top
        return [*lines, f"({hidden} more about {subject} not shown.)"] if hidden > 0 else lines

    def _about(self, name: str, words: frozenset[str]) -> list[_Fact]:
        """The entity with this id first, then the facts that name it, the latest first."""
        facts = [fact for fact in reversed(self._entities.values()) if _names(fact, name)]
        if not facts and not name.isdigit():
            # It may be part of a longer token, as "app.py" is of "src/app.py".
            part = re.compile(rf"(?<!\w){re.escape(name)}(?!\w)")
            facts = [fact for fact in reversed(self._entities.values()) if part.search(fact.content())]
        if name.isdigit() and words:
            # A bare number says little: "pot 2" must not bring up "pan 2".
            matching = [fact for fact in facts if words & keywords(fact.line())]
            facts = matching or [fact for fact in facts if fact.entity_id == name]
        return sorted(facts, key=lambda fact: fact.entity_id != name)

    def _mentioning(self, words: frozenset[str]) -> list[_Fact]:
        """The facts that share the most words with the query, the latest of equals first."""
        # Looking for each word's start is far quicker than splitting every fact into keywords.
        starts = [word[: max(3, len(word) - 2)] for word in words]
        scored = []
        for fact in itertools.chain(self._sentences.values(), self._entities.values()):
            line = fact.line().lower()
            if any(start in line for start in starts) and (shared := len(words & keywords(line))):
                scored.append((shared, fact.time, fact))
        return [fact for _, _, fact in sorted(scored, key=lambda each: each[:2], reverse=True)]

    def view(self) -> StoreReply:
        pools = (self._sentences, self._entities)
        latest = [fact for pool in pools for fact in itertools.islice(reversed(pool.values()), self.top)]
        latest.sort(key=lambda fact: fact.time, reverse=True)
        lines = [_cut(fact.line(), MAX_LINE_CHARACTERS) for fact in latest[: self.top]]
        return StoreReply("\n".join(lines) or "Nothing has been seen yet.")


def _names(fact: _Fact, name: str) -> bool:
    """Whether a fact is about this id. A sentence with no id of its own is about those in its action."""
    if fact.entity_id == name:
        return True
    content = fact.content()
    if name in content:
        return name in identifiers(content)
    action = fact.action.lower()
    return name in action and not fact.entity_id and not identifiers(content) and name in identifiers(action)


def _after(action: str) -> str:
    return f" (after: {action})" if action else ""


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]}..."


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
