"""Text to token ids and back. SFT, rollouts and evaluation all go through here, so their prompts cannot differ."""

import functools
from collections.abc import Iterable
from typing import Any

import evoh

THINK, END_THINK = "<think>", "</think>"
CACHED_PROMPTS = 256


class Chat:
    """A tokenizer with its chat template, at one thinking setting."""

    def __init__(self, tokenizer: Any, thinking: bool | None = None, end_ids: Iterable[int] = ()) -> None:
        self.tokenizer = tokenizer
        tokenizer.backend_tokenizer.no_truncation()
        tokenizer.backend_tokenizer.no_padding()
        self._settings = {} if thinking is None else {"enable_thinking": thinking}
        self._special = {index for index, token in tokenizer.added_tokens_decoder.items() if token.special}
        self._end_of_turn = self._find_end_of_turn()
        self.end_ids = frozenset({self._end_of_turn, tokenizer.eos_token_id, *end_ids} - {None})
        self._opening = self._render(evoh.Prompt("?")).rstrip()
        # The members of a GRPO group often ask the same thing at the same time.
        self.prompt_ids = functools.lru_cache(CACHED_PROMPTS)(self._prompt_ids)

    def reply_ids(self, reply: evoh.Reply) -> tuple[int, ...]:
        """What this model would have to sample to give the reply. Templates rewrite replies, so none is used."""
        text = reply.text
        if reply.reasoning and END_THINK not in text:
            text = f"{THINK}{reply.reasoning}{END_THINK}{text}"
        if self._opening.endswith(END_THINK):
            text = text.split(END_THINK, 1)[-1].lstrip()
        elif self._opening.endswith(THINK):
            text = text.lstrip().removeprefix(THINK) if END_THINK in text else END_THINK + text
        ids = self._encode(text)
        return ids if ids and ids[-1] in self.end_ids else (*ids, self._end_of_turn)

    def text(self, ids: Iterable[int]) -> str:
        kept = [each for each in ids if each not in self.end_ids or each not in self._special]
        return str(self.tokenizer.backend_tokenizer.decode(kept, skip_special_tokens=False))

    def stop_in(self, text: str, stop: tuple[str, ...]) -> int | None:
        """Where a stop string ends this reply, given that the template may have opened its thinking."""
        still_thinking = self._opening.endswith(THINK) and END_THINK not in text
        return None if still_thinking or not stop else evoh.Request(evoh.Prompt(""), stop=stop).end_of(text)

    def _prompt_ids(self, prompt: evoh.Prompt) -> tuple[int, ...]:
        return self._encode(self._render(prompt), add_special_tokens=not self.tokenizer.chat_template)

    def _encode(self, text: str, add_special_tokens: bool = False) -> tuple[int, ...]:
        # Twice as fast as `encode`, which also tracks each token's place in the text.
        (encoding,) = self.tokenizer.backend_tokenizer.encode_batch_fast([text], add_special_tokens=add_special_tokens)
        return tuple(encoding.ids)

    def _render(self, prompt: evoh.Prompt) -> str:
        parts = {role: text for role, text in (("system", prompt.system), ("user", prompt.text)) if text}
        if not self.tokenizer.chat_template:
            return "\n\n".join(parts.values()) + "\n"
        return self._template(parts | {"user": prompt.text}, add_generation_prompt=True)

    def _template(self, parts: dict[str, str], **options: bool) -> str:
        messages = [{"role": role, "content": text} for role, text in parts.items()]
        return str(self.tokenizer.apply_chat_template(messages, tokenize=False, **options, **self._settings))

    def _find_end_of_turn(self) -> int:
        """The special token that the template puts after a reply. In some models it is not the EOS token."""
        if self.tokenizer.chat_template:
            after = self._template({"user": "?", "assistant": "REPLY"}).rpartition("REPLY")[2]
            if (ids := self._encode(after)) and ids[0] in self._special:
                return ids[0]
        return int(self.tokenizer.eos_token_id)
