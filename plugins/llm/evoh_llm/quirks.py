"""What a policy has learned about its server: which parts of a request it refuses, and which it ignores."""

import re
from collections import Counter
from dataclasses import dataclass, field

import msgspec

import evoh
from evoh_llm.faults import Fault, Kind

MOST_REFUSALS_IN_A_ROW = 5
MOST_CHARACTERS_PER_TOKEN = 8
"""Prose has about four. Many more mean that the server counted, and so read, only a part of the prompt."""
SMALLEST_CONTEXT = 2000

_TAGGED_CALL = re.compile(r"<tool_call>(.*?)(?:</tool_call>|$)", re.DOTALL)


class _TaggedCall(msgspec.Struct):
    name: str
    arguments: dict[str, object]


def has_unparsed_calls(sent: evoh.Request, reply: evoh.Reply) -> bool:
    """Whether the text holds only faultless calls in the markup of Qwen's and Hermes's chat templates."""
    written = _TAGGED_CALL.findall(evoh.split_thinking(reply.text)[1])
    try:
        names = {msgspec.json.decode(each, type=_TaggedCall).name for each in written}
    except (ValueError, RecursionError):
        return False
    return reply.finish == "stop" and bool(names) and names <= {tool.name for tool in sent.prompt.tools}


def cut_by_server(sent: evoh.Request, finish: str, usage: evoh.Usage) -> bool:
    """Whether a reply was truncated clearly before our own limit. Servers' counts can differ by a few tokens."""
    return finish == "length" and 0 < usage.output_tokens < 0.9 * (sent.max_tokens or 0)


@dataclass
class Quirks:
    """A flag turns on the first time that the server shows the quirk, and changes every later request."""

    model: str
    refuses_preferences: bool = False
    refuses_system_role: bool = False
    thinks_unasked: bool = False
    ignores_limit: bool = False
    refuses_reasoning: bool = False
    has_parsed_a_call: bool = False
    drops_tools: bool | None = None
    """None until a reply without a call has given a reason to find out."""
    _refusals: Counter[str] = field(default_factory=Counter)
    _warned: set[str] = field(default_factory=set)

    def warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            evoh.say(f"warning: {self.model}: {message}")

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
        limit = sent.max_tokens
        read = usage.tokens - usage.output_tokens
        if limit and usage.output_tokens > limit:
            self.ignores_limit = True
            self.warn("a reply was longer than max_tokens, so the server does not apply that limit as it was sent.")
        elif cut_by_server(sent, finish, usage):
            self.warn("a reply was cut off before max_tokens, by the server's own limit. Give it a longer context.")
        elif finish == "length":
            self.warn(f"a reply to the {sent.role} was cut off. If many are malformed, raise max_tokens.")
        if SMALLEST_CONTEXT <= read < len(sent.prompt.whole_text) / MOST_CHARACTERS_PER_TOKEN:
            self.warn(
                "it counted too few tokens for a prompt, so it seems to truncate prompts, as Ollama does. "
                "Give the server a longer context (for Ollama, OLLAMA_CONTEXT_LENGTH)."
            )
