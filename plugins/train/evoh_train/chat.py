"""Text to token ids and back. SFT, rollouts and evaluation all go through here, so their formats cannot differ.

The rule is one round trip: what is written for a reply reads back as that reply, or the reply is refused.
"""

import functools
import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

import evoh
from evoh_train import response_templates
from evoh_train.messages import END_THINK, THINK, Message, messages_of, reply_parts, with_thinking
from evoh_train.reading import Reader
from evoh_train.template import (
    ANSWER,
    ANSWERING,
    ASKING,
    CALLING,
    RESULT,
    TOOL,
    Opening,
    Template,
    Unsupported,
)

CACHED_PROMPTS = 256
SHOWN_CHARACTERS = 200

_TOOLS = msgspec.json.Decoder(tuple[evoh.Tool, ...])
_OTHER_TOOL = evoh.Tool(
    "other", "", {"type": "object", "properties": {"a": {"type": "string"}, "b": {"type": "integer"}}}
)
_OTHER_CALL = evoh.ToolCall("other", '{"a": "x y", "b": 2}', "trial0002")


class Target(NamedTuple):
    """What a model would have to sample to give a reply."""

    ids: tuple[int, ...]
    dropped: str = ""
    """The part of the reply that has no place in the model's format: its thinking, or its text beside a call."""


class Chat:
    """A tokenizer with its chat template, at one thinking setting."""

    def __init__(self, tokenizer: Any, thinking: bool | None = None, end_ids: Iterable[int] = ()) -> None:
        self.tokenizer = tokenizer
        tokenizer.backend_tokenizer.no_truncation()
        tokenizer.backend_tokenizer.no_padding()
        self._added = {index: token.content for index, token in tokenizer.added_tokens_decoder.items()}
        self.template = Template(tokenizer, thinking)
        self._opening = self.template.opening(False)
        self.end_of_turn, self._before_end = self._find_end_of_turn()
        self.end_of_calls = self._find_end_of_calls()
        self.end_ids = frozenset({self.end_of_turn, self.end_of_calls, tokenizer.eos_token_id, *end_ids} - {None})
        self._end_tokens = {index: self._added[index] for index in self.end_ids & self._added.keys()}
        self._known = response_templates.known(self.template)
        specs = (self._known, response_templates.derived(self.template, with_tools=False))
        spec = next((each for each in specs if each and response_templates.has_channels(each)), None)
        self._channels = Reader(spec, self._end_tokens.values()) if spec else None
        self.has_channels = spec is not None
        """Its thinking is not in think tags, so even a reply without calls needs the template and the parser."""
        always_thinks = not self.template.has_thinking_switch and (self.has_channels or self._opening.is_thinking)
        if thinking is False and always_thinks:
            raise self.template.refusal("cannot switch thinking off", "Leave the policy's `thinking` unset.")
        # The members of a GRPO group often ask the same thing at the same time.
        self._cached_ids = functools.lru_cache(CACHED_PROMPTS)(self._ids_of_key)

    def prompt_ids(self, prompt: evoh.Prompt) -> tuple[int, ...]:
        return self.message_ids(messages_of(prompt), prompt.tools)

    def message_ids(self, messages: Sequence[Message], tools: Sequence[evoh.Tool] = ()) -> tuple[int, ...]:
        """The prompt after which the model writes its next reply."""
        # Tools hold dictionaries, so their JSON stands for them in the cache.
        return self._cached_ids(tuple(messages), msgspec.json.encode(tools))

    def reply_ids(self, reply: evoh.Reply, prompt: evoh.Prompt | None = None) -> tuple[int, ...]:
        """The ids of `target`. The prompt matters only if it has tools."""
        messages, tools = (messages_of(prompt), prompt.tools) if prompt else ((), ())
        return self.target(Message("assistant", with_thinking(reply), reply.tool_calls), messages, tools).ids

    def target(self, reply: Message, prompt: Sequence[Message] = (), tools: Sequence[evoh.Tool] = ()) -> Target:
        """Raises `Unsupported` for a reply that would be read back as another."""
        if not tools and not self.has_channels:
            return self._text_target(reply.content)
        opening = self._opening_after(prompt[-1].role if prompt else "user", tools)
        return self._round_trip(reply, opening, tools, self._reader(tools))

    def read(self, text: str, prompt: evoh.Prompt) -> evoh.Reply:
        """Split sampled text into reasoning, text and calls. Without tools, closed think tags stay in the text."""
        if prompt.tools or self.has_channels:
            opening = self._opening_after(prompt.all_messages[-1].role, prompt.tools)
            return self._read(text, opening, prompt.tools, self._reader(prompt.tools))
        began = self._opening.is_thinking or (self._opening.around_thinking and text.lstrip().startswith(THINK))
        if began and END_THINK not in text:
            return evoh.Reply("", text.replace(THINK, "", 1).strip())
        return evoh.Reply(text)

    def text(self, ids: Iterable[int]) -> str:
        kept = [each for each in ids if each not in self._end_tokens]
        return str(self.tokenizer.backend_tokenizer.decode(kept, skip_special_tokens=False))

    def stop_in(self, text: str, stop: tuple[str, ...]) -> int | None:
        """Where a stop string ends this reply. Only its answer is searched."""
        if not stop or not (answer := self.read(text, evoh.Prompt("")).text):
            return None
        start = max(text.rfind(answer), 0)
        end = evoh.Request(evoh.Prompt(""), stop=stop).end_of(text[start:])
        return None if end is None else start + end

    def _ids_of_key(self, messages: Sequence[Message], tools: bytes) -> tuple[int, ...]:
        if offered := _TOOLS.decode(tools):
            self._reader(offered)
        if len(messages) > 2 and not self.template.takes_conversations:
            raise self.template.refusal("leaves out earlier replies", "Set method.prompt.layout=turn.")
        return self.template.prompt_ids(messages, offered, apart=bool(offered) or self.has_channels)

    def _opening_after(self, role: str, tools: Sequence[evoh.Tool]) -> Opening:
        return self.template.opening(True, role == "tool") if tools else self._opening

    def _text_target(self, text: str) -> Target:
        """The reply as it was written. Templates would rewrite it: Qwen3's deletes what precedes the think block."""
        dropped = ""
        if self._opening.is_thinking:
            text = text.lstrip().removeprefix(THINK) if END_THINK in text else END_THINK + text
        elif self._opening.prompt.rstrip().endswith(END_THINK):
            dropped = "thinking" if reply_parts(text)[0] else ""
            text = (evoh.split_thinking(text)[1] or text).lstrip()
        for token in self._end_tokens.values():
            # A training file may spell out the end itself.
            text = text.removesuffix(token)
        ids = self.template.encode_text(text)
        return Target(ids if ids and ids[-1] in self.end_ids else (*ids, self.end_of_turn), dropped)

    def _round_trip(self, reply: Message, opening: Opening, tools: Sequence[evoh.Tool], reader: Reader) -> Target:
        if len(reply.tool_calls) > 1 and not self.template.takes_several_calls:
            raise self.template.refusal("takes one call in a reply", f"This one has {len(reply.tool_calls)}.")
        fitted = self.template.fitted(reply, bool(tools))
        ids = self.template.reply_ids(fitted, opening)
        end = next((index for index, token in enumerate(ids) if token in self._end_tokens), None)
        ids = (*ids, self.end_of_calls if reply.tool_calls else self.end_of_turn) if end is None else ids[: end + 1]
        read = self._read(self.text(ids), opening, tools, reader)
        thought, text = reply_parts(fitted.content)
        for part, wanted, found in (
            ("calls", _compared(reply.tool_calls), _compared(read.tool_calls)),
            ("text", text.strip(), read.text),
            ("thinking", thought if read.reasoning else "", read.reasoning),
        ):
            if wanted != found:
                change = f"{wanted[:SHOWN_CHARACTERS]!r} reads back as {found[:SHOWN_CHARACTERS]!r}."
                raise self.template.refusal(f"cannot carry this reply's {part}", change)
        thought, text = reply_parts(reply.content)
        if text.strip() and not read.text and not read.reasoning:
            return Target(ids, "text beside a call")
        return Target(ids, "thinking" if thought and not read.reasoning else "")

    def _read(self, text: str, opening: Opening, tools: Sequence[evoh.Tool], reader: Reader) -> evoh.Reply:
        reply = reader.read(text, opening, tools)
        answer = reply.text.removeprefix(opening.header.strip()).removesuffix(self._before_end).strip()
        # Llama may announce a call with a token of its own.
        is_markup = reply.tool_calls and answer in self._added.values()
        return replace(reply, text="" if is_markup else answer, tool_calls=reply.tool_calls if tools else ())

    def _reader(self, tools: Sequence[evoh.Tool]) -> Reader:
        return self._channels if self._channels and not tools else self._call_reader

    @functools.cached_property
    def _call_reader(self) -> Reader:
        """The first response template with which a trial call makes the round trip."""
        self.template.check_tools()
        reply = Message("assistant", f"{THINK}Why.{END_THINK}", (_OTHER_CALL,))
        for spec in response_templates.candidates(self.template, self._known):
            reader = Reader(spec, self._end_tokens.values())
            try:
                for after_result in (False, True):
                    for each in (reply, reply._replace(content=reply.content + ANSWER, tool_calls=())):
                        self._round_trip(each, self.template.opening(True, after_result), [_OTHER_TOOL], reader)
            except Unsupported:
                continue
            return reader
        raise self.template.no_tools(
            "writes calls in an unknown form, and its tokenizer has no `response_template` for it"
        )

    def _find_end_of_turn(self) -> tuple[int, str]:
        """The token after a reply, which may not be EOS, and any markup before it. GLM's opens the next message."""
        after_thinking = self.template.encode(self._opening.around_thinking[1]) if self._opening.around_thinking else ()
        for following in ((), (ASKING,)):
            _, found, after = self.template.trial([ASKING, ANSWERING, *following]).rpartition(ANSWER)
            ids = self.template.encode(after) if found else ()
            for index, token in enumerate(ids):
                if self._is_mark(token) and token not in after_thinking:
                    return token, self.tokenizer.decode(ids[:index]).strip()
        return int(self.tokenizer.eos_token_id), ""

    def _find_end_of_calls(self) -> int:
        """gpt-oss and Gemma end a reply with calls by another token, and GLM by the one that opens the result."""
        called = self.template.trial([ASKING, CALLING], [TOOL]).rstrip()
        if "CALL TEXT" not in called:
            return self.end_of_turn
        if self.template.trial([ASKING, ANSWERING]).rstrip().endswith(ANSWER):
            ids = self.template.encode(self.template.trial([ASKING, CALLING, RESULT], [TOOL]).removeprefix(called))
        else:
            ids = self.template.encode(called.rpartition("CALL TEXT")[2])[::-1]
            if self.end_of_turn in ids:
                return self.end_of_turn
        return next(filter(self._is_mark, ids), self.end_of_turn)

    def _is_mark(self, token: int) -> bool:
        """Gemma's runs of spaces and newlines are added tokens too."""
        return bool(self._added.get(token, "").strip())


def _compared(calls: Sequence[evoh.ToolCall]) -> str:
    """The calls as text that shows each argument's type. Order of keys is no difference, nor is 1.0 for 1."""

    def number(written: str) -> float:
        return int(value) if (value := float(written)).is_integer() else value

    def arguments(call: evoh.ToolCall) -> str:
        try:
            return json.dumps(
                json.loads(call.arguments or "{}", parse_float=number), sort_keys=True, ensure_ascii=False
            )
        except ValueError:
            return call.arguments

    return "; ".join(f"{call.name} {arguments(call)}" for call in calls)
