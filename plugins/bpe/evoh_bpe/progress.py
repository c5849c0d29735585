"""The Progress store: a short list of subgoals."""

from collections.abc import Sequence
from dataclasses import dataclass

from evoh import Briefing, Count, Finding, Observation, Store, StoreReply, Verb

COMMIT = Verb(
    "commit",
    "subgoal",
    "puts the subgoal that you are starting on your plan, which is shown every turn, and marks the earlier ones done. "
    "Worth it when a task has several stages and you move on to the next.",
)


class Plan(Store):
    """Until the agent commits to something, its plan is the objective."""

    _objective = ""

    def open(self, briefing: Briefing) -> Store:
        episode = super().open(briefing)
        episode.watch("", briefing.observation)
        return episode

    def watch(self, action: str, observation: Observation) -> Sequence[Finding]:
        self._objective = observation.objective or self._objective
        return ()

    def view(self) -> StoreReply:
        subgoals = self.reminder()
        return subgoals if subgoals and subgoals.text else StoreReply(f"{self._objective} (open)")


@dataclass
class Progress(Plan):
    """Changed only by `commit`. The latest subgoal is open and the others are done."""

    capacity: Count = 8
    """The most subgoals kept. The oldest finished one goes first."""

    verbs = (COMMIT,)

    def __post_init__(self) -> None:
        self._subgoals: dict[str, str] = {}
        self._open = ""

    def act(self, verb: str, argument: str) -> StoreReply:
        self._open = argument.casefold()
        self._subgoals.setdefault(self._open, argument)
        if len(self._subgoals) > self.capacity:
            del self._subgoals[next(iter(self._subgoals))]
        return self.view()

    def reminder(self) -> StoreReply:
        entries = (f"{text} ({'open' if key == self._open else 'done'})" for key, text in self._subgoals.items())
        return StoreReply(" ".join(entries))
