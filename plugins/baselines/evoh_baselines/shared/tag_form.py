"""The tag form: a fresh prompt each turn, answered with reasoning and one action in tags."""

from collections.abc import Sequence

from evoh import Agent, Briefing, Decision, Prompt, TurnView
from evoh_memory.prompts import REPLY_FORMAT, PromptStyle


class TagAgent(Agent):
    """Shows `memory` on every turn. `retrieved` has the ids of the entries in it."""

    def __init__(self, briefing: Briefing, style: PromptStyle, memory: str = "", retrieved: Sequence[str] = ()) -> None:
        self.retrieved = retrieved
        self._style, self._grammar = style, briefing.environment.grammar
        self._system = f"{briefing.environment.instructions}\n\n{REPLY_FORMAT}".strip()
        self._sections = [("Memory", f"\n{memory}")] if memory else []

    def prompt(self, view: TurnView) -> Prompt:
        return self._style.render(view, self._system, self._sections, self._grammar)

    def write(self, decision: Decision) -> str:
        return self._style.write(decision)
