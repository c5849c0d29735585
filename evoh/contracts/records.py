"""The one record of what happened. SFT rows, rewards, tables, resume and reports are functions of it."""

import re
from typing import Literal

from msgspec import Struct, field

FORMAT_VERSION = 1

Fact = bool | int | float | str
TurnKind = Literal["environment", "harness", "thought", "invalid"]
StopReason = Literal["won", "ended", "out_of_steps", "error"]

_VERB_END = re.compile(r"[\s\[:]")


class Task(Struct, frozen=True):
    """One game. Its id is unique across the environment's splits."""

    id: str
    split: str
    family: str = ""


class Prompt(Struct, frozen=True, omit_defaults=True):
    """What a model is shown. `system` is the same on every turn, so that a service can cache it."""

    text: str
    system: str = ""


class Usage(Struct, frozen=True, omit_defaults=True):
    """Tokens and dollars. `input_tokens` leaves out those read from or written to a service's cache."""

    input_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    dollars: float = 0.0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*(getattr(self, name) + getattr(other, name) for name in self.__struct_fields__))

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.cached_tokens + self.cache_write_tokens + self.output_tokens


class Tokens(Struct, frozen=True):
    """Exactly what a local model read and sampled. Training uses these, never the text."""

    prompt_ids: tuple[int, ...]
    reply_ids: tuple[int, ...]
    logprobs: tuple[float, ...] = ()


class Reply(Struct, frozen=True, omit_defaults=True):
    """A model's answer. `reasoning` is thinking that the service returned apart from the text."""

    text: str
    reasoning: str = ""
    finish: Literal["stop", "length", "refusal"] = "stop"
    usage: Usage = Usage()
    tokens: Tokens | None = None


class Call(Struct, frozen=True, omit_defaults=True):
    """One model call and the role that made it. `malformed` says that its reply could not be used."""

    role: str
    prompt: Prompt
    reply: Reply
    purpose: str = ""
    malformed: bool = False


class Finding(Struct, frozen=True):
    """A thing at a place."""

    thing: str
    place: str


class StoreReply(Struct, frozen=True, omit_defaults=True):
    """What a store says. The typed fields repeat the text, for teachers and consolidators."""

    text: str
    findings: tuple[Finding, ...] = ()
    """Where things are known to be."""
    searched: tuple[str, ...] = ()
    """Places already looked at."""
    hints: tuple[Finding, ...] = ()
    """Where things tend to be, most likely first."""
    retrieved: tuple[str, ...] = ()
    """Ids of the memory entries shown."""
    note: str = ""
    """Something to weigh when the store next learns."""


class Turn(Struct, kw_only=True, omit_defaults=True):
    """One reply and what came of it. A turn is invalid if it had no readable action or an inadmissible one."""

    prompt: Prompt
    reply: Reply
    thought: str = ""
    action: str
    """Empty when the reply had no readable action."""
    kind: TurnKind
    observation: str
    """The environment's raw text before the action."""
    admissible_commands: tuple[str, ...] | None = None
    result: str
    """What the environment or the store answered."""
    well_formed: bool
    admissible: bool
    had_effect: bool
    score: float = 0.0
    """The environment's score for this step."""
    store_reply: StoreReply | None = None
    changes: dict[str, str] = {}
    """The new view of each store that this turn changed."""
    findings: tuple[Finding, ...] = ()
    """What the belief store saw confirmed, by kind of thing and place. Search priors are built from these."""
    repaired: bool = False
    shed: int = 0
    """Past turns left out because the prompt was too long."""
    rewards: dict[str, float] = {}
    """In training: what each term that pays by turn paid to this one, after its weight."""

    @property
    def verb(self) -> str:
        """The action's first word in lower case, or nothing."""
        return _VERB_END.split(self.action.strip(), maxsplit=1)[0].lower()


class Episode(Struct, kw_only=True):
    """One play of one task."""

    version: int = FORMAT_VERSION
    task_id: str
    split: str = ""
    family: str = ""
    repeat: int = 0
    seed: int = 0
    role: str = "actor"
    """The role whose policy chose the actions."""
    objective: str = ""
    difficulty: float | None = None
    """The environment's measure of how hard the task is, if it has one."""
    max_steps: int = 70
    won: bool = False
    stop: StopReason = "out_of_steps"
    error: str = ""
    update: int | None = None
    """The training update that played it, if one did, counted from 1 as metrics, edits and checkpoints are."""
    rewards: dict[str, float] = {}
    """Each term's contribution to the reward, where it was trained on."""
    advantage: float | None = None
    """In training: the mean advantage of its rollout's rows."""
    group: int | None = None
    """In training: the number of its group within the update. The episodes of one rollout share this and `repeat`."""
    retrieved: list[str] = []
    """Ids of the memory entries that the agent was shown."""
    facts: dict[str, Fact] = {}
    """What the method wants on record for reward terms and for its own learning, such as a judge's verdict."""
    turns: list[Turn] = []
    calls: list[Call] = []
    """Model calls other than the turns."""

    @property
    def task(self) -> Task:
        return Task(self.task_id, self.split, self.family)

    @property
    def score(self) -> float:
        return sum(turn.score for turn in self.turns)

    @property
    def harness_calls(self) -> int:
        return sum(turn.kind == "harness" for turn in self.turns)

    def all_calls(self) -> list[Call]:
        """Every model call of the episode, the turns first."""
        turns = [Call(self.role, turn.prompt, turn.reply, "act", not turn.well_formed) for turn in self.turns]
        return turns + self.calls


class Edit(Struct, frozen=True, omit_defaults=True):
    """A change to a memory, proposed or made. One with `rejected` set changed nothing."""

    op: Literal["add", "update", "remove", "merge", "evict", "skip"]
    category: str = ""
    entry: str = ""
    """The id of the entry."""
    text: str = ""
    fields: dict[str, str] = field(default_factory=dict)
    """Further parts of the entry, such as its title."""
    merged: tuple[str, ...] = ()
    """Ids of the entries that a merge folds into `entry`."""
    evidence: tuple[str, ...] = ()
    """The notes or task ids behind it."""
    rejected: str = ""
    step: int = 0
    """The batch or update after which it was made. The kernel fills this in, and the split."""
    split: str = ""
    version: int = FORMAT_VERSION


class Metrics(Struct, frozen=True):
    """One line of `metrics.jsonl`."""

    step: int
    values: dict[str, float]
    version: int = FORMAT_VERSION
