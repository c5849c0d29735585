"""ReAct's original form: solved examples, then one growing transcript, to which each reply adds a line."""

from collections.abc import Sequence

from msgspec import Struct

from evoh import Agent, Briefing, Decision, Episode, Handled, Observation, Prompt, Reply, StoreReply, TurnView
from evoh_baselines.shared.transcripts import THOUGHT, answer, one_line, opening, opening_of, transcript
from evoh_memory.parsing import without_reasoning

LONGEST_LINE = 2000

_FORMAT = (
    f"Continue the last transcript by exactly one line: either a command, or `{THOUGHT}` and your reasoning. "
    "Do not write the environment's answer."
)


class Example(Struct, frozen=True):
    """A solved episode. Its opening is the key that it is found by."""

    task_id: str
    family: str
    opening: str
    text: str

    @classmethod
    def of(cls, episode: Episode) -> "Example":
        return cls(episode.task_id, episode.family, opening_of(episode), str(transcript(episode)))


class LineAgent(Agent):
    """`advice` goes between the examples and the task. Up to `free_thoughts` thoughts in a row cost no step."""

    stop = ("\n",)

    def __init__(
        self,
        briefing: Briefing,
        examples: Sequence[Example],
        advice: str = "",
        retrieved: Sequence[str] = (),
        free_thoughts: int = 0,
    ) -> None:
        self.retrieved = [*(example.task_id for example in examples), *retrieved]
        self._system = f"{briefing.environment.instructions}\n\n{_FORMAT}".strip()
        task = opening(briefing.observation.text, briefing.observation.objective)
        parts = [*(f"A solved example:\n{example.text}" for example in examples), advice, f"Your turn:\n{task}"]
        self._start = "\n\n".join(part for part in parts if part)
        self._objective = briefing.observation.objective
        self._free_thoughts, self._thoughts_in_a_row = free_thoughts, 0

    def prompt(self, view: TurnView) -> Prompt:
        played = "".join(f"\n> {turn.action}\n{answer(turn)}" for turn in view.history)
        if view.objective != self._objective and not any(turn.new_objective for turn in view.history):
            # The turn that brought it was shed.
            played = f"\nYour task: {view.objective}{played}"
        return Prompt(f"{self._start}{played}\n>", self._system)

    def read(self, reply: Reply) -> Decision:
        line = without_reasoning(reply.text).lstrip("> \n").partition("\n")[0].strip()[:LONGEST_LINE]
        return Decision(line[len(THOUGHT) :].strip() if _is_thought(line) else "", line)

    def write(self, decision: Decision) -> str:
        # A reply is one line, so a teacher's thought has no place beside its command.
        return one_line(decision.action)

    def handle(self, action: str) -> Handled | None:
        if not _is_thought(action):
            self._thoughts_in_a_row = 0
            return None
        free = self._thoughts_in_a_row < self._free_thoughts
        self._thoughts_in_a_row = self._thoughts_in_a_row + 1 if free else 0
        return Handled(StoreReply("OK."), "thought", free)

    def watch(self, action: str, observation: Observation) -> tuple[()]:
        self._thoughts_in_a_row = 0
        return ()


def _is_thought(line: str) -> bool:
    return line.lower().startswith(THOUGHT)
