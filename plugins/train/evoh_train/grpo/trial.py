"""Tries the reward on made-up episodes before any stage runs, so that its mistakes do not show only after SFT."""

import contextlib
from collections.abc import Iterator
from typing import Any, NoReturn

import evoh


class _Asked(Exception):
    """Ends a judge's trial at its first question, so that nothing is bought."""


class _Listener:
    """Stands in for `evoh.Models`, and notes the roles that a term asks."""

    def __init__(self) -> None:
        self.roles: set[str] = set()

    async def ask(self, role: str, *args: Any, **kwargs: Any) -> NoReturn:
        self.roles.add(role)
        raise _Asked

    async def log_probability(self, *args: Any) -> NoReturn:
        raise _Asked


class _UnknownFacts(dict[str, Any]):
    """The method's facts cannot be made up, so a term that reads them is excused."""

    def _refuse(self, *args: Any) -> NoReturn:
        raise LookupError

    get = __getitem__ = __contains__ = _refuse


def try_reward(job: evoh.Job) -> None:
    """Refuse a term whose value is unusable on both a win and a loss, unsavable state, and a judge that cannot start.

    A term that raises here is not refused, since it may need what only real episodes have.
    """
    for label, entry in job.settings.reward.items():
        reward, listener = evoh.Reward({label: entry}), _Listener()
        episodes = [_episode(won=True), _episode(won=False)]
        mistakes = [job.run(_mistake(reward, episode, listener)) for episode in episodes]
        if mistakes[0] and mistakes[1]:
            raise mistakes[0]
        for role in sorted(listener.roles):
            job.judge(role).check()
        with _only_input_errors():
            reward.after_update(episodes)


async def _mistake(reward: evoh.Reward, episode: evoh.Episode, listener: _Listener) -> evoh.InputError | None:
    try:
        with _only_input_errors():
            await reward.score_groups([[[episode]]], evoh.TrainingProgress(), lambda episode: listener)
    except evoh.InputError as error:
        return error
    return None


@contextlib.contextmanager
def _only_input_errors() -> Iterator[None]:
    try:
        yield
    except evoh.InputError:
        raise
    except evoh.EvohError:
        pass


def _episode(won: bool) -> evoh.Episode:
    kinds: dict[str, Any] = {"recall egg": "harness", "go to desk 1": "environment", "fly": "invalid"}
    turns = [
        evoh.Turn(
            prompt=evoh.Prompt("What next?"),
            reply=evoh.Reply(action, usage=evoh.Usage(input_tokens=3, output_tokens=2)),
            action=action,
            kind=kind,
            observation="You are in a room.",
            result="Done.",
            well_formed=True,
            admissible=kind != "invalid",
            had_effect=kind != "invalid",
        )
        for action, kind in kinds.items()
    ]
    stop: Any = "won" if won else "out_of_steps"
    return evoh.Episode(task_id="a made-up episode", won=won, stop=stop, turns=turns, facts=_UnknownFacts(), update=1)
