"""Calls to the models that judge, reflect and write memory, and the reading of their replies."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, TypeVar

import msgspec

from evoh import Models, Prompt, PromptTooLong
from evoh_baselines.shared.transcripts import Transcript
from evoh_memory.parsing import find_json, without_reasoning

T = TypeVar("T")

Text = Annotated[str, msgspec.Meta(pattern=r"\S")]
"""A string that is not blank."""

SHORTEST_CUT = 400


@dataclass(frozen=True)
class Helper:
    """One kind of call. Its instructions are the system prompt, and its inputs are tagged sections."""

    role: str
    purpose: str
    instructions: str
    temperature: float = 0.0
    max_tokens: int = 2048
    accept_cut_off: bool = False

    async def ask(self, models: Models, parse: Callable[[str], T], /, **sections: str) -> T | None:
        """Return the parsed reply, or None if it was malformed."""
        while True:
            try:
                return await models.ask(
                    self.role,
                    self.prompt(**sections),
                    lambda reply: parse(without_reasoning(reply)),
                    purpose=self.purpose,
                    temperature=self.temperature,
                    max_tokens=self.max_tokens,
                    accept_cut_off=self.accept_cut_off,
                )
            except PromptTooLong:
                shorter = {name: _halved(text) for name, text in sections.items()}
                if shorter == sections:
                    raise
                sections = shorter

    def prompt(self, **sections: str) -> Prompt:
        text = "\n\n".join(f"<{name}>\n{body or '(none)'}\n</{name}>" for name, body in sections.items())
        return Prompt(text, self.instructions)


def json_as(kind: type[T]) -> Callable[[str], T]:
    """A parser for a reply that holds JSON of this type."""
    return lambda reply: convert(find_json(reply), kind)


def convert(value: object, kind: type[T]) -> T:
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None


def some_text(reply: str) -> str:
    if not reply.strip():
        raise ValueError("The reply is empty.")
    return reply.strip()


def _halved(text: str) -> str:
    if not isinstance(text, Transcript) or len(text) < SHORTEST_CUT:
        return text
    quarter = len(text) // 4
    return Transcript(f"{text[:quarter]}\n[...]\n{text[-quarter:]}")
