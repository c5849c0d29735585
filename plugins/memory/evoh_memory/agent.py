"""The part of an agent that its `PromptStyle` decides: the prompt's layout, and whether calls are text or native."""

from collections.abc import Sequence

from evoh import Agent, Briefing, Decision, Message, Prompt, Reply, TurnView, Verb
from evoh_memory import conversation
from evoh_memory.native import NativeCalls
from evoh_memory.prompts import PromptStyle


class StyledAgent(Agent):
    """`system` is the fixed part of the prompt, and `verbs` are the method's own actions."""

    def __init__(self, briefing: Briefing, style: PromptStyle, system: str, verbs: Sequence[Verb] = ()) -> None:
        self.verbs = tuple(verb.name for verb in verbs)
        self._style, self._grammar = style, briefing.environment.grammar
        self._system = system if style.instructions else ""
        self._native = NativeCalls(briefing.environment.tools, verbs) if style.calls == "native" else None
        # The sections as of the latest prompt, and as of the latest one that was answered.
        self._offered: list[tuple[str, str]] = []
        self._seen: list[tuple[str, str]] = []

    def sections(self) -> list[tuple[str, str]]:
        """The method's own titles and texts for this turn."""
        return []

    def prompt(self, view: TurnView) -> Prompt:
        self._offered = self.sections()
        tools = self._native.tools if self._native else ()
        if self._style.layout == "turn":
            return Prompt(self._whole_turn(view), self._system, tools=tools)
        messages = None if view.shed else self._continued(view)
        if messages is None or conversation.growth(messages) > self._style.compact_at:
            # Compaction starts afresh. No old reply is kept, as services refuse signed thinking after an edited start.
            messages = (Message("user", self._whole_turn(view)),)
        return Prompt("", self._system, messages, tools)

    def read(self, reply: Reply) -> Decision:
        self._seen = self._offered
        return self._native.read(reply) if self._native else super().read(reply)

    def write(self, decision: Decision) -> str:
        return self._style.write(decision)

    def as_reply(self, decision: Decision) -> Reply:
        if self._native is None:
            return super().as_reply(decision)
        return self._native.write(decision if self._style.reasoning else Decision("", decision.action))

    def _whole_turn(self, view: TurnView) -> str:
        return self._style.render(view, "", self._offered, self._grammar).text

    def _continued(self, view: TurnView) -> tuple[Message, ...] | None:
        results = [self._style.result_of(turn) for turn in conversation.latest_turns(view.history)]
        changed = [section for section in self._offered if section not in self._seen and section[1] not in results]
        return conversation.continued(view.history, results, self._style.status(view, changed, self._grammar))
