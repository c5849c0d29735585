"""Masks secrets where they leave an environment, so that no agent, model, store or file ever has one."""

import json
from typing import Any

from msgspec.structs import replace

from evoh.contracts.environment import EnvironmentInfo, Observation
from evoh.contracts.records import Episode, Prompt
from evoh.contracts.redaction import hide_credentials, masks, unmasked

_PROSE = ("title", "description", "default", "examples")


class Masker:
    """One instance's masks. A command that repeats a mask gets the real value back, so that masks break no tool.

    That holds only for masks which this instance has shown, so an agent cannot obtain a secret by guessing its name.
    A value that is part of a tool's interface, such as a choice of an enum, is no secret.
    """

    def __init__(self, info: EnvironmentInfo) -> None:
        hide_credentials()
        self._shown: dict[str, str] = {}
        self._public = json.dumps([[tool.name, _interface(tool.parameters)] for tool in info.tools], ensure_ascii=False)
        tools = tuple(
            replace(tool, description=self.text(tool.description), parameters=self._schema(tool.parameters))
            for tool in info.tools
        )
        self.info = replace(info, instructions=self.text(info.instructions), tools=tools)

    def text(self, text: str) -> str:
        return masks(self._public).apply(text, self._shown.__setitem__)

    def observation(self, seen: Observation) -> Observation:
        commands = seen.admissible or ()
        if not masks(self._public).finds("\n".join((seen.text, seen.objective, *commands, *seen.oracle))):
            return seen
        return replace(
            seen,
            text=self.text(seen.text),
            objective=self.text(seen.objective),
            admissible=seen.admissible and tuple(map(self.text, commands)),
            oracle=tuple(map(self.text, seen.oracle)),
        )

    def prompt(self, prompt: Prompt) -> Prompt:
        messages = tuple(replace(message, text=self.text(message.text)) for message in prompt.messages)
        return replace(prompt, text=self.text(prompt.text), system=self.text(prompt.system), messages=messages)

    def command(self, action: str) -> str:
        if not self.info.tools:
            return unmasked(action, self._shown)
        # A call's arguments are JSON. A form that was shown inside JSON is escaped already.
        return unmasked(
            action, {mask: form if "[json" in mask else json.dumps(form)[1:-1] for mask, form in self._shown.items()}
        )

    def reply(self, text: str) -> str:
        return unmasked(text, self._shown)

    def recall(self, episode: Episode) -> None:
        """Learn which masks an earlier instance showed in a resumed episode. One that the agent guessed is not."""
        for mask, form in masks().originals.items():
            texts = ((turn.action, turn.observation + episode.objective, turn.result) for turn in episode.turns)
            first = next((each for each in texts if any(mask in text for text in each)), ("", episode.objective, ""))
            action, before, after = first
            if mask in before or (mask in after and mask not in action):
                self._shown.setdefault(mask, form)

    def _schema(self, part: Any) -> Any:
        if isinstance(part, dict):
            return {key: self._schema(value) for key, value in part.items()}
        if isinstance(part, list):
            return [self._schema(each) for each in part]
        return self.text(part) if isinstance(part, str) else part


def _interface(part: Any) -> Any:
    """A schema's names and choices, without its prose."""
    if isinstance(part, dict):
        return {key: _interface(value) for key, value in part.items() if key not in _PROSE or isinstance(value, dict)}
    return [_interface(each) for each in part] if isinstance(part, list) else part
