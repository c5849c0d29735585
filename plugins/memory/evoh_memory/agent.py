"""The part of an agent that its `PromptStyle` decides: the prompt's layout, and whether calls are text or native."""

from collections.abc import Sequence

from evoh import Agent, Briefing, Decision, Handled, InputError, Message, Prompt, Reply, TurnView, Verb
from evoh_memory.conversation import continued, growth, latest_turns
from evoh_memory.native import COMMAND, NativeCalls, split_action
from evoh_memory.prompts import PromptStyle

OWN_ACTIONS = "You also have these actions, which are always allowed though never listed:"


class StyledAgent(Agent):
    """An agent with the baselines' prompt: text or native calls, in a new prompt each turn or in one conversation.

    It shows `memory` on every turn, and `retrieved` has the ids of the entries in that text. `verbs` are the method's
    own actions, which `answer` carries out. `system` replaces the fixed instructions.
    """

    def __init__(
        self,
        briefing: Briefing,
        style: PromptStyle,
        memory: str = "",
        retrieved: Sequence[str] = (),
        *,
        verbs: Sequence[Verb] = (),
        system: str | None = None,
    ) -> None:
        self.verbs, self.retrieved = tuple(verb.name for verb in verbs), retrieved
        self._style, self._grammar, self._memory = style, briefing.environment.grammar, memory
        taken = {tool.name.lower() for tool in briefing.environment.tools}
        if shared := sorted({*self.verbs} & (taken or ({COMMAND.name} if style.calls == "native" else set()))):
            raise InputError(f"The environment has a tool named {shared[0]!r}, so the method's action needs another.")
        system = _instructions(briefing, style, verbs) if system is None else system
        self._system = system if style.instructions else ""
        self._native = NativeCalls(briefing.environment.tools, verbs) if style.calls == "native" else None
        self._sections_before_turns: list[list[tuple[str, str]]] = []

    def sections(self) -> list[tuple[str, str]]:
        """The method's own titles and texts for this turn. A conversation repeats one only when it has changed."""
        return [("Memory", f"\n{self._memory}")] if self._memory else []

    def answer(self, verb: str, argument: str) -> Handled:
        """Carry out one of `verbs`. The argument is any text that a model wrote, and may be empty."""
        raise InputError(f"{type(self).__name__} offers the action {verb!r}, so it must define `answer`.")

    def handle(self, action: str) -> Handled | None:
        verb, argument = split_action(action)
        return self.answer(verb, argument) if verb in self.verbs else None

    def prompt(self, view: TurnView) -> Prompt:
        tools = self._native.tools if self._native else ()
        if self._style.layout == "turn":
            return Prompt(self._whole_turn(view), self._system, tools=tools)
        messages = self._continued(view) if view.history and not view.shed else None
        if messages is None or growth(messages) > self._style.compact_at:
            # Compaction starts afresh. No old reply is kept, as services refuse signed thinking after an edited start.
            messages = (Message("user", self._whole_turn(view)),)
        return Prompt("", self._system, messages, tools)

    def read(self, reply: Reply) -> Decision:
        if self._style.layout == "conversation":
            self._sections_before_turns.append(list(self.sections()))
        return self._native.read(reply) if self._native else super().read(reply)

    def write(self, decision: Decision) -> str:
        return self._style.write(decision)

    def as_reply(self, decision: Decision) -> Reply:
        if self._native is None:
            return super().as_reply(decision)
        return self._native.write(decision if self._style.reasoning else Decision("", decision.action))

    def _whole_turn(self, view: TurnView) -> str:
        return self._style.render(view, "", self.sections(), self._grammar).text

    def _continued(self, view: TurnView) -> tuple[Message, ...] | None:
        results = [self._style.result_of(turn) for turn in latest_turns(view.history)]
        # The model last saw the sections before the first call of its latest reply.
        seen = next(iter(self._sections_before_turns[-len(results) :]), [])
        changed = [section for section in self.sections() if section not in seen and section[1] not in results]
        return continued(view.history, results, self._style.status(view, changed, self._grammar))


def _instructions(briefing: Briefing, style: PromptStyle, verbs: Sequence[Verb]) -> str:
    # A native tool carries its own description.
    own = [f"- {verb.name} [{verb.argument}]: {verb.help}" for verb in verbs if style.calls == "text"]
    parts = [style.about_environment(briefing), "\n".join([OWN_ACTIONS, *own]) if own else "", style.reply_format]
    return "\n\n".join(filter(None, parts)).strip()
