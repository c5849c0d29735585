"""A model's chat template: what it can carry, which is found by rendering trial messages, and what it renders."""

import datetime
import functools
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import evoh
from evoh_train import tiny_tools
from evoh_train.messages import END_THINK, THINK, Message, for_tool_template, reply_parts, tool_schemas

TODAY = datetime.date(2026, 1, 1)
"""Some templates write the date. With the real one, a run would neither repeat nor resume with the same prompts."""

ANSWER, THOUGHT = "ANSWER TEXT", "THOUGHT TEXT"
TOOL = evoh.Tool("trial_tool", "TOOL TEXT", {"type": "object", "properties": {"key": {"type": "string"}}})
CALL = evoh.ToolCall(TOOL.name, '{"key": "CALL TEXT"}', "trial0001")
ASKING = Message("user", "USER TEXT")
ANSWERING = Message("assistant", ANSWER)
CALLING = Message("assistant", "", (CALL,))
RESULT = Message("tool", "RESULT TEXT", call_id=CALL.id)

TURNS_KEPT = 16_384
_MARKS = re.compile("[\U000f0000\U000f0001]")
"""With these, transformers marks a special token's spelling as text."""


class Unsupported(evoh.InputError):
    """The model's format cannot carry something. `reason` says what, without the model's name or a fix."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason


class Opening(NamedTuple):
    """How a reply starts, shown on the shortest prompt of its kind."""

    messages: tuple[Message, ...]
    tools: tuple[evoh.Tool, ...]
    prompt: str
    """As the model is given it. It may open the reply's thinking, or close it."""
    before_answer: str
    """The same messages, and a past reply without thinking up to its text."""
    around_thinking: tuple[str, str] | None
    """What the model writes before and after its thinking, or None if it does not think here."""

    @property
    def is_thinking(self) -> bool:
        """Whether the prompt has opened the thinking."""
        return self.around_thinking is not None and not self.around_thinking[0].strip()

    @property
    def header(self) -> str:
        """What the model writes before an answer without thinking, such as the name of its channel."""
        return self.before_answer[len(self.prompt) :] if self.before_answer.startswith(self.prompt) else ""


class Template:
    """A tokenizer's chat template, at one thinking setting."""

    def __init__(self, tokenizer: Any, thinking: bool | None) -> None:
        self.tokenizer, self.name = tokenizer, tokenizer.name_or_path or "The model"
        self.is_plain = not tokenizer.chat_template or tiny_tools.START in tokenizer.chat_template
        """There is no template, or that of `init`."""
        self._thinking = thinking
        self.opening = functools.cache(self._opening)
        self._encode_turn = functools.lru_cache(TURNS_KEPT)(self.encode)
        self._turn_ends = re.compile(f"(?<={re.escape(str(tokenizer.eos_token))})")
        # Without the user's text, every prompt would be the same.
        if ASKING.content not in (prompt := self._apply([ASKING], opens_reply=True)):
            raise self.refusal("leaves out a message that is plain text", "Use a model made for text.")
        on, off = (self.trial([ASKING], opens_reply=True, thinking=each) for each in (True, False))
        self.has_thinking_switch = on != off
        self._thinking_is_off = self.has_thinking_switch and prompt == off
        self.takes_system = "SYSTEM TEXT" in self.trial([Message("system", "SYSTEM TEXT"), ASKING])
        names = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
        names = sorted(set(names) - {THINK, END_THINK}, key=len, reverse=True)
        self._special = re.compile("|".join(map(re.escape, names))) if names and not self.is_plain else None

    def prompt_ids(self, messages: Sequence[Message], tools: Sequence[evoh.Tool], apart: bool) -> tuple[int, ...]:
        """With `apart`, replies are fitted to the template, which decides where their thinking stands."""
        if apart:
            messages = [self.fitted(message, bool(tools)) for message in messages]
        if tools and not self.takes_several_calls:
            messages = list(_one_call_each(messages))
        if not self.takes_system and len(messages) > 1 and messages[0].role == "system":
            system, first, *rest = messages
            messages = [Message(first.role, f"{system.content}\n\n{first.content}"), *rest]
        text = self._apply(messages, tools, opens_reply=True, apart=apart, escape=True)
        if self.is_plain and self.tokenizer.chat_template:
            # No token spans the end of a reply, so a conversation's earlier turns need not be encoded again.
            return tuple(itertools.chain.from_iterable(map(self._encode_turn, self._turn_ends.split(text))))
        return self.encode(text, add_special_tokens=not self.tokenizer.chat_template)

    def reply_ids(self, reply: Message, opening: Opening) -> tuple[int, ...]:
        """A fitted reply as the template writes it after this opening, with whatever follows its end."""
        thought, text = reply_parts(reply.content)
        whole = self._apply([*opening.messages, reply], opening.tools, escape=True)
        if whole.startswith(opening.prompt) and self._escaped(thought) in whole[len(opening.prompt) :]:
            return self.encode(whole[len(opening.prompt) :])
        # The template writes a past reply with other thinking than it asks of the model.
        bare = self._apply([*opening.messages, reply._replace(content=text)], opening.tools, escape=True)
        answer = bare[len(os.path.commonprefix([bare, opening.before_answer])) :]  # noqa: RUF071
        if opening.around_thinking and (thought or opening.is_thinking):
            answer = self._escaped(thought).join(opening.around_thinking) + answer.lstrip("\n")
        return self.encode(answer)

    def fitted(self, message: Message, with_tools: bool) -> Message:
        """Text with no place beside a call joins the thinking, and thinking with no place is dropped."""
        if message.role != "assistant":
            return message
        thought, text = reply_parts(message.content)
        if message.tool_calls and not self.takes_text_beside_calls:
            thought, text = f"{thought}\n\n{text}".strip(), ""
        thinks = thought and self.opening(with_tools).around_thinking
        return message._replace(content=f"{THINK}{thought}{END_THINK}{text}" if thinks else text)

    @functools.cached_property
    def takes_text_beside_calls(self) -> bool:
        """gpt-oss's template refuses it beside thinking, Llama's drops it, and Gemma's moves it past the result."""
        reply = CALLING._replace(content=f"{THINK}{THOUGHT}{END_THINK}{ANSWER}")
        return ANSWER in self.trial([ASKING, reply, RESULT], [TOOL]).partition(RESULT.content)[0]

    @functools.cached_property
    def takes_several_calls(self) -> bool:
        second = evoh.ToolCall(TOOL.name, '{"key": "SECOND TEXT"}', "trial0002")
        return "SECOND TEXT" in self.trial([ASKING, CALLING._replace(tool_calls=(CALL, second))], [TOOL])

    @functools.cached_property
    def takes_conversations(self) -> bool:
        return ANSWER in self.trial([ASKING, ANSWERING, ASKING], opens_reply=True)

    def check_tools(self) -> None:
        """Templates drop what they do not know without a word, so one call is tried from its offer to its result."""
        trials = (
            ("tools", TOOL.description, [ASKING]),
            ("tool calls", "CALL TEXT", [ASKING, CALLING]),
            ("tools' results", RESULT.content, [ASKING, CALLING, RESULT]),
        )
        for part, text, messages in trials:
            if text not in self._apply(messages, [TOOL]):
                raise self.no_tools(f"leaves out {part}")

    def trial(self, messages: Sequence[Message], tools: Sequence[evoh.Tool] = (), **options: Any) -> str:
        """What the template renders, or nothing if it refuses."""
        try:
            return self._apply(messages, tools, **options)
        except Unsupported:
            return ""

    def encode(self, text: str, add_special_tokens: bool = False) -> tuple[int, ...]:
        if self._special and _MARKS.search(text):
            from transformers.utils.chat_template_utils import encode_marked_chat

            return tuple(encode_marked_chat(self.tokenizer, text))
        # Twice as fast as `encode`, which also tracks each token's place in the text.
        (encoding,) = self.tokenizer.backend_tokenizer.encode_batch_fast([text], add_special_tokens=add_special_tokens)
        return tuple(encoding.ids)

    def encode_text(self, text: str) -> tuple[int, ...]:
        return self.encode(self._escaped(text))

    def refusal(self, reason: str, fix: str) -> Unsupported:
        return Unsupported(f"The chat template of {self.name} {reason}. {fix}".strip(), reason)

    def no_tools(self, reason: str) -> Unsupported:
        return Unsupported(
            f"{self.name} cannot make native tool calls: its chat template {reason}. Set method.prompt.calls=text, "
            "or use a model made for tools. `init` makes one from episodes with native calls.",
            reason,
        )

    def _opening(self, with_tools: bool, after_result: bool = False) -> Opening:
        messages = (ASKING, CALLING, RESULT) if after_result else (ASKING,)
        tools = (TOOL,) if with_tools else ()
        prompt = self._apply(messages, tools, opens_reply=True)
        before_answer = self.trial([*messages, ANSWERING], tools).rpartition(ANSWER)[0]
        opening = Opening(messages, tools, prompt, before_answer, None)
        return opening._replace(around_thinking=self._around_thinking(opening))

    def _around_thinking(self, opening: Opening) -> tuple[str, str] | None:
        is_open = opening.prompt.rstrip().endswith(THINK)
        if self._thinking_is_off and not is_open:
            return None
        # Some templates show the thinking of a call, and not that of an answer.
        for bare in (ANSWERING, CALLING):
            thoughtful = bare._replace(content=f"{THINK}{THOUGHT}{END_THINK}{bare.content}")
            before, found, after = self.trial([*opening.messages, thoughtful], opening.tools).rpartition(THOUGHT)
            if found and before.startswith(opening.prompt):
                answer = self.trial([*opening.messages, bare], opening.tools).removeprefix(opening.before_answer)
                return before.removeprefix(opening.prompt), after.removesuffix(answer)
        usual = self.opening(True).around_thinking if len(opening.messages) > 1 else None
        if usual and usual[0].strip() and opening.prompt.endswith(usual[0]):
            return "", usual[1]
        return ("", f"\n{END_THINK}\n\n") if is_open else None

    def _escaped(self, value: Any) -> Any:
        """Text that spells a special token, such as `</s>` in a web page, is marked so that it stays text."""
        if self._special is None:
            return value
        from transformers.utils.chat_template_utils import mark_control_tokens

        return mark_control_tokens(value, self._special)

    def _apply(
        self,
        messages: Sequence[Message],
        tools: Sequence[evoh.Tool] = (),
        *,
        opens_reply: bool = False,
        apart: bool = True,
        escape: bool = False,
        thinking: bool | None = None,
    ) -> str:
        from jinja2 import TemplateError

        conversation = for_tool_template(messages) if apart else [message.as_dict() for message in messages]
        if not self.tokenizer.chat_template:
            return "\n\n".join(message["content"] for message in conversation if message["content"]) + "\n"
        inputs = {"conversation": conversation} | ({"tools": tool_schemas(tools)} if tools else {})
        settings: dict[str, Any] = {"add_generation_prompt": opens_reply}
        settings["chat_template"] = _with_fixed_date(self.tokenizer.get_chat_template(tools=inputs.get("tools")))
        if (thinking := self._thinking if thinking is None else thinking) is not None:
            # Templates know the switch by one of these two names.
            settings |= {"enable_thinking": thinking, "thinking": thinking}
        try:
            inputs = self._escaped(inputs) if escape else inputs
            return str(self.tokenizer.apply_chat_template(**inputs, tokenize=False, **settings))
        except (TemplateError, TypeError) as error:
            reason = f"refuses messages by {', '.join(message.role for message in messages[-8:])}: {error}"
            raise self.no_tools(reason) if tools else self.refusal(reason, "") from None


@functools.cache
def _with_fixed_date(source: str) -> str:
    return re.sub(r"""strftime_now\((["'])(.*?)\1\)""", lambda call: f"{call[1]}{TODAY:{call[2]}}{call[1]}", source)


def _one_call_each(messages: Sequence[Message]) -> Iterator[Message]:
    """Another model's reply with several calls becomes a reply for each, followed by its result."""
    waiting: list[evoh.ToolCall] = []
    for message in messages:
        if message.role == "tool":
            yield message
            if waiting:
                yield Message("assistant", "", (waiting.pop(0),))
        else:
            waiting = list(message.tool_calls[1:])
            yield message._replace(tool_calls=message.tool_calls[:1])
