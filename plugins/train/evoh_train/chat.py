"""Text to token ids and back. SFT, rollouts and evaluation all go through here, so their prompts cannot differ."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import evoh

THINK, END_THINK = "<think>", "</think>"
CACHED_PROMPTS = 256


class Message(NamedTuple):
    role: str
    content: str


def messages_of(prompt: evoh.Prompt) -> tuple[Message, ...]:
    user = Message("user", prompt.text)
    return (Message("system", prompt.system), user) if prompt.system else (user,)


def with_thinking(reply: evoh.Reply) -> str:
    """The reply's text, after any reasoning that a service returned apart from it."""
    if reply.reasoning and END_THINK not in reply.text:
        return f"{THINK}{reply.reasoning}{END_THINK}{reply.text}"
    return reply.text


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
        # The members of a GRPO group often ask the same thing at the same time.
        self.prompt_ids = functools.lru_cache(CACHED_PROMPTS)(self._prompt_ids)

    def message_ids(self, messages: Sequence[Message]) -> tuple[int, ...]:
        """The prompt after which the model writes its next reply."""
        return self._encode(self._render(messages), add_special_tokens=not self.tokenizer.chat_template)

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

    def _prompt_ids(self, prompt: evoh.Prompt) -> tuple[int, ...]:
        return self.message_ids(messages_of(prompt))

    def _encode(self, text: str, add_special_tokens: bool = False) -> tuple[int, ...]:
        # Twice as fast as `encode`, which also tracks each token's place in the text.
        (encoding,) = self.tokenizer.backend_tokenizer.encode_batch_fast([text], add_special_tokens=add_special_tokens)
        return tuple(encoding.ids)

    def _render(self, messages: Sequence[Message]) -> str:
        if not self.tokenizer.chat_template:
            return "\n\n".join(message.content for message in messages if message.content) + "\n"
        if not self._takes_system and len(messages) > 1 and messages[0].role == "system":
            system, first, *rest = messages
            messages = [Message(first.role, f"{system.content}\n\n{first.content}"), *rest]
        return self._template(messages, add_generation_prompt=True)

    def _template(self, messages: Sequence[Message], **options: bool) -> str:
        from jinja2 import TemplateError

        conversation = [message._asdict() for message in messages]
        try:
            return str(self.tokenizer.apply_chat_template(conversation, tokenize=False, **options, **self._settings))
        except TemplateError as error:
            roles = ", ".join(message.role for message in messages)
            model = self.tokenizer.name_or_path
            raise evoh.InputError(f"The chat template of {model} refuses messages by {roles}: {error}") from None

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
