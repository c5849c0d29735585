"""Methods build prompts, read replies and keep memory. EvoHarness and every baseline is one."""

import copy
import random
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Literal, Protocol

from msgspec import Struct

from evoh.contracts.environment import EnvironmentInfo, Observation
from evoh.contracts.memory import Memory
from evoh.contracts.policy import Models
from evoh.contracts.records import Edit, Episode, Finding, Prompt, Reply, StoreReply, Task
from evoh.contracts.replies import Decision, read_reply, write_reply
from evoh.contracts.store import Briefing
from evoh.contracts.teacher import TurnView


class Handled(Struct, frozen=True):
    """An action that the method answered itself. The environment does not move."""

    reply: StoreReply
    kind: Literal["harness", "thought", "invalid"] = "harness"
    free: bool = False
    """Whether the turn costs no step. The method must limit free turns, or the episode may never end."""


class Agent(ABC):
    """A method's state for one episode. It builds each prompt, reads each reply and answers harness actions."""

    verbs: tuple[str, ...] = ()
    """The harness actions on offer."""
    stop: tuple[str, ...] = ()
    """Strings at which the model should stop writing."""
    retrieved: Sequence[str] = ()
    """Ids of memory entries put in the prompt, apart from those in store replies."""

    @abstractmethod
    def prompt(self, view: TurnView) -> Prompt:
        """Build the turn's prompt. It may be asked again with less history, so it must change nothing."""

    def read(self, reply: Reply) -> Decision:
        """Parse a reply into a thought and an action. Override it, and `write`, for another reply format.

        A reply with several tool calls is read once for each, with only that call in it.
        """
        return read_reply(reply)

    def write(self, decision: Decision) -> str:
        """Format a decision as the reply that `read` parses. Scripted teachers reply through this."""
        return write_reply(decision)

    def as_reply(self, decision: Decision) -> Reply:
        """The whole reply for a scripted teacher's decision. Override it to answer with a native call."""
        return Reply(self.write(decision))

    def handle(self, action: str) -> Handled | None:
        """Answer an action that is not an admissible command, or return None to pass it to the environment."""
        return None

    def watch(self, action: str, observation: Observation) -> Sequence[Finding]:
        """See a step that the environment accepted."""
        return ()

    def shown(self) -> tuple[StoreReply, ...]:
        """What the stores put in the next prompt."""
        return ()

    def views(self) -> Mapping[str, str]:
        """Each store's state as text, for the record."""
        return {}

    async def finish(self, episode: Episode, models: Models) -> None:
        """Make calls that belong to this episode, such as a judge's, and put their results in `episode.facts`."""


class Lab(Protocol):
    """What a method may use while it learns: models, the environment's tasks, extra episodes and the run's seed."""

    @property
    def environment(self) -> EnvironmentInfo: ...

    @property
    def models(self) -> Models: ...

    @property
    def seed(self) -> int: ...

    def tasks(self, split: str = "train", limit: int | None = None) -> Sequence[Task]:
        """A split's tasks, or a fixed sample of them. `holdout` is the games kept out of `train`."""
        ...

    async def attempt(self, method: "Method", task: Task, *, repeat: int = 0, role: str = "actor") -> Episode:
        """Play an extra episode. It is logged and paid for but not scored. Check its `stop` for "error"."""
        ...


class Method(Memory, ABC):
    """Memory changes only in `fit`, `learn`, `settle` and `after_update`, never while an episode is played."""

    @property
    def learns_online(self) -> bool:
        """Whether it goes on learning during an evaluation, by design. Tables say so."""
        return False

    @property
    def batch_size(self) -> int:
        """Episodes between two calls of `learn`, outside training."""
        return 1

    @property
    def uses_holdout(self) -> bool:
        """Whether `after_update` plays the split `holdout`, so that training is refused at once if it is empty."""
        return False

    def most_turns(self, max_steps: int) -> int:
        """An upper bound on the turns of one episode, for dry runs. Free actions raise it."""
        return max_steps

    def most_attempts(self, episodes: int, batches: int) -> int:
        """An upper bound on the extra episodes that it plays while learning from so many, for dry runs."""
        return 0

    def fit_bounds(self, tasks: int, recorded: int) -> tuple[int, int | None]:
        """The most episodes that `fit` plays and other calls that it makes, given so many tasks and episodes."""
        return tasks + self.most_attempts(tasks, 1), self.most_calls(tasks, 1)

    @abstractmethod
    async def begin(self, briefing: Briefing, models: Models) -> Agent:
        """Retrieve what this episode needs."""

    async def fit(self, tasks: Sequence[Task], episodes: Sequence[Episode], lab: Lab) -> Sequence[Edit]:
        """Build memory offline from training tasks, and from an earlier stage's episodes if there are any."""
        return await self.learn(episodes, lab) if episodes else ()

    async def learn(self, episodes: Sequence[Episode], lab: Lab) -> Sequence[Edit]:
        """Learn from a batch, given in an order that does not depend on workers, and return the changes."""
        return ()

    async def after_update(self, update: int, lab: Lab) -> Sequence[Edit]:
        """Called after `learn`, once training has made this many updates."""
        return ()

    async def settle(self, lab: Lab) -> Sequence[Edit]:
        """Finish any learning still running, at the end of a stage."""
        return ()

    def stream(self, task: Task, tasks: Sequence[Task], rng: random.Random) -> Sequence[Task]:
        """The tasks of one training rollout. Several are played in order on a fork, which learns after each."""
        return (task,)

    def fork(self) -> "Method":
        """A copy whose memory is its own."""
        return copy.deepcopy(self)
