"""Belief, Progress and Experience for an agent with its own loop. No evoh run is involved."""

import asyncio
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import evoh
from evoh import Briefing, Edit, Episode, Observation, Prompt, Store, Turn
from evoh_bpe.harness import BadCall, Harness
from evoh_bpe.instructions import COSTLY
from evoh_bpe.method import TITLES

T = TypeVar("T")


class Stores:
    """What lasts from one episode to the next. Each store is a registered name, an instance, or None to leave it out.

    `model` answers the prompts of a consolidator that needs a language model. The default one needs none.
    """

    def __init__(
        self,
        *,
        belief: Store | str | None = "general-belief",
        progress: Store | str | None = "progress",
        experience: Store | str | None = "experience",
        model: Callable[[Prompt], str] | None = None,
    ) -> None:
        slots = {"belief": belief, "progress": progress, "experience": experience}
        self._stores: dict[str, Store] = {
            slot: evoh.create("store", store) if isinstance(store, str) else store
            for slot, store in slots.items()
            if store is not None
        }
        if model is None and (needy := [slot for slot, store in self._stores.items() if store.roles]):
            raise evoh.InputError(f"The {needy[0]} store calls a language model. Pass model=FUNCTION to Stores.")
        self._models = _OneModel(model)

    def begin(self, objective: str, observation: str, *, task_id: str = "", family: str = "") -> "Session":
        """Start an episode. Several may be under way at once. Tasks of one `family` share their recipes."""
        task = evoh.Task(task_id or objective, "", family)
        briefing = Briefing(task, Observation(observation, objective), evoh.EnvironmentInfo(splits=()))
        return Session(Harness(self._stores, briefing), briefing)

    def learn(self, *episodes: Episode) -> list[Edit]:
        """Consolidate finished episodes into the bank, and return the changes."""
        # A thread of its own, since the caller may be inside an event loop, as a notebook is.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, self._learn(episodes)).result()

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write `bank.json`, and the evidence still waiting, into this folder. A run takes it as `memory`."""
        try:
            Path(folder).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise evoh.InputError(f"Cannot save the stores in the folder {folder}: {error.strerror}.") from None
        for store in self._stores.values():
            store.save(Path(folder))

    def load(self, path: str | os.PathLike[str]) -> None:
        """Read a folder that `save` wrote, a run's `memory` folder, or one bank file."""
        keepers = [store for store in self._stores.values() if store.sizes()]
        if not keepers:
            raise evoh.InputError(f"None of these stores keeps memory, so they cannot use {path}.")
        for store in keepers:
            store.load(Path(path))

    async def _learn(self, episodes: Sequence[Episode]) -> list[Edit]:
        edits: list[Edit] = []
        for store in self._stores.values():
            edits += await store.learn(episodes, self._models) or ()
            edits += await store.settle(self._models)
        return edits


class Session:
    """One episode's side of the stores. It keeps the record that they learn from."""

    def __init__(self, harness: Harness, briefing: Briefing) -> None:
        self._harness, self._briefing, self._observation = harness, briefing, briefing.observation.text
        self._turns: list[Turn] = []

    def prompt(self) -> str:
        """Text for this turn's prompt: the harness actions, then the plan and the hints last recalled."""
        verbs = [f"- {verb.name} [{verb.argument}]: {verb.help}" for verb in self._harness.verbs.values()]
        shown = [f"{TITLES[slot]}: {reply.text}" for slot, reply in self._harness.reminders().items() if reply.text]
        return "\n".join([COSTLY, *verbs, *shown]) if verbs else ""

    def call(self, action: str) -> str | None:
        """The answer to a harness action, or None if it is not one and should go to the environment."""
        try:
            reply = self._harness.call(action)
        except BadCall as error:
            return self._record(action, str(error), kind="invalid")
        return None if reply is None else self._record(action, reply.text, kind="harness", store_reply=reply)

    def watch(self, action: str, observation: str, *, accepted: bool = True) -> None:
        """Show the stores what the environment answered. A refused command is only recorded."""
        if accepted and action.strip():
            findings = tuple(self._harness.watch(action, Observation(observation)))
            self._observation = self._record(action, observation, kind="environment", findings=findings)
        else:
            self._record(action.strip(), observation, kind="invalid")

    def end(self, *, won: bool) -> Episode:
        """The episode's record, for `Stores.learn`. It has no prompts, since the stores never saw them."""
        task = self._briefing.task
        return Episode(
            task_id=task.id,
            family=task.family,
            objective=self._briefing.observation.objective,
            won=bool(won),
            stop="won" if won else "ended",
            turns=list(self._turns),
        )

    def _record(self, action: str, result: str, **outcome: Any) -> str:
        valid = outcome["kind"] != "invalid"
        turn = Turn(
            prompt=Prompt(""),
            reply=evoh.Reply(action),
            action=action,
            observation=self._observation,
            result=result,
            well_formed=bool(action),
            admissible=valid,
            had_effect=valid,
            **outcome,
        )
        self._turns.append(turn)
        return result


class _OneModel:
    """Serves every role with the user's function, one call at a time."""

    def __init__(self, model: Callable[[Prompt], str] | None) -> None:
        self._model = model

    async def ask(self, role: str, prompt: Prompt, parse: Callable[[str], T], **_: object) -> T | None:
        if self._model is None:
            raise evoh.InputError(f"A store called a model as {role!r}. Pass model=FUNCTION to Stores.")
        text = self._model(prompt)
        try:
            return parse(text)
        except (ValueError, RecursionError):
            return None
