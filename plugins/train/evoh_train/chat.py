"""Text to token ids and back. SFT, rollouts and evaluation all go through here, so their prompts cannot differ."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

import evoh
from evoh_train.messages import (
    END_THINK,
    THINK,
    Message,
    for_tool_template,
    messages_of,
    tool_schemas,
    with_thinking,
    without_thinking,
)
from evoh_train.tool_calls import CallReader

CACHED_PROMPTS = 256

_TOOLS = msgspec.json.Decoder(tuple[evoh.Tool, ...])
_TRIAL_TOOL = evoh.Tool("trial_tool", "TOOL TEXT", {"type": "object", "properties": {"key": {"type": "string"}}})
_TRIAL_CALL = evoh.ToolCall("trial_tool", '{"key": "CALL TEXT"}', "trial0001")


class Chat:
    """A tokenizer with its chat template, at one thinking setting."""

    def __init__(self, tokenizer: Any, thinking: bool | None = None, end_ids: Iterable[int] = ()) -> None:
        self.tokenizer = tokenizer
        tokenizer.backend_tokenizer.no_truncation()
        tokenizer.backend_tokenizer.no_padding()
        self._settings = {} if thinking is None else {"enable_thinking": thinking}
        self._special = {index for index, token in tokenizer.added_tokens_decoder.items() if token.special}
        self._takes_system = self._template_takes_system()
        self.end_of_turn = self._find_end_of_turn()
        self.end_ids = frozenset({self.end_of_turn, tokenizer.eos_token_id, *end_ids} - {None})
        self._opening = self._render([Message("user", "?")]).rstrip()
        self._reader: CallReader | None = None
        # The members of a GRPO group often ask the same thing at the same time.
        self._cached_ids = functools.lru_cache(CACHED_PROMPTS)(self._ids_of_key)

    def prompt_ids(self, prompt: evoh.Prompt) -> tuple[int, ...]:
        return self.message_ids(messages_of(prompt), prompt.tools)

    def message_ids(self, messages: Sequence[Message], tools: Sequence[evoh.Tool] = ()) -> tuple[int, ...]:
        """The prompt after which the model writes its next reply."""
        # Tools hold dictionaries, so their JSON stands for them in the cache.
        return self._cached_ids(tuple(messages), msgspec.json.encode(tools))

    def tool_reply_ids(self, prompt: Sequence[Message], reply: Message, tools: Sequence[evoh.Tool]) -> tuple[int, ...]:
        """What this model would have to sample to give a reply where tools are offered: what its template renders."""
        before, after = self._render(prompt, tools), self._render([*prompt, reply], tools, opens_reply=False)
        if not after.startswith(before):
            raise self._no_tools("writes a reply with another start than the one that it gives the model")
        ids = self._encode(after[len(before) :])
        ends = [index for index, token in enumerate(ids) if token in self.end_ids]
        return ids[: ends[-1] + 1] if ends else (*ids, self.end_of_turn)

    def read_tool_reply(self, text: str, tools: Sequence[evoh.Tool]) -> evoh.Reply:
        """Split sampled text into its reasoning, its calls and the rest."""
        self._reader = self._reader or self._tried_reader()
        return self._reader.read(text, tools)

    def reply_ids(self, reply: evoh.Reply) -> tuple[int, ...]:
        """What this model would have to sample to give the reply. Templates rewrite replies, so none is used."""
        text = with_thinking(reply)
        if self._opening.endswith(END_THINK):
            text = (evoh.split_thinking(text)[1] or text).lstrip()
        elif self._opening.endswith(THINK):
            text = text.lstrip().removeprefix(THINK) if END_THINK in text else END_THINK + text
        ids = self._encode(text)
        return ids if ids and ids[-1] in self.end_ids else (*ids, self.end_of_turn)

    def text(self, ids: Iterable[int]) -> str:
        kept = [each for each in ids if each not in self.end_ids or each not in self._special]
        return str(self.tokenizer.backend_tokenizer.decode(kept, skip_special_tokens=False))

    def stop_in(self, text: str, stop: tuple[str, ...]) -> int | None:
        """Where a stop string ends this reply, given that the template may have opened its thinking."""
        still_thinking = self._opening.endswith(THINK) and END_THINK not in text
        return None if still_thinking or not stop else evoh.Request(evoh.Prompt(""), stop=stop).end_of(text)

    def _ids_of_key(self, messages: Sequence[Message], tools: bytes) -> tuple[int, ...]:
        offered = _TOOLS.decode(tools)
        if offered and self._reader is None:
            self._reader = self._tried_reader()
        return self._encode(self._render(messages, offered), add_special_tokens=not self.tokenizer.chat_template)

    def _tried_reader(self) -> CallReader:
        """Templates drop what they do not know without a word, so one call is tried from its offer to its result."""
        tools, asked = [_TRIAL_TOOL], [Message("user", "?")]
        # Some templates open a reply's thinking in the prompt, and write a reply without any in another way.
        reply = Message("assistant", f"{THINK}THOUGHT TEXT{END_THINK}", (_TRIAL_CALL,))
        whole = self._render([*asked, reply, Message("tool", "RESULT TEXT", call_id=_TRIAL_CALL.id)], tools)
        for part, text in {"tools": "TOOL TEXT", "tool calls": "CALL TEXT", "tools' results": "RESULT TEXT"}.items():
            if text not in whole:
                raise self._no_tools(f"leaves out {part}")
        reader = CallReader(self.tokenizer, self._render(asked))
        read = reader.read(self.text(self.tool_reply_ids(asked, reply, tools)), tools)
        if [call.action for call in read.tool_calls] != [_TRIAL_CALL.action]:
            raise self._no_tools("writes calls in an unknown form, and its tokenizer has no `response_template` for it")
        return reader

    def _no_tools(self, fault: str) -> evoh.InputError:
        return evoh.InputError(
            f"{self.tokenizer.name_or_path} cannot make native tool calls: its chat template {fault}. Set "
            "method.prompt.calls=text, or use a model made for tools. `init` makes one from episodes with native calls."
        )

    def _encode(self, text: str, add_special_tokens: bool = False) -> tuple[int, ...]:
        # Twice as fast as `encode`, which also tracks each token's place in the text.
        (encoding,) = self.tokenizer.backend_tokenizer.encode_batch_fast([text], add_special_tokens=add_special_tokens)
        return tuple(encoding.ids)

    def _render(self, messages: Sequence[Message], tools: Sequence[evoh.Tool] = (), opens_reply: bool = True) -> str:
        if not self.tokenizer.chat_template:
            return "\n\n".join(message.content for message in messages if message.content) + "\n"
        if tools and self._opening.endswith(END_THINK):
            # This model does not think, so its own conversations will not hold the thinking that a teacher's do.
            messages = [without_thinking(message) for message in messages]
        if not self._takes_system and len(messages) > 1 and messages[0].role == "system":
            system, first, *rest = messages
            messages = [Message(first.role, f"{system.content}\n\n{first.content}"), *rest]
        return self._template(messages, tools, add_generation_prompt=opens_reply)

    def _template(self, messages: Sequence[Message], tools: Sequence[evoh.Tool] = (), **options: bool) -> str:
        from jinja2 import TemplateError

        conversation = for_tool_template(messages) if tools else [message.as_dict() for message in messages]
        settings = options | self._settings | ({"tools": tool_schemas(tools)} if tools else {})
        try:
            return str(self.tokenizer.apply_chat_template(conversation, tokenize=False, **settings))
        except (TemplateError, TypeError) as error:
            refusal = f"refuses messages by {', '.join(message.role for message in messages[-8:])}"
            if tools:
                raise self._no_tools(f"{refusal} ({error})") from None
            raise evoh.InputError(f"The chat template of {self.tokenizer.name_or_path} {refusal}: {error}") from None

    def _template_takes_system(self) -> bool:
        """Some templates refuse a system message and some drop it. It then opens the user's message instead."""
        try:
            probe = messages_of(evoh.Prompt("?", "SYSTEM TEXT"))
            return not self.tokenizer.chat_template or "SYSTEM TEXT" in self._template(probe)
        except evoh.InputError:
            return False

    def _find_end_of_turn(self) -> int:
        """The special token that the template puts after a reply. In some models it is not the EOS token."""
        if self.tokenizer.chat_template:
            after = self._template([Message("user", "?"), Message("assistant", "REPLY")]).rpartition("REPLY")[2]
            if (ids := self._encode(after)) and ids[0] in self._special:
                return ids[0]
        return int(self.tokenizer.eos_token_id)
