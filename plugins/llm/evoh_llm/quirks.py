"""What a policy has learned about its server: which parts of a request it refuses, and which it ignores."""

from collections import Counter
from dataclasses import dataclass, field

import evoh
from evoh_llm.conversations import SHORT_ID
from evoh_llm.faults import Fault, Kind
from evoh_llm.silent_faults import prompt_tokens

MOST_REFUSALS_IN_A_ROW = 5


def cut_by_server(sent: evoh.Request, finish: str, usage: evoh.Usage) -> bool:
    """Whether a reply was truncated clearly before our own limit. Servers' counts can differ by a few tokens.

    With no limit, a reply that is longer than its prompt has filled the context itself.
    """
    return finish == "length" and 0 < usage.output_tokens < 0.9 * (sent.max_tokens or prompt_tokens(usage))


@dataclass
class Quirks:
    """A flag turns on the first time that the server shows the quirk, and changes every later request."""

    model: str
    refused: set[str] = field(default_factory=set)
    """Fields of a request that are now spelt another way, or left out."""
    needs_responses: bool = False
    needs_short_ids: bool = False
    refuses_preferences: bool = False
    refuses_system_role: bool = False
    refuses_reasoning: bool = False
    thinks_unasked: bool = False
    ignores_thinking: bool = False
    has_answered: bool = False
    has_kept_thinking_apart: bool = False
    notes: list[str] = field(default_factory=list)
    _refusals: Counter[str] = field(default_factory=Counter)

    def note(self, message: str) -> None:
        """For a quirk that evoh makes up for in full."""
        if message not in self.notes:
            self.notes.append(message)

    def warn(self, message: str) -> None:
        """For one that bears on results or cost."""
        if message not in self.notes:
            self.notes.append(message)
            evoh.warn(f"{self.model}: {message}")

    def adapt(self, fault: Fault, sent: evoh.Request) -> bool:
        """Learn from a fault that later requests can avoid. True means that the request is worth sending again."""
        prompt = sent.prompt
        ids = (call.id for message in prompt.messages for call in message.tool_calls)
        if fault.kind is Kind.CUT_BEFORE_ANSWER:
            self.thinks_unasked = True
            self.note("a method's stop string or length cut a reply before its answer, so neither is sent now.")
        elif fault.kind is Kind.STILL_THINKS:
            self.ignores_thinking = True
            self.note("it ignores the chat template's flag for thinking, so the other spellings are sent too.")
        elif fault.kind is Kind.NO_SYSTEM_ROLE and prompt.system:
            self.refuses_system_role = True
            self.note("it refuses a system message, so the instructions go at the start of the user message.")
        elif fault.kind is Kind.NO_REASONING and any(message.blocks for message in prompt.messages):
            self.refuses_reasoning = True
            self.warn("it refuses the reasoning of its earlier replies, so that is no longer sent back.")
        elif fault.kind is Kind.CALL_IDS and not all(map(SHORT_ID.fullmatch, ids)):
            self.needs_short_ids = True
            self.note("it takes only call ids of nine letters and digits, so others are replaced.")
        else:
            if fault.kind is Kind.STALE_THINKING:
                self.warn("it refused the signed thinking in a conversation, which starts afresh without it.")
            return False
        return True

    def count_refusal(self, role: str, reason: str | None) -> None:
        """Pass None for a reply that was no refusal. Raise `Fault` once a role has been refused too often in a row."""
        if reason is None:
            self._refusals[role] = 0
            return
        self._refusals[role] += 1
        if self._refusals[role] >= MOST_REFUSALS_IN_A_ROW:
            raise Fault(Kind.REFUSED_OFTEN, f"refused {MOST_REFUSALS_IN_A_ROW} calls of the {role} in a row: {reason}")
        self.warn(f"the {role} got a refusal ({reason}). It counts as a malformed reply.")

    def notice_limits(self, sent: evoh.Request, finish: str, usage: evoh.Usage) -> None:
        """Warn if the reply's token counts show that the server did not keep to the request."""
        if sent.max_tokens and usage.output_tokens > sent.max_tokens:
            self.warn("a reply was longer than max_tokens, so the server does not apply that limit to all of it.")
        elif cut_by_server(sent, finish, usage):
            self.warn("a reply was cut off before max_tokens, by the server's own limit. Give it a longer context.")
        elif finish == "length":
            self.warn(f"a reply to the {sent.role} was cut off. If many are malformed, raise max_tokens.")
