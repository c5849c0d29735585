"""One episode's stores behind their verbs, for the `bpe` method and for `Session`."""

import re
from collections.abc import Mapping

from evoh import Briefing, Finding, InputError, Observation, Store, StoreReply, Verb

MAX_ARGUMENT_CHARACTERS = 2_000

_CALL = re.compile(r"([^\s\[:]+):?\s*(.*)", re.DOTALL)
_WRAPPERS = ("[]", "()", '""', "''", "<>")


class Harness:
    """Opens each store for one episode, shows it the steps, and routes harness actions to it."""

    def __init__(self, stores: Mapping[str, Store], briefing: Briefing) -> None:
        self.stores = {slot: store.open(briefing) for slot, store in stores.items()}
        self.verbs: dict[str, Verb] = {}
        self._owners: dict[str, Store] = {}
        for slot, store in self.stores.items():
            for verb in store.verbs:
                if verb.name in self.verbs:
                    raise InputError(f"Two stores own the action {verb.name!r}. Replace or remove method.{slot}.")
                self.verbs[verb.name], self._owners[verb.name] = verb, store
        self.watch("", briefing.observation)

    def watch(self, action: str, observation: Observation) -> list[Finding]:
        """Show every store a step of the environment."""
        return [finding for store in self.stores.values() for finding in store.watch(action, observation) or ()]

    def call(self, action: str) -> StoreReply | None:
        """Answer "track egg" or "track [egg]". None means that no store owns the action.

        Raises `BadCall` if its argument is missing or too long.
        """
        match = _CALL.fullmatch(action.strip())
        if not match or (verb := self.verbs.get(match[1].lower())) is None:
            return None
        argument = match[2]
        while argument[:1] + argument[-1:] in _WRAPPERS and len(argument) > 1:
            argument = argument[1:-1].strip()
        if verb.argument and not argument:
            raise BadCall(f"Write it as: {verb.name} [{verb.argument}]")
        if len(argument) > MAX_ARGUMENT_CHARACTERS:
            raise BadCall(f"The {verb.argument} is longer than {MAX_ARGUMENT_CHARACTERS} characters.")
        return self._owners[verb.name].act(verb.name, " ".join(argument.split()))

    def views(self) -> dict[str, StoreReply]:
        """All that each store has to say."""
        return {slot: store.view() for slot, store in self.stores.items()}

    def reminders(self) -> dict[str, StoreReply]:
        """What stays in the prompt between calls: the plan, and the hints last recalled."""
        return {slot: reply for slot, store in self.stores.items() if (reply := store.reminder())}


class BadCall(ValueError):
    """A harness action that cannot be carried out. The message is feedback for the agent."""
