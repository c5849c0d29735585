"""Writes a stage's logs, and tells the event hooks. Under a launcher only the first rank writes."""

import math
from collections.abc import Callable, Iterable, Mapping

from msgspec.structs import replace

from evoh.contracts.environment import Observation
from evoh.contracts.records import Call, Edit, Episode, Metrics, Turn
from evoh.plugins.registry import registry
from evoh.storage.folder import StageFolder


class StageLog:
    """Token ids are left out of every record, since only the update that sampled them needs them."""

    def __init__(self, folder: StageFolder, split: str, enabled: bool) -> None:
        self._folder, self._split, self._enabled = folder, split, enabled
        self._step = 0

    def start_step(self, step: int) -> None:
        self._step = step
        if step and self._enabled:
            self._folder.mark(step)

    def rewind(self, step: int) -> None:
        if self._enabled:
            self._folder.rewind(step)

    def turn_listener(self) -> Callable[[Turn | None, Observation], None] | None:
        """None unless a plugin listens to turns, since a call on every turn would slow a fast environment down."""
        hook = registry().manager.hook.evoh_turn_played

        def tell(turn: Turn | None, observation: Observation) -> None:
            if turn:
                hook(folder=self._folder.path, turn=turn)

        return tell if hook.get_hookimpls() else None

    def episode(self, episode: Episode) -> int:
        if not self._enabled:
            return 0
        episode = _without_tokens(episode)
        log = self._folder.errors if episode.stop == "error" else self._folder.episodes
        offset = log.append(episode)
        registry().manager.hook.evoh_episode_finished(folder=self._folder.path, episode=episode)
        return offset

    def attempt(self, episode: Episode) -> None:
        if self._enabled:
            self._folder.attempts.append(_without_tokens(episode))

    def call(self, call: Call) -> None:
        if self._enabled:
            self._folder.calls.append(replace(call, reply=call.reply.without_tokens()))

    def edits(self, edits: Iterable[Edit]) -> None:
        if self._enabled:
            for edit in edits:
                self._folder.edits.append(replace(edit, step=self._step, split=self._split))

    def metrics(self, step: int, values: Mapping[str, float]) -> None:
        if self._enabled:
            # JSON has no infinity and no NaN. It is for the stage to stop on them.
            metrics = Metrics(step, {name: float(value) for name, value in values.items() if math.isfinite(value)})
            self._folder.metrics.append(metrics)
            registry().manager.hook.evoh_metrics_logged(folder=self._folder.path, metrics=metrics)


def _without_tokens(episode: Episode) -> Episode:
    if not any(part.reply.tokens for parts in (episode.turns, episode.calls) for part in parts):
        return episode
    turns = [replace(turn, reply=turn.reply.without_tokens()) for turn in episode.turns]
    calls = [replace(call, reply=call.reply.without_tokens()) for call in episode.calls]
    return replace(episode, turns=turns, calls=calls)
