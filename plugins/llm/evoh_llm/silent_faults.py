"""Finds what a server gets wrong without saying so: it drops the tools, leaves calls unread, or cuts the prompt.

Each would look like a bad model. Where a reply gives cause for doubt, a changed prompt is sent for one token, and the
server's two counts of prompt tokens are compared.
"""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

import evoh
from evoh_llm.conversations import with_opening
from evoh_llm.faults import Fault, Kind

FILLER_WORDS = 64
SMALLEST_CONTEXT = 2000
MOST_CHARACTERS_PER_TOKEN = 6
"""Prose has about four."""
CONTEXTS_ARE_MULTIPLES_OF = 1024

_JSON_CALL = re.compile(r"<(tool_call|TOOLCALL|tool_calls)>(.*?)(?:</\1>|$)", re.DOTALL)
_CALL_MARKUP = re.compile(
    "|".join(
        [
            r"<function=([\w-]+)>.*?</function>",  # Qwen3-Coder, Nemotron, Llama 3.1
            r"<tool_call>\s*([\w-]+)\s*(?:<arg_key>.*?)?</tool_call>",  # GLM
            r'\[TOOL_CALLS\]\s*(?:\[\s*\{\s*"name":\s*")?([\w-]+)',  # Mistral
            r'\A\s*(?:<\|python_tag\|>)?\{(?:"type": "function", )?"name": "([\w-]+)", "parameters": \{',  # Llama 3
            r"to=functions\.([\w-]+)|functions\.([\w-]+):\d+",  # gpt-oss, Kimi
            r'invoke name="([\w-]+)">.*?invoke>',  # DeepSeek V3.2, MiniMax
            r"tool\u2581call\u2581begin.>(?:function<.tool\u2581sep.>)?([\w-]+)",  # DeepSeek V3
            r"(?:\A|tool_call>)call:([\w-]+)\{",  # Gemma 4
        ]
    ),
    re.DOTALL,
)

CountTokens = Callable[[evoh.Request], Awaitable[int | None]]
"""The server's count of a prompt's tokens, or None if it refuses the prompt. It raises a `Fault` that may pass."""


@dataclass
class SilentFaults:
    """What is known of one server."""

    count_tokens: CountTokens
    has_parsed_a_call: bool = False
    _drops_tools: bool | None = None
    _read_whole: tuple[int, int] = (0, 0)
    """The tokens and characters of the longest prompt that the server is known to have read whole."""
    _probing: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def check_tools(self, sent: evoh.Request, reply: evoh.Reply) -> None:
        """Until the server has parsed a call, a reply without one may be its fault and not the model's."""
        if self.has_parsed_a_call:
            return
        if reply.finish == "stop" and _called_in(reply.text) & {tool.name for tool in sent.prompt.tools}:
            raise Fault(Kind.NO_TOOLS, "left the model's tool call in the reply's text.")
        async with self._probing:
            if self._drops_tools is None and (read := prompt_tokens(reply.usage)):
                self._drops_tools = (
                    await self.count_tokens(replace(sent, prompt=replace(sent.prompt, tools=()))) == read
                )
        if self._drops_tools:
            raise Fault(Kind.NO_TOOLS, "does not show the tools to the model: a prompt is as long without them.")

    async def check_length(self, sent: evoh.Request, reply: evoh.Reply, known_to_cut: bool) -> None:
        """A server cuts a prompt to a fixed length, or drops its oldest messages. More at the start then adds none."""
        read = prompt_tokens(reply.usage)
        at_a_limit = read > 1 and (read + 1) % CONTEXTS_ARE_MULTIPLES_OF <= 1
        if not at_a_limit and read < SMALLEST_CONTEXT:
            return
        characters = len(sent.prompt.whole_text)
        if not (at_a_limit or known_to_cut or characters > MOST_CHARACTERS_PER_TOKEN * read):
            return
        async with self._probing:
            if read <= self._read_whole[0] and characters <= self._read_whole[1]:
                return
            longer = await self.count_tokens(replace(sent, prompt=with_opening(sent.prompt, "so " * FILLER_WORDS)))
            if longer and longer < read + FILLER_WORDS / 2:
                raise Fault(Kind.PROMPT_CUT, f"cuts prompts: it read {read:,} tokens of {characters:,} characters.")
            self._read_whole = (read, characters)


def prompt_tokens(usage: evoh.Usage) -> int:
    return usage.tokens - usage.output_tokens


def _called_in(text: str) -> set[str]:
    """The tools that the text calls in some chat template's markup. Broken JSON is the model's mistake."""
    answer = evoh.split_thinking(text)[1][:100_000]
    names = {name for found in _CALL_MARKUP.finditer(answer) for name in found.groups() if name}
    for _, written in _JSON_CALL.findall(answer):
        try:
            calls = json.loads(written)
        except (ValueError, RecursionError):
            continue
        for call in calls if isinstance(calls, list) else [calls]:
            match call:
                case {"name": str(name), "arguments": dict()}:
                    names.add(name)
    return names
