"""The tag form: reasoning and one action in tags, or native calls, in the layout that the prompt's style names."""

from collections.abc import Sequence

from evoh import Briefing
from evoh_memory.agent import StyledAgent
from evoh_memory.prompts import PromptStyle


class TagAgent(StyledAgent):
    """Shows `memory` on every turn. `retrieved` has the ids of the entries in it."""

    def __init__(self, briefing: Briefing, style: PromptStyle, memory: str = "", retrieved: Sequence[str] = ()) -> None:
        super().__init__(briefing, style, f"{style.about_environment(briefing)}\n\n{style.reply_format}".strip())
        self.retrieved = retrieved
        self._sections = [("Memory", f"\n{memory}")] if memory else []

    def sections(self) -> list[tuple[str, str]]:
        return self._sections
